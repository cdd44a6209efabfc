"""The protocol, spoken to real agents."""

import asyncio
import contextlib
import hashlib
import os
import signal

import grpc
import pytest

from fleet_deploy.deployer import Deployer
from fleet_proto import protocol
from fleet_proto.schema import agent_pb2 as pb
from fleet_proto.schema.evidence_pb2 import PURPOSE_TIMING
from fleet_proto.schema.records_pb2 import SavedHost
from tests.rig.fleet import is_alive, stop_agents, wait_for

WORKLOAD = b"""
import time
def build():
    print("set up")
    time.sleep(0.3)
    return int
"""
SHA256 = hashlib.sha256(WORKLOAD).hexdigest()


@pytest.fixture(params=["local", "3.7"])
def connected(request, tmp_path, shared_home, monkeypatch, start_sshd, old_python):
    """To this installation's own agent, or to one that is deployed over SSH to a host with Python 3.7."""
    is_old = request.param != "local"
    if is_old:
        sshd = start_sshd(variables={"PATH": f"{old_python('3.7').parent}:/usr/bin:/bin"})
        (tmp_path / "ssh_config").write_text(sshd.entry("kylin"))
        monkeypatch.setenv("FLEET_SSH_CONFIG", str(tmp_path / "ssh_config"))
        monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)

    @contextlib.asynccontextmanager
    async def connect(name="one"):
        folder = tmp_path / name / "agent"
        host = SavedHost(name="kylin", ssh="kylin", folder=str(folder)) if is_old else SavedHost(name="local")
        link = await Deployer(folder, shared_home.parent / "bundles").connect(host, print)
        try:
            welcome = await link.stub.Handshake(pb.Hello(protocol=protocol.VERSION, login=link.login))
            assert welcome.python.version.startswith("3.7.") == is_old
            yield link, welcome
        finally:
            await link.close()

    yield connect
    stop_agents(tmp_path)


async def events(link, job, after=0):
    return [event async for event in link.stub.Watch(pb.WatchRequest(name=job.name, after=after))]


async def prepared_round(link, welcome):
    await link.stub.PutFile(iter([pb.FileChunk(sha256=SHA256, data=WORKLOAD)]))
    environment = pb.Environment(key="empty", python=welcome.python)
    build = pb.Job(name=pb.JobName(run="run", job="build"), login=link.login, build=environment)
    await link.stub.Start(build)
    assert (await events(link, build))[-1].finished.outcome == pb.Finished.OUTCOME_COMPLETE
    recipe = pb.Recipe(
        environment=environment,
        workload=pb.Workload(path="bench.py", function="build"),
        files=[pb.File(path="bench.py", sha256=SHA256, size=len(WORKLOAD))],
    )
    trial = pb.Trial(id="t", cell="c", purpose=PURPOSE_TIMING, recipe=recipe, timeout_seconds=60, map_process=True)
    return pb.Job(name=pb.JobName(run="run", job="round"), login=link.login, round=pb.Round(trials=[trial]))


def kinds(stream):
    return [event.WhichOneof("body") for event in stream if event.WhichOneof("body") not in ("log", "waiting")]


def test_the_handshake_states_version_and_capabilities_and_refuses_another_protocol(connected):
    async def talk():
        async with connected() as (link, welcome):
            assert (welcome.protocol, tuple(welcome.capabilities)) == (1, protocol.CAPABILITIES)
            assert (welcome.facts.arch, welcome.facts.cpu_count) == (os.uname().machine, os.cpu_count())
            with pytest.raises(grpc.aio.AioRpcError, match="speaks protocol 1"):
                await link.stub.Handshake(pb.Hello(protocol=2, login=link.login))

    asyncio.run(talk())


def test_a_file_is_cached_only_if_it_has_its_hash(connected, tmp_path):
    async def talk():
        async with connected() as (link, _):
            with pytest.raises(grpc.aio.AioRpcError) as caught:
                await link.stub.PutFile(iter([pb.FileChunk(sha256=SHA256, data=WORKLOAD[1:])]))
            assert caught.value.code() == grpc.StatusCode.DATA_LOSS
            assert (await link.stub.Reserve(pb.Needs(run="run", files=[SHA256]))).sha256 == [SHA256]
            await link.stub.PutFile(
                iter([pb.FileChunk(sha256=SHA256, data=WORKLOAD[:9]), pb.FileChunk(data=WORKLOAD[9:])])
            )
            assert (await link.stub.Reserve(pb.Needs(run="run", files=[SHA256]))).sha256 == []

    asyncio.run(talk())
    assert [path.name for path in tmp_path.glob("one/agent/**/files/*")] == [SHA256]


def test_a_file_that_cannot_be_stored_is_read_to_its_end_so_that_the_reason_arrives(connected, tmp_path):
    async def talk():
        async with connected() as (link, _):
            next(tmp_path.glob("one/agent/**/files")).rmdir()
            call = link.stub.PutFile()
            for _ in range(40):
                await call.write(pb.FileChunk(sha256=SHA256, data=bytes(protocol.CHUNK_BYTES)))
            await call.done_writing()
            with pytest.raises(grpc.aio.AioRpcError, match="No such file"):
                await call

    asyncio.run(talk())


def test_a_job_outlives_its_connection_runs_once_and_streams_from_any_number(connected):
    async def talk():
        async with connected() as (link, welcome):
            job = await prepared_round(link, welcome)
            await link.stub.Start(job)
        async with connected() as (link, _):
            job.login = link.login
            await link.stub.Start(job)
            whole = await events(link, job)
            await link.stub.Start(job)
            assert kinds(whole) == ["began", "trial_began", "output", "process", "result", "finished"]
            assert [event.number for event in whole] == list(range(1, len(whole) + 1))
            assert await events(link, job, after=3) == whole[3:]

    asyncio.run(talk())


def test_a_job_under_which_the_agent_died_is_reported_lost(connected):
    async def talk():
        async with connected() as (link, welcome):
            job = await prepared_round(link, welcome)
            await link.stub.Start(job)
            async for event in link.stub.Watch(pb.WatchRequest(name=job.name)):
                if event.HasField("trial_began"):
                    os.kill(welcome.pid, signal.SIGKILL)
                    break
        wait_for(lambda: not is_alive(welcome.pid))
        async with connected() as (link, _):
            stream = await events(link, job)
            assert kinds(stream)[:2] == ["began", "trial_began"]
            assert stream[-1].finished.outcome == pb.Finished.OUTCOME_LOST

    asyncio.run(talk())


def test_two_agents_of_one_machine_never_measure_at_once(connected):
    async def talk():
        async with connected("a") as first, connected("b") as second:
            jobs = [(link, await prepared_round(link, welcome)) for link, welcome in (first, second)]
            await asyncio.gather(*(link.stub.Start(job) for link, job in jobs))
            streams = [await events(link, job) for link, job in jobs]
        results = [event.result for stream in streams for event in stream if event.HasField("result")]
        earlier, later = sorted(results, key=lambda result: result.started)
        assert earlier.started + earlier.seconds <= later.started
        assert any(event.HasField("waiting") for stream in streams for event in stream)

    asyncio.run(talk())
