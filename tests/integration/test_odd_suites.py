"""Suites with the rarer habits of real projects, which must run unchanged too."""

import pytest

from tests.integration.test_suites import SIDES, cells, write_asv

ONCE = "measure = { rounds = 1, profile = false }\n"
ASV = """
import functools, os, time
from .shared import NEW

class Table:
    def __repr__(self):
        return "a  b\\n1  2\\n"

def one(): pass

class Odd:
    params = [functools.partial(one), functools.partial(one), Table(), "x" * 5000]
    def track_odd(self, value): return 1

class Renamed:
    def setup_cache(self): return 5
    def track_it(self, cached): return cached
    track_it.benchmark_name = "old-name.track_it"

class Unbuilt:
    def __init__(self): assert not NEW, "no such API"
    def track_it(self): return 1

class Clocked:
    timer = staticmethod(functools.partial(time.process_time))
    def time_it(self): sum(range(1000))

def track_hops(address): return 1 + 2 * NEW
track_hops.params = ["::1"]

def track_samples(): return {"samples": [1, 2, 9], "number": 1}
"""
RETRIED = """
import os
class Cached:
    def setup_cache(self):
        os.mkdir("data")
        if not os.path.exists(os.environ["TRIED"]):
            open(os.environ["TRIED"], "w").close()
            raise OSError
    def track_a(self): return 1
    def track_b(self): return 1
    def track_c(self): return 1
    def track_d(self): return 1
"""
TESTS = """
import gc, time, unittest
import pytest

@pytest.mark.parametrize("function", [lambda: 1, lambda: 2], ids=str)
def test_addresses(benchmark, function):
    benchmark(function)

@pytest.mark.benchmark
class Old(unittest.TestCase):
    def setUp(self):
        self.items = [1]
    def test_pop(self):
        self.items.pop()
    @unittest.skip("not today")
    def test_skipped(self):
        pass

class TestUncollected:
    @pytest.mark.parametrize("absent", [1])
    def test_it(self, benchmark):
        pass

@pytest.mark.benchmark(timer=time.process_time)
def test_timer(benchmark):
    benchmark(time.sleep, 0.02)

@pytest.mark.benchmark(disable_gc=True)
def test_gc(benchmark):
    states = set()
    benchmark(lambda: states.add(gc.isenabled()))
    assert False in states

def test_warm_stats(benchmark):
    waits = [0.5]
    benchmark(lambda: waits and time.sleep(waits.pop()))
    assert benchmark.stats["mean"] < 0.5

def test_cache(benchmark, cache):
    cache.set("a/b", 1)
    benchmark(int)
"""


def test_asv_benchmarks_with_odd_names_parameters_and_neighbours(fleet):
    fleet.write("benchmarks/broken.py", "import not_installed")
    document = fleet("run", write_asv(fleet, ASV, SIDES + ONCE), "--json", status=3).json
    new = cells(document)
    assert not document["suite"]["one_sided"]
    assert {name for name, each in new.items() if each["status"] != "ok"} == {"broken", "all.Unbuilt.track_it"}
    assert "no such API" in new["all.Unbuilt.track_it"]["error"]
    odd = [name.removeprefix("all.Odd.track_odd") for name in new if "Odd" in name]
    assert odd[:3] == [*(f"(functools.partial(<function one>) ({number}))" for number in (0, 1)), "(a  b 1  2)"]
    assert odd[3].startswith("(<5002 characters, ")
    assert new["old-name.track_it"]["metrics"]["track"]["value"] == 5
    assert new["all.track_samples"]["metrics"]["track"]["value"] == 2
    assert new["all.track_hops('::1')"]["metrics"]["track"]["value"] == 3
    assert "not_installed" in fleet("run", "spec.toml", "--select", "broken.time_a", status=2).err


def test_a_setup_cache_that_was_cut_short_starts_again_in_an_empty_folder(fleet):
    spec = write_asv(fleet, RETRIED, f"{ONCE}env.TRIED = '{fleet.folder / 'tried'}'")
    document = fleet("run", spec, "--json").json
    assert [each["status"] for each in document["cells"]] == ["ok"] * 4
    assert [each["benchmark"] for each in document["cells"] if each["setup_seconds"]] == ["all.Cached.track_a"]


def test_pytest_benchmarks_with_odd_names_marks_and_neighbours(fleet):
    fleet.write("speed/test_odd.py", TESTS)
    document = fleet.run(f'suite = "speed"\n{ONCE}', status=3)
    found = {each["benchmark"].removeprefix("test_odd.py::"): each for each in document["cells"]}
    timed = [f"test_addresses[<function <lambda>>] ({number})" for number in (0, 1)]
    timed += ["Old::test_pop", "test_timer", "test_gc", "test_warm_stats", "test_cache"]
    others = {"Old::test_skipped": "skipped", "TestUncollected": "failed"}
    assert {name: each["status"] for name, each in found.items()} == dict.fromkeys(timed, "ok") | others
    assert min(map(min, found["test_timer"]["samples"])) < 0.02


def test_a_matrix_a_wrapper_and_a_working_folder_apply_to_every_benchmark(fleet):
    code = "import os\nassert os.environ['WRAPPED'] and os.path.exists('marker')\ndef time_a(): sum(range(999))\n"
    code += "".join(f"def track_{name}(): return int(os.environ['N'])\n" for name in "bcd")
    fleet.write("data/marker", "")
    spec = "files = ['data']\ncwd = 'data'\nwrap = ['env', 'WRAPPED=1']\nmatrix.env.N = ['1', '3']\n"
    found = fleet("run", write_asv(fleet, code, spec + ONCE), "--json").json["comparisons"]
    ratios = {each["benchmark"]: each["ratio"] for each in found if each["primary"]}
    assert ratios.pop("all.time_a")
    assert ratios == pytest.approx({f"all.track_{name}": 3 for name in "bcd"})
