"""The store on a disk that is full or read-only, or that two machines share."""

import contextlib
import shutil
import sqlite3
import subprocess
import sys

import pytest

from fleet_coordinator.errors import InputError
from fleet_coordinator.home import Home
from fleet_coordinator.store.store import Store
from fleet_proto.schema.records_pb2 import Run
from tests.rig.disks import Disk
from tests.rig.fleet import Fleet, wait_for
from tests.rig.released import RELEASED_RUN, assert_readable, is_in_wal_mode, unpack_release
from tests.rig.wheels import make_wheel, write_index
from tests.rig.workloads import ONE_ROUND, unprofiled


@pytest.fixture
def disk(tmp_path):
    with contextlib.closing(Disk(tmp_path, megabytes=200)) as disk:
        yield disk


def die_in(disk, statements):
    """A writer that is killed, and leaves its log or journal behind."""
    script = "import os, sqlite3, sys; db = sqlite3.connect(sys.argv[1]); db.executescript(sys.argv[2]); os._exit(0)"
    disk.run(sys.executable, "-c", script, disk.fleet.home / "fleet.sqlite", statements)


def test_every_reading_command_works_on_a_read_only_store_in_wal_mode(disk):
    unpack_release(disk.home)
    disk.make_read_only()
    fleet = disk.fleet
    shown = assert_readable(fleet)
    assert "<h1>" in fleet("report", RELEASED_RUN, "-o", "-").out
    assert RELEASED_RUN in fleet("history", shown["name"]).out
    assert fleet("logs", RELEASED_RUN, "--json").json["logs"]
    sides = (f"{RELEASED_RUN}:{cell['variant']}" for cell in shown["cells"][:2])
    assert fleet("compare", *sides, "--json").json["comparisons"]
    fleet("export", RELEASED_RUN, "-o", "run.fleet")
    elsewhere = Fleet(fleet.folder)
    elsewhere("import", "run.fleet")
    assert_readable(elsewhere)
    assert "Read-only" in fleet("run", fleet.write("spec.toml", 'command = "true"'), status=2).err


@pytest.mark.parametrize("left", ["nothing", "a log and its index", "a log", "half a commit"])
def test_a_read_only_store_shows_all_that_was_committed_and_no_more(disk, left):
    unpack_release(disk.home)
    rename = "UPDATE runs SET name = 'renamed';"
    if "log" in left:
        die_in(disk, rename)
        if left == "a log":
            (disk.home / "fleet.sqlite-shm").unlink()
    else:
        disk.fleet("runs")
        unfinished = "PRAGMA cache_size = 1; BEGIN; DELETE FROM events; DELETE FROM plans; DELETE FROM runs"
        die_in(disk, rename + (unfinished if left == "half a commit" else ""))
    disk.make_read_only()
    assert_readable(disk.fleet)
    assert disk.fleet("runs", "--name", "renamed", "--json").json["runs"]


def test_a_store_in_wal_mode_is_read_and_collected_on_a_full_disk(disk):
    unpack_release(disk.home)
    files = sorted((disk.home / "files").iterdir())
    disk.fill()
    assert_readable(disk.fleet)
    disk.fleet("gc", "local")
    assert sorted((disk.home / "files").iterdir()) == files
    assert (
        "no space is left" in disk.fleet("run", disk.fleet.write("spec.toml", 'command = "true"'), status=3).err.lower()
    )


@pytest.mark.parametrize("agent", ["running", "stopped"])
def test_gc_works_on_a_full_disk(disk, web, agent):
    """With nothing of the coordinator's left to free, the agent has to start and collect without a single block."""
    fleet = disk.fleet
    write_index(make_wheel(web.folder, "large", "1.0", files={"large.bin": bytes(3_000_000)}).parent)
    source = f'index_url = "{web.url}"\nextra_index_urls = []\nfind_links = []\nrequirements = ["large"]'
    fleet.run(f'command = "true"\n{source}\n{ONE_ROUND}')
    if agent == "stopped":
        disk.stop_agents()
        shutil.rmtree(disk.home / "cache")
        web.stop()
    disk.fill()
    report = fleet("gc", "--json", variables={"TMPDIR": str(disk.mount_point)}).json
    assert report["hosts"][0]["freed_bytes"] > 6e6
    assert (report["coordinator"]["freed_bytes"] > 3e6) == (agent == "running")
    assert disk.free_bytes() > 6e6


# The third trial waits for the test, and then does what the test has written.
HELD = """
import os, time
def build(folder):
    open(f"{folder}/trial-{os.getpid()}", "w").close()
    if len(os.listdir(folder)) == 3:
        while not os.path.exists(f"{folder}/go"):
            time.sleep(0.01)
        exec(open(f"{folder}/go").read())
    print(os.urandom(4000).hex())
    return int
"""


@pytest.mark.parametrize("where", ["the store", "the store and the agent", "a trial's own file"])
def test_a_disk_that_fills_in_mid_run_is_status_3_and_the_run_resumes(disk, tmp_path, start_sshd, shared_home, where):
    fleet, notes = disk.fleet, tmp_path / "notes"
    notes.mkdir()
    fleet.write("bench.py", HELD)
    spec = f'workload = "bench.py"\nparams.folder = "{notes}"\n{unprofiled(6)}'
    if where == "the store":
        fleet.ssh_config.write_text(start_sshd().entry("box"))
        fleet.variables["UV_CACHE_DIR"] = str(shared_home.parent / "uv")
        spec = f'hosts = ["box"]\n{spec}'
    elif where == "a trial's own file":
        fleet.variables["FLEET_HOME"] = str(tmp_path / "home")
    process = fleet.start("run", fleet.write("spec.toml", spec), "--json")
    wait_for(lambda: len(list(notes.iterdir())) == 3 or process.poll())
    disk.fill()
    writes = f"open('{disk.mount_point}/out', 'wb', 0).write(b'x')"
    fleet.write("go", writes if where == "a trial's own file" else "").rename(notes / "go")
    stopped = fleet.finish(process, status=3)
    assert "no space is left" in stopped.err
    assert 2 <= stopped.json["cells"][0]["trials"] < 6
    assert fleet("show", "last", "--json").json["run"] == stopped.json["run"]

    disk.free()
    resumed = fleet("resume", stopped.json["run"], "--json").json
    assert (resumed["status"], resumed["cells"][0]["trials"]) == ("complete", 6)
    assert resumed["cells"][0]["samples"][:2] == stopped.json["cells"][0]["samples"][:2]


def test_the_store_and_the_index_leave_wal_mode_and_use_no_shared_memory(fresh):
    unpack_release(fresh.home)
    with contextlib.closing(sqlite3.connect(fresh.home / "index.sqlite")) as index:
        index.executescript(
            "PRAGMA journal_mode = WAL; CREATE TABLE terms (run TEXT PRIMARY KEY, terms TEXT);"
            "CREATE TABLE listings (run TEXT PRIMARY KEY, stamp TEXT, listing TEXT)"
        )
    readers = [fresh.start("runs", "--json") for _ in range(4)]
    assert len({fresh.finish(reader, status=0).out for reader in readers}) == 1
    during = fresh.run(f'command = "ls {fresh.home} > {fresh.folder}/listing"\n{ONE_ROUND}')
    assert during["status"] == "complete"
    assert not [name for name in (fresh.folder / "listing").read_text().split() if name.endswith(("-wal", "-shm"))]
    assert not any(is_in_wal_mode(fresh.home / name) for name in ("fleet.sqlite", "index.sqlite"))
    assert_readable(fresh)


def test_a_store_that_an_earlier_release_has_open_is_still_read(fresh):
    unpack_release(fresh.home)
    with contextlib.closing(sqlite3.connect(fresh.home / "fleet.sqlite")) as earlier:
        earlier.executescript("UPDATE runs SET name = 'renamed'")
        assert fresh("runs", "--name", "renamed", "--json").json["runs"]


def test_a_claim_is_a_posix_lock_that_outlasts_its_holders_own_looks(fresh):
    """Unlike `flock`, those reach all nodes of every cluster file system on which SQLite works."""
    fresh.home.mkdir()
    probe = "import fcntl, sys; fcntl.lockf(open(sys.argv[1]), fcntl.LOCK_SH | fcntl.LOCK_NB)"
    with contextlib.closing(Store(Home(fresh.home))) as store:
        recorder = store.begin_run(Run(name="claimed", hosts=["local"]))
        assert list(store.running_runs()) == [recorder.run]
        with pytest.raises(InputError, match="still running"):
            store.reopen_run(recorder.run)
        probed = subprocess.run([sys.executable, "-c", probe, store.home.running / recorder.run], capture_output=True)
        assert b"BlockingIOError" in probed.stderr
        assert fresh("runs", "--json").json["runs"][0]["status"] == "running"
        recorder.end("interrupted")
        assert store.running_runs() == {}


def test_a_slow_search_of_the_runs_does_not_keep_writers_out(fresh):
    unpack_release(fresh.home)
    with contextlib.closing(Store(Home(fresh.home))) as store:
        headings = store.headings()
        next(headings)
        with contextlib.closing(sqlite3.connect(store.home.store, timeout=0)) as writer:
            assert writer.execute("BEGIN EXCLUSIVE").connection.in_transaction
