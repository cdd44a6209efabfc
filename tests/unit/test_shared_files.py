"""Which changes to a file that one side has prepared count as another side's overwriting it."""

import os
import time
from types import SimpleNamespace

import pytest

from fleet_agent.trials.alternation.shared_files import PreparedFiles
from fleet_proto.schema.agent_pb2 import Trial


@pytest.mark.parametrize(
    ("before", "after", "is_overwritten"),
    [
        ("0.01", "0.01", False),
        ("a\n", "a\nb\n", False),
        ("0.01", "0.02", True),
        ("0.01", "0.011", True),
        ("row\n" * 10_000, "row\n" * 12_000, True),
        ("row\n" * 3, "row\n" * 2, True),
    ],
    ids=["same", "log", "other", "longer", "more rows", "fewer rows"],
)
def test_only_the_same_content_or_a_few_more_lines_are_harmless(tmp_path, before, after, is_overwritten):
    path = tmp_path / "data"
    path.write_text(before)
    prepared = PreparedFiles(SimpleNamespace(trial=Trial(), workspace=tmp_path), [str(path)], time.time())
    path.write_text(after)
    os.utime(path, (0, time.time() + 1))
    assert list(prepared.overwritten(allows_same_content=True)) == ([str(path)] if is_overwritten else [])
