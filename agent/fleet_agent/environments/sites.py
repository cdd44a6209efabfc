"""Where an environment keeps its Python packages and their bytecode."""

from __future__ import annotations

import re
from pathlib import Path

from fleet_proto.schema.evidence_pb2 import Interpreter

# Tests are most of the source of NumPy and its like, and workloads rarely import them, so they get no bytecode.
TESTS = re.compile("site-packages/.+/tests/")
# Begins the path of a file that belongs in the site folder, whichever Python the environment has.
IN_SITE = "site-packages/"

_SITE = re.compile(r"(.*)/lib/python[^/]+/site-packages")


def site_packages(venv: Path, python: Interpreter) -> Path:
    """A glob would not do: conda's Python has the link lib/python3.1 beside lib/python3.11."""
    minor = ".".join(python.version.split(".")[:2])
    return venv / "lib" / f"python{minor}{'t' if 't' in python.abi else ''}" / "site-packages"


def prefix_of(site: Path | str) -> Path | None:
    """Returns the folder of the environment that a site folder belongs to, if it has the usual layout."""
    found = _SITE.fullmatch(str(site))
    return Path(found[1] or "/") if found else None


def is_conda_prefix(prefix: Path) -> bool:
    return (prefix / "conda-meta").is_dir()


def bytecode_of(source: str, python: Interpreter) -> str:
    folder, slash, name = source.rpartition("/")
    return f"{folder}{slash}__pycache__/{name[:-3]}.cpython-{''.join(python.version.split('.')[:2])}.pyc"
