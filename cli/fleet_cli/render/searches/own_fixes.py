"""Words a fix for the tool that made the slow side's environment, so that it can be applied outside fleet."""

import shlex
from collections.abc import Iterator
from pathlib import PurePath

from fleet_coordinator.analysis.diagnosis.findings.remedy import Remedy
from fleet_coordinator.analysis.experiments.extents import environment_name
from fleet_coordinator.analysis.facts.conda import is_conda
from fleet_proto.schema.records_pb2 import Cell
from fleet_proto.values import from_table


def outside_fleet(fix: Remedy, slow: Cell) -> Iterator[str]:
    conda = fix.settings.get("conda", [])
    pip = [text for text in fix.settings.get("requirements", []) if "==" in text]
    python, file = slow.recipe.environment.python, from_table(slow.settings).get("environment", "")
    has_conda = any(is_conda(package) for package in slow.lock.packages)
    if python.package_folders:
        prefix = python.prefix or environment_name(python)
        if conda and has_conda:
            yield f"To change the environment itself: {shlex.join(['conda', 'install', '-p', prefix, *conda])}"
        if pip:
            interpreter, has_pip = f"{prefix}/bin/python", any(each.name == "pip" for each in slow.lock.packages)
            installer = (
                [interpreter, "-m", "pip", "install"] if has_pip else ["uv", "pip", "install", "-p", interpreter]
            )
            command = [*installer, *pip]
            yield f"To change the environment itself: {shlex.join(command)}"
    elif PurePath(file).name == "uv.lock" and pip:
        are_locked = {text.partition("==")[0] for text in pip} <= {each.name for each in slow.lock.packages}
        words = ["lock", *(f"--upgrade-package={text}" for text in pip)] if are_locked else ["add", "--no-sync", *pip]
        yield f"To change {file}: {shlex.join(['uv', *words])}"
    elif PurePath(file).name == "poetry.lock" and pip:
        yield f"To change {file}: {shlex.join(['poetry', 'add', '--lock', *pip])}"
    elif file and (specs := [*(conda if has_conda else ()), *pip]):
        yield f"To change {file}, or the file that it was made from: {', '.join(specs)}"
