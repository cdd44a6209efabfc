"""Installs wheels over an environment's parts.

uv installs them into a folder of their own, from which they are moved. It could otherwise copy a file onto a part's
hard link, and so into the store.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import Sequence

from fleet_agent.environments.existing.distributions import distributions_in, files_below
from fleet_agent.environments.parts.prefixes import Prefix
from fleet_agent.environments.sites import bytecode_of
from fleet_agent.environments.tools import BuildTools
from fleet_agent.host.folders import remove
from fleet_agent.processes.threads import in_thread
from fleet_proto.conda_names import normalised


async def install(wheels: Sequence[str], prefix: Prefix, tools: BuildTools) -> list[str]:
    """Returns the wheels' files, relative to the environment."""
    staging, python = prefix.folder / "fleet-wheels", prefix.folder / "bin" / "python"
    await tools.uv("pip", "install", f"--python={python}", f"--prefix={staging}", "--no-index", "--no-deps", *wheels)
    return await in_thread(lambda: _move_in(staging, prefix))


def _move_in(staging: Path, prefix: Prefix) -> list[str]:
    _uninstall({_project(record) for record in staging.glob("lib*/*/site-packages/*.dist-info")}, prefix)
    remove(staging / ".lock")
    paths = [path[len(str(staging)) + 1 :] for path in files_below(str(staging))]
    for path in paths:
        if path in prefix.owners:
            _discard(path, prefix)
    for path in paths:
        prefix.move(path, f"{staging}/{path}", "")
    remove(staging)
    return paths


def _uninstall(projects: set[str], prefix: Prefix) -> None:
    """Removes the parts' versions of these projects, as pip would. A module left behind could hide a new one."""
    for each in distributions_in(prefix.folder / prefix.site):
        if _project(each.record) in projects:
            for file in each.files():
                _discard(os.path.normpath(f"{prefix.site}/{file.path}"), prefix)
            remove(each.record)
    prefix.forget_folders()


def _discard(path: str, prefix: Prefix) -> None:
    prefix.discard(path)
    if path.endswith(".py"):
        prefix.discard(bytecode_of(path, prefix.python))


def _project(record: Path) -> str:
    return normalised(record.stem.partition("-")[0])
