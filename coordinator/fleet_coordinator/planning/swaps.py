"""Finds the files of a library to preload or swap in, for a host's platform."""

import tempfile
import zipfile
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from packaging.requirements import Requirement

from fleet_coordinator.context import RunContext
from fleet_coordinator.hosts.agent import Agent
from fleet_coordinator.logs import log
from fleet_coordinator.packages.caches import Notes, Once
from fleet_coordinator.packages.indexes import cell_indexes, stored_indexes
from fleet_coordinator.packages.libraries.containers import FolderShelf, HostShelf, Shelf, WheelShelf, choose_in_prefix
from fleet_coordinator.packages.libraries.dependencies import COMPANION_RULES, with_companions
from fleet_coordinator.packages.resolution.query import Question
from fleet_coordinator.packages.resolution.resolver import Resolver
from fleet_coordinator.packages.sources.sdist import Fetcher
from fleet_coordinator.packages.targets import Target
from fleet_coordinator.planning.locking.host_files import HostFiles
from fleet_coordinator.spec.settings.library_references import LibrarySource
from fleet_deploy.conda import packages
from fleet_proto.errors import FleetError
from fleet_proto.schema.agent_pb2 import File, Swap
from fleet_proto.schema.evidence_pb2 import Interpreter
from fleet_proto.values import map_texts


class Swapper:
    def __init__(self, context: RunContext) -> None:
        self._context = context
        self._resolver = Resolver(context.home, context.measurement_lock)
        self._fetcher = Fetcher(context.home, context.files, context.measurement_lock)
        self._host_files = HostFiles(context)
        self._notes = Notes(context.home.cache / "libraries")
        self._answers: Once[Swap] = Once()
        self._conda_answers: Once[str] = Once()
        # The sources that were taken as last known, because their index or channel gave no answer.
        self.unchecked: set[str] = set()

    async def swap(
        self, agent: Agent, pattern: str, source: LibrarySource | str, python: Interpreter, settings: Mapping[str, Any]
    ) -> Swap:
        """An empty pattern gives a preload. A `pypi:` source takes its indexes from a cell's stored `settings`."""
        source = LibrarySource.parse(source) if isinstance(source, str) else source
        target = Target.of(agent.welcome.facts, python)
        if target.libc == "macos":
            raise FleetError(
                "libraries can be preloaded and replaced only on Linux", "keep this variant off the host with `only`"
            )
        if source.kind == "pypi":
            wheel = await self._wheel(source, target, map_texts(dict(settings), self._context.secrets.reveal))
            found = await self._in_wheel(source, wheel, target)
        elif source.kind == "conda":
            key = repr((packages.channel(), source.where, source.file, target.arch, target.libc_version))
            builds = await self._conda_answers.get(key, lambda: self._conda_builds(key, source, target))
            found = await self._once(key + builds, lambda: self._from_conda(source, target, agent.name))
        elif source.kind == "host":
            found = await self._take(HostShelf(partial(self._host_files.bring, agent)), source.where, source, target)
        else:
            found = await self._take(FolderShelf(self._context.files), source.where, source, target)
        return Swap(pattern=pattern, source=source.shown, library=found.library, companions=found.companions)

    async def from_wheel(self, agent: Agent, pattern: str, source: str, wheel: File, python: Interpreter) -> Swap:
        """For a `pypi:` source whose wheel is at hand."""
        parsed, target = LibrarySource.parse(source), Target.of(agent.welcome.facts, python)
        found = await self._in_wheel(parsed, wheel, target)
        return Swap(pattern=pattern, source=parsed.shown, library=found.library, companions=found.companions)

    async def _in_wheel(self, source: LibrarySource, wheel: File, target: Target) -> Swap:
        key = repr((wheel.sha256, source.file, target.arch))
        return await self._once(key, lambda: self._from_wheel(source, wheel, target))

    async def _once(self, key: str, work: Callable[[], Awaitable[Swap]]) -> Swap:
        """The key holds the hashes of the packages, so its answer never goes out of date."""
        key += COMPANION_RULES

        async def recall_or_work() -> Swap:
            note = self._notes.get(key)
            if note:
                swap = Swap.FromString(bytes.fromhex(note["swap"]))
                if all(self._context.files.has(file.sha256) for file in (swap.library, *swap.companions)):
                    return swap
            async with self._context.measurement_lock.heavy_work():
                swap = await work()
            self._notes.put(key, {"swap": swap.SerializeToString().hex()})
            return swap

        return await self._answers.get(key, recall_or_work)

    async def _take(self, shelf: Shelf, place: str, source: LibrarySource, target: Target) -> Swap:
        return await with_companions(self._context.files, shelf, place, source.shown, target.arch)

    async def _wheel(self, source: LibrarySource, target: Target, settings: dict[str, Any]) -> File:
        if url := Requirement(source.where).url:
            parts = urlsplit(url)
            name, sha256 = unquote(parts.path).rpartition("/")[2], parse_qs(parts.fragment).get("sha256", [""])[0]
            return await self._context.files.fetch_wheel(
                url.partition("#")[0], name, sha256.lower(), cell_indexes(settings)
            )
        indexes, sources = stored_indexes(settings), settings.get("sources", {})
        question = Question((source.where,), (), indexes, sources, target, {}, {}, dependencies=False)
        (pin,) = await self._resolver.resolve(question)
        if pin.unchecked:
            self.unchecked.add(source.shown)
        (package,) = await self._fetcher.packages(question, [pin])
        return package.wheel

    async def _from_wheel(self, source: LibrarySource, wheel: File, target: Target) -> Swap:
        try:
            archive = zipfile.ZipFile(self._context.files.path(wheel.sha256))
        except zipfile.BadZipFile:
            raise FleetError(
                f"{wheel.path} is not a wheel", "check that it is whole, and not a web page such as a login form"
            ) from None
        with archive:
            shelf = WheelShelf(self._context.files, wheel.path, archive)
            swap = await self._take(shelf, shelf.choose(source), source, target)
        log.info("took library", file=swap.library.path, package=wheel.path)
        return swap

    async def _conda_builds(self, key: str, source: LibrarySource, target: Target) -> str:
        """The builds that the source means now, or without the channel, that it last meant."""
        cache, platform = self._context.home.cache, (target.arch, target.libc, target.libc_version)
        try:
            async with self._context.measurement_lock.heavy_work():
                builds = await packages.builds(source.where, *platform, cache)
        except packages.ChannelFailed:
            if not (note := self._notes.get(key)):
                raise
            self.unchecked.add(source.shown)
            return str(note["builds"])
        self._notes.put(key, {"builds": builds})
        return builds

    async def _from_conda(self, source: LibrarySource, target: Target, host: str) -> Swap:
        cache = self._context.home.cache
        cache.mkdir(parents=True, exist_ok=True)
        self._context.progress.show(host, f"getting {source.where} from conda-forge")
        with tempfile.TemporaryDirectory(dir=cache, prefix="partial-") as folder:
            platform = target.arch, target.libc, target.libc_version
            found = await packages.unpack(source.where, *platform, cache, Path(folder))
            place = choose_in_prefix(source, found.name, found.prefix, found.own_files, found.other_files)
            swap = await self._take(FolderShelf(self._context.files, [found.prefix / "lib"]), place, source, target)
        log.info("took library", file=swap.library.path, package=found.name)
        return swap
