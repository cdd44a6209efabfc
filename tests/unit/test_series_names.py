"""A series' name keeps the text form that agents send and stores hold."""

import pytest

from fleet_proto.series import GPU_MEMORY, MAIN_PHASE, TIME, SeriesName


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("time", TIME),
        ("peak_gpu_memory", GPU_MEMORY),
        ("phase:main", MAIN_PHASE),
        ("metric:time", SeriesName.metric("time")),
        ("metric:phase:a", SeriesName.metric("phase:a")),
        ("phase:", SeriesName.phase("")),
        ("of:a later release", SeriesName("of:a later release")),
    ],
)
def test_a_name_is_parsed_from_the_text_that_it_writes(text, name):
    assert (SeriesName.parse(text), str(name)) == (name, text)


def test_a_metric_or_a_phase_may_share_its_label_with_a_built_in_series():
    assert len({TIME, SeriesName.metric("time"), SeriesName.phase("time")}) == 3
    assert not SeriesName.metric("peak_rss").is_memory
