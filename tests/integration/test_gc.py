"""fleet removes only what it made, and nothing that a run could not get again."""

import hashlib
import shutil
import sqlite3
from contextlib import closing

import pytest

from fleet_agent.host.folders import Folders
from fleet_agent.server import garbage
from fleet_agent.server.spool import Spool
from fleet_proto.schema.agent_pb2 import CollectedFiles, Event, File
from tests.rig.fleet import host_states
from tests.rig.released import RELEASED_RUN, assert_readable, unpack_release
from tests.rig.wheels import make_wheel, sha256, write_index
from tests.rig.workloads import ONE_ROUND, SAY, said, unprofiled

MINE = b"my thesis"
# Some look like fleet's own.
USERS_FILES = [
    "files/notes.txt",
    "files/photos/cat.jpg",
    f"files/{hashlib.sha256(MINE).hexdigest()}",
    "files/partial-results1",
    "cache/notes.txt",
    "cache/uv/CACHEDIR.TAG",
    "cache/hub/models--mine/weights",
    "running/log/monday",
    "agent/smith.txt",
    "index.sqlite",
]


def plant(folder, names):
    paths = [folder / name for name in names]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(MINE)
    return paths


def lost(paths):
    return [path for path in paths if not path.is_file() or path.read_bytes() != MINE]


def run_with(fleet, source, requirement="toy"):
    fleet.write("bench.py", SAY)
    settings = {"index_url": '"empty"', "extra_index_urls": "[]", "find_links": "[]"} | source
    (fleet.folder / "empty").mkdir(exist_ok=True)
    lines = "".join(f"{key} = {value}\n" for key, value in settings.items())
    expression = "params.expression = \"__import__('toy').FLAVOUR\""
    return fleet.run(f'workload = "bench.py"\n{expression}\nrequirements = ["{requirement}"]\n{lines}{unprofiled(1)}')


def is_stored(fleet, wheel_hash):
    return (fleet.home / "files" / wheel_hash).exists()


@pytest.mark.parametrize("planted", ["before fleet came", "afterwards"])
def test_gc_and_undeploy_leave_the_users_own_files_in_fleet_home(fresh, web, planted):
    wheel = make_wheel(web.folder, "toy", "1.0", "FLAVOUR = 1")
    write_index(web.folder)
    mine = plant(fresh.home, USERS_FILES) if planted == "before fleet came" else []
    run = run_with(fresh, {"index_url": f'"{web.url}"'})["run"]
    mine = mine or plant(fresh.home, USERS_FILES)
    assert fresh("runs", "--json").json["runs"][0]["run"] == run
    fresh("gc")
    assert not is_stored(fresh, sha256(wheel))
    assert sorted(path.name for path in (fresh.home / "cache").iterdir()) == ["hub", "notes.txt", "uv"]
    assert said(fresh, fresh("rerun", run, "--json").json["run"]) == [1]
    fresh("gc", "--wheels")
    fresh("undeploy", "local")
    assert lost(mine) == []


def test_gc_leaves_the_users_files_and_the_runs_in_a_released_store(fresh):
    unpack_release(fresh.home)
    # Only `local` is named, since the store's saved host is not on this machine.
    stored, mine = list((fresh.home / "files").iterdir()), plant(fresh.home, USERS_FILES)
    fresh("gc", "local")
    assert ([path for path in stored if not path.exists()], lost(mine)) == ([], [])
    assert_readable(fresh)
    assert RELEASED_RUN in [each["run"] for each in fresh("gc", "local", "--wheels", "--json").json["lost_wheels"]]
    assert (len([path for path in stored if not path.exists()]), lost(mine)) == (1, [])


def test_another_programs_index_sqlite_is_not_changed_and_a_damaged_one_of_fleets_is_made_anew(fresh):
    unpack_release(fresh.home)
    index = fresh.home / "index.sqlite"
    with closing(sqlite3.connect(index)) as database:
        database.execute("CREATE TABLE recipes (name)")
    before = index.read_bytes()
    assert_readable(fresh)
    assert index.read_bytes() == before

    index.unlink()
    assert_readable(fresh)
    index.write_bytes(index.read_bytes()[:100] + b"damaged" * 2000)
    for _ in range(2):
        assert_readable(fresh)
    assert b"damaged" not in index.read_bytes()


def test_gc_removes_what_it_fetched_for_a_cell_that_was_never_locked(fresh):
    wheel = make_wheel(fresh.folder, "toy", "1.0", requires=["absent"])
    alone = 'index_url = "."\nextra_index_urls = []\nfind_links = []'
    fresh.run(f'command = "true"\nwheel = "{wheel.name}"\n{alone}', status=3)
    assert is_stored(fresh, sha256(wheel))
    fresh("gc")
    assert not is_stored(fresh, sha256(wheel))


@pytest.mark.parametrize(
    ("key", "served", "version"),
    [
        ("find_links", False, "1.0"),
        ("find_links", True, "1.0"),
        ("index_url", False, "1.0"),
        ("index_url", True, "1.0.dev20260301"),
        ("index_url", True, "1.0+g12ab"),
    ],
    ids=["a folder of links", "a page of links", "an index in a folder", "a nightly", "a local build"],
)
def test_gc_keeps_a_wheel_from_a_place_that_does_not_last(fresh, web, key, served, version):
    wheel = make_wheel(web.folder, "toy", version, "FLAVOUR = 'monday'")
    place = f"{web.url}/" if served else web.folder
    write_index(web.folder)
    run = run_with(fresh, {key: f'["{place}"]' if key == "find_links" else f'"{place}"'}, f"toy=={version}")["run"]
    assert fresh("gc", "--json").json["coordinator"]["kept_wheel_bytes"] > 0
    shutil.rmtree(web.folder)
    assert said(fresh, fresh("rerun", run, "--json").json["run"]) == ["monday"]
    assert f"run {run} has lost {wheel.name}" in fresh("gc", "--wheels").out


@pytest.mark.parametrize("fate", ["replaced", "removed", "unreachable"])
def test_gc_keeps_a_release_that_its_index_no_longer_gives(fresh, web, fate):
    wheel = make_wheel(web.folder, "toy", "1.0", "FLAVOUR = 'monday'")
    write_index(web.folder)
    run = run_with(fresh, {"index_url": f'"{web.url}"'})["run"]
    assert "No run has" in fresh("gc", "--wheels", "--dry-run").out
    if fate == "replaced":
        make_wheel(web.folder, "toy", "1.0", "FLAVOUR = 'friday'")
    elif fate == "removed":
        wheel.unlink()
    else:
        web.stop()
    assert f"run {run} would lose {wheel.name}" in fresh("gc", "--wheels", "--dry-run").out
    fresh("gc")
    assert said(fresh, fresh("rerun", run, "--json").json["run"]) == ["monday"]


def test_gc_and_undeploy_leave_the_users_own_files_on_a_host(fresh, start_sshd):
    sshd = start_sshd()
    fresh.ssh_config.write_text(sshd.entry("box"))
    wheel = make_wheel(fresh.folder, "toy", "1.0")
    fresh.run(f'hosts = ["box"]\ncommand = "true"\nwheel = "{wheel.name}"\n{ONE_ROUND}')
    shared = sshd.home / ".fleet-agent" / "shared"
    (machine,) = set(shared.parent.iterdir()) - {shared}
    # People move what is large to another disk, where they keep other things too.
    scratch = (shared / "envs").rename(fresh.folder / "scratch")
    (shared / "envs").symlink_to(scratch)
    places = [folder / "mine/notes.txt" for top in (machine, shared) for folder in top.iterdir() if folder.is_dir()]
    mine = plant(machine, [*places, "notes.txt", "../notes.txt", "../shared/trash/notes.txt"])

    assert host_states(fresh("gc", "box", "--json"))["box"]["freed_bytes"] > 0
    assert (lost(mine), [path.name for path in scratch.iterdir()]) == ([], ["mine"])
    out = fresh("undeploy", "box").out
    assert (f"{machine} stays" in out, f"{shared} stays" in out) == (True, True)
    assert lost(mine) == []
    assert {path.name for path in shared.parent.rglob("*") if path.is_file()} == {"notes.txt"}


def test_a_host_keeps_the_collected_files_of_a_round_that_it_finished_alone(tmp_path):
    folders = Folders.create(tmp_path / "machine/agents" / ("0" * 12), tmp_path / "uv")
    collected, other = plant(folders.files, ["a" * 64, "b" * 64])
    event = Event(collected=CollectedFiles(files=[File(path="out.csv", sha256=collected.name)]))
    Spool(folders.run("0123abcd-1") / "events" / "1.2").add(event)
    garbage.collect(folders, {"0123abcd"}, asked=0)
    assert lost([collected, other]) == [other]
