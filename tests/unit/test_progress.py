"""The words for the coordinator's progress events, and how often a pipe gets them."""

import pytest

from fleet_cli.terminal.displays import PlainDisplay
from fleet_cli.terminal.wording import describe
from fleet_coordinator import progress
from fleet_coordinator.analysis.statistics.verdicts import Judgement
from fleet_coordinator.progress import Step
from fleet_proto.benchmark_names import TRACKED
from fleet_proto.errors import FleetError
from fleet_proto.series import FIRST_CALL, TIME

SLOWER = Judgement("slower", 2.0, (1.9, 2.1))


@pytest.fixture
def printed(capsys):
    def report(*events):
        display = PlainDisplay()
        for event in events:
            display.report(event)
        return capsys.readouterr().err.splitlines()

    return report


def test_every_step_has_words_of_its_own():
    assert len({describe(progress.Working("box", step, "torch")) for step in Step}) == len(Step)


@pytest.mark.parametrize(
    ("event", "line"),
    [
        (progress.Working("box", Step.BUILDING, "{old}"), "building the environment of {old}"),
        (progress.Deploying("box", "waiting for srun"), "waiting for srun"),
        (progress.TrialBegan("box", "old", 2, 8), "round 2 of 8"),
        (progress.Waiting("box", 2, 3.0, 3.0), "waiting for the machine: 2 ahead in the queue, 3s so far"),
        (progress.ExperimentBegan("box", 3, "new+numpy"), "experiment 3: new+numpy"),
        (progress.HybridSkipped("box", "new+numpy", FleetError("no wheel")), "skipping new+numpy: no wheel"),
        (progress.ComparingVersions("box", "1.0", "2.0"), "comparing 1.0 with 2.0"),
        (progress.TryingVersion("box", "1.5", 4), "trying 1.5, of 4 left"),
        (progress.Caution("box", "the driver is old"), "the driver is old"),
        (
            progress.GapFound("box", "old", "new", TIME, SLOWER, first_call_differs=True, will_profile=False),
            "new against old in later calls: 2.00× slower; measuring on",
        ),
        (
            progress.GapFound("box", "old", "new", FIRST_CALL, SLOWER, first_call_differs=True, will_profile=True),
            "new against old in the first call: 2.00× slower; profiling to see why",
        ),
        (
            progress.GapFound("box", "old", "new", TRACKED, SLOWER, False, False, "a.track_b", is_of_size=True),
            "new against old in a.track_b: 2.00× larger; measuring on",
        ),
    ],
)
def test_an_event_is_one_line_after_its_topic(printed, event, line):
    assert printed(event) == [f"box: {line}"]


def test_a_transfer_is_announced_with_its_size_and_not_for_every_block(printed):
    blocks = [progress.Working("box", Step.SHIPPING, done_bytes=done, total_bytes=900) for done in (300, 600, 900)]
    assert printed(*blocks, progress.Done("box")) == ["box: shipping files (900 B)"]


def test_a_line_that_recurs_between_other_steps_is_printed_once(printed):
    comparing, locking = progress.ComparingVersions("box", "1", "2"), progress.Working("box", Step.LOCKING)
    assert printed(comparing, locking, comparing) == ["box: comparing 1 with 2", "box: locking packages"]


def test_the_hint_of_an_error_that_many_cells_share_is_printed_once(printed):
    error = FleetError("no wheel", "build one")
    lines = printed(progress.Failed("old", error), progress.Failed("new", error))
    assert lines == ["error: old: no wheel", "  build one", "error: new: no wheel"]
