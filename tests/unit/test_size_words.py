"""A figure is worded as larger or smaller only if it is memory, or a benchmark's own and no time."""

from fleet_cli.render.searches.series import words_for
from fleet_proto.benchmark_names import OBJECT_SIZE, TRACKED, is_size
from fleet_proto.series import PEAK_RSS, TIME


def test_a_specs_own_metric_is_no_size_whatever_its_name():
    for series in (TRACKED, OBJECT_SIZE):
        assert (words_for(series, "").slower, words_for(series, "a.b").slower) == ("slower", "larger")
        assert (is_size(series, "", ""), is_size(series, "", "a.b")) == (False, True)


def test_memory_is_a_size_and_seconds_are_none():
    assert is_size(PEAK_RSS, "", "")
    assert not is_size(TIME, "", "a.time_b")
    assert not is_size(TRACKED, "s", "a.track_b")
