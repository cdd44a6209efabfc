"""What `fleet explain` says of a run that it cannot explain, from made-up rounds."""

import pytest

from fleet_coordinator.analysis.experiments.obstacles import why_unexplained
from fleet_coordinator.analysis.result import conclude
from fleet_coordinator.evidence.runs import HostEvidence, RunEvidence
from fleet_proto.schema.evidence_pb2 import Problem, Series, TrialResult
from fleet_proto.schema.records_pb2 import Run
from tests.rig.noise import add_round, new_plan

CALLS = 200


def plan_of(rounds, seconds=0, cells="ab", **measure):
    """Each of `rounds` has the cells' times."""
    plan = new_plan(cells, **measure)
    for times in rounds:
        add_round(plan, {name: [time] * CALLS for name, time in zip(cells, times, strict=True)}, seconds=seconds)
    return plan


def obstacle(plan):
    run = Run(id="7f3a", hosts=["local"])
    return why_unexplained(conclude(RunEvidence(run, "complete", 0, 1, {"local": HostEvidence("local")}, [plan])))


def test_a_spent_budget_lacks_rounds_and_is_given_more_than_it_had():
    text = obstacle(plan_of([(1, 1.5)] * 3, seconds=200))
    assert text.startswith("Run 7f3a lacks rounds: 3 rounds did not tell whether b differs from a.")
    assert "`fleet resume 7f3a --budget 20m`" in text


def test_a_comparison_that_lacks_rounds_is_named_beside_one_that_can_be_explained():
    assert "whether c differs from a" in obstacle(plan_of([(1, 5, 1.5)] * 3, seconds=200, cells="abc"))


def test_a_set_number_of_rounds_is_not_sent_to_resume_which_would_add_none():
    plan = plan_of([(1, 1.5)] * 2)
    plan.plan.measure.rounds = 2
    assert "lacks rounds" in obstacle(plan)
    assert "resume" not in obstacle(plan)
    assert "--set measure.rounds=32" in obstacle(plan)


def test_noise_that_outlasts_all_rounds_is_no_absence_of_a_gap():
    assert "too noisy" in obstacle(plan_of([(1, 1.5), (1.5, 1)] * 128))


def test_a_gap_against_zero_is_no_absence_of_a_gap():
    plan = plan_of([])
    plan.plan.pairs[0].series = "metric:errors"
    counts = {"a": 0, "b": 5}
    for _ in range(8):
        add_round(plan, {n: TrialResult(series=[Series(name="metric:errors", samples=[counts[n]])]) for n in counts})
    assert "shows a gap in errors" in obstacle(plan)


def test_a_failed_cell_is_no_absence_of_a_gap():
    plan = plan_of([])
    plan.cells["local-b"].problem = Problem(message="it crashed")
    assert "a cell failed" in obstacle(plan)


@pytest.mark.parametrize(("time", "text"), [(1, "Run 7f3a has nothing to explain: it shows no gap."), (2, "")])
def test_a_settled_run_has_a_gap_or_has_none(time, text):
    assert obstacle(plan_of([(1, time)] * 8)) == text
