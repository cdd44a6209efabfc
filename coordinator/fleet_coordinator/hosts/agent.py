"""One host's agent, as the coordinator calls it. A call outlasts a lost link, a dead agent and a reboot."""

import asyncio
import contextlib
import math
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import TypeVar

import grpc

from fleet_coordinator.analysis.facts.cpus import describe_cpu
from fleet_coordinator.errors import InputError
from fleet_coordinator.hosts.waits import WaitClock
from fleet_coordinator.logs import log
from fleet_coordinator.progress import Deploying, Progress, Step, Working
from fleet_deploy.deployer import Deployer, DeployPolicy, OnStepPassed
from fleet_deploy.link import Link
from fleet_deploy.shell import LinkBroke
from fleet_deploy.ssh.credentials import LoginRefused
from fleet_proto import protocol
from fleet_proto.errors import FleetError, HostError
from fleet_proto.schema.agent_pb2 import Hello, Welcome
from fleet_proto.schema.evidence_pb2 import HostFacts, Problem
from fleet_proto.schema.records_pb2 import SavedHost

T = TypeVar("T")
Gate = Callable[[], AbstractAsyncContextManager[None]]

_HANDSHAKE_SECONDS = 60
_RECONNECT_SECONDS = 180
_LOSSES_IN_ONE_CALL = 30
_FIRST_ATTEMPTS = 3
_PLACE_SECONDS = 1


class DamagedTransfer(FleetError):
    pass


class _Disconnected(HostError):
    pass


def reconnect_seconds() -> float:
    text = os.environ.get("FLEET_RECONNECT_SECONDS") or str(_RECONNECT_SECONDS)
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise InputError(f"FLEET_RECONNECT_SECONDS is `{text}`", "set it to a number of seconds")


class Agent:
    def __init__(self, host: SavedHost, deployer: Deployer, progress: Progress, link: Link, welcome: Welcome) -> None:
        self.host = host
        self.welcome = welcome
        # What the run at hand is called on this host.
        self.run = ""
        # Told of each new connection.
        self.on_reconnect: Callable[[], None] = lambda: None
        self.wait_clock = WaitClock(host.name, progress)
        self._deployer = deployer
        self._progress = progress
        self._link = link
        self._reconnecting = asyncio.Lock()
        self._in_turn = asyncio.Lock()
        self._gone: HostError | None = None

    @property
    def name(self) -> str:
        return self.host.name

    @classmethod
    async def connect(
        cls,
        host: SavedHost,
        deployer: Deployer,
        progress: Progress,
        deploy: DeployPolicy = "as needed",
        passed: OnStepPassed = lambda *_: None,
    ) -> "Agent":
        """A host that cannot be reached fails at once. Only a link that breaks after the login is tried again."""
        progress.report(Working(host.name, Step.CONNECTING))
        for _ in range(_FIRST_ATTEMPTS - 1):
            with contextlib.suppress(LinkBroke, _Disconnected):
                return cls(host, deployer, progress, *await _open(host, deployer, progress, deploy, passed))
        return cls(host, deployer, progress, *await _open(host, deployer, progress, deploy, passed))

    async def aclose(self) -> None:
        await self._link.close()

    async def call(
        self, request: Callable[[Link], Awaitable[T]], gate: Gate = contextlib.nullcontext, reconnect: bool = True
    ) -> T:
        """The request is made again on a new link, so it must be safe to repeat. `gate` is held only on a link."""
        for _ in range(_LOSSES_IN_ONE_CALL):
            if self._gone:
                raise self._gone
            link = self._link
            try:
                async with gate():
                    return await request(link)
            except (grpc.aio.AioRpcError, grpc.aio.UsageError, asyncio.CancelledError) as failure:
                task = asyncio.current_task()
                # Closing a lost link cancels the other calls on it, although nobody has cancelled their tasks.
                if isinstance(failure, asyncio.CancelledError) and (not link.closed or (task and task.cancelling())):
                    raise
                error = _explain(failure)
            if not (reconnect and isinstance(error, _Disconnected)):
                raise error
            await self._replace(link)
        raise HostError(
            f"the connection was lost {_LOSSES_IN_ONE_CALL} times in one step", "`fleet doctor` may say why"
        )

    async def call_queued(self, request: Callable[[Link], Awaitable[T]], gate: Gate = contextlib.nullcontext) -> T:
        """For a request that may wait for the machine, and names its link's login. The wait is shown."""

        async def watched(link: Link) -> T:
            watching = asyncio.create_task(self._show_place(link))
            try:
                return await request(link)
            finally:
                watching.cancel()
                self.wait_clock.stop()

        async with self._in_turn:
            return await self.call(watched, gate)

    async def _show_place(self, link: Link) -> None:
        # The request itself reports a lost link. An older agent, which `fleet gc` may use, has no such call.
        with contextlib.suppress(grpc.aio.AioRpcError, grpc.aio.UsageError):
            while True:
                await asyncio.sleep(_PLACE_SECONDS)
                if ahead := (await link.stub.FindPlace(Hello(login=link.login))).ahead:
                    self.wait_clock.waiting(ahead)
                else:
                    self.wait_clock.stop()

    async def _replace(self, lost: Link) -> None:
        async with self._reconnecting:
            if self._link is not lost or self._gone:
                return
            log.warning("connection lost", host=self.name)
            self._progress.report(Working(self.name, Step.RECONNECTING))
            await lost.close()
            try:
                self._link, welcome = await self._reopen()
                check_same_machine(self.welcome.facts, welcome.facts)
            except HostError as error:
                self._gone = error
                return
            self.welcome = welcome
            self.on_reconnect()
            log.info("reconnected", host=self.name, boot=welcome.facts.boot_id, pid=welcome.pid)
            self._progress.report(Working(self.name, Step.RECONNECTED))

    async def _reopen(self) -> tuple[Link, Welcome]:
        began, pause = time.monotonic(), 0.25
        while True:
            try:
                return await _open(
                    self.host, self._deployer, self._progress, deploy="as needed", passed=lambda *_: None
                )
            except FleetError as error:
                if isinstance(error, LoginRefused) or time.monotonic() - began > reconnect_seconds():
                    raise HostError(
                        f"the connection was lost, and not back after {time.monotonic() - began:.0f} s: "
                        + error.message,
                        error.hint,
                        error.last_lines,
                    ) from None
            await asyncio.sleep(pause)
            pause = min(2 * pause, 5)


def check_same_machine(before: HostFacts, now: HostFacts) -> None:
    """A scheduler may hand out another node, and its times can join the earlier ones only if it is alike."""
    was, found = (f"{describe_cpu(facts)} ({facts.arch}, {facts.libc} {facts.libc_version})" for facts in (before, now))
    if was != found:
        raise HostError(
            f"this host was {was} when the run began, and is now {found}",
            "keep it to one kind of machine, as with srun's --constraint, or start a new run",
        )


async def _open(
    host: SavedHost, deployer: Deployer, progress: Progress, deploy: DeployPolicy, passed: OnStepPassed
) -> tuple[Link, Welcome]:
    link = await deployer.connect(host, lambda *line: progress.report(Deploying(host.name, *line)), deploy, passed)
    try:
        hello = Hello(protocol=protocol.VERSION, login=link.login)
        welcome = await link.stub.Handshake(hello, timeout=_HANDSHAKE_SECONDS)
        if lacking := [name for name in protocol.CAPABILITIES if name not in welcome.capabilities]:
            raise FleetError(
                f"the agent lacks {', '.join(lacking)}", "run `fleet undeploy` and `fleet deploy` for this host"
            )
    except BaseException as error:
        await link.close()
        if isinstance(error, grpc.aio.AioRpcError):
            raise _explain(error) from None
        raise
    return link, welcome


def _explain(error: BaseException) -> FleetError:
    if isinstance(error, grpc.aio.AioRpcError):
        data = (error.trailing_metadata() or grpc.aio.Metadata()).get(protocol.PROBLEM_KEY)
        if isinstance(data, bytes):
            kind = DamagedTransfer if error.code() == grpc.StatusCode.DATA_LOSS else FleetError
            return kind.from_problem(Problem.FromString(data))
        if error.code() in (grpc.StatusCode.RESOURCE_EXHAUSTED, grpc.StatusCode.UNIMPLEMENTED):
            return HostError(f"the agent refused a call: {error.details()}", "use fewer cells or files")
    return _Disconnected("the connection to the agent was lost", "check the host, and try again")
