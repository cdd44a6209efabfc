"""Finds which wheel or system package installed a file."""

from __future__ import annotations

import csv
import os
import shutil
from pathlib import Path

from fleet_agent.processes.trees import output_of
from fleet_proto.schema.evidence_pb2 import Interpreter


def package_folders(venv: Path, python: Interpreter) -> list[Path]:
    return [*venv.glob("lib/python*/site-packages"), *map(Path, python.package_folders)]


def wheel_owners(folders: list[Path], paths: list[str]) -> dict[str, str]:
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
