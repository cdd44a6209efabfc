"""Turns a resolution into a lock: one wheel for each project, with its file at hand."""

import asyncio
import tempfile
from collections.abc import Sequence
from pathlib import Path

from fleet_coordinator.home import Home
from fleet_coordinator.measurement_lock import MeasurementLock
from fleet_coordinator.packages.caches import Notes, Once
from fleet_coordinator.packages.files import Files
from fleet_coordinator.packages.resolution.failures import no_wheel
from fleet_coordinator.packages.resolution.query import Question
from fleet_coordinator.packages.resolution.resolver import NO_COMPILERS, Pin
from fleet_coordinator.spec.settings.wheels import Wheel
from fleet_deploy.indexes.uv import UvFailed, run_uv
from fleet_proto.errors import FleetError
from fleet_proto.schema.agent_pb2 import File
from fleet_proto.schema.records_pb2 import Package
from fleet_proto.urls import local_path


class Fetcher:
    def __init__(self, home: Home, files: Files, measurement_lock: MeasurementLock) -> None:
        self._cache = home.cache
        self._files = files
        self._measurement_lock = measurement_lock
        self._built = Notes(home.cache / "sdists")
        self._builds: Once[File | None] = Once()

    async def packages(self, question: Question, pins: Sequence[Pin]) -> list[Package]:
        results = await asyncio.gather(*(self._package(question, pin) for pin in pins), return_exceptions=True)
        for result in results:
            if isinstance(result, BaseException):
                raise result
        return [result for result in results if isinstance(result, Package)]

    async def _package(self, question: Question, pin: Pin) -> Package:
        servers = [*question.indexes.urls, *question.sources.values()]
        sha256 = pin.sha256 or (self._files.last_hash_at(pin.url) if pin.unchecked else "")
        if local_path(pin.url):
            # It may have been rebuilt in place, while a page beside it still gives the old hash.
            file = await self._files.fetch_wheel(pin.url, pin.filename, sha256)
        else:
            file = await self._files.fetch(pin.url, pin.filename, sha256, servers)
        if not pin.filename.endswith(".whl"):
            built = await self._builds.get(file.sha256, lambda: self._build(file, question))
            if built is None or question.target.rank(Wheel.named(built.path, "", "").tags) is None:
                raise no_wheel(f"{pin.name} {pin.version}", question.target)
            return Package(name=pin.name, version=pin.version, wheel=built, origin=pin.url, kept=True)
        return Package(name=pin.name, version=pin.version, wheel=file, origin=pin.url)

    async def _build(self, sdist: File, question: Question) -> File | None:
        """The wheel of a pure-Python sdist. It is kept, because a second build would have another hash."""
        known = self._built.get(sdist.sha256)
        if known and self._files.has(known["sha256"]):
            return File(**known)
        with tempfile.TemporaryDirectory(prefix="fleet-build-") as name:
            folder = Path(name)
            source = folder / Path(sdist.path).name
            source.write_bytes(self._files.path(sdist.sha256).read_bytes())
            try:
                async with self._measurement_lock.heavy_work():
                    await run_uv(
                        *["build", "--wheel", "--out-dir=built", source.name],
                        folder=folder,
                        cache=self._cache / "uv",
                        indexes=question.indexes,
                        variables=NO_COMPILERS,
                    )
            except UvFailed as error:
                refusal = no_wheel(sdist.path, question.target)
                raise FleetError(
                    f"{sdist.path} has no wheel, and does not build as pure Python",
                    refusal.hint,
                    [error.message[-400:]],
                ) from None
            wheel = next((folder / "built").glob("*-none-any.whl"), None)
            if wheel is None:
                return None
            file = await self._files.fetch(wheel.as_uri(), wheel.name)
        self._built.put(sdist.sha256, {"path": file.path, "sha256": file.sha256, "size": file.size})
        return file
