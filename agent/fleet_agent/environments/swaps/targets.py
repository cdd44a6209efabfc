"""Works out which libraries a pattern in `replace_libraries` means, before any process has loaded them."""

from __future__ import annotations

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Iterable, NamedTuple

from fleet_agent.processes.trees import output_of
from fleet_proto.errors import FleetError
from fleet_proto.library_names import is_library, matches, narrowed, stem


class Linkage(NamedTuple):
    """The names by which the dynamic loader knows a shared library and its dependencies."""

    soname: str = ""
    needed: tuple[str, ...] = ()


@dataclass(frozen=True)
class Targets:
    """The names under which a process may ask for the library that a pattern means."""

    # Names of files in the venv.
    bundled: list[str]
    # Names of files beside the interpreter or in inherited packages. An RPATH finds these before LD_LIBRARY_PATH.
    inherited: list[str]
    # Names that the loader would look up in the host's library folders.
    searched: list[str]

    @property
    def names(self) -> set[str]:
        return {*self.bundled, *self.inherited, *self.searched}


class ReachableLibraries:
    """The libraries that a new venv could load: its own, the inherited ones, and the system's."""

    def __init__(self, venv: Path, package_folders: Iterable[str]) -> None:
        self.bundled = _libraries_below([str(venv)])
        beside_python = (venv / "bin" / "python").resolve().parent.parent / "lib"
        self._inherited = _libraries_below(package_folders)
        if beside_python.parent != venv.resolve():
            self._inherited += [path for path in beside_python.glob("*.so*") if is_library(path.name)]
        self._system = _loader_cache()
        self._needed: set[str] | None = None

    def targets(self, pattern: str) -> Targets:
        """Resolves a pattern. Bundled libraries come first, then inherited ones, their dependencies, and the system."""
        bundled, searched = (_names(_matching(pattern, paths)) for paths in (self.bundled, self._system))
        # Skip development symlinks such as libfoo.so: opening that name would follow an RPATH to the original.
        inherited = _names(path for path in _matching(pattern, self._inherited) if self._is_asked_for(path))
        needed = sorted(name for name in self._needed_names() if matches(pattern, name) and "/" not in name)
        nearest = narrowed(pattern, bundled or inherited or needed or searched)
        check_unambiguous(pattern, nearest)
        stems = set(map(stem, nearest))
        if bundled:
            bundled = sorted({*nearest, *self._aliases(nearest)})
        elif not nearest and is_library(pattern) and re.fullmatch(r"\w[\w.+-]*", pattern):
            return Targets([], [], [pattern])  # The library may be on the trial's LD_LIBRARY_PATH, unknown here.
        inherited = [name for name in narrowed(pattern, inherited) if stem(name) in stems and name not in bundled]
        searched = sorted(name for name in {*needed, *searched} - {*bundled, *inherited} if stem(name) in stems)
        return Targets(bundled, inherited, searched)

    def _aliases(self, names: list[str]) -> set[str]:
        """Returns all names of the bundled libraries that `names` name by their file or their soname.

        In conda, libblas.so.3 is a link to OpenBLAS. Replacing OpenBLAS must change that link too, but not vice versa.
        """
        real = {path: Path(os.path.realpath(path)) for path in self.bundled if path.is_symlink() or path.name in names}
        named = {file for path, file in real.items() if path.name in names}
        meant = {file for file in named if file.name in names or read_linkage(file).soname in names}
        return {name for path, file in real.items() if file in meant for name in (path.name, file.name)}

    def _is_asked_for(self, path: Path) -> bool:
        return path.name in self._needed_names() or read_linkage(path).soname in ("", path.name)

    def _needed_names(self) -> set[str]:
        if self._needed is None:
            self._needed = {name for path in (*self.bundled, *self._inherited) for name in read_linkage(path).needed}
        return self._needed


def read_linkage(path: Path | str) -> Linkage:
    """Returns an empty Linkage for a file that cannot be read as a library."""
    # Imported late, since pyelftools would add 0.1 s to the agent's start.
    from elftools.elf.elffile import ELFFile

    try:
        with open(path, "rb") as file:
            segments: Iterable[Any] = ELFFile(file).iter_segments("PT_DYNAMIC")
            tags = [tag for segment in segments for tag in segment.iter_tags()]
    except Exception:  # On a damaged file, pyelftools raises errors of many types.
        return Linkage()
    soname = next((tag.soname for tag in tags if tag["d_tag"] == "DT_SONAME"), "")
    return Linkage(soname, tuple(tag.needed for tag in tags if tag["d_tag"] == "DT_NEEDED"))


def check_unambiguous(pattern: str, names: list[str]) -> None:
    if len(set(map(stem, names))) > 1:
        listed = ", ".join(sorted(set(names))[:8])
        raise FleetError(
            f"`{pattern}` in `replace_libraries` matches different libraries: {listed}",
            "narrow the pattern, or give each library an entry of its own",
        )


def _matching(pattern: str, paths: list[Path]) -> list[Path]:
    """Matches both a symlink's name, which programs ask for, and its target's name, which a library map shows."""
    return [p for p in paths if matches(pattern, p.name) or matches(pattern, Path(os.path.realpath(p)).name)]


def _names(paths: Iterable[Path]) -> list[str]:
    return sorted({path.name for path in paths})


def _libraries_below(folders: Iterable[str]) -> list[Path]:
    walked = (entry for folder in folders for entry in os.walk(folder))
    return [Path(parent, name) for parent, _, names in walked for name in names if is_library(name)]


def _loader_cache() -> list[Path]:
    ldconfig = shutil.which("ldconfig", path="/sbin:/usr/sbin:/bin:/usr/bin")
    cached = [Path(path) for path in re.findall(r" => (/.*)", output_of([ldconfig or "ldconfig", "-p"]))]
    # musl keeps no cache.
    return cached or [path for folder in ("/lib", "/usr/lib", "/usr/local/lib") for path in Path(folder).glob("*.so*")]
