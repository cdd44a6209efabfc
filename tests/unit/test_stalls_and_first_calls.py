"""Verdicts on made-up trials whose median hides something: rare stalls, a first call, or zeros."""

import random

import click
import pytest

from fleet_cli.render.results.summary import summary_blocks
from fleet_coordinator.analysis.gating import decide
from fleet_coordinator.analysis.statistics import brevity, stopping
from fleet_coordinator.evidence.series import LONG_CALLS
from fleet_proto.schema.agent_pb2 import Metric
from fleet_proto.schema.evidence_pb2 import Profile, PythonFunction, PythonStack, Series, TrialResult
from tests.rig.noise import add_round, new_plan, replay, stalling_rarely
from tests.unit.test_statistics import result_of


def steps(seconds, every=0, stall=0):
    """The time of each call, by its number."""
    return lambda number: seconds + (stall if every and number % every == 0 else 0)


def run(host="local", **calls):
    """A plan run to its end, with trials as long as the engine would ask for."""
    plan = new_plan("".join(calls), host)
    while cells := stopping.next_round(plan):
        trials = {}
        for cell in cells:
            times, longest = [calls[cell[-1]](number) for number in range(1, 21)], brevity.long_seconds(plan, cell)
            while len(times) < LONG_CALLS and sum(times) < longest:
                times.append(calls[cell[-1]](len(times) + 1))
            trials[cell[-1]] = times
        add_round(plan, trials)
    return plan


def trial(**series):
    listed = (Series(name=name.replace("__", ":"), samples=figures) for name, figures in series.items())
    return TrialResult(series=listed)


def summary(result):
    return click.unstyle("\n".join(line for block in summary_blocks(result, None, False) for line in block))


@pytest.mark.parametrize(
    ("a", "b", "verdict", "ratio"),
    [
        (steps(0.01), steps(0.01, 50, 5), "slower", 11),
        (steps(0.002, 150, 0.4), steps(0.002), "faster", 0.5),
        (steps(0.005), steps(0.005, 100, 0.05), "slower", 1.1),
        # Its median is a plain gap the other way.
        (steps(0.02), steps(0.005, 100, 4), "slower", 2.25),
        # Both stall, but only the faster reaches its stall within two seconds.
        (steps(0.02, 150, 5), steps(0.01, 150, 5), "faster", 0.81),
        (steps(0.005), lambda number: 0.005 * (1 + max(0, number - 20) / 100), "slower", 1.8),
    ],
)
def test_totals_decide_where_calls_stall(a, b, verdict, ratio):
    plan = run(a=a, b=b)
    judgement = result_of(plan).primary[0].judgement
    assert (judgement.verdict, judgement.statistic, judgement.provisional) == (verdict, "mean", False)
    assert judgement.ratio == pytest.approx(ratio, rel=0.1)
    assert plan.rounds <= 18


@pytest.mark.parametrize("calls", [steps(0.001), steps(0.05), steps(0.01, 50, 1)])
def test_same_comes_only_after_a_long_trial_of_each_side(calls):
    plan = run(a=calls, b=calls)
    assert (result_of(plan).primary[0].judgement.verdict, plan.rounds < 10) == ("same", True)
    assert all(cell.long_trials for cell in plan.cells.values())


def test_without_stalls_one_long_trial_is_enough_and_a_plain_gaps_slow_side_needs_none():
    assert [len(cell.long_trials) for cell in run(a=steps(0.001), b=steps(0.0015)).cells.values()] == [1, 1]
    assert [len(cell.long_trials) for cell in run(a=steps(0.001), b=steps(0.01)).cells.values()] == [1, 0]


def test_heavy_stalls_that_few_trials_meet_are_never_same():
    dice = random.Random(3)
    first = iter(range(10**6))
    plan = run(a=steps(0.005), b=lambda _: 0.005 + (30 if next(first) == 100 or dice.random() < 0.001 else 0))
    result = result_of(plan)
    assert result.primary[0].judgement.verdict == "inconclusive"
    assert decide(result, ["slower"], "ab").in_doubt


def test_stalls_on_one_host_are_seen_across_hosts():
    (found,) = result_of(run("one", a=steps(0.01)), run("two", a=steps(0.01, 50, 5))).comparisons
    assert (found.judgement.verdict, found.judgement.ratio) == ("slower", pytest.approx(11, rel=0.1))


def test_on_recorded_noise_rare_stalls_are_caught():
    assert replay(stalling_rarely, 100)[0]["slower"] >= 0.95


def with_first_calls(a, b, under=None):
    """Each side is its first call's seconds and its later calls'. `under` is the file in which b's first call was."""
    plan = new_plan(rounds=8)
    for _ in range(8):
        add_round(
            plan,
            {
                name: trial(first_call=[first], time=[later] * 5)
                for name, (first, later) in zip("ab", (a, b), strict=True)
            },
        )
    if under:
        functions, stacks = [PythonFunction(file=under, name="cc1plus")], [PythonStack(functions=[0], samples=9)]
        plan.cells["local-b"].first_call_profile = Profile(functions=functions, stacks=stacks)
    return result_of(plan)


@pytest.mark.parametrize(
    ("a", "b", "under", "primary", "story"),
    [
        ((0.003, 0.002), (0.07, 0.0001), "bench.py", {"time": "faster", "first_call": "slower"}, "work"),
        ((0.07, 0.0001), (0.003, 0.002), None, {"time": "slower", "first_call": "faster"}, "work"),
        ((0.015, 0.005), (0.3, 0.005), "bench.py", {"time": "same", "first_call": "slower"}, "work"),
        ((0.015, 0.005), (0.3, 0.005), "importlib/_bootstrap.py", {"time": "same", "first_call": "slower"}, "imports"),
        ((0.02, 0.02), (3.0, 0.001), "numba/core/compiler.py", {"time": "faster"}, "compilation"),
        ((0.02, 0.02), (0.02, 0.00001), None, {"time": "faster"}, "cached"),
        ((0.000035, 5e-8), (0.0009, 5e-8), None, {"time": "same", "first_call": "slower"}, "work"),
        ((0.1, 5e-8), (0.14, 5e-8), None, {"time": "same", "first_call": "slower"}, "work"),
        ((0.02, 0.02), (3.0, 0.001), "<child process>", {"time": "faster"}, "compilation"),
        # The first calls only repeat the later calls' gap, or differ by what cold caches cost.
        ((0.012, 0.01), (0.11, 0.1), None, {"time": "slower"}, ""),
        ((0.00002, 0.000001), (0.0002, 0.000001), None, {"time": "same"}, ""),
    ],
)
def test_a_first_call_with_a_gap_of_its_own_is_primary_unless_it_compiles(a, b, under, primary, story):
    result = with_first_calls(a, b, under)
    assert {str(found.series): found.judgement.verdict for found in result.primary} == primary
    assert result.primary[0].first_call_discrepancy == story
    assert ("later calls" in summary(result)) == bool(story)
    assert result.primary[0].is_contradicted == (set(primary.values()) == {"slower", "faster"})


def printed(rate, *rounds):
    plan = new_plan(rounds=8)
    plan.plan.pairs[0].series = "metric:m"
    for cell in plan.plan.cells:
        cell.recipe.metrics.append(Metric(name="m", pattern=r"(\S+) req/s" if rate else r"(\S+)"))
    for a, b in (rounds * 8)[:8]:
        add_round(plan, {"a": trial(metric__m=a, time=[1]), "b": trial(metric__m=b, time=[1])})
    return result_of(plan)


@pytest.mark.parametrize(
    ("is_rate", "a", "b", "verdict", "ratio"),
    [
        (True, [500] * 10, [500] + [0] * 9, "slower", 0.1),
        (True, [500] * 10, [500] * 8 + [0] * 2, "slower", 0.8),
        (True, [500], [0], "slower", None),
        (False, [0], [0], "same", 1),
        (False, [0], [3], "slower", None),
        (False, [0, 0, 4], [0, 0, 0], "faster", None),
        (False, [0, 0, 2], [0, 0, 6], "slower", 3),
        (True, [15e12], [5e12], "slower", 1 / 3),
    ],
)
def test_zero_is_a_sample(is_rate, a, b, verdict, ratio):
    result = printed(is_rate, (a, b))
    judgement = result.primary[0].as_measured
    assert (judgement.verdict, judgement.ratio) == (verdict, pytest.approx(ratio))
    assert verdict in summary(result)
    assert not result.warnings


def test_errors_in_only_some_rounds_leave_the_gate_in_doubt():
    result = printed(False, ([0], [0]), ([0], [2]), ([0], [1]))
    assert "did not settle" in summary(result)
    assert decide(result, ["slower"], "ab").in_doubt


def test_a_rows_times_agree_with_its_ratio_on_a_drifting_machine():
    plan = new_plan(rounds=9)
    # The machine slows down in the middle of the fifth round.
    for a, b in [(0.016, 0.0163)] * 4 + [(0.020, 0.0163)] + [(0.020, 0.0204)] * 4:
        add_round(plan, {"a": [a], "b": [b]})
    text = summary(result_of(plan))
    assert "20.0 ms   20.4 ms   inconclusive: 1.02×" in text
    assert "between 1.23× faster and 1.02× slower" in text


def test_an_undecided_rate_is_shown_as_measured():
    text = summary(printed(True, ([100], [80]), ([100], [80]), ([100], [110])))
    assert "100 80.0 inconclusive: 0.80×" in " ".join(text.split())


def test_a_gated_series_gets_rounds_until_the_gate_can_decide():
    def rounds(gates):
        plan = new_plan(gates=gates)
        while stopping.next_round(plan):
            memory = 100 if plan.rounds == 3 else 150
            add_round(plan, {"a": trial(time=[1], peak_rss=[100]), "b": trial(time=[1], peak_rss=[memory])})
        return plan.rounds, decide(result_of(plan), ["memory"], "ab")

    (few, early), (enough, late) = rounds([]), rounds(["memory"])
    assert (few, len(early.in_doubt), enough, len(late.tripped)) == (8, 1, 15, 1)


def test_a_first_call_that_does_the_work_is_seen_across_hosts():
    plans = [new_plan("a", host) for host in ("one", "two")]
    for plan, (first, later) in zip(plans, [(0.003, 0.002), (0.07, 0.0001)], strict=True):
        for _ in range(8):
            add_round(plan, {"a": trial(first_call=[first], time=[later])})
    plans[1].cells["two-a"].first_call_profile = Profile(of_first_call=True)
    found = [(str(c.series), c.judgement.verdict, c.is_diagnosed) for c in result_of(*plans).comparisons]
    assert found == [("time", "faster", False), ("first_call", "slower", True)]
