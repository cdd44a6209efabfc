"""Runs a cell's `setup` lines once in a login shell, and remembers the variables and limits that they set."""

from __future__ import annotations

import asyncio
import json
import os
import resource
import shutil
import subprocess
import sys
from dataclasses import dataclass
from shlex import quote
from typing import Any

from fleet_agent.host.logins import Login
from fleet_agent.processes.trees import Command, run_to_end, unlinked_file
from fleet_proto.errors import FleetError, last_lines
from fleet_proto.privacy.private_variables import assigned_in, learn_variables
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.agent_pb2 import Environment, Recipe, Setup

SHELL_INTERNALS = frozenset({"_", "PWD", "OLDPWD", "SHLVL", "PS1", "PS2", "LC_CTYPE"})
# Trials get these even if the lines left them alone: `module load` does nothing if the login has that module already.
_SEARCH_PATHS = frozenset({"PATH", "LD_LIBRARY_PATH"})
_SCRIPT_VARIABLE = "FLEET_SETUP_SCRIPT"
_PATH_BEFORE = "FLEET_PATH_BEFORE"
_RESOURCES = sorted({number for name, number in vars(resource).items() if name.startswith("RLIMIT_")})
_PRINT_STATE = f"""
import json, os, resource
print(json.dumps({{"variables": dict(os.environ), "limits": [[n, *resource.getrlimit(n)] for n in {_RESOURCES}]}}))
"""


@dataclass(frozen=True)
class _Changes:
    # None stands for a variable that the lines removed.
    variables: dict[str, str | None]
    added_to_path: tuple[str, ...]
    limits: tuple[tuple[int, int, int], ...]


class Setups:
    def __init__(self) -> None:
        # Keyed by the run and the Setup's key.
        self._changes: dict[tuple[str, str], _Changes] = {}

    def forget(self, run: str) -> None:
        self._changes = {key: changes for key, changes in self._changes.items() if key[0] != run}

    async def apply(self, setup: Setup, login: Login, run: str, salt: str, lock: int) -> Login:
        """Returns the login as the lines leave it. They run only the first time that a run needs them."""
        if not setup.lines:
            return login
        if (run, setup.key) not in self._changes:
            self._changes[run, setup.key] = await _run(setup, login, lock, salt)
        changes = self._changes[run, setup.key]
        variables = {
            name: value for name, value in {**login.variables, **changes.variables}.items() if value is not None
        }
        return Login(variables, login.cpus, tuple(changes.variables), changes.added_to_path, changes.limits)


def _commands(lines: list[str], shell: str) -> list[str]:
    """Groups lines into complete shell commands, so that an `if` can span lines and an error can name its command."""
    commands, pending = [], ""
    for line in "\n".join(lines).splitlines():
        pending += line + "\n"
        check = subprocess.run([shell, "-n"], input=pending.encode(), capture_output=True)
        if not (check.returncode or check.stderr or line.endswith("\\")):
            commands.append(pending.strip())
            pending = ""
    return [command for command in (*commands, pending.strip()) if command]


async def _run(setup: Setup, login: Login, lock: int, salt: str) -> _Changes:
    shell = shutil.which("bash", path=login.variables.get("PATH")) or "/bin/sh"
    env = shutil.which("env", path=os.defpath) or "env"
    commands = _commands(list(setup.lines), shell)
    with unlinked_file() as notes, unlinked_file() as exported:
        # The script writes each command's number to `notes` before running it, and the final state after the last.
        # It is passed in a variable, since other users can read a command line.
        note = f"/dev/fd/{notes.fileno()}"
        script = [f'unset {_SCRIPT_VARIABLE}; export {_PATH_BEFORE}="$PATH"']
        # A failing command may print any variable, so the current ones go to `exported`, for masking the output.
        export = f"{quote(env)} -0 >/dev/fd/{exported.fileno()}"
        for number, line in enumerate(commands):
            script += [f"{export}; echo {number} >{note}; eval {quote(line)} || {{ set -- $?; {export}; exit $1; }}"]
        script += [f"{quote(sys.executable)} -I -S -c {quote(_PRINT_STATE)} >{note}"]
        variables = {**login.variables, _SCRIPT_VARIABLE: "\n".join(script)}
        command = Command(
            [shell, "-l", "-c", f'eval "${_SCRIPT_VARIABLE}"'], variables, login.expand_path("."), login.cpus
        )
        try:
            ending = run_to_end(command, lock, [notes.fileno(), exported.fileno()])
            status, output = await asyncio.wait_for(ending, setup.timeout_seconds)
            outcome = f"failed with status {status}" if status else "ended the shell"
        except asyncio.TimeoutError:
            output, outcome = "", f"timed out after {setup.timeout_seconds:g} s"
        notes.seek(0)
        noted = (notes.read().decode().splitlines() or [""])[-1]
        exported.seek(0)
        entries = os.fsdecode(exported.read()).split("\0")
    if not noted.startswith("{"):
        secrets, recipe = Secrets(salt), Recipe(environment=Environment(setup=setup))
        secrets.mask_shell("\n".join(setup.lines))
        learn_variables(login.variables, recipe, secrets)
        learn_variables(dict(entry.partition("=")[::2] for entry in entries), recipe, secrets)
        what = f"the setup line `{commands[int(noted)]}`" if noted.isdigit() else "the login shell for `setup`"
        hint = f"try it on this host in `{shell} -l`"
        raise FleetError(secrets.mask(f"{what} {outcome}"), hint, last_lines(secrets.mask(output)))
    return _changes(login.variables, json.loads(noted), "\n".join(commands))


def _changes(before: dict[str, str], dump: dict[str, Any], text: str) -> _Changes:
    after = dump["variables"]
    path_before = after.pop(_PATH_BEFORE, "").split(":")
    path = after.get("PATH", "").split(":")
    named = _SEARCH_PATHS | assigned_in(text)
    names = (name for name in {*before, *after} if name not in SHELL_INTERNALS and not name.startswith("BASH_FUNC_"))
    # A folder that only moved towards the front of PATH counts as added.
    added = tuple(folder for n, folder in enumerate(path) if folder not in path_before[: n + 1])
    return _Changes(
        variables={
            name: after.get(name) for name in sorted(names) if name in named or before.get(name) != after.get(name)
        },
        added_to_path=added,
        limits=tuple((n, soft, hard) for n, soft, hard in dump["limits"] if (soft, hard) != resource.getrlimit(n)),
    )
