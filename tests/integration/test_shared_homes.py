"""Nodes that share a home, and homes without flock."""

import asyncio
import errno
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from uv import find_uv_bin

from fleet_agent.environments import pythons, venvs
from fleet_agent.environments.tools import BuildInterrupted
from fleet_agent.host import file_cache, leases, reservations
from fleet_agent.host.folders import Folders
from fleet_agent.host.logins import Login
from fleet_agent.host.machine_lock import WaitingCalls
from fleet_agent.server import garbage
from fleet_proto.machine_folder import COLLECTING
from fleet_proto.schema.agent_pb2 import Environment, File, FileChunk, Needs, Swap
from tests.rig.fleet import host_states
from tests.rig.kernel_rules import without_flock
from tests.rig.wheels import make_wheel, sha256
from tests.rig.workloads import ONE_ROUND, SAY, said

KEY, HASH, RUN = "1" * 16, "a" * 64, "0123abcd-1"
# Adds to a number in a file, in two steps that another process could come between.
COUNTER = """
import asyncio, pathlib, sys, time
from fleet_agent.host import leases
folder = pathlib.Path(sys.argv[1])
leases.retry_delay = lambda: leases.random.random() / 100
for _ in range(20):
    with asyncio.run(leases.alone(folder, "counting")):
        count = int((folder / "count").read_text())
        time.sleep(0.001)
        (folder / "count").write_text(str(count + 1))
"""
DYING = "import os, pathlib, sys; from fleet_agent.host import leases; leases.Lease(pathlib.Path(sys.argv[1]), 'x')"


@pytest.fixture(params=["with flock", "without flock"])
def on_home(request):
    return without_flock if request.param == "without flock" else lambda work: work()


@pytest.fixture
def nodes(tmp_path):
    agents = [tmp_path / f"node{n}-0000000{n}" / "agents" / ("0" * 12) for n in (1, 2)]
    for agent in agents:
        plant(agent / "start")
    return [Folders.create(agent, Path(find_uv_bin())) for agent in agents]


def plant(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("kept")
    return path


def lease_of_another_node(folder, purpose, seconds_old=0):
    path = plant(folder / f"{purpose}-22222222.22222222.1.33333333")
    os.utime(path, (time.time() - seconds_old,) * 2)
    return path


def collect(folders, ended=()):
    return garbage.collect(folders, set(ended), asked=time.time() + 1)


@pytest.mark.parametrize("number", [524, errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_an_environment_is_built_whatever_error_flock_gives(nodes, tmp_path, number):
    wheel = make_wheel(tmp_path, "toy", "1.0")
    shutil.copy(wheel, nodes[0].files / sha256(wheel))
    environment = Environment(
        key=KEY, python=pythons.own_python(), wheels=[File(path=wheel.name, sha256=sha256(wheel))]
    )
    with (tmp_path / "lock").open("w") as lock:
        without_flock(lambda: asyncio.run(venvs.build(nodes[0], environment, Login({}, []), lock.fileno())), number)
    assert venvs.is_built(nodes[1], environment)
    assert next(nodes[0].environments.rglob("toy.py")).stat().st_nlink == 2


def test_the_local_host_runs_collects_and_undeploys_without_flock(fresh):
    make_wheel(fresh.folder / "wheels", "toy", "1.0", "FLAVOUR = 7")
    fresh.write("bench.py", SAY)
    spec = 'workload = "bench.py"\nrequirements = ["toy"]\n'
    spec += 'index_url = "."\nextra_index_urls = []\nfind_links = ["wheels"]\n'
    spec += f"params.expression = \"__import__('toy').FLAVOUR\"\n{ONE_ROUND}"
    assert said(fresh, without_flock(lambda: fresh.run(spec))["run"]) == [7]
    assert host_states(without_flock(lambda: fresh("gc", "local", "--json")))["local"]["freed_bytes"] > 0
    without_flock(lambda: fresh("undeploy", "local"))
    assert not (fresh.home / "agent").exists()


def test_a_lease_keeps_others_out(tmp_path, on_home):
    (tmp_path / "count").write_text("0")
    counters = on_home(lambda: [subprocess.Popen([sys.executable, "-c", COUNTER, tmp_path]) for _ in range(3)])
    assert [counter.wait() for counter in counters] == [0, 0, 0]
    assert ((tmp_path / "count").read_text(), os.listdir(tmp_path)) == ("60", ["count"])


def test_a_dead_holders_lease_ends_at_once_on_its_node_and_after_a_minute_on_another(tmp_path, on_home):
    on_home(lambda: subprocess.run([sys.executable, "-c", DYING, tmp_path], check=True))
    assert len(os.listdir(tmp_path)) == 1
    live = lease_of_another_node(tmp_path, "x", seconds_old=30)
    assert on_home(lambda: leases.holders(tmp_path, "x")) == [live]
    lease_of_another_node(tmp_path, "x", seconds_old=70)
    assert (on_home(lambda: leases.holders(tmp_path, "x")), os.listdir(tmp_path)) == ([], [])


def test_a_build_that_lost_its_lease_marks_nothing_ready(nodes, tmp_path, monkeypatch):
    monkeypatch.setattr(venvs, "flush_file_system", lambda _: next(nodes[0].leases.iterdir()).unlink())
    environment = Environment(key=KEY, python=pythons.own_python())
    with (tmp_path / "lock").open("w") as lock, pytest.raises(BuildInterrupted):
        asyncio.run(venvs.build(nodes[0], environment, Login({}, []), lock.fileno()))
    assert not venvs.is_built(nodes[0], environment)


def test_an_environment_is_not_shared_with_swaps_nor_across_platforms(nodes, monkeypatch):
    swapped = Environment(key=KEY, swaps=[Swap(pattern="libblas*")])
    assert venvs.folder_of(nodes[0], swapped) != venvs.folder_of(nodes[1], swapped)
    here = venvs.folder_of(nodes[0], Environment(key=KEY))
    monkeypatch.setattr(venvs, "platform_key", lambda: "0" * 8)
    assert venvs.folder_of(nodes[0], Environment(key=KEY)) != here


def test_a_large_file_that_another_node_is_receiving_is_not_written_again(nodes):
    async def chunks():
        yield FileChunk(sha256=HASH, size=1 << 30, data=b"would not have the hash")

    async def receive():
        receiving = asyncio.ensure_future(file_cache.receive(nodes[0], WaitingCalls(), chunks()))
        await asyncio.sleep(0.1)
        plant(nodes[1].files / HASH)
        other.unlink()
        await receiving

    other = lease_of_another_node(nodes[1].leases, f"receiving-{HASH}")
    asyncio.run(receive())
    assert [(path.name, path.read_text()) for path in nodes[0].files.iterdir()] == [(HASH, "kept")]


def test_gc_spares_what_another_node_has_reserved_or_is_using(nodes, on_home):
    one, two = nodes
    reservations.reserve(two, Needs(run=RUN, files=[HASH], environments=[KEY]))
    reserved = [plant(two.files / HASH), plant(venvs.folder_of(two, Environment(key=KEY)) / "file")]
    used = [plant(two.uv_cache / "file"), lease_of_another_node(two.files, "partial")]
    unreserved = plant(two.files / ("b" * 64))
    lease_of_another_node(two.leases, venvs.build_lease(two.uv_cache))
    assert on_home(lambda: collect(one)).kept_runs == ["0123abcd"]
    assert [path.exists() for path in (*reserved, *used, unreserved)] == [True] * 4 + [False]

    # Its coordinator has died, and the node finishes the round alone.
    lease_of_another_node(two.leases, reservations.job_lease(RUN))
    on_home(lambda: collect(one, ended=["0123abcd"]))
    assert all(path.exists() for path in reserved)

    for lease in (*two.leases.iterdir(), used[1]):
        os.utime(lease, (0, 0))
    on_home(lambda: collect(one, ended=["0123abcd"]))
    assert not any(path.exists() for path in (*reserved, *used))


def test_a_reservation_waits_for_a_collection_and_outlives_it(nodes):
    collecting = lease_of_another_node(nodes[1].leases, COLLECTING)
    with ThreadPoolExecutor(1) as pool:
        reserving = pool.submit(reservations.reserve, nodes[0], Needs(run=RUN, files=[HASH]))
        while not reservations.reserved_by(nodes[0].run(RUN)):
            time.sleep(0.01)
        shutil.rmtree(nodes[0].run(RUN))
        collecting.unlink()
        reserving.result()
    assert HASH in reservations.reserved_by(nodes[0].run(RUN))


def test_gc_collects_what_the_first_release_left_on_any_node_that_has_no_run(nodes):
    one, two = nodes
    names = f"files/{HASH}", f"wheels/{HASH}/a.whl", f"envs/{KEY}/file", "uv/archive-v0/file", f"pythons/{KEY}/file"
    own, others = ([plant(node.machine / name) for name in (*names, "files/partial-abc_1234")] for node in nodes)
    mine = [plant(one.shared / "files/notes.txt"), plant(one.machine.parent / "backup-20260101" / names[0])]
    agents_python = plant(one.pythons / KEY / "bin/python3")
    (two.agent / "start").write_text(f"exec {agents_python}")
    reservations.reserve(two, Needs(run=RUN))
    collect(one)
    assert ([path for path in own if path.exists()], [path for path in others if not path.exists()]) == ([], [])
    collect(one, ended=["0123abcd"])
    assert [path for path in (*others, *mine, agents_python) if path.exists()] == [*mine, agents_python]
