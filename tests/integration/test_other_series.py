"""`fleet explain` and `fleet bisect` on memory and set-up."""

import pytest

import fleet_bench
from tests.rig.fleet import Fleet, stop_agents
from tests.rig.wheels import make_wheel, write_index

BENCH = """
import os, time

def build():
    if os.environ.get("PRELOAD"):
        build.table = b"x" * 60_000_000
        time.sleep(0.15)
    return lambda: time.sleep(0.001)
"""
SPEC = """
workload = "bench.py"
measure = { profile = false, rounds = 8 }
variants.old = {}
variants.new.env.PRELOAD = "1"
"""


@pytest.fixture(scope="module")
def explained(tmp_path_factory):
    fleet = Fleet(tmp_path_factory.mktemp("memory"))
    fleet.write("bench.py", BENCH)
    yield fleet, fleet.run(SPEC, "--explain")
    stop_agents(fleet.folder)


def causes(document):
    found = {each["metric"]: [cause["name"] for cause in each["causes"]] for each in document["comparisons"]}
    return {metric: names for metric, names in found.items() if names}


def test_large_gaps_beside_the_time_share_their_experiments_and_are_told_once(explained):
    fleet, document = explained
    assert causes(document).items() >= {"setup": ["PRELOAD"], "peak_rss": ["PRELOAD"]}.items()
    text = fleet("show", document["run"]).out
    assert (text.count("because it sets PRELOAD"), text.count("× the memory of old")) == (1, 1)
    assert "× slower than old in set-up" in text


def test_a_gap_the_other_way_starts_with_the_proved_cause(fleet):
    fleet.write("bench.py", BENCH.replace("0.15", "0").replace("0.001", "0.001 if os.environ.get('PRELOAD') else 0.01"))
    document = fleet.run(SPEC + "".join(f"variants.new.env.{name} = '1'\n" for name in "ABC"), "--explain")
    (memory,) = (each for each in document["comparisons"] if each["metric"] == "peak_rss")
    assert causes(document).items() >= {"time": ["PRELOAD"], "peak_rss": ["PRELOAD"]}.items()
    assert len(memory["explanation"]["experiments"]) == 2


def test_metric_follows_one_series_also_from_python(explained, monkeypatch):
    fleet, document = explained
    for name in ("FLEET_HOME", "FLEET_SSH_CONFIG"):
        monkeypatch.setenv(name, fleet.variables[name])
    assert causes(fleet_bench.explain(document["explains"], metric="peak_rss").document()) == {"peak_rss": ["PRELOAD"]}


@pytest.mark.parametrize(("metric", "error"), [("phase:load", "has no `phase:load`"), ("rss", "not the name of a")])
def test_a_series_that_the_run_lacks_is_refused(explained, metric, error):
    fleet, document = explained
    outcome = fleet("explain", document["explains"], "--metric", metric, status=2)
    assert error in outcome.err
    assert "peak_rss" in outcome.err


def test_a_gap_in_memory_is_bisected(fleet):
    for minor in range(3):
        make_wheel(fleet.folder / "wheels", "hog", f"1.{minor}", f"TABLE = b'x' * {minor // 2 * 40_000_000}")
    fleet.write("bench.py", "import hog")
    index = f"index_url = '{write_index(fleet.folder / 'wheels').as_uri()}'\nextra_index_urls = []\nfind_links = []"
    fleet.write("spec.toml", f"script = 'bench.py'\nmeasure.profile = false\n{index}")
    command = "bisect", "spec.toml", "--package", "hog", "--good", "1.0", "--bad", "1.2", "--metric"
    document = fleet(*command, "peak_rss", "--json").json
    assert (document["metric"], document["last_good"], document["first_bad"]) == ("peak_rss", "1.1", "1.2")
    assert "× the memory of 1.1" in document["answer"]
    assert "has no `peak_gpu_memory`" in fleet(*command, "peak_gpu_memory", status=2).err
