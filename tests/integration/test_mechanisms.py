"""Diagnoses whose gaps are sleeps, imports or memory, which a busy machine does not change."""

import py_compile
from pathlib import Path

import pytest

from tests.rig.fleet import Fleet, hotspots, stop_agents, warnings_of
from tests.rig.wheels import make_wheel, write_index

CALL = "import lib\ndef build():\n    return lib.work"
NAP = "import time\ndef work():\n    time.sleep(0.002)\n"
HEAVY = "import time\ntime.sleep(0.3)"


def compare(fleet, old, new, *options, measured="workload = 'bench.py'", rounds=0, files=({}, {}), status=0, extra=""):
    fleet.write("bench.py", CALL)
    for version, source, own in zip(("1.0", "2.0"), (old, new), files, strict=True):
        make_wheel(fleet.folder, "lib", version, source, files=own)
    wheels = "variants.old.wheel = 'lib-1.0-py3-none-any.whl'\nvariants.new.wheel = 'lib-2.0-py3-none-any.whl'"
    fixed = f"measure.rounds = {rounds}" if rounds else ""
    return fleet.run(f"{measured}\n{wheels}\n{fixed}\n{extra}", *options, status=status)


def of(document, metric):
    return next(each for each in document["comparisons"] if each["metric"] == metric)


def told(comparison):
    first = comparison["findings"][0]
    return "\n".join([first["summary"], *first["evidence"]])


@pytest.fixture(scope="module")
def child(tmp_path_factory):
    fleet = Fleet(tmp_path_factory.mktemp("child"))
    new = (
        "import subprocess, time, warnings\n"
        "def work():\n"
        "    time.sleep(0.002)\n"
        "    warnings.warn('no fast probe, so asking the system')\n"
        "    subprocess.run(['sleep', '0.1'])\n"
    )
    yield fleet, compare(fleet, NAP, new)
    stop_agents(fleet.folder)


def test_waiting_says_for_what_in_whose_call_and_who_starts_it(child):
    comparison = of(child[1], "time")
    assert comparison["findings"][0]["kind"] == "waiting"
    assert comparison["findings"][0]["remedy"].startswith("wheel = ")
    assert "new waits for a child process, in lib.py:work; lib is 2.0 in new and 1.0 in old" in told(comparison)
    assert "lib.py:work starts 1 process (sleep) by subprocess in each call; old starts none" in told(comparison)


def test_a_warning_that_only_the_slow_side_prints_is_evidence(child):
    assert "only new prints: UserWarning: no fast probe, so asking the system" in told(of(child[1], "time"))


def test_the_diff_marks_the_hot_line_in_the_json_the_summary_and_the_report(child):
    fleet, document = child
    (change,) = of(document, "time")["changes"]
    assert (change["file"], change["function"]) == ("lib.py", "work")
    assert [(each["sign"], each["number"]) for each in change["lines"] if each["hot"]] == [("+", 6)]
    assert hotspots(of(document, "time"), "python")[0]["line"] == 6
    assert "subprocess.run(['sleep', '0.1'])   ◂ hot" in fleet("show", document["run"]).out
    assert "subprocess.run(['sleep', '0.1'])" in fleet("report", document["run"], "--format", "markdown").out


def test_an_import_that_fails_in_every_call_is_found(fleet):
    finder = (
        "import sys, time\n"
        "class Slow:\n"
        "    def find_spec(self, *_): time.sleep(0.01)\n"
        "sys.meta_path.append(Slow())\n"
        "def work():\n"
        "    time.sleep(0.002)\n"
    )
    tries = "    for _ in range(3):\n        try: import turbo\n        except ImportError: pass\n"
    comparison = of(compare(fleet, finder, finder + tries), "time")
    assert comparison["findings"][0]["kind"] == "import"
    assert "lib.py:work tries to import turbo 3 times in each call, and fails" in told(comparison)


def test_a_scripts_new_import_is_named_with_its_importer(fleet):
    fleet.write("start.py", "import lib\nlib.work()")
    files = {}, {"heavy/__init__.py": "from heavy import tables", "heavy/tables.py": HEAVY}
    document = compare(fleet, NAP, "import heavy\n" + NAP, measured="script = 'start.py'", files=files)
    comparison = of(document, "time")
    assert comparison["findings"][0]["summary"].startswith("lib now imports heavy")
    top = hotspots(comparison, "import")[0]
    assert (top["name"], top["caller"], top["through"], top["line"]) == ("heavy", "lib", "heavy.tables", 2)
    tree = fleet("show", document["run"], "--hotspots").out.partition("imports of new")[2].splitlines()[1:4]
    assert [line.split("   ")[0] or line.split()[0] for line in tree] == ["  lib", "heavy", "heavy.tables"]


def test_a_gap_in_set_up_is_in_the_headline_and_diagnosed_although_the_time_is_the_same(fleet):
    document = compare(fleet, NAP, "import heavy\n" + NAP, rounds=8, files=({}, {"heavy.py": HEAVY}))
    comparison = of(document, "setup")
    assert comparison["large"]
    assert comparison["findings"][0]["summary"].startswith("lib now imports heavy")
    assert "Why new is slower than old on local, in set-up" in fleet("show", document["run"]).out


def test_a_small_phase_is_diagnosed_by_its_own_stacks(fleet):
    phases = (
        "import time\ndef load(): time.sleep({})\ndef step(): time.sleep({})\nwork = {{'load': load, 'step': step}}\n"
    )
    # The other phase wins the time back, and would hide the gap in a profile of whole calls.
    document = compare(fleet, phases.format(0.001, 0.008), phases.format(0.006, 0.003), rounds=8)
    assert [each["name"] for each in hotspots(of(document, "phase:load"), "python")] == ["lib.py:load"]
    assert [each["name"] for each in hotspots(of(document, "phase:step"), "python")] == ["lib.py:step"]


HOARD = "import ctypes\nC, TEXT = ctypes.CDLL(None), b'x' * 9_999\n"
HOARD += "def hoard(size):\n    for _ in range(size // 10_000): C.strdup(TEXT)\n"


def test_a_native_allocation_at_the_peak_is_located(fleet):
    document = compare(fleet, HOARD + NAP, HOARD + NAP + "hoard(50_000_000)", rounds=8)
    comparison = of(document, "peak_rss")
    top = hotspots(comparison, "allocation")[0]
    assert (top["name"], top["candidate"]["bytes"]) == ("lib.py:hoard", pytest.approx(50e6, rel=0.01))
    assert comparison["findings"][0]["kind"] == "memory-growth"
    assert "takes more memory" in fleet("show", document["run"]).out


def test_growth_from_call_to_call_is_located_and_trips_the_gate(fleet):
    quick = HOARD + NAP.replace("0.002", "0.0005")
    document = compare(fleet, quick, quick + "    hoard(20_000)\n", "--fail-on", "memory", rounds=8, status=1)
    comparison = of(document, "memory_growth")
    assert document["cells"][1]["memory_growth_bytes"] == pytest.approx(20_000, rel=0.25)
    top = hotspots(comparison, "allocation")[0]
    assert (top["name"], top["candidate"]["bytes"]) == ("lib.py:hoard", pytest.approx(20_000, rel=0.05))


def test_a_tracer_that_cannot_be_had_costs_only_the_allocation_sites(fleet):
    make_wheel(fleet.folder / "index", "other", "1.0")
    measured = f"workload = 'bench.py'\nindex_url = '{write_index(fleet.folder / 'index').as_uri()}'"
    document = compare(fleet, HOARD + NAP, HOARD + NAP + "hoard(50_000_000)", measured=measured, rounds=8)
    assert (of(document, "peak_rss")["large"], of(document, "peak_rss")["hotspots"]) == (True, [])
    assert "no allocation sites, since memray could not be had" in warnings_of(document, "missing-evidence")


def test_a_package_without_sources_costs_only_the_diff(fleet):
    def compiled(seconds):
        source = fleet.write("inner.py", f"import time\ndef work():\n    time.sleep({seconds})")
        return {"inner.pyc": Path(py_compile.compile(source, dfile="/build/src/inner.py")).read_bytes()}

    files = compiled(0.002), compiled(0.05)
    (fleet.folder / "inner.py").unlink()
    document = compare(fleet, "from inner import work", "from inner import work", files=files)
    comparison = of(document, "time")
    assert (hotspots(comparison, "python")[0]["name"], comparison["changes"]) == ("inner.py:work", [])
    assert "no diff of inner.py:work, since its package has no sources" in warnings_of(document, "missing-evidence")


def test_a_side_that_is_only_quicker_does_not_take_more_memory_and_a_full_cache_does_not_grow(fleet):
    gathers = HOARD + NAP + "    hoard(200_000)\n"
    document = compare(fleet, gathers.replace("0.002", "0.02"), gathers, rounds=8, extra="measure.profile = false")
    assert of(document, "peak_rss")["ratio"] < 1.1
    cache = "KEPT = []\n" + NAP + "    KEPT[:] = [*KEPT[-29:], bytearray(b'x' * 200_000)]\n"
    document = compare(fleet, NAP, cache, rounds=8, extra="measure.profile = false")
    assert document["cells"][1]["memory_growth_bytes"] is None


def test_native_code_that_holds_the_gil_in_set_up_is_charged_to_its_own_caller(fleet):
    hold = "import ctypes\ndef hold():\n    ctypes.PyDLL(None).usleep({})\ndef rest():\n    time.sleep(0.02)\n"
    old, new = (NAP + hold.format(microseconds) + "hold()\nrest()" for microseconds in (1, 400_000))
    assert hotspots(of(compare(fleet, old, new, rounds=8), "setup"), "python")[0]["name"] == "lib.py:hold"
