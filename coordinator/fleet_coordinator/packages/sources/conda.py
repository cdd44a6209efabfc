"""A package from conda-forge that a cell takes a shared library from. `packages/conda` has whole environments."""

import contextlib
import re
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from fleet_coordinator.packages.caches import DiskCache
from fleet_coordinator.packages.libraries.containers import CondaPrefix
from fleet_coordinator.packages.sources.source import Locked, Release, Source
from fleet_coordinator.progress import Step, Working
from fleet_coordinator.spec.settings.libraries import CondaSpec
from fleet_deploy.conda import packages
from fleet_proto.schema.records_pb2 import Package


def is_prerelease(version: str) -> bool:
    return bool(re.search(r"\d(a|b|rc)\d|dev", version.partition("=")[0]))


class CondaSource(Source[CondaSpec]):
    async def lock(self) -> Locked:
        """Solves without downloading, since the wanted library may already be cached from an earlier run."""
        key = repr((packages.channel(), self.wanted.text, self._platform))
        return await self.context.shared_tasks.run(("conda", key), lambda: self._solve(key))

    async def _solve(self, key: str) -> Locked:
        spec, cache = self.wanted.text, self.context.cache
        solutions, is_unchecked = DiskCache(cache / "libraries"), False
        try:
            async with self.context.measurement_lock.heavy_work():
                builds = await packages.builds(spec, *self._platform, cache)
            solutions.put(key, builds)
        except packages.ChannelFailed:
            builds, is_unchecked = solutions.get(key), True
            if builds is None:
                raise
        return Locked(Package(name=spec), key + builds, is_unchecked)

    @contextlib.asynccontextmanager
    async def open(self, locked: Locked) -> AsyncIterator[CondaPrefix]:
        spec, context = locked.package.name, self.context
        context.progress.report(Working(context.host, Step.GETTING_LIBRARY, spec))
        context.cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=context.cache, prefix="partial-") as folder:
            yield CondaPrefix(context.files, await packages.unpack(spec, *self._platform, context.cache, Path(folder)))

    async def releases(self) -> list[Release]:
        target = self.context.target
        versions = await packages.versions(self.wanted.text, target.arch, target.libc, self.context.cache)
        return [Release(version, is_prerelease(version)) for version in versions]

    @property
    def _platform(self) -> tuple[str, str, str]:
        target = self.context.target
        return target.arch, target.libc, target.libc_version
