"""The rules from samples to verdicts, and when they stop asking for rounds."""

import itertools
import math
import random

import pytest
from scipy import stats

from fleet_coordinator.analysis.result import conclude
from fleet_coordinator.analysis.statistics import brevity, stopping, verdicts
from fleet_coordinator.analysis.statistics.intervals import MOST_ROUNDS, Confidence, median_interval, shift_interval
from fleet_coordinator.evidence.runs import HostEvidence, RunEvidence
from fleet_coordinator.evidence.series import Summary
from fleet_proto.schema.agent_pb2 import Finished
from fleet_proto.schema.evidence_pb2 import Problem, Series, TrialFailure, TrialResult
from fleet_proto.schema.records_pb2 import Run
from fleet_proto.series import TIME
from tests.rig.noise import add_round, new_plan, replay, scaled, stalling


def result_of(*plans, lost=()):
    hosts = {plan.plan.host: HostEvidence(plan.plan.host) for plan in plans}
    for name in lost:
        hosts[name].problem = Problem(message="gone")
    return conclude(RunEvidence(Run(hosts=list(hosts)), "complete", 0, 1, hosts, list(plans)))


def summaries(trials):
    return [Summary.of(costs) for costs in trials]


def measured(times, host="local", noise=0.002, seed=0, **measure):
    """A plan run to its end, in which each variant takes about its time."""
    plan, dice = new_plan("".join(times), host, **measure), random.Random(seed)
    while cells := stopping.next_round(plan):
        add_round(plan, {cell[-1]: [times[cell[-1]] * dice.lognormvariate(0, noise)] * 5 for cell in cells}, seconds=1)
    return plan


@pytest.mark.parametrize("error", [0.01, 0.01 / 3, 0.0001])
@pytest.mark.parametrize("count", [1, 7, 8, 9, 10, 15, 16, 32, 33, 64, 128, 1500])
def test_the_interval_is_scipys(count, error):
    values = [random.Random(count * 1000 + number).gauss(0, 1) for number in range(count)]
    low, high = stats.quantile_test(values).confidence_interval(1 - error)
    assert median_interval(values, error) == (None if math.isnan(low) else (low, high))


@pytest.mark.parametrize(("error", "first"), [(0.01, 8), (0.01 / 3, 10), (0.01 / 200, 16)])
def test_the_sequential_interval_comes_as_early_as_a_fixed_one(error, first):
    sequential = Confidence(error, is_sequential=True)
    assert sequential.fewest_rounds == Confidence(error).fewest_rounds == first
    assert (sequential.interval(range(first - 1)), sequential.interval(range(first))) == (None, (0, first - 1))


@pytest.mark.parametrize("error", [0.01, 0.01 / 5, 0.2])
def test_the_sequential_interval_spends_its_error_over_all_rounds_together(error):
    """Counts the sequences of signs in which the interval ever lies above the true median, which is 0."""
    confidence, clean, missed = Confidence(error, is_sequential=True), {0: 1}, 0
    for count in range(1, MOST_ROUNDS + 1):
        ways = {below: clean.get(below, 0) + clean.get(below - 1, 0) for below in range(count + 1)}
        lows = {below: (confidence.interval([-1] * below + [1] * (count - below)) or [0])[0] for below in ways}
        missed = 2 * missed + sum(ways[below] for below in ways if lows[below] > 0)
        clean = {below: ways[below] for below in ways if lows[below] <= 0}
    assert 0.9 * error < 2 * missed / 2**MOST_ROUNDS <= error


def test_the_range_of_differences_needs_five_values_of_each_side():
    assert shift_interval([1, 2, 3, 4], [11, 12, 13, 14, 15], 0.01) is None
    assert shift_interval([1, 2, 3, 4, 5], [11, 12, 13, 14, 15], 0.01) == (6, 14)
    splits = list(itertools.combinations(range(10), 5))
    intervals = [shift_interval(ours, [n for n in range(10) if n not in ours], 0.01) for ours in splits]
    assert sum(not low <= 0 <= high for low, high in intervals) / len(splits) <= 0.01


@pytest.mark.parametrize(("slow", "rounds"), [(1, 8), (1.1, 8), (1.9, 8), (2.2, 5), (0.1, 5)])
def test_only_a_plain_gap_is_settled_before_the_eighth_round(slow, rounds):
    result = result_of(measured({"a": 1, "b": slow}))
    judgement = result.primary[0].judgement
    assert (result.primary[0].rounds, judgement.provisional, result.warnings) == (rounds, False, [])
    assert judgement.interval[0] < slow < judgement.interval[1]


@pytest.mark.parametrize(("other", "rounds"), [("setup", 8), ("peak_rss", 5)])
def test_a_plain_gap_goes_on_until_another_series_that_differs_has_its_verdict(other, rounds):
    plan = new_plan()
    while stopping.next_round(plan):
        figures = {"a": {"time": 1, other: 100}, "b": {"time": 3, other: 140}}
        trials = {side: [Series(name=name, samples=[x]) for name, x in own.items()] for side, own in figures.items()}
        add_round(plan, {side: TrialResult(series=series) for side, series in trials.items()})
    assert [(each.judgement.verdict, each.rounds) for each in result_of(plan).comparisons] == [("slower", rounds)] * 2


def test_a_plan_of_the_first_release_keeps_the_verdict_of_its_last_look():
    plan = new_plan()
    for ratio in [1.1] * 8 + [1] * 24:
        add_round(plan, {"a": [1], "b": [ratio]})
    assert result_of(plan).primary[0].judgement.verdict == "inconclusive"
    plan.is_sequential = False
    assert (result_of(plan).primary[0].judgement.verdict, stopping.next_round(plan)) == ("same", [])


@pytest.mark.parametrize(
    ("ratios", "verdict"),
    [
        ([1.016] + [1.04] * 7, "slower"),
        ([1.014] + [1.04] * 7, "inconclusive"),
        ([1.02] * 7 + [1.04], "inconclusive"),
        ([0.975] * 4 + [1.029] * 4, "same"),
        ([1 / 1.016] + [1 / 1.04] * 7, "faster"),
        ([0.9] + [1] * 7, "inconclusive"),
    ],
)
def test_the_margin_decides_at_its_edges(ratios, verdict):
    judgement = verdicts.judge_paired(
        summaries([[1.0]] * 8), summaries([ratio] for ratio in ratios), 0.03, Confidence(0.01)
    )
    assert (judgement.verdict, judgement.provisional) == (verdict, False)
    assert judgement.interval == pytest.approx((min(ratios), max(ratios)))


@pytest.mark.parametrize(("stalled", "verdict", "ratio"), [("b", "slower", 2), ("a", "faster", 0.5)])
def test_stalls_are_judged_by_the_means_and_warned_of(stalled, verdict, ratio):
    plan = new_plan()
    for _ in range(8):
        add_round(plan, {"a": [1] * 20, "b": [1] * 20} | {stalled: stalling([1] * 20)})
    result = result_of(plan)
    judgement = result.primary[0].judgement
    assert (judgement.verdict, judgement.statistic, judgement.ratio) == (verdict, "mean", pytest.approx(ratio))
    assert [warning.kind for warning in result.warnings] == ["stalls"]
    assert f"calls of {stalled} stall" in result.warnings[0].summary


@pytest.mark.parametrize(
    ("candidate", "verdict"), [([2.3, 3], "slower"), ([2.1, 9], "inconclusive"), ([0.4], "faster")]
)
def test_too_few_rounds_call_only_a_gap_of_twice_between_all_samples(candidate, verdict):
    judgement = verdicts.judge_paired(summaries([[1, 1.1]]), summaries([candidate]), 0.03, Confidence(0.01))
    assert (judgement.verdict, judgement.provisional, judgement.interval) == (verdict, verdict != "inconclusive", None)


def test_a_settled_cell_leaves_the_rounds_and_the_baseline_stays_for_the_rest():
    plan = new_plan("abc")
    while cells := stopping.next_round(plan):
        times = {"a": 1, "b": 2, "c": (0.9, 1.1)[plan.rounds % 2]}
        add_round(plan, {cell[-1]: [times[cell[-1]]] for cell in cells})
    assert [len(cell.trials) for cell in plan.cells.values()] == [256, 9, 256]
    result = result_of(plan)
    assert [(c.judgement.verdict, c.rounds) for c in result.primary] == [("slower", 9), ("inconclusive", 256)]
    assert "between 1.11× faster and 1.10× slower" in result.warnings[0].summary


def test_fixed_rounds_look_once_and_a_lone_cell_gets_sixteen_trials():
    assert measured({"a": 1, "b": 2}, rounds=11).rounds == 11
    assert measured({"a": 1}).rounds == 16


def test_the_first_round_always_runs_and_none_starts_once_the_budget_is_spent():
    assert measured({"a": 1, "b": 2}, budget_seconds=0.001).rounds == 1
    plan = measured({"a": 1, "b": 1.5}, budget_seconds=2.5, rounds=20)
    assert plan.rounds == 3
    assert {warning.kind for warning in result_of(plan).warnings} == {"few-rounds", "budget"}


@pytest.mark.parametrize("outcome", [Finished.OUTCOME_CANCELLED, Finished.OUTCOME_LOST])
def test_an_interrupted_round_is_left_out(outcome):
    plan = new_plan()
    add_round(plan, {"a": [5], "b": [5]}, outcome)
    add_round(plan, {"a": [1], "b": [1]})
    assert (plan.rounds, [cell.typical(TIME) for cell in plan.cells.values()]) == (1, [1, 1])


def finished_trial():
    return TrialResult(series=[Series(name="time", samples=[0.1, 0.25]), Series(name="first_call", samples=[2])])


def timed_out(stage, seconds):
    failure = TrialFailure(kind=TrialFailure.KIND_TIMED_OUT, stage=stage, seconds_in_call=seconds)
    failure.problem.message = "timed out"
    return TrialResult(failure=failure)


@pytest.mark.parametrize(
    ("stuck", "stage", "seconds", "verdict", "interval"),
    [
        ("b", "sample", 10, "slower", (40, None)),
        ("b", "first_call", 10, "slower", (5, None)),
        ("b", "first_call", 1, "inconclusive", None),
        ("b", "setup", 0, "inconclusive", None),
        ("a", "sample", 10, "faster", (0, 1 / 40)),
    ],
)
def test_a_timeout_inside_a_call_gives_a_bound(stuck, stage, seconds, verdict, interval):
    plan = new_plan()
    add_round(plan, {"a": finished_trial(), "b": finished_trial()} | {stuck: timed_out(stage, seconds)})
    judgement = result_of(plan).primary[0].judgement
    assert (judgement.verdict, judgement.ratio, judgement.interval) == (verdict, None, interval)
    assert judgement.provisional == (interval is not None)


def test_unpaired_intervals_combine_each_sides_own():
    judgement = verdicts.judge_unpaired(summaries([[1.0]] * 7 + [[1.2]]), summaries([[1.5]] * 7 + [[1.3]]), 0.10)
    assert judgement.interval == pytest.approx((1.3 / 1.2, 1.5))
    assert (judgement.verdict, judgement.ratio) == ("inconclusive", pytest.approx(1.5))


def test_a_regression_on_one_host_alone_is_an_interaction():
    result = result_of(measured({"a": 1, "b": 1}, "xeon"), measured({"a": 1.05, "b": 2.1}, "c7g"))
    found = [(c.kind, c.primary, c.paired, c.candidate.cell.id, c.judgement.verdict) for c in result.comparisons]
    assert [row for row, c in zip(found, result.comparisons, strict=True) if c.series == TIME] == [
        ("variant", True, True, "xeon-b", "same"),
        ("variant", True, True, "c7g-b", "slower"),
        ("host", False, False, "c7g-a", "same"),
        ("host", False, False, "c7g-b", "slower"),
        ("interaction", False, False, "c7g-b", "slower"),
    ]
    assert next(c for c in result.comparisons if c.kind == "interaction").judgement.ratio == pytest.approx(2, rel=0.01)
    assert [warning.kind for warning in result.warnings] == ["unpaired"]


@pytest.mark.parametrize(("boot", "started", "warned"), [("one", 0.5, True), ("one", 1.5, False), ("two", 0.5, False)])
def test_hosts_that_measure_at_once_on_one_kernel_are_warned_of(boot, started, warned):
    plans = [new_plan("a", host) for host in ("left", "right")]
    for plan, (boot_id, start) in zip(plans, [("one", 0.1), (boot, started)], strict=True):
        trial = finished_trial()
        trial.boot_id, trial.started, trial.seconds = boot_id, start, 1
        add_round(plan, {"a": trial})
    assert any(warning.kind == "shared-machine" for warning in result_of(*plans).warnings) == warned


def test_a_lost_host_fails_only_the_cells_that_still_needed_it():
    done, cut = measured({"a": 1, "b": 2}, "done"), new_plan(host="cut")
    add_round(cut, {"a": [1], "b": [3]})
    result = result_of(done, cut, lost=["done", "cut"])
    assert [bool(cell.problem) for cell in result.cells] == [False, False, True, True]
    assert [comparison.judgement.provisional for comparison in result.primary] == [False, True]


def test_on_recorded_noise_false_alarms_are_rare_and_ten_percent_is_caught():
    same, _ = replay(scaled(1), 100)
    assert same["slower"] + same["faster"] <= 0.01
    assert replay(scaled(1.1), 100)[0]["slower"] >= 0.95
    assert replay(stalling, 30)[0]["slower"] == 1


@pytest.mark.parametrize(
    ("slow", "measure", "is_plain"), [(2.5, {}, True), (1.9, {}, False), (2.5, {"rounds": 8}, False)]
)
def test_trials_grow_brief_only_while_every_round_shows_a_plain_gap(slow, measure, is_plain):
    plan = new_plan(**measure)
    assert not brevity.is_plain(plan, "local-a")
    add_round(plan, {"a": [1.0], "b": [slow]})
    assert brevity.is_plain(plan, "local-a") is brevity.is_plain(plan, "local-b") is is_plain
    add_round(plan, {"a": [1.0], "b": [1.5]})
    assert not brevity.is_plain(plan, "local-b")


def test_a_gap_that_stalls_take_back_is_not_plain():
    plan = new_plan()
    add_round(plan, {"a": [3.0] * 10, "b": [1.0] * 9 + [50.0]})
    assert not brevity.is_plain(plan, "local-b")
