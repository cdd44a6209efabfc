"""Finds installed modules that a trial did not import, because another file of that name came first on sys.path."""

from __future__ import annotations

import itertools
import os
from pathlib import Path
from typing import Iterable, Iterator

from fleet_agent.libraries.owners import package_owners
from fleet_proto.errors import as_text
from fleet_proto.schema.evidence_pb2 import HiddenModule


def hidden_modules(imported: Iterable[tuple[str, str]], folders: list[Path], workspace: Path) -> list[HiddenModule]:
    """Finds the `imported` modules, given as (name, file), that hide a module in the cell's package `folders`."""
    roots = tuple(f"{root}/" for folder in folders for root in (folder, folder.resolve()))
    foreign = {name: file for name, file in imported if not file.startswith(roots)}
    installed = {name: _installed(name, folders) for name in foreign}
    # An interpreter that is not the venv's may reach the same file by another path.
    installed = {name: own for name, own in installed.items() if own and own != os.path.realpath(foreign[name])}
    owners = package_owners(folders, list(installed.values())) if installed else {}
    return [
        HiddenModule(name=name, package=owners.get(own, ""), imported=as_text(_relative(foreign[name], workspace)))
        for name, own in sorted(installed.items())
    ]


def modules_in_front(search_paths: Iterable[Iterable[str]], folders: list[Path]) -> Iterator[tuple[str, str]]:
    """Yields the name and file of each module that precedes the package folders, for processes with unknown imports."""
    packages = {folder.resolve() for folder in folders}
    for path in {tuple(each) for each in search_paths}:
        for folder in itertools.takewhile(lambda each: each.resolve() not in packages, map(Path, path)):
            is_standard = folder.name == "lib-dynload" or (folder / "os.py").exists()
            for pattern in () if is_standard else ("*.py", "*.so", "*/__init__.py"):
                for file in folder.glob(pattern):
                    yield file.relative_to(folder).parts[0].partition(".")[0], str(file)


def _installed(name: str, folders: list[Path]) -> str:
    """Returns a file of the installed module `name`, or "" if it is not installed."""
    if not all(part.isidentifier() for part in name.split(".")):
        return ""
    path = name.replace(".", "/")
    # The last pattern finds a package without __init__.py. A module of that name anywhere on sys.path hides it.
    patterns = f"{path}/__init__.py", f"{path}.py", f"{path}.so", f"{path}.*.so", f"{path}/**/*.py"
    found = (file for folder in folders for pattern in patterns for file in folder.resolve().glob(pattern))
    return str(next(found, ""))


def _relative(file: str, workspace: Path) -> str:
    inside = next((f"{root}/" for root in (workspace, workspace.resolve()) if file.startswith(f"{root}/")), "")
    return file[len(inside) :]
