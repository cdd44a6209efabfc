"""Runs conda packages' post-link scripts, with the variables that conda gives them."""

from __future__ import annotations

import asyncio
from pathlib import Path
from typing import Sequence

from fleet_agent.environments import activation
from fleet_agent.environments.existing.distributions import text_of
from fleet_agent.environments.parts.manifests import StoredPart
from fleet_agent.environments.tools import BuildTools
from fleet_agent.host.folders import remove
from fleet_proto.errors import FleetError, last_lines

_TIMEOUT_SECONDS = 600


async def run_scripts(parts: Sequence[StoredPart], venv: Path, tools: BuildTools) -> None:
    scripted = [part for part in parts if part.manifest.post_link]
    if not scripted:
        return
    start = {**tools.variables, "HOME": tools.login.variables.get("HOME", "/")}
    start["PATH"] = f"{venv / 'bin'}:{start.get('PATH', '/usr/bin:/bin')}"
    activated = await activation.activate(venv, start, tools.login, tools.lock)
    messages = venv / ".messages.txt"
    for part in scripted:
        index = part.manifest.index
        variables = {**activated, "PREFIX": str(venv), "ROOT_PREFIX": str(venv), "PKG_NAME": index["name"]}
        variables.update(PKG_VERSION=str(index["version"]), PKG_BUILDNUM=str(index.get("build_number", 0)))
        running = tools.run(activation.shell(start), str(venv / part.manifest.post_link), variables=variables)
        try:
            status, output = await asyncio.wait_for(running, _TIMEOUT_SECONDS)
            outcome = f"failed with status {status}" if status else ""
        except asyncio.TimeoutError:
            output, outcome = "", f"timed out after {_TIMEOUT_SECONDS} s"
        if outcome:
            raise FleetError(
                f"the post-link script of {index['fn']} {outcome}",
                "it may need a network or a program that this host lacks; try another build of the package",
                last_lines(f"{output}\n{text_of(messages)}"),
            )
        remove(messages)
