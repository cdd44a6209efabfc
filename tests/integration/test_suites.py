"""Suites of asv and pytest, run by their own frameworks. The gaps are sleeps, which a busy machine does not hide."""

import pytest

from tests.rig.fleet import hotspots

SIDES = 'variants.old.env.SIDE = "old"\nvariants.new.env.SIDE = "new"\n'
# So wide a margin lets a busy machine clear a benchmark in three sweeps.
MEASURE = "measure = { margin = 0.9, profile = false }\n"
SHARED = """
import os, time
NEW = os.environ.get("SIDE") == "new"
def wait(new=1):
    time.sleep(0.002 * (new if NEW else 1))
"""
ASV = """
import os, time
from asv_runner.benchmarks.mark import SkipNotImplemented
from .shared import NEW, wait

class Sizes:
    params = [[1, 30], ["a, b"]]
    def time_wait(self, factor, text):
        wait(factor)

class Popping:
    def setup(self):
        self.items = [1]
        wait(10)
    def time_pop(self):
        self.items.pop()
        wait()

class Cached:
    def setup_cache(self):
        with open("made", "x") as file:
            file.write("3")
        return 4
    def track_product(self, cached):
        return cached * int(open("made").read()) * (3 if NEW else 1)
    track_product.unit = "nodes"

class Skipping:
    params = [1, 2]
    def setup(self, number):
        if number == 1:
            raise NotImplementedError
    def time_skip(self, number):
        raise SkipNotImplemented("not today")

def mem_list():
    return [None] * 1000
def peakmem_bytes():
    b"x" * (200_000_000 if NEW else 1)
def timeraw_sleep():
    return "time.sleep(0.01)", "import time; time.sleep(0.2)"
def time_raises():
    assert not NEW, "broken"
    wait()
def time_crashes():
    if NEW:
        os.abort()
    wait()
if NEW:
    def time_added():
        pass
"""
TESTS = """
import pytest
from shared import NEW, wait

@pytest.mark.parametrize("factor", [1, 30])
def test_wait(benchmark, factor, answer):
    assert benchmark(lambda new: wait(new) or answer, new=factor) == 42
    assert benchmark.stats.stats.mean >= 0.002

class TestPedantic:
    def test_setup(self, benchmark):
        def setup():
            wait(10)
            return ([1],), {}
        benchmark.pedantic(lambda items: wait(items.pop()), setup=setup, rounds=5)

    @pytest.fixture
    def items(self):
        return [1]

    def test_one_call(self, benchmark, items):
        benchmark.pedantic(lambda: wait(items.pop()))

@pytest.mark.benchmark
def test_marked(answer):
    wait()

def test_no_benchmark():
    raise SystemExit

@pytest.mark.skip(reason="not today")
def test_skipped(benchmark):
    pass

def test_wrong_value(benchmark):
    assert not benchmark(lambda: wait() or NEW)
"""
CONFTEST = """
import pytest

@pytest.fixture(scope="session")
def answer():
    return 42

def pytest_benchmark_update_machine_info(config, machine_info):
    pass
"""


def write_asv(fleet, code, spec=SIDES + MEASURE):
    for name, text in {"__init__": "", "shared": SHARED, "all": code}.items():
        fleet.write(f"benchmarks/{name}.py", text)
    return fleet.write("spec.toml", f'suite = "benchmarks"\n{spec}')


def verdicts(document):
    return {each["benchmark"]: each["verdict"] for each in document["comparisons"] if each["primary"]}


def cells(document, variant="new"):
    return {each["benchmark"]: each for each in document["cells"] if each["variant"] == variant}


def test_every_kind_of_asv_benchmark_is_judged_and_the_bad_ones_are_listed(fleet):
    fleet.write("benchmarks/broken.py", "import not_installed")
    document = fleet("run", write_asv(fleet, ASV), "--json", status=3).json
    found, new = verdicts(document), cells(document)
    slower = {"all.Sizes.time_wait(30, 'a, b')", "all.Cached.track_product", "all.peakmem_bytes"}
    assert {name for name, verdict in found.items() if verdict in ("slower", "faster")} == slower
    assert found["all.mem_list"] == "same"
    assert new["all.mem_list"]["metrics"]["mem"]["value"] > 8000
    assert (new["all.Cached.track_product"]["metrics"]["track"]["value"]) == 36
    assert new["all.Cached.track_product"]["metrics"]["track"]["unit"] == "nodes"
    # Neither time includes its set-up.
    assert 0.002 <= min(map(min, new["all.Popping.time_pop"]["samples"])) < 0.02
    assert 0.01 <= min(map(min, new["all.timeraw_sleep"]["samples"])) < 0.2
    assert [new[f"all.Skipping.time_skip({n})"]["status"] for n in (1, 2)] == ["skipped"] * 2
    assert "AssertionError in its first call: broken" in new["all.time_raises"]["error"]
    assert "SIGABRT" in new["all.time_crashes"]["error"]
    assert "fleet_agent" not in new["all.time_crashes"]["error"]
    assert "No module named 'not_installed'" in new["broken"]["error"]
    assert [each["benchmark"] for each in document["suite"]["one_sided"]] == ["all.time_added"]
    assert "asv-runner" in new["all.mem_list"]["packages"]

    text = fleet("show", document["run"]).out
    assert "3.00× larger" in text
    assert "1 only in new: all.time_added" in text
    assert "all.time_raises in new: " in text
    assert "peakmem" not in fleet("show", document["run"], "--select", "Sizes").out
    assert "all.mem_list" in fleet("show", document["run"], "--select", "mem_lost", status=2).err


def test_pytests_fixtures_parameters_marks_and_pedantic_work_unchanged(fleet):
    settings = 'addopts = "--cov"\npythonpath = ["tests/speed"]\ntimeout = 1\nfilterwarnings = ["error"]'
    fleet.write("pyproject.toml", f"[tool.pytest.ini_options]\n{settings}")
    fleet.write("tests/conftest.py", CONFTEST)
    fleet.write("tests/speed/shared.py", SHARED)
    fleet.write("tests/speed/bench_all.py", TESTS)
    fleet.write("tests/speed/test_absent.py", "import pytest\npytest.importorskip('absent_benchmark_data')")
    fleet.write("tests/speed/test_unrelated.py", "import not_installed")
    document = fleet.run(f'suite = "tests/speed"\n{SIDES}{MEASURE}', status=3)
    new = {name.removeprefix("bench_all.py::"): each for name, each in cells(document).items()}
    timed = "test_wait[1]", "test_wait[30]", "TestPedantic::test_setup", "TestPedantic::test_one_call", "test_marked"
    others = {"test_skipped": "skipped", "test_absent.py": "skipped", "test_wrong_value": "failed"}
    assert {name: each["status"] for name, each in new.items()} == dict.fromkeys(timed, "ok") | others
    assert [name for name, verdict in verdicts(document).items() if verdict == "slower"] == [
        "bench_all.py::test_wait[30]"
    ]
    assert min(map(min, new["TestPedantic::test_setup"]["samples"])) < 0.02
    assert new["test_skipped"]["skipped"] == "not today"
    assert "the test failed after timing: AssertionError" in new["test_wrong_value"]["error"]


def test_a_codspeed_suite_has_its_fixture_and_its_types(fleet):
    test = "from pytest_codspeed import BenchmarkFixture\ndef test_a(codspeed_benchmark: BenchmarkFixture):\n"
    fleet.write("test_speed.py", f"{test}    assert codspeed_benchmark(sum, [1, 2]) == 3")
    document = fleet.run('suite = "test_speed.py"\nmeasure = { rounds = 1, profile = false }')
    assert [(each["benchmark"], each["status"]) for each in document["cells"]] == [("test_speed.py::test_a", "ok")]


def test_a_benchmark_cannot_frame_another_with_a_gap_or_a_failure(fleet):
    code = """
    from .shared import NEW, wait
    spoilt = []
    def time_a_spoils():
        spoilt[:] = [NEW]
        wait()
    def time_b_is_slowed():
        wait(20 if any(spoilt) else 1)
    def time_c_is_broken():
        assert not any(spoilt)
        wait()
    def time_d_spoils():
        time_a_spoils()
    """
    document = fleet("run", write_asv(fleet, code), "--json").json
    assert set(verdicts(document).values()) <= {"same", "inconclusive"}
    # Only a benchmark that had processes of its own has a time for its set-up.
    alone = {name for name, each in cells(document).items() if each["setup_seconds"]}
    assert alone >= {"all.time_b_is_slowed", "all.time_c_is_broken"}


def test_a_benchmark_that_hangs_is_listed_and_the_rest_go_on(fleet):
    code = "import time\nfrom .shared import NEW, wait\ndef time_a(): time.sleep(1000 * NEW)\n"
    code += "".join(f"def track_{name}(): return 1\n" for name in "bcd") + "track_b.timeout = 5000"
    document = fleet("run", write_asv(fleet, code), "--set", "measure.timeout=8s", "--json", status=3).json
    assert "timed out" in cells(document)["all.time_a"]["error"]
    assert verdicts(document) == {"all.time_a": "slower"} | {f"all.track_{name}": "same" for name in "bcd"}


def test_gaps_are_grouped_by_their_hotspot_and_a_set_up_is_no_hotspot(fleet):
    code = """
    from .shared import NEW
    def shared_loop():
        for _ in range(200_000 if NEW else 10_000): pass
    def preparing_loop():
        for _ in range(400_000 if NEW else 10_000): pass
    def time_plain(): shared_loop()
    class Prepared:
        def setup(self): preparing_loop()
        def time_it(self): shared_loop()
    """
    document = fleet("run", write_asv(fleet, code, SIDES), "--json").json
    (group,) = document["suite"]["groups"]
    assert group["hotspot"].endswith("shared_loop")
    assert sorted(group["benchmarks"]) == ["all.Prepared.time_it", "all.time_plain"]
    assert not any(
        "preparing" in each["name"] for found in document["comparisons"] for each in hotspots(found, "python")
    )
    assert "both are in benchmarks/all.py:shared_loop" in fleet("show", document["run"]).out


TRACKS = "from .shared import NEW\n" + "".join(
    f"def track_{n}(): return 1 + 2 * ({n} == 3 and NEW)\n" for n in range(5)
)


def test_a_spent_budget_leaves_no_false_verdict_and_a_resume_finishes_the_suite(fleet):
    spec = write_asv(fleet, TRACKS)
    first = fleet("run", spec, "--set", "measure.budget=0.001s", "--fail-on", "slower", "--json", status=4).json
    assert set(verdicts(first).values()) == {"inconclusive"}
    assert len(first["suite"]["unfinished"]) == 5
    later = fleet("resume", first["run"], "--budget", "10m", "--fail-on", "slower", "--json", status=1).json
    assert verdicts(later) == {f"all.track_{n}": "slower" if n == 3 else "same" for n in range(5)}
    assert not later["suite"]["unfinished"]


def test_each_variant_is_compared_with_the_baseline_and_whole_trials_work(fleet):
    spec = write_asv(fleet, TRACKS, f'{SIDES}variants.same.env.SIDE = "same"\nmeasure.alternate = false\n')
    document = fleet("run", spec, "--json").json
    primary = [each for each in document["comparisons"] if each["primary"]]
    assert len(primary) == 10
    assert len(document["cells"]) == 15
    gaps = [(each["benchmark"], each["candidate"]["variant"]) for each in primary if each["verdict"] != "same"]
    assert gaps == [("all.track_3", "new")]


@pytest.mark.parametrize(
    ("code", "arguments", "words"),
    [
        (TRACKS, ["--select", "trak_3"], ["no benchmark of the suite matches `trak_3`", "the nearest are all.track_3"]),
        ("class _Hidden:\n    def time_a(self): pass", [], ["asv finds no benchmark in benchmarks"]),
        ("import absent\ndef time_a(): pass", [], ["No module named 'absent'", "`requirements`"]),
        ("def helper(): pass", [], ["has no benchmarks for pytest or asv"]),
        (TRACKS, ["--fail-on", "memory"], ["--fail-on slower"]),
        (TRACKS, ["--set", "params.size=1"], ["a suite gets no `params`"]),
        (TRACKS, ["--set", "collect=['*.log']"], ["a suite gets no `collect`"]),
    ],
    ids=["select", "none found", "import", "no sign", "gate", "params", "collect"],
)
def test_a_suite_with_nothing_to_run_is_refused_and_leaves_no_run(fleet, code, arguments, words):
    spec = write_asv(fleet, code, f'name = "refused-suite"\n{SIDES}')
    error = fleet("run", spec, *arguments, status=2).err
    assert all(word in error for word in words), error
    assert "refused-suite" not in fleet("runs").out
