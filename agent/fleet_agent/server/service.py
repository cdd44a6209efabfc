"""The gRPC service: each call is handed straight to the module that does the work."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
from typing import Any, AsyncIterator

import grpc

from fleet_agent.builds import own_trees
from fleet_agent.builds.blobs import BlobStore
from fleet_agent.environments import pythons
from fleet_agent.failures import as_fleet_error
from fleet_agent.gpus.facts import gpu_facts
from fleet_agent.host import file_cache, reservations
from fleet_agent.host.facts import host_facts
from fleet_agent.host.folders import Folders
from fleet_agent.host.logins import Logins
from fleet_agent.host.machine_lock import WaitingCalls, lock_id, network_id
from fleet_agent.server import garbage, load_clients
from fleet_agent.server.jobs import Jobs
from fleet_proto import protocol
from fleet_proto.errors import FleetError
from fleet_proto.schema import agent_pb2 as pb
from fleet_proto.schema.agent_pb2_grpc import AgentServicer


class Service(AgentServicer):
    def __init__(self, folders: Folders, logins: Logins, jobs: Jobs) -> None:
        self._folders = folders
        self._logins = logins
        self._jobs = jobs
        self._waiting = WaitingCalls()

    @contextlib.asynccontextmanager
    async def _reporting_errors(self, context: Any) -> AsyncIterator[None]:
        """Turns any exception into a gRPC status that carries a Problem."""
        try:
            yield
        except asyncio.CancelledError:  # Before Python 3.8, it is a subclass of Exception.
            raise
        except Exception as error:
            problem = as_fleet_error(error, self._folders).problem
            damaged = isinstance(error, file_cache.DamagedFile)
            code = grpc.StatusCode.DATA_LOSS if damaged else grpc.StatusCode.FAILED_PRECONDITION
            await context.abort(code, problem.message, ((protocol.PROBLEM_KEY, problem.SerializeToString()),))

    async def Handshake(self, request: pb.Hello, context: Any) -> pb.Welcome:
        async with self._reporting_errors(context):
            if request.protocol != protocol.VERSION:
                raise FleetError(
                    f"the agent speaks protocol {protocol.VERSION}, and the coordinator {request.protocol}",
                    "deploy this version's agent with `fleet deploy`",
                )
            login = self._logins.get(request.login)
            facts = host_facts(login, self._folders.machine)
            facts.MergeFrom(await asyncio.get_event_loop().run_in_executor(None, gpu_facts, login.variables))
            return pb.Welcome(
                protocol=protocol.VERSION,
                version=self._folders.agent.name,
                capabilities=protocol.CAPABILITIES,
                facts=facts,
                python=pythons.own_python(),
                folder=str(self._folders.machine),
                pid=os.getpid(),
                network_id=network_id(),
                lock_id=lock_id(),
            )

    async def Ping(self, request: pb.Done, context: Any) -> pb.Done:
        return pb.Done()

    async def FindPlace(self, request: pb.Hello, context: Any) -> pb.Waiting:
        return pb.Waiting(ahead=self._waiting.place(request.login))

    async def FindPython(self, request: pb.PythonQuery, context: Any) -> pb.FoundPython:
        async with self._reporting_errors(context):
            login = plain = self._logins.get(request.login)
            if request.setup.lines:
                async with self._waiting.hold_machine(request.login) as lock:
                    login = await self._jobs.setups.apply(request.setup, login, request.run, request.salt, lock)
            return await asyncio.get_event_loop().run_in_executor(None, pythons.find_python, request, plain, login)

    async def Reserve(self, request: pb.Needs, context: Any) -> pb.Hashes:
        async with self._reporting_errors(context):
            await asyncio.get_event_loop().run_in_executor(None, reservations.reserve, self._folders, request)
            return pb.Hashes(sha256=file_cache.find_missing(self._folders, request.files))

    async def TakeFile(self, request: pb.HostFile, context: Any) -> pb.File:
        async with self._reporting_errors(context), self._waiting.hold_machine(request.login):
            path = self._logins.get(request.login).expand_path(request.path)
            loop = asyncio.get_event_loop()
            return await loop.run_in_executor(None, file_cache.take, self._folders, request.run, path)

    async def GetFile(self, request: pb.File, context: Any) -> AsyncIterator[pb.FileChunk]:
        async with self._reporting_errors(context):
            for chunk in file_cache.chunks_of(self._folders, request.sha256):
                yield chunk

    async def PutFile(self, request_iterator: AsyncIterator[pb.FileChunk], context: Any) -> pb.Done:
        async with self._reporting_errors(context):
            try:
                await file_cache.receive(self._folders, self._waiting, request_iterator)
            except (OSError, FleetError):
                # Read to the end, since gRPC drops an error's details if the caller is still writing.
                async for _ in request_iterator:
                    pass
                raise
        return pb.Done()

    async def AskGit(self, request: pb.GitQuestion, context: Any) -> pb.GitAnswer:
        async with self._reporting_errors(context):
            repository = own_trees.repository_at(request.folder, self._logins.get(request.login))
            return await asyncio.get_event_loop().run_in_executor(
                None, repository.run, request.arguments, request.input
            )

    async def ReadTree(self, request: pb.TreeQuery, context: Any) -> pb.SourceTree:
        async with self._reporting_errors(context), self._waiting.hold_machine(request.login):
            login, loop = self._logins.get(request.login), asyncio.get_event_loop()
            return await loop.run_in_executor(None, own_trees.read_tree, self._folders, request, login)

    async def FindBlobs(self, request: pb.Blobs, context: Any) -> pb.Blobs:
        async with self._reporting_errors(context):
            return pb.Blobs(ids=BlobStore(self._folders, request.store).missing(request.ids))

    async def Start(self, request: pb.Job, context: Any) -> pb.Done:
        async with self._reporting_errors(context):
            self._jobs.start(request, self._logins.get(request.login), lambda: request.login in self._logins)
        return pb.Done()

    async def AwaitStage(self, request: pb.Cue, context: Any) -> pb.Meeting:
        async with self._reporting_errors(context):
            return await self._jobs.seats.peers_for(request).reached.get(request.meeting.stage, pb.Meeting.STAGE_END)

    async def GiveCue(self, request: pb.Cue, context: Any) -> pb.Done:
        async with self._reporting_errors(context):
            self._jobs.seats.peers_for(request).cues.put(request.meeting)
        return pb.Done()

    # The stubs do not know that a stream may be written through its context.
    async def Relay(  # type: ignore[override]
        self, request_iterator: AsyncIterator[pb.ErrandReport], context: Any
    ) -> None:
        async with self._reporting_errors(context):
            await load_clients.relay(self._jobs, request_iterator.__aiter__(), context.write)

    async def Generate(self, request_iterator: AsyncIterator[pb.Errand], context: Any) -> None:  # type: ignore[override]
        async with self._reporting_errors(context):
            await load_clients.generate(self._folders, self._logins, request_iterator.__aiter__(), context.write)

    async def Watch(self, request: pb.WatchRequest, context: Any) -> AsyncIterator[pb.Event]:
        async with self._reporting_errors(context):
            async for event in self._jobs.watch(request.name, request.after):
                yield event

    async def Cancel(self, request: pb.JobName, context: Any) -> pb.Done:
        async with self._reporting_errors(context):
            await self._jobs.cancel(request)
        return pb.Done()

    async def Release(self, request: pb.RunName, context: Any) -> pb.Done:
        async with self._reporting_errors(context):
            self._jobs.release(request.run)
        return pb.Done()

    async def Collect(self, request: pb.CollectRequest, context: Any) -> pb.Collected:
        asked, ended = time.time(), set(request.ended_runs)
        async with self._reporting_errors(context), self._waiting.hold_machine(request.login):
            return await asyncio.get_event_loop().run_in_executor(None, garbage.collect, self._folders, ended, asked)
