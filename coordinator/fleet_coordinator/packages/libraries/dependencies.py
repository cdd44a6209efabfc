"""Takes a library from its container, checked, with the libraries there that it needs or opens."""

import asyncio
import dataclasses
import mmap
import re
from pathlib import Path

from fleet_coordinator.packages.files import Files
from fleet_coordinator.packages.libraries.containers import Container
from fleet_proto.errors import FleetError
from fleet_proto.library_names import stem
from fleet_proto.linkage import Linkage, Unloadable, linkage_if_any, read_linkage
from fleet_proto.schema.agent_pb2 import File, Swap

# Part of the key of a remembered swap. Change it whenever a library would bring other companions.
DEPENDENCY_RULES = "needed and opened"
# A process has one library of each name, so a companion among these would be every other library's too.
_SHARED_BY_ALL = re.compile(
    r"(ld-.*|lib(c|m|mvec|dl|rt|util|pthread|resolv|stdc\+\+|gcc_s|z|gomp|omp|iomp5|cuda|python3.*))\.so(\.\d+)*"
)


async def take_with_dependencies(files: Files, container: Container, place: str, source: str, arch: str) -> Swap:
    """A swap that has its files, and no pattern or source yet."""
    library = await container.take(place)
    linkage = _checked(files, library, source, arch)
    swap = Swap(library=library)
    swap.library.path = re.sub(r"^\W|[^\w.+-]", "_", library.path)
    family = stem(library.path).partition("_")[0]
    seen, waiting = {linkage.soname}, [(place, library, linkage)]

    async def bring(name: str, needer: str, linkage: Linkage) -> bool:
        if name in seen:
            return True
        found = "/" not in name and not _SHARED_BY_ALL.fullmatch(name) and await container.find(name, needer, linkage)
        if not found:
            return False
        seen.add(name)
        file = await container.take(found)
        its_linkage = linkage_if_any(files.path(file.sha256))
        if its_linkage.arch == arch:
            swap.companions.add(path=name, sha256=file.sha256, size=file.size)
            waiting.append((found, file, its_linkage))
        return True

    while waiting:
        needer, file, linkage = waiting.pop(0)
        for name in linkage.needed:
            await bring(name, needer, linkage)
        beside = dataclasses.replace(linkage, search_path=("$ORIGIN", *linkage.search_path))
        version = linkage.soname.partition(".so")[2]
        is_of_family = file is library or Path(needer).name.startswith(family)
        for name in await asyncio.to_thread(_parts_named_in, files.path(file.sha256), family) if is_of_family else ():
            # A name without a version is mostly given the library's own as it is opened.
            if not (name.endswith(".so") and await bring(name + version, needer, beside)):
                await bring(name, needer, beside)
    return swap


def _parts_named_in(library: Path, family: str) -> list[str]:
    """The loader's tables do not list what a library opens with dlopen, as libcudnn does libcudnn_graph."""
    pattern = re.escape(family).encode() + rb"[_-][\w-]{1,100}\.so(?:\.\d+)*"
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return sorted({name.decode() for name in re.findall(pattern, content)})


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
