"""Takes up a run that was interrupted, or of which a host failed."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from fleet_coordinator.analysis.evidence import RunEvidence
from fleet_coordinator.engine.agent import reconnect_seconds
from fleet_coordinator.errors import InputError
from fleet_coordinator.progress import Progress
from fleet_coordinator.runner import Runner, is_locked
from fleet_coordinator.spec.load import learn_secrets, reload_spec
from fleet_coordinator.spec.spec import Spec
from fleet_coordinator.store.store import Store
from fleet_proto.secrets import Secrets


def resume(evidence: RunEvidence, store: Store, sets: Sequence[str], progress: Progress) -> Runner:
    """`sets` only give back secrets, which are never stored. Nothing is changed unless the run can go on."""
    reconnect_seconds()
    run = evidence.run
    secrets = Secrets(run.salt)
    learn_secrets(Path(run.spec_path), sets, secrets)
    spec = _spec_if_needed(evidence, secrets, store)
    for plan in evidence.plans:
        for cell in plan.plan.cells:
            lacking = [name for name, value in cell.recipe.env.items() if secrets.unknown_in(value)]
            if lacking or secrets.unknown_in(str(cell.recipe)):
                raise InputError(
                    f"run {run.id} needs the secret {f'in {lacking[0]} ' if lacking else ''}that it began with, "
                    f"and neither {run.spec_path} nor --set has it",
                    f"give it again, as in `fleet resume {run.id} --set env.{(lacking or ['NAME'])[0]}=VALUE`",
                )
    return Runner(store, store.reopen_run(run.id), spec, secrets, progress)


def _spec_if_needed(evidence: RunEvidence, secrets: Secrets, store: Store) -> Spec | None:
    """Locked cells need nothing of the spec. Nor is it missed if it would only give failed ones another try."""
    if len(evidence.plans) == len(evidence.run.hosts):
        if all(map(is_locked, evidence.plans)):
            return None
        if all(
            known.problem or known.cell.HasField("recipe") for plan in evidence.plans for known in plan.cells.values()
        ):
            with contextlib.suppress(InputError):
                return reload_spec(evidence.run, secrets, store.saved_hosts())
            return None
    return reload_spec(evidence.run, secrets, store.saved_hosts())
