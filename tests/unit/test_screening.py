"""The rules by which sweeps clear a benchmark or suspect it, and the patterns that select benchmarks."""

import collections
import math
import random

import pytest

from fleet_coordinator.analysis.statistics import pairs
from fleet_coordinator.analysis.statistics.intervals import shift_interval
from fleet_coordinator.analysis.suites import screening
from fleet_coordinator.analysis.suites.selection import matches, none_selected
from fleet_proto.benchmark_names import OBJECT_SIZE, TRACKED, judged_series, split_name
from fleet_proto.schema.records_pb2 import Measure
from fleet_proto.series import PEAK_RSS, TIME
from tests.rig import noise

MEASURE = Measure(margin=0.03)


def sweep(draw):
    """The cycles tell nothing of the noise here, as when all of it is between processes."""
    sweeps = []
    while (found := screening.judge_sweeps(sweeps, MEASURE)).state == "open":
        sweeps.append(screening.Sweep(log := draw(), 0, log))
    return found


def outcomes(ratio, spread, tries=400):
    """One sweep in ten is five times as noisy."""
    chance = random.Random(0)
    found = (
        sweep(lambda: chance.gauss(math.log(ratio), spread * (5 if chance.random() < 0.1 else 1))) for _ in range(tries)
    )
    return collections.Counter(each.state if each.state == "suspect" else each.judgement.verdict for each in found)


def test_equal_sides_are_cleared_and_rarely_suspected():
    counts = outcomes(1, 0.01)
    assert counts["same"] >= 392
    assert counts["suspect"] <= 4


@pytest.mark.parametrize("ratio", [1.05, 1 / 1.05, 2])
def test_a_gap_beyond_the_margin_is_suspected(ratio):
    assert outcomes(ratio, 0.015)["suspect"] >= 392


def test_a_sweep_never_gives_the_verdict_of_a_gap():
    found = sweep(lambda: math.log(10))
    assert (found.state, found.judgement.verdict, found.sweeps) == ("suspect", "inconclusive", 2)


def test_stalls_that_leave_the_medians_alone_are_suspected():
    found = screening.judge_sweeps([screening.Sweep(0, 0, math.log(2))] * 4, MEASURE)
    assert (found.state, found.judgement.verdict) == ("suspect", "inconclusive")


@pytest.mark.parametrize("benchmarks", [1, 100, 2000])
def test_unpaired_cells_get_just_enough_sweeps_for_their_share_of_the_error(benchmarks):
    count = screening.sweeps_for_unpaired(benchmarks)
    assert shift_interval([0] * count, [1] * count, 0.01 / benchmarks)
    assert not shift_interval([0] * (count - 1), [1] * (count - 1), 0.01 / benchmarks)


PYTEST, ASV = "io/test_csv.py::TestCsv::test_read[a.b-10]", "io.csv.Read.time_read(1.5, 'a.b')"


@pytest.mark.parametrize(
    ("name", "fitting", "others"),
    [
        (PYTEST, [PYTEST, "test_read", "TestCsv", "io", "test_csv.py", "test_read[a.b-*]", "*read*"], ["read", "b-10"]),
        (ASV, [ASV, "time_read", "csv.Read", "time_read(1.5, *)", "time_[rw]ead"], ["read", "5", "time_read(2*"]),
    ],
)
def test_a_pattern_matches_a_name_or_a_run_of_its_parts(name, fitting, others):
    assert [pattern for pattern in [*fitting, *others] if matches(name, [pattern])] == fitting
    assert matches(name, [])


def test_a_pattern_that_matches_nothing_gets_the_nearest_function_once():
    names = [*(f"lib.Unique.time_unique({size})" for size in range(9)), "io.time_load"]
    assert none_selected(["*uniqe*"], names).hint == "the nearest are lib.Unique.time_unique"


def test_a_name_says_what_its_benchmark_measures():
    names = "a.peakmem_b(1)", "mem_a.track_b", "a.MemB", "track_a.time_b('.mem_c')", "a.py::track_b"
    assert [*map(judged_series, names)] == [PEAK_RSS, TRACKED, OBJECT_SIZE, TIME, TIME]


def test_an_asv_parameter_with_two_colons_makes_no_name_of_pytests():
    name = "net.Hosts.track_hops('::1')"
    assert judged_series(name) == TRACKED
    assert matches(name, ["Hosts"])
    assert split_name(name) == (["net", "Hosts", "track_hops"], "('::1')")
    assert split_name("old (2)/test_a.py::test_b['::']") == (["old (2)", "test_a.py", "test_b"], "['::']")


def test_a_benchmark_that_is_too_noisy_ever_to_settle_is_given_up_early():
    logs = iter([0.3, -0.3, 0.2, -0.2, 0.04] * 5)
    found = sweep(lambda: next(logs))
    assert (found.state, found.judgement.verdict, found.sweeps) == ("closed", "inconclusive", 10)


def test_sweeps_that_agree_by_chance_clear_nothing_while_their_cycles_are_noisy():
    verdicts = [screening.judge_sweeps([screening.Sweep(0, error, 0)] * 3, MEASURE).judgement for error in (0.005, 0.1)]
    assert [each.verdict for each in verdicts] == ["same", "inconclusive"]


@pytest.mark.parametrize(
    ("family", "ratio", "verdict"), [(6, 1, "same"), (1, 1, "inconclusive"), (6, 1.05, "inconclusive")]
)
def test_a_false_suspect_among_many_is_cleared_in_four_rounds(family, ratio, verdict):
    plan = noise.new_plan()
    plan.plan.family = family
    for _ in range(4):
        noise.add_round(plan, {"a": [0.001] * 20, "b": [0.001 * ratio] * 20})
    assert pairs.judged_pairs(plan)[0].judge(TIME).verdict == verdict
