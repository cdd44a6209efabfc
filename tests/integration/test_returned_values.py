"""The probe's digest of a value, and the coordinator's judgement of two."""

import dataclasses

import numpy as np
import pytest

from fleet_agent.probe.workloads.digest import digest
from fleet_coordinator.analysis.facts.returned import deviation
from fleet_proto.schema.evidence_pb2 import ValueDigest

Point = dataclasses.make_dataclass("Point", ["x"])
RANDOM = np.random.default_rng(0).normal(size=(300, 300))


def differ(first, second):
    return bool(deviation(ValueDigest(**digest(first)), ValueDigest(**digest(second))))


def with_one_changed(array, value):
    changed = array.copy()
    changed.flat[12345] = value
    return changed


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (0.1 + 0.2, 0.3),
        (1e-17, 0.0),
        (float("nan"), float("nan")),
        (1.5, np.float32(1.5)),
        (7, np.int64(7)),
        (RANDOM, RANDOM.astype("f4")),
        (RANDOM.astype("f4"), RANDOM.astype("f2")),
        (np.arange(9, dtype="i4"), np.arange(9, dtype="i8")),
        ({"a": 1, "b": {2, 3}}, {"b": {3, 2}, "a": 1}),
        (object(), object()),
    ],
)
def test_rounding_width_order_and_addresses_make_no_difference(first, second):
    assert not differ(first, second)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (1, 2),
        (10**30, 10**30 + 1),
        (1.0, 1.001),
        (1.0, float("nan")),
        (None, 0),
        ("ab", "ba"),
        (Point(1), Point(2)),
        (range(3), range(1, 4)),
        ([1, 2], [2, 1]),
        ({"loss": 1.0}, {"loss": 2.0}),
        (list(range(100_000)), [*range(99_999), 0]),
        (RANDOM, RANDOM.T),
        (RANDOM, RANDOM[:-1]),
        (RANDOM, with_one_changed(RANDOM, np.nan)),
        (np.arange(10**6), with_one_changed(np.arange(10**6), 0)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_other_results_differ(first, second):
    assert differ(first, second)


def test_a_value_that_resists_reading_has_no_digest():
    class Hostile:
        def __getattr__(self, name):
            raise RuntimeError

    assert digest(Hostile()) is None


def test_a_list_that_holds_itself_is_bounded():
    loop = [1]
    loop += [loop] * 50
    assert digest(loop)["preview"] == "a list"
