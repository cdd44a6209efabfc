"""Finds which wheel, conda package or system package installed a file."""

from __future__ import annotations

import csv
import functools
import os
import shutil
from pathlib import Path

from fleet_agent.environments.existing.inventory import Inventory
from fleet_agent.environments.inherited import packages_identity
from fleet_agent.environments.parts.prefixes import read_owners
from fleet_agent.environments.sites import is_conda_prefix, prefix_of, site_packages
from fleet_agent.processes.trees import output_of
from fleet_proto.schema.evidence_pb2 import Interpreter


def package_folders(venv: Path, python: Interpreter) -> list[Path]:
    return [site_packages(venv, python), *map(Path, python.package_folders)]


def package_owners(folders: list[Path], paths: list[str]) -> dict[str, str]:
    """Maps real paths to the names of their packages. `folders` are a cell's `package_folders`."""
    owners = _wheel_owners(folders, paths)
    # conda's Python packages have a RECORD too, but go by the name of the conda package.
    inherited = tuple(map(str, folders[1:]))
    if any(prefix and is_conda_prefix(prefix) for prefix in map(prefix_of, inherited)):
        by_conda = _conda_owners(inherited, packages_identity(inherited))
        owners.update({path: by_conda[path] for path in paths if path in by_conda})
    venv = prefix_of(folders[0]) if folders else None
    if venv:
        by_parts, start = read_owners(venv), f"{venv.resolve()}/"
        inside = {path: path[len(start) :] for path in paths if path.startswith(start)}
        owners.update({path: by_parts[place] for path, place in inside.items() if place in by_parts})
    return owners


@functools.lru_cache(maxsize=4)
def _conda_owners(sites: tuple[str, ...], identity: str) -> dict[str, str]:
    """`identity` only serves to renew the cache."""
    owners = {}
    for name, record in Inventory(sites, sites).conda_packages().items():
        prefix = record.prefix.resolve()
        owners.update({f"{prefix}/{file}": name for file in record.files if "__pycache__/" not in file})
    return owners


def _wheel_owners(folders: list[Path], paths: list[str]) -> dict[str, str]:
    names = {os.path.basename(path) for path in paths}
    owners = {}
    for record in (record for folder in folders for record in folder.resolve().glob("*.dist-info/RECORD")):
        project = record.parent.name.partition("-")[0].lower().replace("_", "-").replace(".", "-")
        with record.open(errors="replace", newline="") as file:
            for row in csv.reader(file):
                if row and row[0].rpartition("/")[2] in names:
                    owners[os.path.normpath(record.parent.parent / row[0])] = project
    return owners


def system_owners(paths: list[str]) -> dict[str, str]:
    paths = [path for path in paths if path.startswith(("/usr/", "/lib", "/opt/"))]
    if paths and shutil.which("dpkg-query"):
        # Where /lib is a link to /usr/lib, dpkg may know a file by either name.
        names = {name: path for path in paths for name in (path, path.replace("/usr/", "/", 1))}
        found = (line.partition(": ") for line in output_of(["dpkg-query", "--search", *names]).splitlines())
        return {names[name]: package.partition(":")[0] for package, _, name in found if name in names}
    if paths and shutil.which("rpm"):
        answers = {path: output_of(["rpm", "--query", "--queryformat", "%{NAME}\\n", "--file", path]) for path in paths}
        # For a file that no package owns, rpm prints a sentence.
        return {path: answer.split()[0] for path, answer in answers.items() if answer.strip() and " " not in answer}
    return {}
