"""A workload that misbehaves fails its own cell, and leaves nothing running."""

import os
import signal

import pytest

from tests.rig.fleet import Fleet, cell, is_alive, stop_agents, wait_for
from tests.rig.workloads import ONE_ROUND, SLEEP

MISBEHAVE = """
import ctypes, os, signal, sys, threading, time

def flood():
    while True:
        os.write(1, b"chatter\\n" * 8192)

def stubborn():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    time.sleep(600)

def build(how):
    print("last words")
    if how == "unready":
        import absent_module
    if how == "no-callable":
        return 3
    return {
        "fine": lambda: print('{"stage": "done", "sample": 99}') or time.sleep(0.001),
        "raises": lambda: 1 / 0,
        "segfaults": lambda: ctypes.string_at(0),
        "exits": lambda: os._exit(0),
        "quits": lambda: threading.Thread(target=time.sleep, args=[600]).start() or sys.exit(),
        "hangs": lambda: time.sleep(600),
        "ignores-term": stubborn,
        "floods": flood,
        "reads": input,
        "endless": __import__("itertools").count,
    }[how]
"""
EXPECTED = {
    "raises": ["raised ZeroDivisionError in its first call: division by zero", 'File "bench.py", line', "last words"],
    "unready": ["ModuleNotFoundError during set-up", "add its package to `requirements`"],
    "segfaults": ["killed by SIGSEGV", "in string_at", "last words"],
    "exits": ["exited with status 0 in its first call", "last words"],
    "quits": ["exited with status 0 in its first call"],
    "hangs": ["timed out after 3 s, in its first call", "bench.py", "last words"],
    "ignores-term": ["timed out after 3 s"],
    "floods": ["flooded its output", "chatter"],
    "reads": ["raised EOFError"],
    "no-callable": ["returned int, which cannot be called"],
    "endless": ["returned an iterator that does not end"],
}


@pytest.fixture(scope="module")
def wrecked(tmp_path_factory):
    fleet = Fleet(tmp_path_factory.mktemp("wrecked"))
    fleet.write("bench.py", MISBEHAVE)
    variants = "".join(f'[variants.{how}]\nparams.how = "{how}"\n' for how in ("fine", *EXPECTED))
    spec = f'workload = "bench.py"\n[measure]\nrounds = 2\ntimeout = "3s"\n{variants}'
    yield fleet, fleet.run(spec, "--fail-on", "slower", status=3)
    stop_agents(fleet.folder)


@pytest.mark.parametrize("how", EXPECTED)
def test_a_failure_gives_its_reason_and_last_lines(wrecked, how):
    failed = cell(wrecked[1], how)
    assert (failed["status"], failed["seconds"], failed["trials"]) == ("failed", None, 0)
    assert [part for part in EXPECTED[how] if part not in failed["error"]] == []


def test_the_other_cells_finish_whatever_they_print(wrecked):
    fleet, document = wrecked
    fine = cell(document, "fine")
    assert (document["status"], fine["status"], fine["trials"]) == ("partial", "ok", 2)
    assert fine["seconds"] < 1
    assert fleet("show", "last", "--json").json == document
    assert "  │ last words" in fleet("show", "last").out


def test_a_hang_is_provisionally_slower_and_a_crash_says_nothing(wrecked):
    verdicts = {comparison["candidate"]["variant"]: comparison for comparison in wrecked[1]["comparisons"]}
    hang = verdicts["hangs"]
    assert (hang["verdict"], hang["provisional"], hang["ratio"], hang["interval"][1]) == ("slower", True, None, None)
    assert hang["interval"][0] > 10
    assert (verdicts["raises"]["verdict"], verdicts["raises"]["interval"]) == ("inconclusive", None)
    assert "at least" in wrecked[0]("show", "last").out


def test_a_flood_is_not_stored(wrecked):
    text = wrecked[0]("logs", "last", "--variant", "floods").out
    assert "fleet left out" in text
    assert text.count("chatter") < 10_000


def test_a_cpu_that_the_host_lacks_is_named(fleet):
    fleet.write("bench.py", SLEEP)
    assert "CPU 8000" in cell(fleet.run('workload = "bench.py"\ncpus = "8000"', status=3))["error"]


# Leaves a daemon that has a session of its own, has lost its parent and ignores TERM. From some trial on, it hangs.
ESCAPE = """
import os, signal, time

def build(folder, hang_from):
    def note(kind):
        open(f"{folder}/{kind}-{os.getpid()}", "w").close()
    note("trial")
    done, ready = os.pipe()
    if os.fork() == 0:
        os.setsid()
        if os.fork() == 0:
            signal.signal(signal.SIGTERM, signal.SIG_IGN if hang_from == 1 else signal.SIG_DFL)
            note("daemon")
            os.write(ready, b"x")
            time.sleep(600)
        os._exit(0)
    os.read(done, 1)
    if 0 < hang_from <= sum(name.startswith("trial") for name in os.listdir(folder)):
        note("hanging")
        time.sleep(600)
    return lambda: None
"""


def escaping_spec(fleet, hang_from, rest=""):
    folder = fleet.folder / "pids"
    folder.mkdir()
    fleet.write("bench.py", ESCAPE)
    spec = fleet.write(
        "spec.toml", f'workload = "bench.py"\nparams = {{ folder = "{folder}", hang_from = {hang_from} }}\n{rest}'
    )
    return spec, lambda kind="": [int(path.name.partition("-")[2]) for path in folder.glob(f"{kind}*")]


def test_a_trials_whole_process_tree_is_ended(fleet):
    spec, pids = escaping_spec(fleet, 0, ONE_ROUND)
    fleet("run", spec)
    assert len(pids()) == 2
    assert not any(map(is_alive, pids()))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_keeps_what_was_measured_and_leaves_no_trial(fleet, number):
    spec, pids = escaping_spec(fleet, 6, "[variants.a]\n[variants.b]")
    process = fleet.start("run", spec, "--json", start_new_session=True)
    wait_for(lambda: pids("hanging"))
    assert fleet("show", "last", "--json").json["status"] == "running"
    assert cell(fleet("show", "last", "--json").json, "a")["libraries"]
    os.killpg(process.pid, number)
    document = fleet.finish(process, status=130).json
    assert not any(map(is_alive, pids()))
    assert (document["status"], [cell["trials"] for cell in document["cells"]]) == ("interrupted", [2, 2])
    assert fleet("show", "last", "--json").json == document


def test_a_trial_does_not_outlive_a_killed_agent(fresh):
    spec, pids = escaping_spec(fresh, 1)
    agent = fresh("hosts", "--json").json["hosts"][0]["agent"]["pid"]
    process = fresh.start("run", spec)
    wait_for(lambda: pids("hanging"))
    first = pids()
    os.kill(agent, signal.SIGKILL)
    wait_for(lambda: not any(map(is_alive, first)))
    process.send_signal(signal.SIGINT)
    assert fresh.finish(process).status in (3, 130)
