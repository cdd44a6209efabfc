"""Works out the variables that `conda activate` would give, without conda."""

from __future__ import annotations

import asyncio
import json
import os
import re
import shutil
from pathlib import Path
from shlex import quote
from typing import Callable, Mapping

from fleet_agent.environments.existing.distributions import text_of
from fleet_agent.environments.setups import SHELL_INTERNALS
from fleet_agent.environments.sites import is_conda_prefix
from fleet_agent.host.logins import Login
from fleet_agent.processes.trees import Command, run_to_end, unlinked_file
from fleet_proto.errors import FleetError, last_lines

DEFAULT_TIMEOUT_SECONDS = 120
# `conda env config vars unset` leaves this value behind.
_UNSET = "***unset***"
_HIDES_USER_SITE = re.compile(r"^export +PYTHONNOUSERSITE=[\"']?\w", re.MULTILINE)

# Returns a text without its secrets, given the variables that it may quote.
Masking = Callable[[str, Mapping[str, str]], str]


def shell(variables: Mapping[str, str]) -> str:
    return shutil.which("bash", path=variables.get("PATH")) or shutil.which("bash", path=os.defpath) or "/bin/sh"


def scripts_of(prefix: Path) -> list[Path]:
    return sorted(path for path in prefix.glob("etc/conda/activate.d/*.sh") if path.is_file())


def declared_variables(prefix: Path) -> dict[str, str]:
    """Returns conda's own variables, those of the packages, and those of `conda env config vars`."""
    found = {}
    if is_conda_prefix(prefix):
        found = {"CONDA_PREFIX": str(prefix), "CONDA_DEFAULT_ENV": str(prefix), "CONDA_SHLVL": "1"}
    for file in (*sorted(prefix.glob("etc/conda/env_vars.d/*.json")), prefix / "conda-meta" / "state"):
        try:
            table = json.loads(text_of(file).strip() or "{}")
            table = table.get("env_vars", {}) if file.name == "state" else table
            found.update({name: str(value) for name, value in table.items()})
        except (AttributeError, ValueError):
            raise FleetError(f"{file} is no JSON object of variables", "repair or remove that file") from None
    return {name: value for name, value in found.items() if value != _UNSET}


def hides_user_site(prefix: Path) -> bool:
    """Whether activating the environment sets PYTHONNOUSERSITE, as far as that shows without running its scripts."""
    is_declared = declared_variables(prefix).get("PYTHONNOUSERSITE")
    return bool(is_declared) or any(_HIDES_USER_SITE.search(text_of(script)) for script in scripts_of(prefix))


async def activate(
    prefix: Path,
    start: Mapping[str, str],
    login: Login,
    lock: int,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    mask: Masking = lambda text, _: text,
) -> dict[str, str]:
    """Returns all variables after the activation. As with conda, a script that only returns an error is let pass."""
    variables, scripts = {**start, **declared_variables(prefix)}, scripts_of(prefix)
    if not scripts:
        return variables
    env = shutil.which("env", path=os.defpath) or "env"
    with unlinked_file() as notes, unlinked_file() as exported, unlinked_file() as printed:
        # Before each script, the shell notes its number and the variables, which an error may quote. The output goes
        # to a file, so that it outlasts a timeout.
        files = [file.fileno() for file in (notes, exported, printed)]
        note, export, output = (f"/dev/fd/{number}" for number in files)
        dump = f"{quote(env)} -0 >{export}"
        lines = [f"exec >>{output} 2>&1", f"trap {quote(dump)} EXIT"]
        lines += [f"{dump}; echo {n} >{note}; . {quote(str(script))}" for n, script in enumerate(scripts)]
        lines += [f"{dump}; echo done >{note}"]
        command = Command([shell(start), "-c", "\n".join(lines)], variables, login.expand_path("."), login.cpus)
        try:
            status, _ = await asyncio.wait_for(run_to_end(command, lock, files), timeout)
            outcome = f"ended the shell with status {status}"
        except asyncio.TimeoutError:
            outcome = f"timed out after {timeout:g} s"
        for file in (notes, exported, printed):
            file.seek(0)
        noted, text = (notes.read().decode().split() or ["0"])[-1], printed.read().decode(errors="replace")
        after = dict(entry.partition("=")[::2] for entry in os.fsdecode(exported.read()).split("\0") if entry)
    if noted != "done":
        script = scripts[int(noted)].relative_to(prefix)
        raise FleetError(
            f"the activation script {script} {outcome}",
            "repair the script, or leave out the package that has it",
            last_lines(mask(text, {**variables, **after})),
        )
    return {name: value for name, value in after.items() if name in variables or name not in SHELL_INTERNALS}
