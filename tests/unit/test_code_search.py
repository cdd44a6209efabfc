"""How the search inside a package chooses its mixtures, against a made-up truth."""

import random

import pytest

from fleet_cli.render.searches.code import code_sentence
from fleet_coordinator.analysis.experiments.code.answers import CodeAnswer
from fleet_coordinator.analysis.experiments.code.directions import edits_in
from fleet_coordinator.analysis.experiments.code.search import CodeSearch
from fleet_coordinator.analysis.experiments.outcomes import LEAST_PART, Outcome
from fleet_proto.schema.records_pb2 import PackageCode
from tests.rig.searches import calm, experiment, recorded

COUNT = 64
EVERY = frozenset(range(COUNT))
END = frozenset({"package toy"})


def searched(truth, suspicions=None, runs=lambda edits, is_reversed: True, dice=None, is_split=True, **fields):
    """`truth` gives the time once a set of functions is the fast version's, and whether all the rest is too."""
    code = PackageCode(package="toy", **fields)
    code.edits.add(file="toy.py", in_fast=True, in_slow=True)

    def split():
        code.split_files.append("toy.py")
        for n in range(COUNT):
            code.edits.add(file="toy.py", name=f"f{n}", in_fast=True, in_slow=True, suspicion=(suspicions or {}).get(n))

    def seconds(keys):
        edits, is_reversed = edits_in(keys)
        moved = EVERY if 0 in edits else frozenset(index - 1 for index in edits)
        if moved and not runs(moved, is_reversed):
            return None
        return truth(EVERY - moved if keys >= END else moved, keys >= END)

    if is_split:
        split()
    code.first_edits, known, noise = len(code.edits), {}, recorded(dice) if dice else calm()
    while not (search := CodeSearch(code, frozenset(), END, known)).is_finished:
        if step := search.next_step:
            times = [seconds(keys) for keys in (step.end, step.start, step.changes)]
            known[step] = Outcome("skipped") if None in times else experiment(times, noise, dice or random, LEAST_PART)
        else:
            split()
    return CodeAnswer("toy", search, 1)


def costing(costs, native=0):
    return lambda fast, is_native_fast: 1 + sum(costs[n] for n in costs.keys() - fast) + native * (not is_native_fast)


def parts(answer):
    return {each.edit.name: each.recovered for each in answer.proved}


def test_a_right_suspect_takes_one_experiment():
    answer = searched(costing({40: 2}), {40: 1, 3: 0.5})
    assert (list(parts(answer)), len(answer.experiments)) == (["f40"], 1)


@pytest.mark.parametrize("is_split", [True, False])
@pytest.mark.parametrize("guilty", [0, 37, 63])
def test_one_function_is_found_by_halving_despite_wrong_suspects(guilty, is_split):
    answer = searched(costing({guilty: 2}), {5: 1, 6: 0.5, 7: 0.01}, is_split=is_split)
    assert parts(answer) == pytest.approx({f"f{guilty}": 1}, abs=0.03)
    assert len(answer.experiments) <= 13


@pytest.mark.parametrize("suspicions", [{}, {9: 1}, {50: 1}])
def test_a_second_function_with_a_fifth_of_the_gap_is_named_and_smaller_ones_are_not(suspicions):
    answer = searched(costing({9: 1.5, 50: 0.42, 20: 0.04, 30: 0.04}), suspicions)
    assert parts(answer) == pytest.approx({"f9": 0.75, "f50": 0.21}, abs=0.04)


def test_functions_that_help_only_together_are_both_named():
    assert parts(searched(lambda fast, _: 1 if fast >= {4, 44} else 3)).keys() == {"f4", "f44"}


def test_a_function_that_breaks_mixtures_is_not_blamed():
    answer = searched(costing({40: 2}), runs=lambda edits, _: 10 not in edits or edits == EVERY)
    assert list(parts(answer)) == ["f40"]


def test_if_the_fast_code_does_not_run_in_the_slow_version_the_other_direction_is_tried():
    answer = searched(costing({40: 2}), {40: 1}, runs=lambda _, is_reversed: is_reversed)
    assert (list(parts(answer)), len(answer.experiments)) == (["f40"], 2)
    assert "making the change to f40 in the fast version brings back" in code_sentence(answer)


def test_a_gap_that_is_spread_over_a_file_names_the_file():
    answer = searched(costing(dict.fromkeys(range(0, COUNT, 2), 0.1)))
    assert [(each.edit.file, each.edit.name) for each in answer.proved] == [("toy.py", "")]
    assert len(answer.experiments) <= 6


def test_a_change_in_compiled_code_stays_the_package():
    answer = searched(costing({}, native=2), compiled_files=["toy/_core.so"])
    assert (answer.status, answer.proved, len(answer.experiments)) == ("elsewhere", [], 1)
    assert "which leaves its compiled code (_core.so)" in code_sentence(answer)


def test_a_gap_that_is_half_in_compiled_code_says_so():
    answer = searched(costing({7: 1}, native=1), {7: 1})
    assert parts(answer) == pytest.approx({"f7": 0.5}, abs=0.03)
    assert code_sentence(answer).endswith("The rest is not in its Python files.")


def test_if_only_the_whole_file_runs_that_is_named():
    answer = searched(costing({7: 1}), dict.fromkeys(range(9), 1), runs=lambda edits, _: edits == EVERY)
    assert list(parts(answer)) == [""]


def test_if_no_mixture_runs_nothing_is_named():
    answer = searched(costing({7: 1}), {7: 1}, runs=lambda *_: False)
    assert (answer.status, answer.proved) == ("no mixture", [])


def test_recorded_noise_blames_no_innocent_function():
    dice = random.Random(0)
    for guilty in dice.sample(range(COUNT), 4):
        assert list(parts(searched(costing({guilty: 0.5}), {1: 1, 2: 0.5}, dice=dice))) == [f"f{guilty}"]
