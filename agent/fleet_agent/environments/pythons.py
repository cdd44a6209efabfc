"""Finds an interpreter on this host, by its version, its path or its environment."""

from __future__ import annotations

import glob
import itertools
import os
import shutil
import sys
from pathlib import Path
from typing import Iterator

from fleet_agent.environments.activation import hides_user_site
from fleet_agent.environments.inherited import inherited_packages, packages_identity
from fleet_agent.environments.sites import is_conda_prefix
from fleet_agent.host.logins import Login
from fleet_agent.processes.trees import output_of
from fleet_proto.errors import FleetError
from fleet_proto.schema.agent_pb2 import FoundPython, PythonQuery
from fleet_proto.schema.evidence_pb2 import Interpreter

# Version managers keep interpreters off PATH, or behind shims that run only the selected version.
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

# Prints the implementation, version, ABI and path of the real interpreter behind any shim or venv.
_DESCRIBE = """
import os, sys
assert sys.version_info >= (3, 6)
print(sys.implementation.name)
print("%d.%d.%d" % sys.version_info[:3])
print("cp%d%d%s" % (sys.version_info[0], sys.version_info[1], sys.abiflags))
print(os.path.realpath(sys.executable))
"""


def own_python() -> Interpreter:
    version = "{}.{}.{}".format(*sys.version_info[:3])
    abi = "cp{}{}{}".format(*sys.version_info[:2], sys.abiflags)
    return _interpreter(os.path.realpath(sys.executable), version, abi)


def find_python(query: PythonQuery, plain: Login, login: Login) -> FoundPython:
    """Finds the interpreter that the query asks for. `plain` is the login before its `setup` lines, `login` after."""
    if query.prefix:
        return _in_prefix(query, login)
    if query.path:
        return _at_path(query, login)

    def fits(python: Interpreter) -> bool:
        # Wheels for a free-threaded or debug build are different files, so such a build is never picked by version.
        return f"{python.version}.".startswith(f"{query.version}.") and python.abi[-1] not in "td"

    own, name = own_python(), "python" + ".".join(query.version.split(".")[:2])
    paths = _candidates(name, login)
    if not query.inherit:
        # Unless the `setup` lines put a Python on PATH, a cell gets the same one as it would without them.
        added = [f"{folder}/{name}" for folder in login.added_to_path]
        paths = itertools.chain(added, [own.path], _candidates(name, plain))
    for path in paths:
        python = own if path == own.path else _describe(path, login.variables)
        if python and fits(python):
            return _with_packages(python, path, query, login)
    others = filter(None, (_describe(path, login.variables) for path in _candidates("python3.*[0-9]", login)))
    present = {own.version, *(python.version for python in others)}
    return FoundPython(present=sorted(present, key=lambda version: [int(part) for part in version.split(".")]))


def _at_path(query: PythonQuery, login: Login) -> FoundPython:
    path = (
        login.expand_path(query.path)
        if "/" in query.path
        else shutil.which(query.path, path=login.variables.get("PATH"))
    )
    if not path or not os.path.exists(path):
        raise FleetError(
            f"this host has no interpreter {path or query.path + ' on its PATH'}",
            "a path in `python` is the host's; give each host its own under [host.NAME]",
        )
    if os.path.isdir(path):
        raise FleetError(f"{path} is a folder", f"give the interpreter itself, such as {path.rstrip('/')}/bin/python")
    return _with_packages(_working(path, login), path, query, login)


def _in_prefix(query: PythonQuery, login: Login) -> FoundPython:
    prefix = Path(os.path.normpath(login.expand_path("~/" if query.prefix == "~" else query.prefix)))
    if not prefix.is_dir():
        raise FleetError(f"this host has no folder {prefix}", "give each host its own `environment` under [host.NAME]")
    if not (is_conda_prefix(prefix) or (prefix / "pyvenv.cfg").exists()):
        raise FleetError(
            f"{prefix} is not an environment: it has neither pyvenv.cfg nor conda-meta",
            "give the folder of a venv or of a conda environment, which holds bin/python",
        )
    paths = [prefix / "bin" / name for name in ("python", "python3")]
    path = next(filter(os.path.exists, paths), None)
    if path is None and paths[0].is_symlink():
        raise FleetError(
            f"the environment {prefix} has no Python: its interpreter {os.path.realpath(paths[0])} is gone",
            "install that Python again, or make the environment anew",
        )
    if path is None:
        raise FleetError(f"the environment {prefix} has no Python", "install `python` into it")
    python = _working(str(path), login)
    python.prefix = str(prefix)
    return _with_packages(python, str(path), query, login)


def _working(path: str, login: Login) -> Interpreter:
    python = _describe(path, login.variables)
    if python is None:
        raise FleetError(
            f"{path} does not run as CPython 3.6 or later",
            "if it needs a module or LD_LIBRARY_PATH, put those lines into `setup`",
        )
    return python


def _with_packages(python: Interpreter, path: str, query: PythonQuery, login: Login) -> FoundPython:
    if not (query.inherit or python.prefix):
        return FoundPython(python=python)
    user_site = not (python.prefix and hides_user_site(Path(python.prefix)))
    folders, packages = inherited_packages(path, login, user_site)
    python.package_folders.extend(folders)
    python.packages_identity = packages_identity(folders)
    return FoundPython(python=python, packages=packages)


def _candidates(pattern: str, login: Login) -> Iterator[str]:
    home = login.variables.get("HOME", "/")
    pyenv = login.variables.get("PYENV_ROOT", f"{home}/.pyenv")
    folders = [glob.escape(folder) for folder in login.variables.get("PATH", "").split(":") if os.path.isabs(folder)]
    folders += [folder.format(home=glob.escape(home), pyenv=glob.escape(pyenv)) for folder in _KNOWN_FOLDERS]
    seen: set[tuple[str, str]] = set()
    for folder in sorted(folders, key=lambda folder: folder.endswith("/shims")):
        for path in sorted(glob.glob(f"{folder}/{pattern}"), reverse=True):
            if (os.path.realpath(folder), os.path.basename(path)) not in seen:
                seen.add((os.path.realpath(folder), os.path.basename(path)))
                yield path


def _describe(path: str, variables: dict[str, str]) -> Interpreter | None:
    """Runs an interpreter to identify it. Returns None unless it is a working CPython 3.6 or later."""
    output = output_of([path, "-I", "-B", "-c", _DESCRIBE], timeout=60, variables=variables)
    try:
        implementation, version, abi, real = output.splitlines()[-4:]
        return _interpreter(real, version, abi) if implementation == "cpython" else None
    except (OSError, ValueError):
        return None


def _interpreter(path: str, version: str, abi: str) -> Interpreter:
    stat = os.stat(path)
    return Interpreter(path=path, version=version, abi=abi, identity=f"{stat.st_size}-{int(stat.st_mtime)}")
