"""A run goes on after its coordinator, its agent or a trial is killed."""

import os
import signal

import pytest

from tests.rig.fleet import cell, is_alive, wait_for
from tests.rig.wheels import make_wheel, write_index
from tests.rig.workloads import ONE_ROUND, unprofiled

# Each trial notes its process. The one whose number is `stop_at` waits for the test. It spins, since a side that sleeps
# for seconds seems to wait for the stopped one, and both are then run again.
STEPS = """
import os

def build(folder, stop_at):
    number = sum(name.startswith("trial") for name in os.listdir(folder)) + 1
    open(f"{folder}/trial-{os.getpid()}", "w").close()
    print("token", os.environ.get("MY_TOKEN", "")[::-1])
    if number == stop_at:
        with open(f"{folder}/waiting-{os.getpid()}", "w"):
            while not os.path.exists(f"{folder}/go-0"):
                pass
    return int
"""


class Steps:
    """A run of three rounds of two cells, held in the second trial of its second round."""

    def __init__(self, fleet, *arguments, settings=""):
        self.fleet, self.folder = fleet, fleet.folder / "notes"
        self.folder.mkdir()
        fleet.write("bench.py", STEPS)
        params = f'params = {{ folder = "{self.folder}", stop_at = 4 }}'
        # A busy machine can make turns look distorted, and their rounds are then repeated.
        settings += "\nmeasure.alternate = false"
        fleet.write(
            "spec.toml",
            f'workload = "bench.py"\n{params}\n{settings}\n{unprofiled(3)}\nvariants = {{ a = {{}}, b = {{}} }}',
        )
        self.process = fleet.start("run", "spec.toml", "--json", *arguments)
        (self.waiting,) = wait_for(lambda: self.pids("waiting"))

    def pids(self, kind):
        return [int(path.name.partition("-")[2]) for path in self.folder.glob(f"{kind}-*")]

    def go(self):
        (self.folder / "go-0").touch()

    def kill_coordinator(self):
        self.process.kill()
        self.process.communicate()


def trials(document):
    return document["status"], [cell["trials"] for cell in document["cells"]]


def test_resume_takes_the_round_that_the_agent_finished_alone_and_needs_no_spec(fresh):
    steps = Steps(fresh)
    assert "is still running" in fresh("resume", "last", status=2).err
    steps.kill_coordinator()
    before = fresh("show", "last", "--json").json
    assert trials(before) == ("interrupted", [1, 1])
    assert f"fleet resume {before['run']}" in fresh("show", "last").out
    steps.go()
    for name in ("spec.toml", "bench.py"):
        (fresh.folder / name).unlink()

    after = fresh("resume", "last", "--json").json
    assert (after["run"], trials(after), len(steps.pids("trial"))) == (before["run"], ("complete", [3, 3]), 6)
    assert cell(after, "a")["samples"][0] == cell(before, "a")["samples"][0]
    assert fresh("resume", "last", "--json").json == after


def test_resume_after_ctrl_c_runs_the_cut_round_again_and_asks_for_a_secret_again(fresh):
    steps = Steps(fresh, "--set", "env.MY_TOKEN=hunter22")
    steps.process.send_signal(signal.SIGINT)
    fresh.finish(steps.process, status=130)
    for sets in ([], ["--set", "env.MY_TOKEN=another"]):
        assert "needs the secret in MY_TOKEN" in fresh("resume", "last", *sets, status=2).err
    assert "is no secret" in fresh("resume", "last", "--set", "threads=2", status=2).err
    after = fresh("resume", "last", "--json", "--set", "env.MY_TOKEN=hunter22").json
    assert (trials(after), len(steps.pids("trial"))) == (("complete", [3, 3]), 8)
    assert fresh("logs", "last").out.count("token 22retnuh") == 8


@pytest.mark.parametrize("victim", ["agent", "trial"])
def test_a_round_is_run_again_after_a_kill_and_counts_once(fresh, victim):
    steps = Steps(fresh)
    os.kill(
        steps.waiting if victim == "trial" else fresh("hosts", "--json").json["hosts"][0]["agent"]["pid"],
        signal.SIGKILL,
    )
    document = fresh.finish(steps.process, status=0).json
    assert (trials(document), len(steps.pids("trial"))) == (("complete", [3, 3]), 8)
    assert not any(map(is_alive, steps.pids("trial")))


def test_a_trial_that_is_killed_twice_fails_its_cell(fleet):
    fleet.write("bench.py", "import os\ndef build(): os.kill(os.getpid(), 9)")
    assert "killed by SIGKILL" in cell(fleet.run('workload = "bench.py"', status=3))["error"]


def test_a_host_that_failed_before_its_cells_were_locked_is_resumed_from_the_stored_spec(fresh, start_sshd):
    sshd = start_sshd()
    sshd.stop()
    fresh.ssh_config.write_text(sshd.entry("box"))
    fresh.write("bench.py", "def build(): return int")
    spec = f'hosts = ["local", "box"]\nworkload = "bench.py"\n{unprofiled(2)}\nenv.MY_KEY = "hunter22"'
    before = fresh.run(spec, "--set", "threads=3", status=3)
    sshd.start()
    fresh.write("spec.toml", f"{spec}\nparams.added = 1")

    fresh.write("bench.py", "def build(): return str")
    assert "bench.py has changed since the run began" in fresh("resume", "last", status=3).err
    fresh.write("bench.py", "def build(): return int")
    after = fresh("resume", "last", "--json").json
    assert trials(after) == ("complete", [2, 2])
    assert cell(after) == cell(before)
    assert cell(after, host="box")["settings"] == cell(before)["settings"]


def test_a_cell_that_is_repaired_before_a_resume_is_measured_although_the_budget_was_spent(fleet):
    fleet.write("bench.py", "def build(): return int")
    spec = 'workload = "bench.py"\nmeasure.budget = "1ms"\nvariants.a = {}\n'
    spec += f'variants.b.setup = "test -e {fleet.folder}/ok"'
    run = fleet.run(spec, status=3)["run"]
    (fleet.folder / "ok").touch()
    assert trials(fleet("resume", run, "--json").json) == ("complete", [2, 1])


def test_gc_spares_a_running_run_and_stored_wheels_and_resume_fetches_the_rest_again(fresh, web):
    wheel, unused = make_wheel(fresh.folder, "kept", "1.0"), make_wheel(web.folder, "unused", "1.0")
    make_wheel(web.folder, "cached", "1.0")
    write_index(web.folder)
    fresh.write("other.py", "def build(): return int")
    fresh.run(f'workload = "other.py"\nrequirements = ["unused"]\nindex_url = "{web.url}"\n{unprofiled(1)}')
    for file in (fresh.home / "files").iterdir():
        os.utime(file, (0, 0))

    def held():
        files = {path.read_bytes() for path in (fresh.home / "files").iterdir()}
        on_host = {path.name.partition("-")[0] for path in fresh.home.glob("agent/*/envs/*/lib/*/*/*.dist-info")}
        return wheel.read_bytes() in files, unused.read_bytes() in files, on_host

    steps = Steps(fresh, settings=f'wheel = "{wheel.name}"\nrequirements = ["cached"]\nindex_url = "{web.url}"')
    # A stopped coordinator is still running, and holds no round that gc would have to wait for.
    steps.process.send_signal(signal.SIGSTOP)
    steps.go()
    report = fresh("gc", "--json").json
    assert report["hosts"][0]["freed_bytes"] > 0
    assert report["hosts"][0]["kept_runs"] == report["coordinator"]["kept_runs"] != []
    assert held() == (True, False, {"kept", "cached"})

    steps.kill_coordinator()
    assert "coordinator" in fresh("gc").out
    assert held() == (True, False, set())
    assert not (fresh.home / "cache").exists()
    assert trials(fresh("resume", "last", "--json").json) == ("complete", [3, 3])


def test_two_coordinators_share_a_store_and_a_host_and_never_measure_at_once(fresh):
    log = fresh.folder / "turns"
    note = f"open({str(log)!r}, 'a').write"
    fresh.write(
        "bench.py", f"import time\ndef build():\n    {note}('(')\n    time.sleep(0.05)\n    {note}(')')\n    return int"
    )
    fresh.write("spec.toml", f'workload = "bench.py"\n{unprofiled(8)}')
    processes = [fresh.start("run", "spec.toml", "--json") for _ in range(3)]
    assert [trials(fresh.finish(process, status=0).json) for process in processes] == [("complete", [8])] * 3
    assert log.read_text() == "()" * 24


GREEDY = """
import os, time

def build(how):
    if how == "children":
        for _ in range(3):
            if os.fork() == 0:
                ballast = b"x" * 100_000_000
                time.sleep(60)
        time.sleep(60)
    if how == "spike":
        b"x" * 260_000_000
    ballast = [b"x" * 120_000_000]
    while how == "grows":
        ballast.append(b"x" * 10_000_000)
        time.sleep(0.01)
    if how == "shares" and not all(os.fork() for _ in range(3)):
        time.sleep(60)
    time.sleep(0.3)
    return int
"""


def test_memory_limits_a_trials_whole_tree_and_counts_shared_pages_once(fleet):
    fleet.write("bench.py", GREEDY)
    kinds = ["shares", "grows", "children", "spike"]
    spec = f'workload = "bench.py"\nmatrix.params.how = {kinds}\n[measure]\nrounds = 1\nmemory = "250MB"\ntimeout = 30'
    errors = [cell["error"] for cell in fleet.run(spec, status=3)["cells"]]
    assert errors[0] is None
    assert all("its limit is 250 MB" in error for error in errors[1:]), errors


INTERRUPT_WHILE_CLOSING = """
import asyncio, signal
from fleet_coordinator.packages.files import Files

async def close(files):
    signal.raise_signal(signal.SIGINT)
    await asyncio.Event().wait()

Files.close = close
"""


def test_ctrl_c_after_the_last_step_leaves_the_run_complete(fleet):
    hooked = {"PYTHONPATH": str(fleet.write("hook/sitecustomize.py", INTERRUPT_WHILE_CLOSING).parent)}
    ran = fleet("run", fleet.write("spec.toml", f'command = "true"\n{ONE_ROUND}'), "--json", variables=hooked)
    assert "stopping; press Ctrl-C again" in ran.err
    assert (ran.json["status"], fleet("show", ran.json["run"], "--json").json["status"]) == ("complete", "complete")
