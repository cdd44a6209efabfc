"""How a bisection judges versions and shows them, against a made-up truth."""

import itertools
import random

import pytest

from fleet_cli.render.documents import bisections
from fleet_cli.render.searches.bisections import headline, version_rows
from fleet_coordinator.analysis.experiments.descents import Descent
from tests.rig.searches import bisected, trial


def bisection_fields(bisection):
    return bisections.bisection_fields(Descent(bisection.evidence))


def search(times, values=None, **options):
    values = values or [1] * len(times)
    return bisected(lambda version, pace: trial(times[version - 1] * pace, values[version - 1]), len(times), **options)


def skipped(bisection):
    return [version for version, outcome in bisection.outcomes.items() if outcome.state == "skipped"]


@pytest.mark.parametrize(
    "values",
    [
        [1, 1, None, 2, 2],
        [1, 1, 0, 1, 1],
        [1, 1, 0, 2, 2],
        ["a", "a", "", "b", "b"],
        [[1, 2], [1, 2], [], [2, 1], [2, 1]],
        [0.5, 0.5, float("nan"), 0.7, 0.7],
        [random.random, random.random, None, random.random, random.random],
        [random.random, random.random, "error", random.random, random.random],
    ],
)
def test_a_version_whose_value_is_like_neither_ends_is_skipped_though_it_takes_a_good_time(values):
    bisection = search([1, 10, 1, 10, 10], values)
    assert (bisection.neighbours, skipped(bisection)) == (("1", "2"), ["3"])


@pytest.mark.parametrize(
    "values",
    [
        [1, 1, 2, 2, 2],
        [0.5, 0.6, 0.7, 0.8, 0.9],
        list("abcde"),
        [1.0, 1.0004, 1.0015, 1.001, 1.001],
        [random.random] * 5,
    ],
)
def test_a_value_like_either_ends_counts(values):
    bisection = search([1, 1, 1, 10, 10], values)
    assert (bisection.neighbours, skipped(bisection)) == (("3", "4"), [])


def test_the_answer_names_a_skipped_version_that_may_be_the_first_bad():
    assert "may lie in 3, which could not be judged" in headline(search([1, 1, 1e-6, 10, 10], [1, 1, None, 1, 1]))


def test_where_no_value_vouches_for_the_work_a_version_far_faster_than_both_ends_is_skipped():
    bisection = search([1, 1, 1e-5, 10, 10], [None] * 5)
    assert (bisection.neighbours, skipped(bisection)) == (("2", "4"), ["3"])


@pytest.mark.parametrize(
    ("times", "neighbours"),
    [
        ([1, 10, 0.2, 10, 10], ("1", "2")),
        ([1, 1, 80, 1, 10], ("4", "5")),
        ([1, 1, 80, 10, 10], ("2", "3")),
        ([1, 1, 0.2, 10, 10], ("3", "4")),
    ],
)
def test_a_version_outside_the_ends_counts_only_next_to_the_change(times, neighbours):
    assert search(times).neighbours == neighbours


def test_a_long_stretch_outside_the_ends_is_still_halved():
    bisection = search([1] * 9 + [80] * 50 + [10] * 5)
    assert bisection.neighbours == ("9", "10")
    assert len(bisection.outcomes) <= 12


def test_ends_that_the_noise_hides_are_not_called_equal():
    swings = itertools.cycle([1, 2, 2, 1])
    bisection = bisected(lambda version, pace: trial(next(swings)), 3)
    assert bisection.status == "undecided"
    assert "could not be told apart" in headline(bisection)


@pytest.mark.parametrize("later", [0.001, 0.0001])
def test_the_first_call_is_searched_where_later_calls_hide_or_contradict_its_gap(later):
    def truth(version, pace):
        return trial(later if version >= 2 else 0.001, 1, first_call=0.2 if version >= 4 else 0.01)

    bisection = bisected(truth, 5)
    assert headline(bisection) == "toy 4 is 20.0× slower than 3 in its first call."
    assert version_rows(bisection)[-1][2:4] == ["200 ms", "20.0×"]


def test_stalls_are_searched_and_shown_by_their_means():
    def truth(version, pace):
        result = trial(0.01, 1)
        if version >= 3:
            result.series[0].samples[49] = 2.01
        return result

    bisection = bisected(truth, 5)
    assert headline(bisection) == "toy 3 is 2.00× slower than 2 on average."
    assert [row[2] for row in version_rows(bisection)[1:]] == ["10.0 ms", "10.0 ms", "20.0 ms", "20.0 ms"]


def errors(*counts):
    return bisected(lambda n, _: trial(1, **{"metric:errors": counts[n - 1]}), len(counts), series="metric:errors")


def test_a_count_that_leaves_zero_is_found_without_a_ratio():
    bisection = errors(0, 0, 0, 4, 5)
    assert headline(bisection) == "toy 4 is worse than 3."
    assert {row[3] for row in version_rows(bisection)[2:]} == {""}


def test_a_zero_between_ends_that_have_none_is_skipped():
    bisection = errors(1, 5, 0, 5, 5)
    assert (bisection.neighbours, skipped(bisection)) == (("1", "2"), ["3"])


def test_each_rows_time_is_the_good_ends_times_its_ratio_however_the_machine_drifts():
    dice = random.Random(0)
    document = bisection_fields(search([1, 1, 1.05, 1.45, 1.45, 1.45, 1.45, 1.45], drift=lambda: dice.uniform(1, 2)))
    good, *rows = (row for row in document["versions"] if row["rounds"])
    assert len(rows) >= 3
    assert [row["seconds"] / good["seconds"] for row in rows] == pytest.approx([row["ratio"] for row in rows])
    assert document["answer"] == "toy 4 is 1.38× slower than 3."
