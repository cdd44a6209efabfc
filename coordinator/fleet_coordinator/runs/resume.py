"""Takes up a run that was interrupted, that ran out of budget, or of which a host failed."""

import contextlib
from collections.abc import Sequence

from fleet_coordinator.analysis.statistics import pairs
from fleet_coordinator.catalogue.loading import load_analysed, load_masked
from fleet_coordinator.catalogue.secret_recovery import secrets_of
from fleet_coordinator.errors import InputError
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.hosts.agent import reconnect_seconds
from fleet_coordinator.progress import Progress
from fleet_coordinator.runs.bisect.bisector import Bisector
from fleet_coordinator.runs.driver import Driver
from fleet_coordinator.runs.explain.explainer import Explainer
from fleet_coordinator.runs.rerun import Repeater, plans_with_secrets
from fleet_coordinator.runs.runner import Runner, is_locked
from fleet_coordinator.spec.load import reload_spec
from fleet_coordinator.spec.spec import Spec
from fleet_coordinator.store.recorder import Recorder
from fleet_coordinator.store.store import Store
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.records_pb2 import Measure, Run


def check_own(run: Run) -> None:
    """An imported run's interpreters and hosts are not this user's, and its trials cannot be joined by new ones."""
    if run.is_imported:
        raise InputError(
            f"run {run.id} was imported, and so cannot go on here", f"repeat it first: fleet rerun {run.id}"
        )


def _is_search(run: Run) -> bool:
    return bool(run.explains) or run.HasField("bisection")


def is_finished(evidence: RunEvidence) -> bool:
    """A run that spent its budget is `complete` too, but more rounds may still settle it."""
    can_go_on = not (_is_search(evidence.run) or evidence.run.is_imported)
    return evidence.status == "complete" and not (can_go_on and any(map(pairs.lacks_budget, evidence.plans)))


def _renew(measure: Measure, budget: float | None, gates: Sequence[str]) -> None:
    measure.budget_seconds = budget or measure.budget_seconds
    measure.gates.extend([gate for gate in gates if gate not in measure.gates])


def resume(
    evidence: RunEvidence,
    store: Store,
    sets: Sequence[str],
    budget: float | None,
    gates: Sequence[str],
    progress: Progress,
) -> Driver:
    """Nothing is changed unless the run can go on."""
    reconnect_seconds()
    run = evidence.run
    check_own(run)

    def reopen() -> Recorder:
        recorder = store.reopen_run(run.id)
        if _is_search(run):
            run.budget_seconds = budget or run.budget_seconds
            recorder.amend(run)
            return recorder
        for plan in evidence.plans:
            if budget or pairs.is_budget_spent(plan):
                plan.plan.measure.earlier_seconds = plan.seconds
            _renew(plan.plan.measure, budget, gates)
            recorder.plan(plan.plan)
        return recorder

    if run.repeats:
        source = load_analysed(store, run.repeats, with_explanation=False).result.evidence
        plans, secrets = plans_with_secrets(source, sets, f"resume {run.id}")
        for plan in plans:
            plan.measure.earlier_seconds = 0
            _renew(plan.measure, budget, gates)
        return Repeater(store, reopen(), plans, secrets, progress)
    secrets = secrets_of(load_masked(store, run.explains or run.id), sets, f"resume {run.id}")
    if run.explains:
        return Explainer(store, reopen(), secrets, progress)
    if run.HasField("bisection"):
        whole = reload_spec(run, secrets, store.saved_hosts())
        return Bisector(store, reopen(), whole, secrets, progress)
    spec = _spec_if_needed(evidence, secrets, store)
    if spec:
        _renew(spec.measure, budget, gates)
    return Runner(store, reopen(), spec, secrets, progress)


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
