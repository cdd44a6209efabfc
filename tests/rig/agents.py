"""A real agent that a test calls directly, one blocking call at a time."""

import asyncio
import itertools
import os
import textwrap
from dataclasses import dataclass
from pathlib import Path

import grpc

from fleet_deploy.deployer import Deployer
from fleet_proto import protocol
from fleet_proto.errors import FleetError
from fleet_proto.schema import agent_pb2 as pb
from fleet_proto.schema.evidence_pb2 import PURPOSE_TIMING, Interpreter, Problem, ProcessMap, Profile, TrialResult
from fleet_proto.schema.records_pb2 import SavedHost
from tests.rig.wheels import sha256

RUN = "0123abcd-1"


@dataclass
class Tried:
    said: str
    result: TrialResult
    process: ProcessMap | None
    profiles: list[Profile]

    def owners(self):
        return {os.path.basename(library.path): library.package for library in self.process.libraries}


class Agent:
    def __init__(self, folder, bundles, host=None):
        self.folder = folder
        self._loop = asyncio.new_event_loop()
        self._link = self._loop.run_until_complete(
            Deployer(folder, bundles).connect(host or SavedHost(name="local"), print)
        )
        self.welcome = self.call("Handshake", pb.Hello(protocol=protocol.VERSION, login=self._link.login))
        self.shared = Path(self.welcome.folder).with_name("shared")

    def close(self):
        self._loop.run_until_complete(self._link.close())
        self._loop.close()

    def call(self, method, request):
        async def ask():
            call = getattr(self._link.stub, method)(request)
            return [event async for event in call] if method == "Watch" else await call

        try:
            return self._loop.run_until_complete(ask())
        except grpc.aio.AioRpcError as error:
            problem = Problem.FromString(error.trailing_metadata()[protocol.PROBLEM_KEY])
            raise FleetError.from_problem(problem) from None

    def put(self, path):
        file = pb.File(path=path.name, sha256=sha256(path), size=path.stat().st_size)
        if self.call("Reserve", pb.Needs(run=RUN, files=[file.sha256])).sha256:
            with path.open("rb") as data:
                chunks = (pb.FileChunk(data=block) for block in iter(lambda: data.read(protocol.CHUNK_BYTES), b""))
                self.call("PutFile", itertools.chain([pb.FileChunk(sha256=file.sha256)], chunks))
        return file

    def find(self, **query):
        return self.call("FindPython", pb.PythonQuery(login=self._link.login, **query))

    def collect(self):
        return self.call("Collect", pb.CollectRequest(login=self._link.login))

    def job(self, **work):
        """Returns the job's events, or raises its problem."""
        name = pb.JobName(run=RUN, job=os.urandom(4).hex())
        self.call("Start", pb.Job(name=name, login=self._link.login, salt="salt", **work))
        events = self.call("Watch", pb.WatchRequest(name=name))
        if events[-1].finished.outcome != pb.Finished.OUTCOME_COMPLETE:
            raise FleetError.from_problem(events[-1].finished.problem)
        return events

    def environment(self, parts=(), wheels=(), python=None, **fields):
        """A part is an archive or an InheritedPackage. One named `python` supplies the interpreter."""
        environment = pb.Environment(key=os.urandom(8).hex(), wheels=map(self.put, wheels), **fields)
        for part in parts:
            if isinstance(part, Path):
                environment.parts.add(name=part.name.rsplit("-", 2)[0], archive=self.put(part))
            else:
                environment.parts.add(name=part.name, copied=part.installation)
        python = python or self.welcome.python
        if any(part.name == "python" for part in environment.parts):
            python = Interpreter(path="conda:python", version=python.version, abi=python.abi, is_conda=True)
        environment.python.CopyFrom(python)
        self.call("Reserve", pb.Needs(run=RUN, environments=[environment.key]))
        environment.activates = bool(parts)
        return environment

    def build(self, *arguments, **fields):
        environment = self.environment(*arguments, **fields)
        self.job(build=environment)
        return environment

    def folder_of(self, environment):
        return next(self.shared.glob(f"envs/{environment.key}-*"))

    def run(self, environment, setup, call="None", trial=None, **recipe):
        """Runs a trial of a workload, whose set-up is `setup` and whose timed expression is `call`."""
        bench = self.folder.with_name("bench.py")
        body = textwrap.indent(textwrap.dedent(setup), "    ")
        bench.write_text(f"import os, subprocess, sys\ndef build():\n{body}\n    return lambda: {call}\n")
        workload = pb.Workload(path=bench.name, function="build")
        recipe = pb.Recipe(environment=environment, workload=workload, files=[self.put(bench)], **recipe)
        fields = {"purpose": PURPOSE_TIMING, "timeout_seconds": 120, "map_process": True} | (trial or {})
        trials = [pb.Trial(id="t", cell=os.urandom(8).hex(), recipe=recipe, **fields)]
        events = self.job(round=pb.Round(trials=trials))

        def all_of(kind):
            return [getattr(event, kind) for event in events if event.HasField(kind)]

        said = "".join(output.text for output in all_of("output")).strip()
        return Tried(said, all_of("result")[0], next(iter(all_of("process")), None), all_of("profile"))

    def says(self, environment, setup, **recipe):
        tried = self.run(environment, setup, **recipe)
        assert not tried.result.HasField("failure"), tried.result.failure
        return tried.said
