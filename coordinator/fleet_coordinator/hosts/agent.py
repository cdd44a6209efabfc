"""The client of one host's agent. It reconnects and repeats a call after a lost link, a dead agent or a reboot."""

import asyncio
import contextlib
import math
import os
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

import grpc

from fleet_coordinator.analysis.facts.cpus import describe_cpu
from fleet_coordinator.errors import InputError
from fleet_coordinator.hosts.patience import cut_short_by, never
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
# Makes a context manager to hold around a request, such as `MeasurementLock.measuring`.
Gate = Callable[[], contextlib.AbstractAsyncContextManager[None]]

_HANDSHAKE_SECONDS = 60
_RECONNECT_SECONDS = 180
_MAX_LOSSES_PER_CALL = 30
_CONNECT_ATTEMPTS = 3
_QUEUE_POLL_SECONDS = 1


class DamagedTransfer(FleetError):
    """A file reached the agent with another hash than was announced."""


class Disconnected(HostError):
    """A call failed with no word from the agent, so it is worth repeating on a new link."""


def reconnect_seconds() -> float:
    text = os.environ.get("FLEET_RECONNECT_SECONDS") or str(_RECONNECT_SECONDS)
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise InputError(f"FLEET_RECONNECT_SECONDS is `{text}`", "set it to a number of seconds")


class Agent:
    def __init__(self, host: SavedHost, deployer: Deployer, progress: Progress, link: Link, welcome: Welcome) -> None:
        self.host = host
        self.name = host.name
        self.welcome = welcome
        # The name under which the host keeps the current plan's files and jobs.
        self.run = ""
        self.on_reconnect: Callable[[], None] = lambda: None
        # Awaited while the link is down. If it returns first, the host is lost for good.
        self.until_given_up: Callable[[], Awaitable[None]] = never
        self.wait_clock = WaitClock(host.name, progress)
        self._deployer = deployer
        self._progress = progress
        self._link = link
        self._reconnecting = asyncio.Lock()
        self._one_queued_call = asyncio.Lock()
        self._lost_for_good: HostError | None = None

    @classmethod
    async def connect(
        cls,
        host: SavedHost,
        deployer: Deployer,
        progress: Progress,
        deploy: DeployPolicy = "as needed",
        passed: OnStepPassed = lambda *_: None,
    ) -> "Agent":
        """Connects to a host's agent. An unreachable host fails at once; a link that breaks after login is retried."""
        progress.report(Working(host.name, Step.CONNECTING))
        for _ in range(_CONNECT_ATTEMPTS - 1):
            with contextlib.suppress(LinkBroke, Disconnected):
                return cls(host, deployer, progress, *await _open(host, deployer, progress, deploy, passed))
        return cls(host, deployer, progress, *await _open(host, deployer, progress, deploy, passed))

    async def aclose(self) -> None:
        # A shared task may outlive the host's work, and must not take another allocation.
        self._lost_for_good = self._lost_for_good or HostError("the connection is closed", "try again")
        await self._link.close()

    async def call(
        self, request: Callable[[Link], Awaitable[T]], gate: Gate = contextlib.nullcontext, reconnect: bool = True
    ) -> T:
        """Makes a request, which must be safe to repeat on a new link. `gate` is held only while the request runs."""
        for _ in range(_MAX_LOSSES_PER_CALL):
            if self._lost_for_good:
                raise self._lost_for_good
            link = self._link
            try:
                async with gate():
                    return await request(link)
            except (grpc.aio.AioRpcError, grpc.aio.UsageError, asyncio.CancelledError) as failure:
                task = asyncio.current_task()
                # Closing a lost link cancels the other calls on it, although nobody has cancelled their tasks.
                if isinstance(failure, asyncio.CancelledError) and (not link.closed or (task and task.cancelling())):
                    raise
                error = _to_fleet_error(failure)
            if not (reconnect and isinstance(error, Disconnected)):
                raise error
            await self._reconnect(link)
        raise HostError(
            f"the connection was lost {_MAX_LOSSES_PER_CALL} times in one step", "`fleet doctor` may say why"
        )

    async def call_queued(self, request: Callable[[Link], Awaitable[T]], gate: Gate = contextlib.nullcontext) -> T:
        """Like `call`, but reports the wait if the request queues for the machine. It must carry `link.login`."""

        async def watched(link: Link) -> T:
            watching = asyncio.create_task(self._poll_queue(link))
            try:
                return await request(link)
            finally:
                watching.cancel()
                self.wait_clock.stop()

        async with self._one_queued_call:
            return await self.call(watched, gate)

    async def _poll_queue(self, link: Link) -> None:
        # The queued request itself reports a lost link. `fleet gc` may be using an older agent that lacks FindPlace.
        with contextlib.suppress(grpc.aio.AioRpcError, grpc.aio.UsageError):
            while True:
                await asyncio.sleep(_QUEUE_POLL_SECONDS)
                if ahead := (await link.stub.FindPlace(Hello(login=link.login))).ahead:
                    self.wait_clock.waiting(ahead)
                else:
                    self.wait_clock.stop()

    async def _reconnect(self, lost: Link) -> None:
        async with self._reconnecting:
            if self._link is not lost or self._lost_for_good:
                return
            log.warning("connection lost", host=self.name)
            self._progress.report(Working(self.name, Step.RECONNECTING))
            await lost.close()
            try:
                self._link, welcome = await self._reopen_unless_given_up()
                check_same_machine(self.welcome.facts, welcome.facts)
            except HostError as error:
                self._lost_for_good = error
                return
            self.welcome = welcome
            self.on_reconnect()
            log.info("reconnected", host=self.name, boot=welcome.facts.boot_id, pid=welcome.pid)
            self._progress.report(Working(self.name, Step.RECONNECTED))

    async def _reopen_unless_given_up(self) -> tuple[Link, Welcome]:
        async with cut_short_by(self.until_given_up):
            return await self._reopen()
        raise HostError(
            "the connection was lost, and not back when another host was free", "`fleet doctor` may say why"
        )

    async def _reopen(self) -> tuple[Link, Welcome]:
        began, pause = time.monotonic(), 0.25
        while True:
            try:
                return await _open(self.host, self._deployer, self._progress, "as needed", lambda *_: None)
            except FleetError as error:
                if isinstance(error, LoginRefused) or time.monotonic() - began > reconnect_seconds():
                    message = f"the connection was lost, and not back after {time.monotonic() - began:.0f} s"
                    raise HostError(f"{message}: {error.message}", error.hint, error.last_lines) from None
            await asyncio.sleep(pause)
            pause = min(2 * pause, 5)


def check_same_machine(before: HostFacts, now: HostFacts) -> None:
    """Refuses a node of another kind than before, as a scheduler may allocate, since its times would not compare."""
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
            raise _to_fleet_error(error) from None
        raise
    return link, welcome


def _to_fleet_error(error: BaseException) -> FleetError:
    if isinstance(error, grpc.aio.AioRpcError):
        data = (error.trailing_metadata() or grpc.aio.Metadata()).get(protocol.PROBLEM_KEY)
        if isinstance(data, bytes):
            kind = DamagedTransfer if error.code() == grpc.StatusCode.DATA_LOSS else FleetError
            return kind.from_problem(Problem.FromString(data))
        if error.code() in (grpc.StatusCode.RESOURCE_EXHAUSTED, grpc.StatusCode.UNIMPLEMENTED):
            return HostError(f"the agent refused a call: {error.details()}", "use fewer cells or files")
    return Disconnected("the connection to the agent was lost", "check the host, and try again")
