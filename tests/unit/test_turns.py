"""What the coordinator makes of trials that took turns: their ratios, its checks on them, and its next request."""

import math
import random

import pytest

from fleet_agent.trials.alternation.room import is_gpu_crowded
from fleet_cli.render.wording.methods import method_sentences
from fleet_coordinator.analysis import profiling
from fleet_coordinator.analysis.statistics import brevity, methods, stopping
from fleet_proto.schema import evidence_pb2 as pb
from fleet_proto.schema.agent_pb2 import Event, Fallback, Metric
from fleet_proto.schema.records_pb2 import JobRecord
from tests.rig.noise import add_round, new_plan
from tests.unit.test_statistics import result_of


def in_turns(alternation, is_long, seconds, pace, queued, setup):
    """Makes up a round of a and b, in the order ABBA. `seconds(side, is_cold)` is a call's time at the usual pace."""
    trials = {name: pb.TrialResult(series=[pb.Series(name="time"), pb.Series(name="setup")]) for name in "ab"}
    last = ""
    for cycle in range(max(200 if is_long else 12, alternation.fewest_cycles)):
        now = pace()
        for name in "ab" if cycle % 2 else "ba":
            calls, turns = max(1, round(alternation.turn_seconds / 0.005)), trials[name].turns
            waited = queued(name == last)
            times = [seconds(name, name != last and not call) * now / (1 - waited) for call in range(calls)]
            trials[name].series[0].samples.extend(times)
            turns.MergeFrom(pb.Turns(cycles=[cycle], samples=[calls], queued=[waited], is_repeat=[name == last]))
            last = name
    for name, trial in trials.items():
        trial.usage.threads.add(cpu_seconds=1)
        trial.turns.group, trial.turns.seconds = alternation.cells[0], alternation.turn_seconds
        trial.turns.alone_seconds = seconds(name, None) * pace() if alternation.times_alone else 0
        trial.series[1].samples.extend([] if alternation.sets_up_together else [setup[name]])
    return trials


def measured(seconds, pace=lambda: 1, queued=lambda is_repeat: 0, setup=None, change=lambda trials: None, **measure):
    """A plan run to its end, as the engine would. `is_cold` is None for a call with no other side live."""
    plan, asked = new_plan(**measure), []
    while cells := stopping.next_round(plan):
        fallbacks = methods.fallbacks(plan)
        for fallback in fallbacks:
            plan.fall_back(fallback, plan.rounds + 1)
        trials = {name: [seconds(name, None)] * 5 for name in "ab"}
        for group in methods.alternating(plan, cells):
            asked.append(methods.timing(plan, group))
            is_long = any(brevity.long_seconds(plan, cell) for cell in cells)
            trials = in_turns(asked[-1], is_long, seconds, pace, queued, setup or {"a": 0.01, "b": 0.01})
            change(trials)
        add_round(plan, trials, seconds=1, fallbacks=fallbacks)
    return plan, result_of(plan).primary[0], asked


def test_a_ratio_is_taken_cycle_by_cycle_so_that_a_changing_pace_cancels():
    dice = random.Random(1)
    plan, found, _ = measured(lambda name, _: 0.005 if name == "a" else 0.00525, lambda: dice.uniform(1, 1.8))
    assert (found.judgement.verdict, found.rounds, found.method) == ("slower", 9, "alternating")
    assert found.judgement.interval == pytest.approx((1.05, 1.05))
    assert method_sentences([plan]) == ["measured in alternating turns"]


@pytest.mark.parametrize("penalty", [1.5, 1.06])
def test_a_side_that_is_slow_after_a_switch_gets_longer_turns_and_its_earlier_rounds_are_dropped(penalty):
    plan, found, _ = measured(lambda name, is_cold: 0.005 * (penalty if is_cold and name == "b" else 1))
    assert (found.judgement.verdict, found.judgement.ratio, found.rounds) == ("same", 1, 8)
    assert plan.rounds > 8
    (sentence,) = method_sentences([plan])
    assert sentence.startswith("measured in alternating turns of ")
    assert sentence.endswith(f"ms, because shorter turns made b {penalty:.2f}× slower")


@pytest.mark.parametrize(("gap", "long_round"), [(1, 2), (1.1, 9), (3, 2)])
def test_the_search_for_stalls_is_never_left_out_but_follows_the_proof_of_a_small_gap(gap, long_round):
    plan, _, _ = measured(lambda name, _: 0.005 * (gap if name == "b" else 1))
    assert list(plan.cells["local-a"].long_trials) == [long_round]


def test_a_small_cost_that_both_sides_pay_is_left_alone():
    plan, found, _ = measured(lambda name, is_cold: 0.005 * (1.02 if is_cold else 1))
    assert (found.judgement.verdict, plan.rounds, plan.cells["local-b"].fallback) == ("same", 8, None)


def test_a_scheduler_that_favours_the_side_that_has_just_woken_is_no_distortion():
    plan, _, _ = measured(lambda *_: 0.005, queued=lambda is_repeat: 0.5 if is_repeat else 0, rounds=8)
    assert (plan.rounds, plan.cells["local-b"].fallback) == (8, None)


@pytest.mark.parametrize(("rounds", "gap"), [(0, 1.2), (0, 1.8), (3, 1.8), (1, 3)])
def test_a_gap_that_only_shows_alone_sends_the_pair_to_whole_trials(rounds, gap):
    plan, found, _ = measured(lambda name, cold: 0.005 * (gap if name == "b" and cold is None else 1), rounds=rounds)
    assert (found.method, found.rounds, found.judgement.ratio) == ("whole", rounds or 8, pytest.approx(gap))
    assert method_sentences([plan]) == [f"measured in whole trials, because turns made b {gap:.2f}× faster"]


@pytest.mark.parametrize(
    ("stalled", "others", "method"), [("b", 0, "whole"), ("b", 1, "whole"), ("ab", 1, "alternating")]
)
def test_stalls_send_a_pair_to_whole_trials_unless_other_work_explains_them(stalled, others, method):
    def add_stalls(trials):
        for name, trial in trials.items():
            trial.usage.MergeFrom(pb.Usage(wall_seconds=1, busy_seconds=others, threads=[pb.ThreadUse(cpu_seconds=1)]))
            for place in range(49, len(trial.series[0].samples), 50) if name in stalled else ():
                trial.series[0].samples[place] *= 40

    assert measured(lambda *_: 0.005, change=add_stalls)[1].method == method


def test_a_distorted_pair_whose_budget_is_spent_has_no_verdict():
    plan, found, _ = measured(
        lambda name, is_cold: 0.005 * (1.5 if is_cold and name == "b" else 1) if is_cold is not None else 0.001,
        budget_seconds=1,
    )
    assert (found.judgement.verdict, stopping.lacks_budget(plan)) == ("inconclusive", True)
    assert [warning.kind for warning in result_of(plan).warnings] == ["distorted"]


def test_times_alone_are_asked_for_only_until_they_agree():
    _, _, asked = measured(lambda *_: 0.005)
    assert [each.times_alone for each in asked] == [True] * 2 + [False] * 6


@pytest.mark.parametrize(("threads", "method"), [(1, "alternating"), (4, "whole")])
def test_a_cpu_quota_rules_out_turns_between_sides_that_use_unlike_amounts(threads, method):
    def throttle(trials):
        for name, used in (("a", 1), ("b", threads)):
            trials[name].usage.MergeFrom(pb.Usage(wall_seconds=1, user_seconds=used, throttled_seconds=0.2))

    assert measured(lambda *_: 0.005, change=throttle)[1].method == method


@pytest.mark.parametrize(
    ("setup", "measure", "apart"),
    [
        ({"a": 2, "b": 2.1}, {}, 3),
        ({"a": 2, "b": 30}, {}, 5),
        ({"a": 2, "b": 2.6}, {}, 8),
        ({"a": 0.1, "b": 0.1}, {}, 8),
        ({"a": 2, "b": 2}, {"gates": ["setup"]}, 8),
    ],
)
def test_dear_set_ups_run_side_by_side_once_their_own_comparison_needs_no_more(setup, measure, apart):
    _, _, asked = measured(lambda *_: 0.005, setup=setup, **measure)
    assert [each.sets_up_together for each in asked] == [False] * apart + [True] * (8 - apart)
    assert (asked[-1].fewest_cycles > 25) is (setup["a"] > 1)


def test_each_baseline_alternates_with_its_own_variants_unless_the_spec_rules_that_out():
    def groups(plan, due="abc"):
        found = methods.alternating(plan, [f"local-{name}" for name in due])
        return ["".join(cell.cell.variant for cell in group) for group in found]

    plan = new_plan("abc")
    assert (groups(plan), groups(plan, "ac"), groups(plan, "bc")) == (["abc"], ["ac"], [])
    plan.cells["local-b"].cell.recipe.metrics.append(Metric(name="speed"))
    assert groups(plan) == ["ac"]
    plan.cells["local-c"].cell.recipe.program.script = "job.py"
    assert groups(plan) == groups(new_plan("abc", whole_trials=True)) == []


@pytest.mark.parametrize(("taken", "is_crowded"), [(0, False), (30, False), (35, True), (60, True)])
def test_a_gpu_must_have_room_to_spare_for_the_next_side(taken, is_crowded):
    before, now = ([pb.Gpu(uuid="one", memory_bytes=80, used_bytes=used)] for used in (2, 2 + taken))
    assert is_gpu_crowded(before, now, sides=1) is is_crowded


@pytest.mark.parametrize(("samples", "again"), [([1000], False), ([990, 10], False), ([500, 500], True)])
def test_stacks_are_sampled_again_only_if_their_hotspots_are_not_clear(samples, again):
    plan, _, _ = measured(lambda name, _: 0.005 if name == "a" else 0.0055, profile=True)

    def sample():
        cells = profiling.owed(plan)[pb.PROFILER_STACKS]
        (alternation,) = profiling.alternations(plan, cells)
        for cell in cells:
            stacks = [pb.PythonStack(functions=[number], samples=count) for number, count in enumerate(samples)]
            profile = pb.Profile(cell=cell, stacks=stacks, functions=[pb.PythonFunction(file="<string>")] * len(stacks))
            plan.add(JobRecord(purpose=pb.PURPOSE_PROFILE), Event(profile=profile))
        return alternation.most_seconds

    assert sample() == 1
    if again:
        assert sample() == pytest.approx((6 * math.sqrt(2 * 0.25 / 1000) * 11) ** 2, rel=0.01)
    assert not profiling.owed(plan)


def test_a_cell_still_runs_torch_after_a_change_of_method_has_dropped_the_trial_that_said_so():
    cell = new_plan().cells["local-a"]
    cell.add_trial(1, pb.TrialResult(frameworks=["torch"]))
    cell.fall_back(Fallback(), first_round=2)
    assert (cell.trials, cell.runs_torch) == ({}, True)
