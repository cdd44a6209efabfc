"""Makes a swap: the files of one entry of `preload` or `replace_libraries`, for one host."""

from typing import Any, NamedTuple

from fleet_coordinator.logs import log
from fleet_coordinator.packages import sources
from fleet_coordinator.packages.caches import DiskCache
from fleet_coordinator.packages.libraries.containers import HostFolder, LocalFolder
from fleet_coordinator.packages.libraries.dependencies import DEPENDENCY_RULES, take_with_dependencies
from fleet_coordinator.packages.sources.source import Locked, Source, SourceContext
from fleet_coordinator.spec.settings.libraries import LibraryReference
from fleet_proto.errors import FleetError
from fleet_proto.schema.agent_pb2 import Swap


class LockedSwap(NamedTuple):
    swap: Swap
    # The library's source could not be reached, so this is its last known build.
    is_unchecked: bool = False


async def lock_swap(
    pattern: str, library: LibraryReference, context: SourceContext, locked: Locked | None = None
) -> LockedSwap:
    """`pattern` names the files that the library replaces. With an empty pattern, the library is preloaded.

    If the library's package is already `locked`, that build is used, whatever its source offers by now.
    """
    if context.target.libc == "macos":
        raise FleetError(
            "libraries can be preloaded and replaced only on Linux", "keep this variant off the host with `only`"
        )
    if wanted := library.package:
        locked = locked or await sources.lock(wanted, context)
        taken = await _from_package(library, sources.choose(wanted, context), locked)
    else:
        folder = HostFolder(context.access.copy) if library.kind == "host" else LocalFolder(context.files)
        taken = await take_with_dependencies(context.files, folder, library.where, library.shown, context.target.arch)
    swap = Swap(pattern=pattern, source=library.shown, library=taken.library, companions=taken.companions)
    return LockedSwap(swap, locked is not None and locked.is_unchecked)


async def _from_package(library: LibraryReference, source: Source[Any], locked: Locked) -> Swap:
    """The result is cached by the package's contents, so it never goes out of date."""
    context = source.context
    key = repr((locked.content_id, library.file, context.target.arch)) + DEPENDENCY_RULES
    files, cache = context.files, DiskCache(context.cache / "libraries")

    async def recall_or_take() -> Swap:
        if cached := cache.get(key):
            swap = Swap.FromString(bytes.fromhex(cached["swap"]))
            if all(files.has(file.sha256) for file in (swap.library, *swap.companions)):
                return swap
        async with context.measurement_lock.heavy_work(), source.open(locked) as contents:
            path = contents.match(library.file)
            swap = await take_with_dependencies(files, contents, path, library.shown, context.target.arch)
        log.info("took library", file=swap.library.path, package=contents.name)
        cache.put(key, {"swap": swap.SerializeToString().hex()})
        return swap

    return await context.shared_tasks.run(("library", key), recall_or_take)
