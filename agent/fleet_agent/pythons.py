"""Finds an interpreter of a given version on this host."""

from __future__ import annotations

import glob
import os
import subprocess
import sys
from typing import Iterator

from fleet_agent.logins import Login
from fleet_proto.errors import FleetError
from fleet_proto.evidence_pb2 import Interpreter

# Version managers keep interpreters off PATH, or behind shims that refuse all but the chosen one.
_KNOWN_FOLDERS = (
    "/usr/local/bin",
    "/usr/bin",
    "{pyenv}/versions/*/bin",
    "{home}/.local/share/uv/python/*/bin",
    "{home}/.local/bin",
    "/opt/python/*/bin",
    "/opt/homebrew/bin",
    "/opt/conda/bin",
    "{home}/mini*3/bin",
    "{home}/anaconda3/bin",
)

# Prints the interpreter behind any shim or venv.
_DESCRIBE = """
import os, sys
print(sys.implementation.name)
print("%d.%d.%d" % sys.version_info[:3])
print("cp%d%d%s" % (sys.version_info[0], sys.version_info[1], sys.abiflags))
print(os.path.realpath(sys.executable))
"""


def own_python() -> Interpreter:
    version = "{}.{}.{}".format(*sys.version_info[:3])
    abi = "cp{}{}{}".format(*sys.version_info[:2], sys.abiflags)
    return _interpreter(os.path.realpath(sys.executable), version, abi)


def find_python(version: str, login: Login) -> Interpreter:
    def fits(python: Interpreter) -> bool:
        # Wheels for a free-threaded or debug build are different files, so such a build is never picked by version.
        return f"{python.version}.".startswith(f"{version}.") and python.abi[-1] not in "td"

    own = own_python()
    if fits(own):
        return own
    for path in _candidates("python" + ".".join(version.split(".")[:2]), login):
        python = describe(path, login.variables)
        if python and fits(python):
            return python
    others = filter(None, (describe(path, login.variables) for path in _candidates("python3.*[0-9]", login)))
    present = sorted(
        {own.version, *(python.version for python in others)}, key=lambda v: [int(n) for n in v.split(".")]
    )
    raise FleetError(
        f"this host has no Python {version}; it has {', '.join(present)}",
        f'install Python {version} there, or ask for one that it has, as python = "{own.version.rpartition(".")[0]}"',
    )


def _candidates(pattern: str, login: Login) -> Iterator[str]:
    home = login.variables.get("HOME", "/")
    pyenv = login.variables.get("PYENV_ROOT", f"{home}/.pyenv")
    folders = [glob.escape(folder) for folder in login.variables.get("PATH", "").split(":") if os.path.isabs(folder)]
    folders += [folder.format(home=glob.escape(home), pyenv=glob.escape(pyenv)) for folder in _KNOWN_FOLDERS]
    seen = set()
    for folder in sorted(folders, key=lambda folder: folder.endswith("/shims")):
        for path in sorted(glob.glob(f"{folder}/{pattern}"), reverse=True):
            if os.path.realpath(path) not in seen:
                seen.add(os.path.realpath(path))
                yield path


def describe(path: str, variables: dict[str, str]) -> Interpreter | None:
    """None unless this is a CPython 3 that runs."""
    try:
        answer = subprocess.run(
            [path, "-I", "-c", _DESCRIBE],
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=60,
            check=True,
        )
        implementation, version, abi, real = os.fsdecode(answer.stdout).splitlines()[-4:]
        return _interpreter(real, version, abi) if implementation == "cpython" else None
    except (OSError, ValueError, subprocess.SubprocessError):
        return None


def _interpreter(path: str, version: str, abi: str) -> Interpreter:
    stat = os.stat(path)
    return Interpreter(path=path, version=version, abi=abi, identity=f"{stat.st_size}-{int(stat.st_mtime)}")
