"""Takes a library from its shelf, checked, with the libraries there that it needs."""

import re

from fleet_coordinator.packages.files import Files
from fleet_coordinator.packages.shelves import Shelf
from fleet_proto.agent_pb2 import File, Swap
from fleet_proto.errors import FleetError
from fleet_proto.linkage import Linkage, Unloadable, linkage_if_any, read_linkage

# A process has one library of each name, so a companion among these would be every other library's too.
_SHARED_BY_ALL = re.compile(
    r"(ld-.*|lib(c|m|mvec|dl|rt|util|pthread|resolv|stdc\+\+|gcc_s|z|gomp|omp|iomp5|cuda|python3.*))\.so(\.\d+)*"
)


async def with_companions(files: Files, shelf: Shelf, place: str, source: str, arch: str) -> Swap:
    """A swap that has its files, and no pattern or source yet."""
    library = await shelf.take(place)
    linkage = _checked(files, library, source, arch)
    swap = Swap(library=library)
    swap.library.path = re.sub(r"^\W|[^\w.+-]", "_", library.path)
    seen, waiting = {linkage.soname}, [(place, linkage)]
    while waiting:
        needer, linkage = waiting.pop(0)
        for name in linkage.needed:
            if name in seen or "/" in name or _SHARED_BY_ALL.fullmatch(name):
                continue
            seen.add(name)
            if found := await shelf.find(name, needer, linkage):
                file = await shelf.take(found)
                its_linkage = linkage_if_any(files.path(file.sha256))
                if its_linkage.arch == arch:
                    swap.companions.add(path=name, sha256=file.sha256, size=file.size)
                    waiting.append((found, its_linkage))
    return swap


def _checked(files: Files, library: File, source: str, arch: str) -> Linkage:
    try:
        linkage = read_linkage(files.path(library.sha256))
        if linkage.is_program:
            raise Unloadable("it is a program")
    except Unloadable as reason:
        raise FleetError(
            f"{source} is not a shared library: {reason}", "give the .so file that the loader would map"
        ) from None
    if linkage.arch != arch:
        raise FleetError(
            f"{source} is built for {linkage.arch}, and this host is {arch}",
            f"give it a library of its own under [arch.{arch}]",
        )
    return linkage
