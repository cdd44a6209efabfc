"""When a brief trial may take one sample, and when it may also skip its warm-up."""

import pytest

from fleet_coordinator.analysis.statistics import brevity
from fleet_proto.schema.evidence_pb2 import Series, TrialResult
from tests.rig.noise import add_round, new_plan


@pytest.mark.parametrize(
    ("second_call", "samples", "is_steady", "needs_no_warm_up"),
    [
        (0.06, [0.06, 0.061, 0.07], True, True),
        (0.3, [0.06, 0.061, 0.07], True, False),
        (0.06, [0.06, 0.15, 0.06], False, False),
        (0.005, [0.005, 0.005, 0.005], False, False),
        (0, [0.06], False, False),
    ],
    ids=["steady", "slow second call", "stalls", "short calls", "never warmed up"],
)
def test_only_long_and_alike_calls_are_steady(second_call, samples, is_steady, needs_no_warm_up):
    plan = new_plan()
    add_round(plan, {"a": TrialResult(second_call=second_call, series=[Series(name="time", samples=samples)])})
    cell = plan.cells["local-a"]
    assert (brevity.is_steady(cell), brevity.needs_no_warm_up(cell)) == (is_steady, needs_no_warm_up)
