"""A run stores its files as they were, so one of them, such as the spec itself, may hold a secret."""

import contextlib
import re
from collections.abc import Iterable
from functools import reduce
from pathlib import Path
from typing import Any

from fleet_coordinator.errors import InputError
from fleet_coordinator.home import Home
from fleet_coordinator.spec import toml
from fleet_coordinator.spec.load import learn_secrets
from fleet_coordinator.spec.overrides import parse_override
from fleet_coordinator.spec.settings import merged
from fleet_proto.agent_pb2 import File, Recipe
from fleet_proto.records_pb2 import Run
from fleet_proto.secrets import Secrets, is_secret

_LONGEST_BYTES = 1 << 20
_SET_IN_PYTHON = re.compile(r"""environ(?:\[|\.setdefault\()["'](\w+)["'](?:\]\s*=|,)\s*["']([^"'\n]+)["']""")
_MOST_QUOTED, _LONGEST_QUOTED_BYTES = 3, 8000


def stored_spec(run: Run) -> dict[str, Any]:
    """With the --set arguments that edit the spec itself. Empty if it cannot be read."""
    try:
        edits = [each.table for each in map(parse_override, run.overrides) if not each.is_setting]
        return reduce(merged, edits, toml.parse(run.spec_text, Path(run.spec_path)))
    except InputError:
        return {}


def secrets_within(run: Run, files: Iterable[File], home: Home) -> Secrets:
    """Those that can still be learnt: from the spec's file, and from shipped specs, scripts and .env files."""
    secrets = Secrets(run.salt)
    if not run.is_imported:
        learn_secrets(Path(run.spec_path), (), secrets)
    for name, sha256 in {(file.path, file.sha256) for file in files if file.size < _LONGEST_BYTES}:
        with contextlib.suppress(OSError, InputError, RecursionError):
            if name.endswith(".toml"):
                learn_secrets(home.files / sha256, (), secrets)
            elif name.endswith((".sh", ".env", ".envrc")):
                secrets.mask_shell((home.files / sha256).read_text(errors="replace"))
            elif name.endswith(".py"):
                for variable, value in _SET_IN_PYTHON.findall((home.files / sha256).read_text(errors="replace")):
                    secrets.hide(value if is_secret(variable) else "")
    return secrets


def entry_sources(recipes: Iterable[Recipe], home: Home) -> dict[str, str]:
    """The text of the user's own workloads and scripts, where they are few and short enough to quote."""
    entries = {
        file.path: home.files / file.sha256
        for recipe in recipes
        for file in recipe.files
        if file.path in (recipe.workload.path, recipe.program.script) and file.size <= _LONGEST_QUOTED_BYTES
    }
    own = [(name, path) for name, path in entries.items() if path.is_file() and not name.startswith("fleet_models/")]
    return {name: path.read_text(encoding="utf-8-sig", errors="replace") for name, path in own[:_MOST_QUOTED]}
