"""Lists the packages that one of the host's own interpreters has installed, for cells that `inherit` them."""

from __future__ import annotations

import hashlib
import json
import subprocess
from pathlib import Path
from typing import Iterable

from fleet_agent.environments.existing.inventory import Inventory
from fleet_agent.environments.sites import prefix_of
from fleet_agent.host.logins import Login
from fleet_proto.errors import FleetError, last_lines
from fleet_proto.schema.evidence_pb2 import InheritedPackage

# Prints an interpreter's site folders, and then all of sys.path, to which editable installs and PYTHONPATH add more.
_PRINT_FOLDERS = """
import json, os, site, sys
sites = list(getattr(site, "getsitepackages", list)()) + [getattr(site, "USER_SITE", None)]
paths = [os.path.abspath(path) for path in sys.path if path and os.path.isdir(path)]
print(); print(json.dumps([[p for p in paths if p in sites or p.endswith(("site-packages", "dist-packages"))], paths]))
"""
_RECORDS = (".dist-info", ".egg-info", ".egg-link")


def inherited_packages(python: str, login: Login, user_site: bool) -> tuple[list[str], list[InheritedPackage]]:
    """Returns the interpreter's site folders and its packages. Of two with one name, the first on sys.path wins."""
    # Ignore the login's PYTHONPATH and the like, since a trial gets them only from `setup` lines.
    variables = {
        name: value
        for name, value in login.variables.items()
        if not name.startswith("PYTHON") or name in login.prepared
    }
    try:
        answer = subprocess.run(
            [python, "-B" if user_site else "-Bs", "-c", _PRINT_FOLDERS],
            env=variables,
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=120,
        )
    except subprocess.TimeoutExpired:
        raise FleetError(f"{python} hangs as it starts", "look for a dead file server among its folders") from None
    if answer.returncode:
        output = last_lines(answer.stderr.decode(errors="replace"))
        raise FleetError(f"{python} fails as it starts", "repair that environment", output)
    sites, paths = json.loads(answer.stdout.splitlines()[-1])
    return sites, Inventory(sites, paths).packages()


def packages_identity(folders: Iterable[str]) -> str:
    """Returns a hash that changes whenever a package is installed into these folders, or removed."""
    entries = []
    for folder in folders:
        entries += [entry for entry in sorted(Path(folder).glob("*.*-*")) if entry.suffix in _RECORDS]
        prefix = prefix_of(folder)
        if prefix:
            entries += [*sorted(prefix.glob("conda-meta/*.json")), *prefix.glob("conda-meta/state")]
    stamps = [(str(entry), int(entry.lstat().st_mtime)) for entry in entries]
    return hashlib.sha256(repr(stamps).encode(errors="replace")).hexdigest()[:16]
