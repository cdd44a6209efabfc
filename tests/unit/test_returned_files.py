"""A job of any kind can return a file to the coordinator."""

import asyncio
import hashlib

from fleet_agent.host import file_cache
from fleet_agent.host.folders import Folders
from fleet_agent.running_job import RunningJob
from fleet_agent.server import garbage
from fleet_proto.protocol import returned_files
from fleet_proto.schema.agent_pb2 import CollectedFiles, Environment, Event, File, Finished, Job, JobName, KernelTrace


def test_a_file_that_a_build_returns_can_be_fetched_until_its_run_ends(tmp_path):
    folders = Folders.create(tmp_path / "machine/agents" / ("0" * 12), tmp_path / "uv")
    build = Job(name=JobName(run="0123abcd-1", job="1.1"), build=Environment())
    job = RunningJob(build, folders, lock=-1, emit=print)

    file = asyncio.run(job.return_file("toy.whl", [b"a wh", b"eel"]))
    assert file == File(path="toy.whl", sha256=hashlib.sha256(b"a wheel").hexdigest(), size=7)

    garbage.collect(folders, ended_runs=set(), asked=float("inf"))
    assert [chunk.data for chunk in file_cache.chunks_of(folders, file.sha256)] == [b"a wheel"]
    garbage.collect(folders, ended_runs={"0123abcd"}, asked=float("inf"))
    assert file_cache.find_missing(folders, [file.sha256]) == [file.sha256]


def test_an_event_announces_the_files_in_its_body():
    files = [File(path="a", sha256="1"), File(path="b", sha256="2")]
    assert returned_files(Event(kernels=KernelTrace(cell="c", files=files))) == files
    assert returned_files(Event(collected=CollectedFiles(files=files, problems=["one was left out"]))) == files
    assert returned_files(Event(finished=Finished(seconds=1))) == []
    assert returned_files(Event()) == []
