"""Real runs with real samplers: hotspots at each level, and what is left when a sampler cannot do its work."""

import asyncio
import io
import os
import shutil
import subprocess
import sys

import pytest

from fleet_agent.host.logins import Login
from fleet_agent.profiling.sampling import Sampler
from fleet_coordinator.traces.formats import kineto
from tests.rig.fleet import Fleet, hotspots, stop_agents, warning_kinds, warnings_of
from tests.rig.libraries import compile_library
from tests.rig.marks import needs_gcc, needs_perf
from tests.rig.profiles import PARALLEL, ROUNDS, top, with_perf

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the samplers need Linux")

# It sleeps, so that its shares hold on a busy machine.
STEPS = """
import threading, time

def common():
    time.sleep(0.006)

def added():
    time.sleep(0.004)

def locked():
    threading.Event().wait(0.004)

def build(step=None):
    extra = globals()[step] if step else int
    return lambda: (common(), extra()) and None
"""
TWO_STEPS = f'workload = "bench.py"\n{ROUNDS}variants.a = {{}}\nvariants.b.params.step = "added"\n'


def profiled_trials(fleet, document):
    records = fleet("logs", document["run"], "--json").json["logs"]
    return sum(record["text"] == "trial ended" and not record["round"] for record in records)


def test_a_share_is_of_the_gap_and_not_of_the_total_and_costs_one_trial_a_cell(fleet):
    fleet.write("bench.py", STEPS)
    document = fleet.run(TWO_STEPS)
    comparison = document["comparisons"][0]
    assert (top(comparison, "python")["name"], top(comparison, "python")["candidate"]["calls"]) == ("bench.py:added", 1)
    assert 0.7 < top(comparison, "python")["share"] < 1.3
    (finding,) = comparison["findings"]
    assert (finding["kind"], finding["status"]) == ("waiting", "suspected")
    assert finding["summary"] == "b waits in a sleep, in bench.py:added"
    assert any(line.startswith("asleep") for line in finding["evidence"])
    assert ([each["trials"] for each in document["cells"]], profiled_trials(fleet, document)) == ([8, 8], 2)
    assert "Why b is slower than a on local" in fleet("show", document["run"]).out
    assert "bench.py:added" in fleet("show", document["run"], "--hotspots").out.partition("of the gap   level")[2]


def test_a_faster_candidate_is_explained_from_the_slow_baseline(fleet):
    fleet.write("bench.py", STEPS)
    comparison = fleet.run(TWO_STEPS.replace("added", "locked"), "--set", "baseline=b")["comparisons"][0]
    waiting = top(comparison, "system")
    assert (comparison["verdict"], waiting["name"]) == ("faster", "lock wait")
    assert waiting["baseline"]["seconds"] > waiting["candidate"]["seconds"]


def test_without_a_gap_nothing_is_sampled_and_nothing_is_found(fleet):
    fleet.write("bench.py", STEPS)
    document = fleet.run(f'workload = "bench.py"\n{ROUNDS}variants.a = {{}}\nvariants.b.env.TZ = "UTC"')
    comparison = document["comparisons"][0]
    assert (comparison["hotspots"], comparison["findings"]) == ([], [])
    assert ("variable", "TZ") in [(each["kind"], each["name"]) for each in comparison["differences"]]
    assert ([each["trials"] for each in document["cells"]], profiled_trials(fleet, document)) == ([8, 8], 0)


def test_a_perf_that_crashes_costs_only_the_other_threads_native_samples(fleet):
    fleet.write("bench.py", STEPS)
    document = fleet.run(TWO_STEPS, variables=with_perf(fleet, "echo fleet-perf-ready; kill -SEGV $$"))
    comparison = document["comparisons"][0]
    assert (comparison["verdict"], top(comparison, "python")["name"]) == ("slower", "bench.py:added")
    assert "of the calling thread alone, since perf crashed" in warnings_of(document, "missing-evidence")


def test_a_forbidden_ptrace_costs_the_python_level_and_no_verdict(tmp_path):
    fleet = Fleet(tmp_path)
    if os.geteuid() == 0:
        if not shutil.which("setpriv"):
            pytest.skip("root may trace any process, and setpriv is absent")
        script = f'#!/bin/sh\nexec setpriv --bounding-set -sys_ptrace {fleet.command} "$@"\n'
        fleet.command = str(fleet.write("confined", script))
        os.chmod(fleet.command, 0o755)
    fleet.write("bench.py", "import ctypes\nctypes.CDLL(None).prctl(4, 0, 0, 0, 0)  # Not dumpable.\n" + STEPS)
    try:
        document = fleet.run(TWO_STEPS)
    finally:
        stop_agents(tmp_path)
    assert (document["comparisons"][0]["verdict"], hotspots(document["comparisons"][0], "python")) == ("slower", [])
    assert "no Python hotspots, since py-spy may not read" in warnings_of(document, "missing-evidence")


@pytest.mark.parametrize(
    ("misdeed", "said"),
    [("hoard.append(b'x' * 500_000_000)", "MB of memory"), ("os.abort()", "SIGABRT")],
)
def test_a_profile_that_dies_keeps_its_samples_and_the_verdict(fleet, misdeed, said):
    late = f"""
import os, sys
hoard, step = [], added
def added():
    if sys.getprofile() or "cProfile" in sys.modules:
        {misdeed}
        time.sleep(5)
    step()
"""
    fleet.write("bench.py", STEPS + late)
    document = fleet.run(TWO_STEPS + 'measure.memory = "300MB"')
    comparison = document["comparisons"][0]
    assert (document["status"], comparison["verdict"]) == ("complete", "slower")
    assert top(comparison, "python")["name"] == "bench.py:added"
    assert said in warnings_of(document, "missing-evidence")


def test_a_profile_in_which_the_gap_is_gone_gives_no_hotspots(fleet):
    workload = """
    import itertools, time
    def build(early):
        calls = itertools.count()
        return lambda: time.sleep(early if next(calls) < 28 else 0.001)
    """
    fleet.write("bench.py", workload)
    document = fleet.run(
        f'workload = "bench.py"\n{ROUNDS}variants.a.params.early = 0.001\nvariants.b.params.early = 0.008'
    )
    assert hotspots(document["comparisons"][0], "python") == []
    assert "was not slow while it was profiled" in warnings_of(document, "missing-evidence")


@pytest.mark.parametrize("version", ["3.6", "3.7"])
def test_old_pythons_are_sampled(fleet, old_python, version):
    fleet.write("bench.py", STEPS)
    comparison = fleet.run(f'python = "{old_python(version)}"\n{TWO_STEPS}')["comparisons"][0]
    assert top(comparison, "python")["name"] == "bench.py:added"


@needs_gcc
def test_two_bound_runtimes_without_a_gap_are_a_warning(fleet):
    fake = "void GOMP_parallel_start(void) {} void GOMP_parallel(void (*f)(void *), void *data) { f(data); }"
    caller = "void GOMP_parallel(); static void f(void *d) {} void work(void) { GOMP_parallel(f, 0); }"
    runtime = compile_library(fleet.folder / "libsecond.so", fake)
    compile_library(fleet.folder / "libother.so", caller, needs=[runtime])
    compile_library(fleet.folder / "libwork.so", PARALLEL, "-fopenmp")
    workload = """
    import ctypes
    def build():
        for name in ("./libwork.so", "./libother.so"):
            ctypes.CDLL(name).work()
        return int
    """
    fleet.write("bench.py", workload)
    document = fleet.run(
        'workload = "bench.py"\nfiles = ["libwork.so", "libother.so", "libsecond.so"]\nmeasure.rounds = 1'
    )
    assert "openmp-multiple" in warning_kinds(document)


@needs_perf
def test_a_process_that_ends_as_perf_starts_does_not_cost_the_others_samples(tmp_path):
    async def problems(pids, lock):
        sampler = Sampler(None, Login(dict(os.environ), sorted(os.sched_getaffinity(0))), tmp_path, lock, False)
        try:
            await sampler._start_perf(pids, seconds=1)
            return sampler.samples.problems
        finally:
            await sampler.aclose()

    with subprocess.Popen(["true"]) as ended, subprocess.Popen(["cat"], stdin=subprocess.PIPE) as living:
        ended.wait()
        with (tmp_path / "lock").open("w") as lock:
            found = asyncio.run(problems([living.pid, ended.pid], lock.fileno()))
    assert "No such process" not in found.get("native", "")


@pytest.mark.parametrize(("version", "facts"), [("2.21.5", {"NCCL": "2.21.5"}), ("unknown", {}), ("", {})])
def test_kinetos_stand_in_for_a_version_of_nccl_is_no_fact(version, facts):
    text = f'{{"traceEvents": [], "distributedInfo": {{"rank": 0, "nccl_version": "{version}"}}}}'
    assert kineto.read(io.BytesIO(text.encode())).facts == facts
