"""The ProcessMap of a trial, from what its probe saw and what the mapped files hold."""

from __future__ import annotations

from typing import Any

from fleet_agent.libraries import Libraries
from fleet_agent.variables import Places, Variables, portable
from fleet_proto.agent_pb2 import Trial
from fleet_proto.errors import as_text
from fleet_proto.evidence_pb2 import ProcessMap
from fleet_proto.secrets import Secrets


def process_map(
    trial: Trial, facts: dict[str, Any], libraries: Libraries, places: Places, variables: Variables, secrets: Secrets
) -> ProcessMap:
    shown = portable(secrets.mask_variables(variables.values), places)
    return ProcessMap(
        cell=trial.cell,
        libraries=libraries.describe(facts["libraries"], places.venv, trial.recipe.environment.python),
        variables={name: as_text(value) for name, value in shown.items()},
        missing_variables=sorted(set(variables.missing)),
        threads=facts["threads"],
        cpus=facts["cpus"],
        shadowing=facts["shadowing"],
    )
