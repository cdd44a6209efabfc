"""Reads a stored run's spec and source code, for reports and archives to quote."""

from functools import reduce
from pathlib import Path
from typing import Any

from fleet_coordinator.catalogue.secret_recovery import recover_secrets
from fleet_coordinator.errors import InputError
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.home import Home
from fleet_coordinator.privacy.files import learn_shipped, masked_file, small_texts
from fleet_coordinator.spec import toml
from fleet_coordinator.spec.overrides import parse_override
from fleet_coordinator.spec.settings.layers import merged
from fleet_proto.schema.records_pb2 import Run

_MAX_QUOTED_FILES, _MAX_QUOTED_BYTES = 3, 8000


def stored_spec(run: Run) -> dict[str, Any]:
    """Returns the run's spec with the --set arguments that edit it applied, or {} if it cannot be parsed."""
    try:
        edits = [each.table for each in map(parse_override, run.overrides) if not each.is_setting]
        return reduce(merged, edits, toml.parse(run.spec_text, Path(run.spec_path)))
    except InputError:
        return {}


def entry_sources(evidence: RunEvidence, home: Home) -> dict[str, str]:
    """Returns the masked text of the first few short workloads and scripts that the user wrote, by path."""
    recipes = [cell.recipe for plan in evidence.plans for cell in plan.plan.cells]
    secrets = recover_secrets(evidence, ())
    learn_shipped((file for recipe in recipes for file in recipe.files), home.files, secrets)
    entries = {
        file.path: file
        for recipe in recipes
        for file in recipe.files
        if file.path in (recipe.workload.path, recipe.program.script) and file.size <= _MAX_QUOTED_BYTES
    }
    own = [file for path, file in entries.items() if not path.startswith("fleet_models/")]
    return {path: masked_file(path, text, secrets) for path, text in small_texts(own[:_MAX_QUOTED_FILES], home.files)}
