"""Steps in histories: in replayed noise, and in made-up nights of a suite."""

import gc
import random
import shlex
import weakref

import pytest

from fleet_cli.render.catalogue.history import history_lines
from fleet_cli.render.documents.history import history_document
from fleet_cli.render.text import clean
from fleet_cli.reports.history.html import history_html
from fleet_coordinator.analysis.history.change_points import Level, change_points
from fleet_coordinator.analysis.history.following import history_of
from tests.rig.browser import opened
from tests.rig.histories import night, replay_histories, suite_nights

ODD_NAME = "test_a.py::test_b[</script><img src=x> it's $(here)]"


def places(values):
    return [point.place for point in change_points([Level(value, 0) for value in values], 0.03)]


def steps_of(nights):
    cells = history_document("nightly", history_of(nights))["cells"]
    return {cell["variant"]: cell["steps"] for cell in cells}


@pytest.mark.parametrize(("is_paired", "rounds"), [(True, 16), (False, 32)])
def test_a_step_of_a_tenth_is_placed_in_recorded_noise_and_flat_histories_stay_flat(is_paired, rounds):
    placed, false = replay_histories(60, rounds, is_paired)
    assert placed >= 0.9
    assert false <= 0.05


@pytest.mark.parametrize("runs", [4, 8, 20, 100])
def test_wide_noise_seldom_makes_a_step_at_any_length(runs):
    dice = random.Random(runs)
    assert sum(bool(places([dice.gauss(0, 0.1) for _ in range(runs)])) for _ in range(200)) <= 10


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0, 1], []),
        ([0, 0, 1, 1], [2]),
        ([0] * 20 + [1], [20]),
        ([0] * 20 + [1] + [0] * 20, []),
        ([0] * 20 + [0.02] * 20, []),
        ([0] * 20 + [0.2] * 4 + [0] * 20, [20, 24]),
        ([0] * 10 + [0.1] * 10 + [2] * 10 + [1.9] * 10, [10, 20, 30]),
    ],
)
def test_levels_are_steps_but_spikes_and_shifts_within_the_margin_are_not(values, expected):
    assert places(values) == expected


def test_a_steady_baseline_cancels_the_machines_drift():
    def run(number):
        drift = random.Random(-number).uniform(1, 2)
        return night(number, {"base": {"b": drift}, "own": {"b": drift * (1.1 if number >= 12 else 1)}})

    steps = steps_of(map(run, range(30)))
    ((step,), flat) = steps["own"], steps["base"]
    assert (step["before"], step["after"], step["paired"], flat) == ("0000000b", "0000000c", True, [])
    assert step["ratio"] == pytest.approx(1.1, abs=0.015)
    assert step["command"] == "fleet compare 0000000b:local/own/b 0000000c:local/own/b"


def test_a_new_baseline_is_no_step_of_the_other_cell():
    steps = steps_of(
        night(n, {"base": {"b": 1 if n < 10 else 2}, "own": {"b": 1}}, {"base": "1" if n < 10 else "2"})
        for n in range(20)
    )
    assert (len(steps["base"]), steps["own"]) == (1, [])


def test_a_pools_benchmark_has_one_history_across_hosts_and_failed_runs():
    times = [1] * 8 + [None] + [2] * 8
    (history,) = history_of(night(n, {"a": {"b": time}}, hosts=("x", "y", "z")) for n, time in enumerate(times))
    (step,) = history_document("nightly", [history])["cells"][0]["steps"]
    assert step["command"] == "fleet compare 00000007:y/a/b 00000009:x/a/b"


def test_an_improvement_is_bisected_from_its_fast_end_unless_the_spec_is_gone(tmp_path):
    def command(**run):
        nights = (night(n, {"a": {"f(1, 'x')": 2 - n // 5}}, {"a": f"{n // 5}.0"}, **run) for n in range(10))
        return shlex.split(steps_of(nights)["a"][0]["command"])

    spec = tmp_path / "my spec.toml"
    spec.touch()
    options = "--package", "pkg", "--good", "1.0", "--bad", "0.0", "--variant", "a", "--select", "f(1, 'x')"
    assert command(spec_path=str(spec)) == ["fleet", "bisect", str(spec), *options]
    assert command(spec_path=str(spec), is_imported=True)[1] == command(spec_path=f"{spec}.gone")[1] == "compare"


def test_no_run_is_kept_once_it_is_reduced():
    trials = []

    def nights():
        for result in suite_nights(8, 6):
            trials.extend(map(weakref.ref, result.cells))
            yield result

    histories = history_of(nights())
    gc.collect()
    assert len(histories) == 16
    assert not any(each() for each in trials)


@pytest.fixture(scope="module")
def suite():
    return history_of(suite_nights(100, 20, ODD_NAME))


def test_a_suites_history_fits_a_screen_with_regressions_first(suite):
    lines = [clean(str(line)) for line in history_lines("nightly", suite, 20, 30)]
    text = "\n".join(lines)
    assert len(lines) <= 24
    assert "7 steps in 7 of 200 cells" in lines[0]
    assert text.index("time_read(99)") < text.index("and 2 more") < text.index("pkg 2.0 → 2.1") < text.index("faster")
    assert "193 cells without a step; 1 ended with no trials" in lines[-1]


@pytest.mark.parametrize("width", [1280, 360])
def test_the_page_has_steps_first_and_draws_the_rest_on_demand(suite, chromium, tmp_path, width):
    (file := tmp_path / "history.html").write_text(history_html("<b>nightly", suite), encoding="utf-8")
    with opened(chromium, file, viewport={"width": width, "height": 800}) as page:
        cards = page.locator("article")
        assert cards.count() == 40
        assert cards.first.locator("h2").inner_text() == "local: main io.Csv.time_read(99)"
        assert cards.first.locator(".mark.slower").count() == 2
        cards.first.locator("svg").first.hover(position={"x": 5, "y": 30})
        assert "00000000" in cards.first.locator(".readout").inner_text()
        page.evaluate("scrollTo(0, document.body.scrollHeight)")
        cards.nth(79).wait_for()
        page.select_option("#kind", "faster")
        assert cards.locator("h2").all_inner_texts() == [f"local: main {ODD_NAME}"]
        assert shlex.split(cards.locator("pre").inner_text())[-1] == f"0000000f:local/main/{ODD_NAME}"
        page.select_option("#kind", "")
        page.fill("#filter", "PKG 2.1")
        assert page.inner_text("#count") == "6 of 200"
