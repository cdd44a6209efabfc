"""How an explanation chooses its experiments, and what it concludes from them."""

import itertools
import random
import re

import pytest

from fleet_cli.render.searches.explanations import experiment_rows
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding
from fleet_coordinator.analysis.diagnosis.findings.remedy import Remedy
from fleet_coordinator.analysis.experiments.answers import answer as answer_of
from fleet_coordinator.analysis.experiments.refutation import status_of
from fleet_coordinator.analysis.experiments.search import Step
from fleet_proto.schema.records_pb2 import Change
from tests.rig.searches import calm, caused_by, experiment, explained, inquiry_of, replay_searches


def names(answer):
    return sorted(cause.change.name for cause in answer.causes)


@pytest.mark.parametrize(("cause", "most_experiments"), [("3", 3), ("6", 9)])
def test_a_packages_companions_are_cleared_together_unless_one_is_the_cause(cause, most_experiments):
    inquiry = inquiry_of(12, ["3"], needs={"3": ["4", "5", "6", "7"]}, kind="package")
    answer = explained(inquiry, caused_by(cause))
    assert ([each.change.name for each in answer.causes], answer.is_finished) == ([cause], True)
    assert len(answer.outcomes) <= most_experiments


def test_a_companion_that_does_harm_alone_does_not_clear_the_one_that_is_the_cause():
    def truth(moved):
        return caused_by("4")(moved) * (2 if "5" in moved and "3" not in moved else 1)

    assert names(explained(inquiry_of(8, ["3"], needs={"3": ["4", "5"]}, kind="package"), truth)) == ["4"]


def test_the_one_change_that_needs_a_suspect_is_tried_next():
    answer = explained(inquiry_of(30, ["3"], needs={"17": ["3"]}, kind="package"), caused_by("17"))
    assert (names(answer), len(answer.outcomes)) == (["17"], 4)


@pytest.mark.parametrize("suspects", [(), ("3", "17")])
def test_one_cause_among_thirty_takes_at_most_twelve_experiments(suspects):
    for cause in map(str, range(30)):
        answer = explained(inquiry_of(30, suspects), caused_by(cause))
        assert (answer.status, names(answer)) == ("explained", [cause])
        assert len(answer.outcomes) <= 12


def test_a_right_suspect_takes_one_experiment_and_one_to_clear_the_rest():
    answer = explained(inquiry_of(30, ["7"]), caused_by("7"))
    assert [len(step.changes) for step in answer.outcomes] == [1, 29]
    assert answer.causes[0].recovered == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("costs", [(1, 1), (3, 1), (1, 6), (0.3, 0.3)])
def test_two_causes_that_add_up_are_both_named_with_their_parts(costs):
    for pair in itertools.permutations("0259", 2):
        cost = dict(zip(pair, costs, strict=True))
        answer = explained(inquiry_of(10), lambda moved, cost=cost: 1 + sum(cost[n] for n in cost if n not in moved))
        assert len(answer.proofs) == 1
        parts = {cause.change.name: cause.recovered for cause in answer.causes}
        assert parts == pytest.approx({name: cost[name] / sum(costs) for name in pair}, abs=0.06)


@pytest.mark.parametrize("gap", [1.2, 1.5, 3, 30])
def test_a_second_cause_with_a_fifth_of_the_gap_is_named(gap):
    parts = {"2": 0.8, "5": 0.2}
    answer = explained(inquiry_of(8, ["2"]), lambda moved: 1 + (gap - 1) * sum(parts[n] for n in parts.keys() - moved))
    assert {cause.change.name: cause.recovered for cause in answer.causes} == pytest.approx(parts, abs=0.05)


@pytest.mark.parametrize(
    ("suspects", "status"),
    [
        ([("variable", "0")], "refuted"),
        ([("variable", "0"), ("variable", "1")], "suspected"),
        ([("binding", "allocator")], "suspected"),
        ([], "suspected"),
    ],
)
def test_a_finding_is_refuted_if_all_that_it_blames_is_ruled_out(suspects, status):
    finding = Finding("allocator", "", [], Remedy(), 0.9, suspects=suspects)
    assert status_of(finding, explained(inquiry_of(3), caused_by("1"))) == status
    assert status_of(finding, explained(inquiry_of(3), lambda moved: {0: 2, 3: 1}.get(len(moved)))) == "suspected"


def test_two_causes_that_act_only_together_each_close_the_gap():
    for pair in itertools.combinations("0259", 2):
        answer = explained(inquiry_of(10), lambda moved, pair=pair: 1 if moved & set(pair) else 3)
        assert names(answer) == sorted(pair)
        assert [len(proof.causes) for proof in answer.proofs] == [1, 1]


def test_packages_that_only_install_together_move_together():
    def truth(moved):
        assert "4" not in moved or "6" in moved
        return 1 if "4" in moved else 2

    answer = explained(inquiry_of(8, needs={"4": ["6"]}, kind="package"), truth)
    assert names(answer) == ["4"]
    assert [change.name for change in answer.causes[0].companions] == ["6"]


def test_a_hybrid_that_crashes_is_evidence_for_nothing():
    for cause, first, second in itertools.permutations("0347", 3):

        def truth(moved, cause=cause, pair=frozenset((first, second))):
            return None if len(moved & pair) == 1 else caused_by(cause)(moved)

        answer = explained(inquiry_of(8), truth)
        assert names(answer) == [cause]


@pytest.mark.parametrize("count", [3, 8])
def test_when_every_hybrid_crashes_no_cause_is_named(count):
    answer = explained(inquiry_of(count), lambda moved: {0: 2, count: 1}.get(len(moved)))
    assert (answer.status, answer.causes, len(answer.remaining)) == ("undecided", [], count)


def test_two_packages_that_crash_apart_are_named_together():
    answer = explained(inquiry_of(2, kind="package"), lambda moved: {0: 2, 2: 1}.get(len(moved)))
    assert [[other.name for other in cause.companions] for cause in answer.causes] == [["1"], ["0"]]


def test_causes_that_each_slow_it_fully_do_not_share_the_gap():
    (proof,) = explained(inquiry_of(4), lambda moved: 1 if moved >= {"0", "2"} else 4).proofs
    assert (proof.causes_overlap, [round(cause.recovered, 1) for cause in proof.causes]) == (True, [1, 1])


def test_changes_that_were_seen_to_help_are_not_ruled_out():
    answer = explained(inquiry_of(3), lambda moved: (1 if "0" in moved else 4) + (3 if moved.isdisjoint("12") else 0))
    assert answer.ruled_out == []


def test_a_gap_that_is_gone_ends_the_search():
    answer = explained(inquiry_of(8), lambda moved: 1)
    assert (answer.status, answer.causes, len(answer.outcomes)) == ("no gap", [], 1)


@pytest.mark.parametrize(("inner", "expected"), [("libb", ["libb"]), (None, ["2"])])
def test_the_search_goes_inside_the_package_that_is_the_cause(inner, expected):
    inquiry = inquiry_of(4, kind="package")
    inquiry.changes.extend(Change(key=f"lib{x}", kind="library", name=f"lib{x}", inside="2") for x in "abc")
    assert names(explained(inquiry, lambda moved: 1 if moved & {"2", inner} else 2)) == expected


def test_remedies_are_confirmed_or_refuted_and_are_never_causes():
    inquiry = inquiry_of(3)
    for name in ("works", "useless", "crashes"):
        inquiry.changes.add(key=name, kind="remedy", name=name)
        inquiry.remedies.add(finding=name, share=0.9, changes=[name])
    answer = explained(inquiry, lambda moved: None if "crashes" in moved else 1 if moved & {"1", "works"} else 2)
    assert names(answer) == ["1"]
    assert [cure.status for cure in answer.remedies.values()] == ["confirmed", "refuted", "suspected"]


@pytest.mark.parametrize(
    ("finding", "culprit", "status"),
    [("simd", "0", "suspected"), ("changed-code", "0", "confirmed"), ("simd", "libx", "confirmed")],
)
def test_a_whole_package_confirms_a_mechanism_only_once_its_library_is_isolated(finding, culprit, status):
    inquiry = inquiry_of(2, kind="package")
    inquiry.changes.add(key="libx", kind="library", name="libx", inside="0")
    inquiry.remedies.add(finding=finding, share=0.9, changes=["0"])
    answer = explained(inquiry, lambda moved: 1 if moved & {"0", culprit} else 2)
    assert (names(answer), answer.remedies[finding].status, answer.remedies[finding].works) == ([culprit], status, True)


def test_a_package_that_is_only_taken_along_is_a_cause_if_it_has_a_part_of_the_gap():
    inquiry = inquiry_of(3, needs={"0": ["1"]}, kind="package")
    assert names(explained(inquiry, lambda moved: 1 + 2 * len({"0", "1"} - moved))) == ["0", "1"]


def test_a_row_of_the_table_gives_its_own_gap_where_that_has_drifted():
    ends, alone, rest = frozenset("01"), frozenset("0"), frozenset("1")
    known = {Step(alone, ends): experiment([1, 2, 1], calm()), Step(rest, ends): experiment([1, 3, 2.9], calm())}
    _, proof, other = experiment_rows(answer_of(inquiry_of(2, ["0"]), known, {}), "a", "b")
    assert "the gap was" not in proof[-1]
    assert re.search(r"the gap was (2\.99|3\.0\d)× in these rounds", other[-1])


@pytest.mark.parametrize(("hybrid", "state"), [(1, "fast"), (1.9, "fast"), (2, "between"), (2.1, "slow"), (4, "slow")])
def test_a_hybrid_is_like_the_end_on_its_side_of_the_geometric_midpoint(hybrid, state):
    assert experiment([1, 4, hybrid], calm(), random.Random(0)).state == state


def test_noise_gets_more_rounds_and_at_last_no_judgement():
    def wild(dice):
        while True:
            yield [dice.lognormvariate(0, 0.8)]

    outcome = experiment([1, 1.3, 1.14], wild(random.Random(1)), random.Random(1))
    assert (outcome.state, outcome.rounds, outcome.closes) == ("undecided", 256, None)


def test_recorded_noise_does_not_mislead_the_search():
    endings, _ = replay_searches(20)
    assert endings["wrong"] == 0
    assert endings["right"] >= 18
