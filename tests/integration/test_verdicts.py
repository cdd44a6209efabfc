"""Real runs of code that is easy to time wrongly, and what --fail-on makes of them."""

import platform

import pytest

from tests.rig.fleet import cell, hotspots, warning_kinds
from tests.rig.wheels import make_wheel
from tests.rig.workloads import SLEEP, unprofiled

GATE = "--fail-on", "slower"


def two(key, old, new, rounds=1):
    return f"{unprofiled(rounds)}\nvariants.old.{key} = {old}\nvariants.new.{key} = {new}\n"


def compared(document, series="time"):
    (found,) = (each for each in document["comparisons"] if each["metric"] == series)
    return found


def printing(line, metric):
    return f"command = 'echo {line}'\nmetrics.{metric}\n"


@pytest.mark.parametrize(
    ("metric", "better", "status"),
    [
        (r"""x = { pattern = '([0-9.]+) samples', unit = "samples/s" }""", "higher", 1),
        # Only the output has the unit.
        (r"x = 'got (.+)'", "higher", 1),
        (r"""x = { pattern = '([0-9.]+) samples/s', better = "lower" }""", "lower", 0),
    ],
)
def test_a_third_of_the_throughput_is_slower(fleet, metric, better, status):
    document = fleet.run(printing("got $N samples/s", metric) + two("env.N", 300, 100), *GATE, status=status)
    found = compared(document, "metric:x")
    assert (found["better"], found["ratio"]) == (better, pytest.approx(1 / 3))
    assert cell(document, "new")["metrics"]["x"]["better"] == better


def test_zeros_and_late_samples_count(fleet):
    fleet.write(
        "job.py",
        """
        import sys
        is_new = sys.argv[1] == "new"
        print("errors 0")
        for step in range(10):
            print(0 if is_new and step else 500, "req/s")
        for step in range(40_000):
            print(50 if is_new and step >= 10_000 else 500, "it/s")
        """,
    )
    metrics = r"metrics = { errors = 'errors (\d+)', served = '(\d+) req/s', steps = '(\d+) it/s' }"
    document = fleet.run(f"script = 'job.py'\n{metrics}\n" + two("args", "['old']", "['new']", 10), *GATE, status=1)
    found = {each["metric"]: (each["verdict"], each["ratio"]) for each in document["comparisons"] if each["primary"]}
    assert found == {
        "metric:errors": ("same", 1),
        "metric:served": ("slower", pytest.approx(0.1)),
        "metric:steps": ("slower", pytest.approx(0.1)),
    }


@pytest.mark.parametrize("command", ['"python train.py 2>&1 | tee train.log"', '["sh", "logged.sh"]'])
def test_a_crash_in_a_pipeline_fails_its_cell(fleet, command):
    fleet.write("train.py", "import os\nif os.environ['V'] == 'new':\n    raise MemoryError('no room')")
    fleet.write("logged.sh", "python train.py 2>&1 | tee train.log")
    spec = f"command = {command}\nfiles = ['train.py']\n" + two("env.V", "'old'", "'new'")
    document = fleet.run(spec, *GATE, status=3)
    assert cell(document, "old")["status"] == "ok"
    assert "python train.py" in cell(document, "new")["error"]
    assert "MemoryError: no room" in cell(document, "new")["error"]
    assert compared(document)["verdict"] == "inconclusive"


def toy_wheels(fleet, place="toy.py"):
    for version in ("1.0", "2.0"):
        make_wheel(fleet.folder, "toy", version, files={place: "", "tests/__init__.py": ""})
    return two("wheel", "'toy-1.0-py3-none-any.whl'", "'toy-2.0-py3-none-any.whl'")


@pytest.mark.parametrize(
    ("settings", "module", "culprit"),
    [
        ("script = 'bench.py'\nfiles = ['toy.py']", "toy", "toy.py"),
        ("command = 'python bench.py'\ncwd = '{folder}'", "toy", "{folder}/toy.py"),
        ("workload = 'bench.py'\nfiles = ['toy']", "toy", "toy/__init__.py"),
        ("workload = 'bench.py'\nenv.PYTHONPATH = '{folder}'", "space.toy", "{folder}/space/toy.py"),
    ],
)
def test_a_file_that_hides_the_compared_wheel_fails_the_cell_by_name(fleet, settings, module, culprit):
    fleet.write("bench.py", f"import {module}\ndef build():\n    return int")
    fleet.write(culprit.removeprefix("{folder}/"), "")
    spec = settings.format(folder=fleet.folder) + "\n" + toy_wheels(fleet, module.replace(".", "/") + ".py")
    document = fleet.run(spec, status=3)
    for variant, version in (("old", "1.0"), ("new", "2.0")):
        wanted = f"found {culprit.format(folder=fleet.folder)}, so the installed toy {version} was not measured"
        assert wanted in cell(document, variant)["error"]
    assert compared(document)["rounds"] == 0


@pytest.mark.parametrize("kind", ["script", "workload"])
def test_a_wheel_that_is_hidden_only_in_a_worker_fails_the_cell_too(fleet, kind):
    fleet.write("toy.py", "")
    fleet.write(
        "bench.py",
        """
        import multiprocessing, time
        def work():
            import toy
            time.sleep(0.1)
        def build():
            worker = multiprocessing.get_context("fork").Process(target=work)
            worker.start(), worker.join()
            return int
        if __name__ == "__main__":
            build()
        """,
    )
    document = fleet.run(f"{kind} = 'bench.py'\nfiles = ['toy.py']\n" + toy_wheels(fleet), status=3)
    assert "found toy.py" in cell(document, "new")["error"]


def test_a_users_own_tests_folder_hides_nothing_that_matters(fleet):
    fleet.write("bench.py", "import tests, toy\ndef build():\n    return int")
    fleet.write("tests/__init__.py", "")
    document = fleet.run("workload = 'bench.py'\nfiles = ['tests']\n" + toy_wheels(fleet))
    assert compared(document)["rounds"] == 1


@pytest.mark.parametrize(
    "workload",
    [
        "def build(s):\n    return lambda: map(time.sleep, [s] * 2)",
        "def build(s):\n    return lambda: [asyncio.sleep(2 * s) for _ in range(3)]",
        "def build(s):\n    return {'load': lambda: (time.sleep(s) for _ in 'ab'), 'rest': int}",
        """
async def build(s):
    loop = asyncio.get_running_loop()
    async def call():
        assert asyncio.get_running_loop() is loop
        await asyncio.sleep(2 * s)
    return call
""",
    ],
)
def test_lazy_work_is_timed(fleet, workload):
    fleet.write("lazy.py", f"import asyncio, time\n{workload}")
    found = cell(fleet.run(f"workload = 'lazy.py'\nparams.s = 0.01\n{unprofiled(1)}"))
    assert min(found["seconds"], found["first_call_seconds"]) >= 0.02


ONCE = """
import functools, os, re, time

def build(how):
    rows = list(range(300))
    pattern = "|".join(f"w{n}[a-z]+(x|y)*" for n in range(6000))
    @functools.lru_cache
    def compile_():
        time.sleep(0.5)
    @functools.lru_cache
    def run_cc():
        with open("many.c", "w") as file:
            file.writelines(f"int f{n}(int x) {{ return x * {n}; }}" for n in range(500))
        assert os.system("cc -O2 -c many.c") == 0
    def drain():
        while rows:
            time.sleep(0.0015 + 0 * rows.pop())
    calls = {
        "plain": lambda: time.sleep(0.005),
        "cached": lambda: time.sleep(0.005) or compile_(),
        "mutates": drain,
        "builds": lambda: time.sleep(0.005) or run_cc(),
        "compiles": lambda: time.sleep(0.005) or re.compile(pattern) and None,
    }
    return calls[how]
"""


@pytest.mark.parametrize(("how", "place"), [("cached", "once.py:compile_"), ("mutates", "once.py:drain")])
def test_work_that_only_the_first_call_does_is_in_the_headline_and_trips_the_gate(fleet, how, place):
    fleet.write("once.py", ONCE)
    document = fleet.run("workload = 'once.py'\n" + two("params.how", "'plain'", f"'{how}'"), *GATE, status=1)
    first, later = compared(document, "first_call"), compared(document)
    assert (first["primary"], first["verdict"], hotspots(first, "python")[0]["name"]) == (True, "slower", place)
    assert not later["findings"]
    assert "first-call" in warning_kinds(document)
    headline = fleet("show", document["run"]).out.split("\n\n")[1]
    assert ("first call" in headline, "later calls" in headline) == (True, True)
    assert "slower than old on local, in the first call" in fleet("report", document["run"], "--format", "markdown").out


@pytest.mark.parametrize("how", ["compiles", "builds"])
def test_a_first_call_that_compiles_trips_only_its_own_gate(fleet, how):
    fleet.write("once.py", ONCE)
    document = fleet.run("workload = 'once.py'\n" + two("params.how", "'plain'", f"'{how}'"))
    first = compared(document, "first_call")
    assert (first["primary"], first["verdict"]) == (False, "slower")
    assert "the first call: " in fleet("resume", document["run"], "--fail-on", "first_call", status=1).err


def test_a_stall_in_every_fiftieth_call_is_slower(fleet):
    fleet.write(
        "steps.py",
        """
        import itertools, time
        def build(flush):
            steps = itertools.count(1)
            return lambda: time.sleep(0.002 + (flush if next(steps) % 50 == 0 else 0))
        """,
    )
    document = fleet.run("workload = 'steps.py'\n" + two("params.flush", 0, 2, rounds=2), *GATE, status=1)
    longest = max(cell(document, "old")["calls"])
    assert (compared(document)["statistic"], longest >= 200) == ("mean", True)
    assert f"up to {longest} a trial" in fleet("show", document["run"]).out


WORKERS = """
import multiprocessing, sys, time

def hold(megabytes):
    global held
    held = b"x" * (megabytes << 20)

def build(shared, own):
    global data
    data = b"x" * (shared << 20)
    pool = multiprocessing.get_context("fork").Pool(3, hold, (own,))
    time.sleep(1)
    return lambda: pool.map(time.sleep, [0.002] * 3)

if __name__ == "__main__":
    build(100, 50)()
"""


@pytest.mark.parametrize("spec", ["workload = 'pool.py'\nparams = { shared = 100, own = 50 }", "script = 'pool.py'"])
def test_peak_memory_adds_up_workers_and_counts_shared_pages_once(fleet, spec):
    fleet.write("pool.py", WORKERS)
    assert 250 << 20 < cell(fleet.run(f"{spec}\n{unprofiled(1)}"))["peak_rss_bytes"] < 320 << 20


def test_a_profile_of_a_whole_suite_is_not_scaled_by_one_metric(fleet):
    fleet.write(
        "suite.py",
        """
        import sys, time
        def first(): time.sleep(0.3)
        def second(): time.sleep(0.3)
        first(), second()
        print("first", sys.argv[1], "ms, second", sys.argv[2], "ms")
        """,
    )
    spec = "script = 'suite.py'\nmetrics = { first = 'first (\\S+ ms)', second = 'second (\\S+ ms)' }\n"
    document = fleet.run(spec + two("args", [1, 9], [9, 1]).replace("profile = false", "profile = true"))
    found = [compared(document, f"metric:{name}") for name in ("first", "second")]
    assert [(each["verdict"], each["hotspots"], each["findings"]) for each in found] == [
        ("slower", [], []),
        ("faster", [], []),
    ]


def test_a_gate_without_a_verdict_is_4_until_resume_has_added_rounds(fleet):
    fleet.write("sleep.py", SLEEP)
    spec = "workload = 'sleep.py'\nmeasure = { budget = '1ms', profile = false }\n"
    spec += "variants.old.params.seconds = 0.01\nvariants.new.params.seconds = 0.018"
    run = fleet.run(spec, *GATE, status=4)["run"]
    assert f"fleet resume {run} --budget" in fleet("show", run).out
    again = fleet("resume", run, "--json", *GATE, status=4).json
    assert compared(again)["rounds"] == 2
    settled = fleet("resume", run, "--budget", "5m", "--json", *GATE, status=1).json
    assert compared(settled)["rounds"] >= 8
    last = fleet("resume", run, "--budget", "5m", "--json")
    assert (compared(last.json), "no more rounds" in last.err) == (compared(settled), True)


def test_a_gate_that_is_sure_to_lack_a_comparison_is_refused_before_anything_runs(fresh):
    fresh.write("sleep.py", SLEEP)
    fresh.write("job.py", "")
    other = "x86_64" if platform.machine() != "x86_64" else "aarch64"
    only = f"workload = 'sleep.py'\nvariants.old = {{}}\nvariants.new.only = ['{other}']"
    assert "`only` leaves old, new uncompared" in fresh.run(only, *GATE, status=2)["error"]
    script = "script = 'job.py'\n" + two("env.A", 1, 2)
    assert "no first call" in fresh.run(script, "--fail-on", "first_call", status=2)["error"]
    assert fresh("runs", "--json").json["runs"] == []


def test_each_gate_covers_its_own_series(fleet):
    fleet.write(
        "parts.py",
        """
        import time
        def build(extra):
            held = b"x" * (extra << 20)
            return {"small": lambda: extra and time.sleep(0.1) or len(held), "large": lambda: time.sleep(0.1)}
        """,
    )
    run = fleet.run("workload = 'parts.py'\n" + two("params.extra", 0, 100), "--fail-on", "phases", status=1)["run"]
    both = fleet("resume", run, "--fail-on", "memory", "--fail-on", "phases", status=1).err
    assert ("in peak memory: " in both, "in the phase `small`: " in both, "`large`" in both) == (True, True, False)
    plain = printing("1", r"n = '\d'") + two("env.A", 1, 2)
    run = fleet.run(plain, *GATE)["run"]
    assert "old and new have no phases" in fleet("resume", run, "--fail-on", "phases", status=4).err
    fleet.run(printing("1", r"n = '\d'") + unprofiled(1), *GATE, status=4)
