"""`fleet resume`: continues a run that was interrupted, ran out of budget, or lost a host."""

from collections.abc import Callable, Sequence
from functools import partial

from fleet_coordinator.analysis.result import conclude
from fleet_coordinator.analysis.suites.results import host_suites
from fleet_coordinator.catalogue.loading import load_analysed, load_masked
from fleet_coordinator.catalogue.secret_recovery import secrets_of
from fleet_coordinator.context import RunContext
from fleet_coordinator.errors import InputError
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.runs.bisect.surveyor import Surveyor
from fleet_coordinator.runs.driver import Driver, PreparedRun
from fleet_coordinator.runs.groups.bisector import make_bisector
from fleet_coordinator.runs.groups.explainer import make_explainer
from fleet_coordinator.runs.rerun import Rerunner, plans_with_secrets
from fleet_coordinator.runs.runner import Runner, is_locked
from fleet_coordinator.spec.load import reload_spec
from fleet_coordinator.spec.spec import Spec
from fleet_coordinator.store.recorder import Recorder
from fleet_coordinator.store.store import Store
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.records_pb2 import Measure, Run


def refuse_if_imported(run: Run) -> None:
    """An imported run was measured on somebody else's hosts, so no trial from here can be added to it."""
    if run.is_imported:
        raise InputError(
            f"run {run.id} was imported, and so cannot go on here", f"repeat it first: fleet rerun {run.id}"
        )


def _is_search(run: Run) -> bool:
    return bool(run.explains) or run.HasField("bisection")


def is_finished(evidence: RunEvidence) -> bool:
    """Tells whether there is nothing to resume. A `complete` run may still have stopped for lack of budget."""
    can_go_on = not (_is_search(evidence.run) or evidence.run.is_imported)
    return evidence.status == "complete" and not (can_go_on and conclude(evidence).lacks_budget)


def _renew(measure: Measure, budget: float | None, gates: Sequence[str]) -> None:
    measure.budget_seconds = budget or measure.budget_seconds
    measure.budget_seconds_each = 0 if budget else measure.budget_seconds_each
    measure.gates.extend([gate for gate in gates if gate not in measure.gates])


def prepare_resume(
    store: Store, evidence: RunEvidence, sets: Sequence[str], budget: float | None, gates: Sequence[str]
) -> PreparedRun:
    run, command = evidence.run, f"resume {evidence.run.id}"
    refuse_if_imported(run)
    make_driver: Callable[[RunContext], Driver]
    if run.repeats:
        source = load_analysed(store, run.repeats, with_explanation=False, with_traces=False).result.evidence
        plans, secrets = plans_with_secrets(source, sets, command)
        for plan in plans:
            plan.measure.earlier_seconds = 0
            _renew(plan.measure, budget, gates)
        make_driver = partial(Rerunner, plans=plans)
    else:
        secrets = secrets_of(load_masked(store, run.explains or run.id), sets, command)
        if run.explains:
            make_driver = make_explainer
        elif run.HasField("bisection"):
            make_driver = partial(make_bisector, spec=reload_spec(run, secrets, store.saved_hosts()))
        elif run.HasField("survey"):
            ends_spec = reload_spec(run, secrets, store.saved_hosts())
            _renew(ends_spec.measure, budget, gates)
            make_driver = partial(Surveyor, spec=ends_spec)
        else:
            if spec := _spec_if_needed(evidence, secrets, store):
                _renew(spec.measure, budget, gates)
            make_driver = partial(Runner, spec=spec)

    def renew_and_make_driver(context: RunContext) -> Driver:
        _store_new_budget(context.recorder, evidence, budget, gates)
        return make_driver(context)

    return PreparedRun(run, secrets, renew_and_make_driver)


def _store_new_budget(recorder: Recorder, evidence: RunEvidence, budget: float | None, gates: Sequence[str]) -> None:
    if _is_search(evidence.run):
        evidence.run.budget_seconds = budget or evidence.run.budget_seconds
        recorder.amend(evidence.run)
        return
    # A suite's plans share their host's budget. Its sweeps may have ended for lack of budget with some left over.
    has_ended = evidence.status in ("complete", "partial")
    spent = {each.host for each in host_suites(evidence) if has_ended or each.spent_seconds >= each.budget_seconds}
    for plan in evidence.plans:
        if budget or plan.is_budget_spent or plan.plan.host in spent:
            plan.plan.measure.earlier_seconds = plan.seconds
        _renew(plan.plan.measure, budget, gates)
        recorder.plan(plan.plan)


def _spec_if_needed(evidence: RunEvidence, secrets: Secrets, store: Store) -> Spec | None:
    """Reloads the spec if some cell is not locked yet. The spec is optional when the run can go on without those."""
    has_all_plans = sum(not plan.plan.family for plan in evidence.plans) == len(evidence.run.hosts)
    if has_all_plans and all(map(is_locked, evidence.all_plans)):
        return None
    try:
        return reload_spec(evidence.run, secrets, store.saved_hosts())
    except InputError:
        if has_all_plans and all(cell.problem or cell.cell.HasField("recipe") for cell in evidence.cells):
            return None
        if evidence.run.is_pool and any(map(is_locked, evidence.plans)):
            return None
        raise
