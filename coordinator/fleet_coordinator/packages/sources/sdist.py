"""A wheel that the coordinator builds from a pure-Python sdist."""

import shutil
import tempfile
from pathlib import Path

from fleet_coordinator.packages.caches import DiskCache
from fleet_coordinator.packages.resolution.failures import no_wheel
from fleet_coordinator.packages.resolution.uv import NO_COMPILERS
from fleet_coordinator.packages.sources.source import Locked, Source
from fleet_deploy.indexes.uv import UvFailed, run_uv
from fleet_proto.errors import FleetError
from fleet_proto.schema.agent_pb2 import File
from fleet_proto.schema.records_pb2 import Package


class SdistSource(Source[Locked]):
    """`wanted` is the sdist, as another source has locked it."""

    async def lock(self) -> Locked:
        sdist, target = self.wanted.package, self.context.target
        wheel = await self.context.shared_tasks.run(("sdist", sdist.wheel.sha256), lambda: self._wheel(sdist.wheel))
        if wheel is None or not target.accepts(wheel.path):
            raise no_wheel(f"{sdist.name} {sdist.version}", target)
        package = Package(name=sdist.name, version=sdist.version, wheel=wheel, origin=sdist.origin, kept=True)
        return Locked(package, wheel.sha256, self.wanted.is_unchecked)

    async def _wheel(self, sdist: File) -> File | None:
        """Reuses an earlier run's wheel where it can, because a second build would have another hash."""
        builds = DiskCache(self.context.cache / "sdists")
        earlier = builds.get(sdist.sha256)
        if earlier and self.context.files.has(earlier["sha256"]):
            return File(**earlier)
        if wheel := await self._build(sdist):
            builds.put(sdist.sha256, {"path": wheel.path, "sha256": wheel.sha256, "size": wheel.size})
        return wheel

    async def _build(self, sdist: File) -> File | None:
        """Returns None if the built wheel is not pure Python."""
        context, filename = self.context, Path(sdist.path).name
        with tempfile.TemporaryDirectory(prefix="fleet-build-") as folder:
            shutil.copyfile(context.files.path(sdist.sha256), Path(folder, filename))
            try:
                async with context.measurement_lock.heavy_work():
                    await run_uv(
                        *["build", "--wheel", "--out-dir=built", filename],
                        folder=Path(folder),
                        cache=context.cache / "uv",
                        indexes=context.indexes.general,
                        variables=NO_COMPILERS,
                    )
            except UvFailed as error:
                message = f"{sdist.path} has no wheel, and does not build as pure Python"
                raise FleetError(message, no_wheel(sdist.path, context.target).hint, [error.message[-400:]]) from None
            wheel = next(Path(folder, "built").glob("*-none-any.whl"), None)
            return await context.files.fetch(wheel.as_uri(), wheel.name) if wheel else None
