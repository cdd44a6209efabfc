"""What the kinds of changes mean, how they are stored, and how experiments on them are worded."""

import click
import pytest

from fleet_cli.render.searches.explanations import experiment_rows
from fleet_coordinator.analysis.diagnosis.diagnose import Diagnosis
from fleet_coordinator.analysis.experiments.changes import Change, ChangeKind, changes_of
from fleet_coordinator.analysis.experiments.inquiries import inquire
from fleet_proto.schema import records_pb2
from tests.rig.evidence import gap_of, library, side
from tests.rig.searches import explained, inquiry_of


def inquiry_into_a_bundled_runtime():
    gnu = library("libgomp.so.1", role="openmp", implementation="libgomp")
    llvm = library("libomp.so", role="openmp", implementation="libomp")
    fast = side(1, [(gnu, "wait", 1)], packages={"pkg": "1.0"})
    slow = side(2, [(llvm, "wait", 1)], packages={"pkg": "2.0"})
    return inquire(Diagnosis(gap_of(fast, slow)))


def test_a_reversal_is_a_library_change_that_takes_the_slow_sides_value():
    inquiry = inquiry_into_a_bundled_runtime()
    assert [(record.kind, record.key) for record in inquiry.changes] == [
        ("package", "package pkg"),
        ("library", "bundled pkg/libomp.so"),
        ("reversal", "reversed bundled pkg/libomp.so"),
    ]
    _, forward, back = changes = list(changes_of(inquiry).values())
    assert (forward.kind, forward.source("fast", "slow"), forward.can_be_cause) == (ChangeKind.LIBRARY, "fast", True)
    assert (back.kind, back.source("fast", "slow"), back.can_be_cause) == (ChangeKind.LIBRARY, "slow", False)
    assert back.fix.settings == {"replace_libraries": {"libgomp.so.1": "pypi:pkg==2.0#libomp.so"}}
    assert [change.to_record() for change in changes] == list(inquiry.changes)


def test_a_library_that_cannot_be_swapped_in_is_proven_by_its_reverse():
    def truth(moved):
        if "bundled pkg/libomp.so" in moved:
            return None
        return 1 if moved == {"package pkg"} else 2

    answer = explained(inquiry_into_a_bundled_runtime(), truth)
    (cause,) = answer.causes
    assert (cause.change.key, cause.brought_back) == ("bundled pkg/libomp.so", pytest.approx(1, abs=0.05))
    assert experiment_rows(answer, "a", "b")[-1][0] == "pkg, keeping its own libomp"


def test_an_unknown_kind_is_refused():
    with pytest.raises(ValueError, match="pakage"):
        Change.from_record(records_pb2.Change(kind="pakage"))


def test_a_row_says_what_was_changed_and_what_it_was_measured_against():
    answer = explained(inquiry_of(4), lambda moved: 1 + len({"0", "1"} - moved))
    rows = [(row[0], click.unstyle(row[-1])) for row in experiment_rows(answer, "a", "b")]
    assert ("0, 1", "about as fast as a") in rows
    assert any("(the reference is b with 0, 1 changed, which is " in remark for _, remark in rows)
