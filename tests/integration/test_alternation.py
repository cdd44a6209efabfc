"""Sides that take turns on a real agent, and the cases in which they must run whole."""

import itertools
import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from tests.rig.fleet import cell, hotspots, is_alive, wait_for
from tests.rig.marks import needs_hardware

# Every call is logged, with the state of each other side's processes. A side has a child, which has left its session.
WATCHFUL = """
import os, subprocess, time
def build(name, log, seconds=0.004):
    child = subprocess.Popen(["sleep", "1000"], start_new_session=True)
    with open(log + ".pids", "a") as file:
        print(name, os.getpid(), child.pid, file=file)
    def state(pid):
        try:
            return open(f"/proc/{pid}/stat").read().rpartition(")")[2].split()[0]
        except OSError:
            return ""
    def call():
        time.sleep(seconds)
        others = [pid for line in open(log + ".pids") if line.split()[0] != name for pid in line.split()[1:]]
        with open(log, "a") as file:
            print(name, "".join(map(state, others)) or "-", file=file)
    return call
"""
BUSY = "import sys\nfor _ in range(int(sys.argv[1])): pass\n"


def spec(variants="ab", rounds=2, top='workload = "bench.py"', **params):
    """A tuple gives each variant its own value."""
    lines = [top, "measure.profile = false", *([f"measure.rounds = {rounds}"] if rounds else [])]
    for place, name in enumerate(variants):
        own = {key: value[place] if isinstance(value, tuple) else value for key, value in params.items()}
        lines += [f"[variants.{name}]", *(f"params.{key} = {value!r}" for key, value in own.items())]
    return "\n".join(lines)


def watchful(fleet, variants="ab", **options):
    fleet.write("bench.py", WATCHFUL)
    return spec(variants, name=tuple(variants), log=str(fleet.folder / "log"), **options)


def scripts(fleet, source, *arguments, rounds=3):
    fleet.write("job.py", source)
    variants = "".join(f"variants.{name}.args = ['{own}']\n" for name, own in zip("ab", arguments, strict=True))
    return f"script = 'job.py'\nmeasure.profile = false\nmeasure.rounds = {rounds}\n{variants}"


def calls(fleet):
    return [line.split() for line in (fleet.folder / "log").read_text().splitlines()]


def pids(fleet):
    path = fleet.folder / "log.pids"
    return [int(pid) for line in (path.read_text().splitlines() if path.exists() else []) for pid in line.split()[1:]]


def is_stopped(pid):
    return is_alive(pid) and Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "T"


def primary(document):
    return [each for each in document["comparisons"] if each["primary"] and each["metric"] == "time"]


def method(document):
    (found,) = primary(document)
    return found["method"], found["method_reason"]


@pytest.mark.parametrize("variants", ["ab", "abcdefghij"])
def test_sides_take_turns_while_the_whole_tree_of_each_other_side_is_stopped(fleet, variants):
    document = fleet.run(watchful(fleet, variants, rounds=1))
    assert [(each["method"], each["rounds"]) for each in primary(document)] == [("alternating", 1)] * (
        len(variants) - 1
    )
    made = calls(fleet)
    turns = [name for name, _ in itertools.groupby(name for name, _ in made)]
    assert all(turns.count(name) > 5 for name in variants)
    # A busy machine may take a moment to deliver a signal.
    states = "".join(others for _, others in made if others != "-")
    assert states.count("T") > 0.9 * len(states) > 50
    assert "measured in alternating turns" in fleet("show", document["run"]).out
    assert not any(map(is_alive, pids(fleet)))


def test_alternate_false_gives_whole_trials(fleet):
    document = fleet.run(watchful(fleet), "--set", "measure.alternate=false")
    assert method(document) == ("whole", "`measure.alternate` is false")
    assert {others for _, others in calls(fleet)} == {"-"}


def test_set_up_first_call_and_memory_are_each_sides_own(fleet):
    fleet.write(
        "bench.py",
        """
        import time
        def build(megabytes, log):
            held, first = b"x" * (megabytes << 20), [True]
            def span():
                began = time.time()
                time.sleep(0.1)
                print(began, time.time(), file=open(log, "a"))
            span()
            return lambda: span() if first and first.pop() else time.sleep(0.002) or len(held)
        """,
    )
    document = fleet.run(spec(megabytes=(1, 100), log=str(fleet.folder / "log")))
    assert method(document) == ("alternating", None)
    moments = [float(moment) for span in calls(fleet) for moment in span]
    assert (len(moments), moments) == (16, sorted(moments))
    assert cell(document, "a")["peak_rss_bytes"] < 50e6 < 100e6 < cell(document, "b")["peak_rss_bytes"]


def test_a_timeout_counts_only_a_sides_own_turns(fleet):
    fleet.write("bench.py", "import time\ndef build(): return lambda: time.sleep(0.2)")
    document = fleet.run(spec("abcde", rounds=1), "--set", "measure.timeout=4")
    assert {each["status"] for each in document["cells"]} == {"ok"}
    assert {each["method"] for each in primary(document)} == {"alternating"}


@pytest.mark.parametrize(
    ("fault", "error"),
    [("os.abort()", "SIGABRT"), ("1 / 0", "ZeroDivision"), ("time.sleep(1000)", "timed out"), ("spin()", "timed out")],
)
def test_a_side_that_crashes_or_hangs_in_its_turn_fails_alone(fleet, fault, error):
    fleet.write(
        "bench.py",
        f"""
        import itertools, os, time
        def spin():
            while True: pass
        def build(last):
            count = itertools.count()
            return lambda: {fault} if next(count) == last else time.sleep(0.01)
        """,
    )
    document = fleet.run(spec("abc", rounds=3, last=(-1, 22, -1)), "--set", "measure.timeout=5", status=3)
    assert error in cell(document, "b")["error"]
    assert [(cell(document, name)["status"], cell(document, name)["trials"]) for name in "ac"] == [("ok", 3)] * 2
    assert (primary(document)[1]["method"], primary(document)[1]["method_reason"]) == ("alternating", None)


@pytest.mark.parametrize(
    ("taking", "reason"),
    [
        ("held = socket.create_server(('127.0.0.1', port))", "Address already in use"),
        ("held = socket.create_server(('127.0.0.1', port), reuse_port=True)", "the sides both use port"),
        ("held = open(path, 'a'); fcntl.flock(held, fcntl.LOCK_EX)", "waited for long"),
        ("held = open(path, 'w')", "the sides both use /"),
        ("held = b'x' * (120 << 20)", "more than its share of the memory"),
    ],
    ids=["port", "reused port", "lock", "open file", "memory"],
)
def test_sides_that_cannot_be_live_together_run_whole(fleet, taking, reason):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    lines = (
        "import fcntl, socket, time",
        "def build(port, path):",
        f" {taking}",
        " return lambda: held and time.sleep(0.002)",
    )
    fleet.write("bench.py", "\n".join(lines))
    document = fleet.run(spec(port=port, path=str(fleet.folder / "held")), "--set", "measure.memory=200MB")
    assert (method(document)[0], primary(document)[0]["rounds"]) == ("whole", 2)
    assert reason in method(document)[1]
    assert f"measured in whole trials, because {method(document)[1]}" in fleet("show", document["run"]).out


PREPARING = """
import os, pathlib, subprocess, sys, time
def by_python(folder, seconds):
    pathlib.Path(folder, "data").write_text(str(seconds))
    return lambda: time.sleep(float(open(folder + "/data").read()))
def by_shell(path, seconds):
    subprocess.run(f"echo {seconds} >{path}", shell=True)
    return lambda: time.sleep(float(os.read(os.open(path, os.O_RDONLY), 99)))
if __name__ == "__main__":
    pathlib.Path(os.environ["FOLDER"], "data").write_text(sys.argv[1])
    os.remove(os.environ["FOLDER"] + "/data")
    # A wait for a busy disk must not make it count as a program that sleeps.
    while time.process_time() < 0.5:
        pass
"""


@pytest.mark.parametrize(
    ("function", "params"), [("by_python", {"folder": ""}), ("by_shell", {"path": "/data"})], ids=["python", "shell"]
)
def test_workloads_that_prepare_one_file_run_whole_unless_they_write_the_same(fleet, function, params):
    fleet.write("bench.py", PREPARING)
    options = {"top": f'workload = "bench.py:{function}"'} | {
        key: f"{fleet.folder}{end}" for key, end in params.items()
    }
    document = fleet.run(spec(seconds=(0.01, 0.011), **options))
    assert method(document) == ("whole", f"the sides both use {fleet.folder / 'data'}")
    assert min(map(min, cell(document, "a")["samples"])) < 0.011 <= min(map(min, cell(document, "b")["samples"]))
    assert method(fleet.run(spec(seconds=0.01, **options))) == ("alternating", None)


def test_programs_that_write_one_file_run_whole(fleet):
    reason = "whole", f"the sides both use {fleet.folder / 'data'}"
    assert method(fleet.run(scripts(fleet, PREPARING, 1, 2), "--set", f"env.FOLDER={fleet.folder}")) == reason
    assert method(fleet.run(spec(top=f"command = 'echo 1 >{fleet.folder}/data'"))) == reason


def test_a_side_that_fails_only_because_it_was_stopped_runs_whole(fleet):
    fleet.write(
        "bench.py",
        """
        import time
        def build(seconds, patience):
            last = [time.monotonic()]
            def call():
                assert time.monotonic() < last[0] + patience, "the connection was idle for too long"
                time.sleep(seconds)
                last[0] = time.monotonic()
            return call
        """,
    )
    document = fleet.run(spec(rounds=1, seconds=(0.001, 1.1), patience=(1, 100)))
    assert (document["status"], method(document)[0]) == ("complete", "whole")
    assert "a failed in turns, and not alone (the workload raised AssertionError" in method(document)[1]


def test_stalls_that_come_by_the_clock_are_measured_in_whole_trials(fleet):
    fleet.write(
        "bench.py",
        """
        import time
        def build(stall):
            last = [time.monotonic()]
            def step():
                time.sleep(0.003)
                if time.monotonic() > last[0] + 0.1:
                    time.sleep(stall)
                    last[0] = time.monotonic()
            return step
        """,
    )
    (found,) = primary(fleet.run(spec(rounds=4, stall=(0, 0.15))))
    assert (found["method"], found["statistic"], found["rounds"]) == ("whole", "mean", 4)
    # Back to back, 0.15 s of stall follow each 0.1 s of calls. In turns, they would follow each 0.05 s.
    assert 1.5 < found["ratio"] < 3.2


def test_a_workload_that_is_paced_by_the_clock_is_not_measured_in_single_calls(fleet):
    fleet.write(
        "bench.py",
        """
        import time
        def build(period):
            last = [0]
            def call():
                time.sleep(max(0.0005, last[0] + period - time.monotonic()))
                last[0] = time.monotonic()
            return call
        """,
    )
    (found,) = primary(fleet.run(spec(rounds=5, period=(0.02, 0.03))))
    assert "turns made" in found["method_reason"]
    assert found["ratio"] == pytest.approx(1.5, rel=0.15)


def test_busy_programs_take_turns_and_each_gets_only_its_own_time(fleet):
    log = f"open({str(fleet.folder / 'log')!r}, 'a')"
    source = f"import time\nbegan = time.time()\n{BUSY}print(began, time.time(), file={log})"
    document = fleet.run(scripts(fleet, source, 8_000_000, 8_000_001))
    assert method(document) == ("alternating", None)
    (began, ended), (other_began, other_ended) = ([float(each) for each in span] for span in calls(fleet)[-2:])
    assert max(began, other_began) < min(ended, other_ended)
    own = [cell(document, name)["samples"][-1][0] for name in "ab"]
    assert sum(own) < 1.5 * (max(ended, other_ended) - min(began, other_began))
    assert all(0 < cell(document, name)["setup_seconds"] < cell(document, name)["phases"]["main"] for name in "ab")


def assert_runs_whole(fleet, source, reason):
    """For a program that lasts for as many seconds as its argument says, even while it is stopped."""
    document = fleet.run(scripts(fleet, f"import sys, time\n{source}", 0.4, 0.6, rounds=5))
    assert (method(document)[0], primary(document)[0]["rounds"]) == ("whole", 5)
    assert reason in method(document)[1]
    assert cell(document, "a")["seconds"] > 0.4


def test_a_program_that_sleeps_runs_whole(fleet):
    assert_runs_whole(fleet, "time.sleep(float(sys.argv[1]))", "sleeps or waits")


def test_programs_in_one_folder_of_the_host_never_run_at_once(fleet):
    document = fleet.run(scripts(fleet, BUSY, 1000, 2000), "--set", f"cwd={fleet.folder}")
    assert method(document) == ("whole", f"the sides both use {fleet.folder}")


LAYOUT = """
import ctypes, resource, subprocess, time
def build(name, log, spawns):
    attributes, size = ctypes.create_string_buffer(128), ctypes.c_size_t()
    ctypes.CDLL(None).pthread_getattr_default_np(attributes)
    ctypes.CDLL(None).pthread_attr_getstacksize(attributes, ctypes.byref(size))
    libc = next(line.split("-")[0] for line in open("/proc/self/maps") if "/libc" in line)
    print(libc, resource.getrlimit(resource.RLIMIT_STACK)[0], size.value, file=open(log, "a"))
    return lambda: time.sleep(0.03) or (spawns and subprocess.run(["true"]).returncode)
"""


@needs_hardware(subprocess.run(["setarch", "-R", "true"]).returncode == 0, "a kernel that lets fleet choose addresses")
@pytest.mark.parametrize(("spawns", "layouts"), [(0, 3), (1, 5)])
def test_a_round_has_one_new_layout_unless_calls_start_programs_and_the_stack_limit_is_kept(fleet, spawns, layouts):
    fleet.write("bench.py", LAYOUT)
    top = 'workload = "bench.py"\nsetup = ["ulimit -Ss 4096"]'
    document = fleet.run(spec(rounds=3, top=top, name=("a", "b"), log=str(fleet.folder / "log"), spawns=spawns))
    assert method(document) == ("alternating", None)
    seen = calls(fleet)
    assert (len(seen), len({libc for libc, *_ in seen})) == (6, layouts)
    assert {(int(limit), int(size)) for _, limit, size in seen} == {(4 << 20, 4 << 20)}


def test_a_small_gap_is_profiled_in_turns(fleet):
    fleet.write(
        "bench.py",
        """
        import time
        def shared(): time.sleep(0.02)
        def added(seconds): time.sleep(seconds)
        def build(name, seconds, log):
            def call():
                shared()
                added(seconds)
                print(name, file=log_file, flush=True)
            log_file = open(log, "a")
            return call
        """,
    )
    text = spec(rounds=8, name=("a", "b"), seconds=(0, 0.008), log=str(fleet.folder / "log"))
    (found,) = primary(fleet.run(text, "--set", "measure.profile=true"))
    assert hotspots(found, "python")[0]["name"] == "bench.py:added"
    # The last calls are those that are counted, one side after the other or both at once.
    sampled = [name for name, _ in itertools.groupby(calls(fleet)[-50:-10])]
    assert len(sampled) > 15


@pytest.mark.parametrize("victim", ["Ctrl-C", "agent", "warden"])
def test_no_process_is_left_stopped(fresh, victim):
    process = fresh.start("run", fresh.write("spec.toml", watchful(fresh, rounds=1, seconds=0.3)), "--json")
    wait_for(lambda: len(pids(fresh)) == 4 and any(map(is_stopped, pids(fresh))))
    first = pids(fresh)
    warden = int(Path(f"/proc/{first[0]}/stat").read_text().rpartition(")")[2].split()[1])
    agent = int(Path(f"/proc/{warden}/stat").read_text().rpartition(")")[2].split()[1])
    if victim == "Ctrl-C":
        process.send_signal(signal.SIGINT)
    else:
        os.kill(agent if victim == "agent" else warden, signal.SIGKILL)
    if victim == "warden":
        wait_for(lambda: not any(map(is_alive, first[:2])))
        assert all(map(is_alive, first[2:]))
    document = fresh.finish(process, 130 if victim == "Ctrl-C" else 0).json
    wait_for(lambda: not any(map(is_alive, pids(fresh))))
    assert [each["trials"] for each in document["cells"]] == [int(victim != "Ctrl-C")] * 2
