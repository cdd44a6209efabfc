"""Takes a library out of its container, with the libraries there that it links to or opens with dlopen."""

import asyncio
import contextlib
import mmap
import re
from pathlib import Path

from fleet_coordinator.packages.files import Files
from fleet_coordinator.packages.libraries.containers import Container
from fleet_coordinator.packages.libraries.linkage import Linkage, Unloadable, read_linkage
from fleet_proto.errors import FleetError
from fleet_proto.library_names import stem
from fleet_proto.schema.agent_pb2 import File, Swap

# Part of a cached swap's key. Change this text whenever the rules below would find other dependencies.
DEPENDENCY_RULES = "needed and opened"
# Never taken along: a process loads one library of each name, so our copy would replace everyone else's.
_SYSTEM_LIBRARIES = re.compile(
    r"(ld-.*|lib(c|m|mvec|dl|rt|util|pthread|resolv|stdc\+\+|gcc_s|z|gomp|omp|iomp5|cuda|python3.*))\.so(\.\d+)*"
)


async def take_with_dependencies(
    files: Files, container: Container, path: str, source: str, arch: str, is_program: bool = False
) -> Swap:
    """Returns a Swap with only its files set: the library and its dependencies. `source` is a label for errors."""
    library = await container.take(path)
    linkage = read_linkage(files.path(library.sha256)) if is_program else _checked_linkage(files, library, source, arch)
    swap = Swap(library=library)
    swap.library.path = re.sub(r"^\W|[^\w.+-]", "_", library.path)
    # libcudnn and libcudnn_graph are one family.
    family = stem(library.path).partition("_")[0]
    seen, waiting = {linkage.soname}, [(path, library, linkage)]

    async def add_dependency(name: str, needed_by: str, search_path: tuple[str, ...]) -> bool:
        """Returns whether the library was found."""
        if name in seen:
            return True
        may_be_taken = "/" not in name and not _SYSTEM_LIBRARIES.fullmatch(name)
        found = may_be_taken and await container.find(name, needed_by, search_path)
        if not found:
            return False
        seen.add(name)
        file = await container.take(found)
        with contextlib.suppress(OSError, Unloadable):
            if (own_linkage := read_linkage(files.path(file.sha256))).arch == arch:
                swap.companions.add(path=name, sha256=file.sha256, size=file.size)
                waiting.append((found, file, own_linkage))
        return True

    while waiting:
        needed_by, file, linkage = waiting.pop(0)
        for name in linkage.needed:
            await add_dependency(name, needed_by, linkage.search_path)
        beside = ("$ORIGIN", *linkage.search_path)
        version = linkage.soname.partition(".so")[2]
        is_of_family = file is library or Path(needed_by).name.startswith(family)
        for name in await asyncio.to_thread(_family_names_in, files.path(file.sha256), family) if is_of_family else ():
            # A library usually appends its own version to an unversioned name before it calls dlopen.
            if not (name.endswith(".so") and await add_dependency(name + version, needed_by, beside)):
                await add_dependency(name, needed_by, beside)
    return swap


def _family_names_in(library: Path, family: str) -> list[str]:
    """Returns the related library names in a library's bytes, which it may dlopen: libcudnn names libcudnn_graph."""
    pattern = re.escape(family).encode() + rb"[_-][\w-]{1,100}\.so(?:\.\d+)*"
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return sorted({name.decode() for name in re.findall(pattern, content)})


def _checked_linkage(files: Files, library: File, source: str, arch: str) -> Linkage:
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
