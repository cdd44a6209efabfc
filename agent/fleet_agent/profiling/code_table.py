"""Numbers the Python functions that a profile mentions, and names their files alike on every host."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Iterable, Mapping, Sequence

from fleet_agent.libraries.owners import package_owners
from fleet_agent.probe.messages import Frame, Function
from fleet_proto.errors import as_text
from fleet_proto.schema.evidence_pb2 import Profile, Site


@dataclass(frozen=True)
class CodePlaces:
    """Where a cell's code is."""

    packages: Sequence[Path]
    workspace: Path
    # The working directory, and the processes' sys.path. If that is empty, it is guessed from the sampled files.
    folder: Path
    path: Sequence[str] = ()


class CodeTable:
    def __init__(self, places: CodePlaces) -> None:
        self._places = places
        self._numbers: dict[Function, int] = {}
        # The folders to which the files' names are relative. Known once `fill` has run.
        self.roots: list[str] = []

    def number(self, file: str, name: str) -> int:
        return self._numbers.setdefault((file, name), len(self._numbers))

    def site(self, frame: Frame) -> Site:
        return Site(function=self.number(frame[0], frame[1]), line=frame[2])

    def fill(self, profile: Profile, calls: Mapping[Function, float], modules: Sequence[str] = ()) -> None:
        """Adds the functions to the profile. `modules` are the files of the profile's imports, which get a package."""
        places, files = self._places, {*(file for file, _ in self._numbers), *modules}
        absolute = {file: file if file[:1] in ("<", "") else os.path.normpath(places.folder / file) for file in files}
        compiled = {file: _bytecode_of(file, places.packages) for file, path in absolute.items() if _is_lost(path)}
        absolute.update({file: bytecode[:-1] for file, bytecode in compiled.items() if bytecode})
        real = {file: os.path.realpath(compiled.get(file) or path) for file, path in absolute.items()}
        owners = package_owners(list(places.packages), list(real.values()))
        self.roots = [*dict.fromkeys([*(places.path or sorted(_roots(absolute.values()))), str(places.workspace)])]
        longest_first = sorted(self.roots, key=len, reverse=True)
        located = {file: _locate(path, longest_first, places.workspace) for file, path in absolute.items()}
        packages = {file: owners.get(real[file], package) for file, (_, package) in located.items()}
        for file, name in self._numbers:
            short, count = as_text(located[file][0]), calls.get((file, name), 0)
            profile.functions.add(file=short, name=as_text(name), package=packages[file], calls=count)
        for found, file in zip(profile.activity.imports, modules):
            found.package = packages[file]


def _is_lost(path: str) -> bool:
    return path.endswith(".py") and not os.path.exists(path)


def _bytecode_of(file: str, folders: Sequence[Path]) -> str:
    """Finds a module that is installed without its source. Its code still has the path where it was compiled."""
    parts = Path(f"{file.lstrip('/')}c").parts
    paths = (folder.joinpath(*parts[start:]) for start in range(len(parts)) for folder in folders)
    return next((str(path) for path in paths if os.path.exists(path)), "")


def _roots(files: Iterable[str]) -> set[str]:
    found = (re.match(r".*/(site|dist)-packages(?=/)|.*/lib(64)?/python[\d.]+t?(?=/)", file) for file in files)
    return {root.group() for root in found if root}


def _locate(file: str, roots: list[str], workspace: Path) -> tuple[str, str]:
    """Returns a file's path relative to its entry in sys.path, and its package if that entry reveals it."""
    frozen = re.fullmatch(r"<frozen ([\w.]+)>", file)
    if frozen:
        return frozen[1].replace(".", "/") + ".py", "python"
    root = next((root for root in roots if file.startswith(f"{root}/")), None)
    if root is None:
        return os.path.basename(file), ""
    short = file[len(root) + 1 :]
    if root.endswith(("site-packages", "dist-packages")):
        return short, os.path.splitext(short.partition("/")[0])[0].lower().replace("_", "-")
    is_standard = root.endswith("/lib-dynload") or os.path.exists(f"{root}/os.py")
    return short, "python" if is_standard and not file.startswith(f"{workspace}/") else ""
