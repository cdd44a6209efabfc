"""One start of a trial's process tree, to its end: its output, its limits, and where it was if it never ended."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Awaitable, Callable, Sequence

from fleet_agent.environments.variables import Places, Variables
from fleet_agent.gpus.smi import gpus_now
from fleet_agent.host.folders import Folders
from fleet_agent.host.logins import Login
from fleet_agent.libraries.owners import package_folders
from fleet_agent.processes import procfs
from fleet_agent.processes.trees import Account, Command, Pipe, ProcessTree
from fleet_agent.profiling.admission import ask_for_admission
from fleet_agent.profiling.profiles import Subject, make_profile
from fleet_agent.profiling.sampling import Sampler
from fleet_agent.trials.failures import Crash, Ending, describe
from fleet_agent.trials.output.capture import FLOOD_BYTES, TrialOutput
from fleet_agent.trials.output.metrics import Metrics
from fleet_proto.errors import as_text
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.agent_pb2 import Event, Trial
from fleet_proto.schema.evidence_pb2 import PURPOSE_TIMING, Gpu, Output, Profile, TrialFailure, TrialResult

_STUCK_SECONDS = 1.0
# A GPU takes a moment under load to reach its power limit.
_AT_WORK_SECONDS = 0.5


@dataclass(frozen=True)
class Site:
    """Where a trial runs, and with what."""

    run: str
    trial: Trial
    folders: Folders
    login: Login
    lock: int
    places: Places
    variables: Variables
    cpus: list[int]
    memory_limit: int
    workspace: Path
    # Where it starts.
    folder: Path
    secrets: Secrets
    emit: Callable[[Event], None]
    gpus_at_work: list[Gpu] = field(default_factory=list)

    def sampler(self, with_times: bool = False) -> Sampler:
        return Sampler(self.folders, self.login, self.places.scratch, self.lock, with_times)

    async def gpus(self) -> list[Gpu]:
        """As they stand now; none where they are not watched."""
        return await gpus_now(self.login.variables) if self.trial.watch_gpus else []

    async def look_at_work(self, is_going: Callable[[], bool]) -> None:
        """For a sampled trial. A timed one is never disturbed so."""
        await asyncio.sleep(_AT_WORK_SECONDS if self.trial.watch_gpus else 0)
        seen = await self.gpus() if is_going() else []
        self.gpus_at_work.extend(seen if is_going() else [])

    async def send_profile(self, sampler: Sampler, subject: Subject, **fields: Any) -> None:
        try:
            await sampler.name_addresses()
            packages = package_folders(self.places.venv, self.trial.recipe.environment.python)
            seen = sampler.samples, subject, packages, self.workspace
            profile = await asyncio.get_event_loop().run_in_executor(None, make_profile, *seen)
        except (OSError, ValueError) as error:
            problem = as_text(f"the samples could not be read: {error}")
            profile = Profile(problems={"python": problem, "native": problem})
        profile.MergeFrom(Profile(cell=self.trial.cell, **fields))
        self.emit(Event(profile=profile))


class Execution:
    def __init__(self, site: Site, locate: Callable[[], tuple[str, float]]) -> None:
        """`locate` gives the stage that it is in, and how long its present call has run."""
        self._site = site
        self._locate = locate
        trial = site.trial
        self.output = TrialOutput(
            site.secrets, lambda text: site.emit(Event(output=Output(trial=trial.id, cell=trial.cell, text=text)))
        )
        self.metrics = Metrics(trial.recipe)
        self.began = time.monotonic()
        # Set if fleet ended it for a fault of its own.
        self.cut_short: TrialFailure | None = None
        # Set by a program that exited with 0 although a command inside it had failed.
        self.crash: Crash | None = None
        self.account = Account()
        self._tree: ProcessTree | None = None
        self._ended: asyncio.Future[int] = asyncio.get_event_loop().create_future()

    def pids(self) -> list[int]:
        return self._tree.pids() if self._tree else []

    def is_going(self) -> bool:
        return not (self._ended.done() or self.cut_short)

    def stop(self) -> None:
        if self._tree:
            self._tree.stop()

    async def until(self, event: asyncio.Event | None = None, seconds: float | None = None) -> None:
        """Or until it has ended."""
        waiting = asyncio.ensure_future((event or asyncio.Event()).wait())
        try:
            either: list[asyncio.Future[Any]] = [self._ended, waiting]
            await asyncio.wait(either, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            waiting.cancel()

    async def run(
        self,
        arguments: list[str],
        variables: dict[str, str],
        passed: Sequence[int] = (),
        beside: Callable[[], Awaitable[None]] | None = None,
        in_front: Sequence[str] = (),
    ) -> None:
        """`beside` runs meanwhile, and is waited for. `in_front` comes even before the recipe's `wrap`."""
        site, recipe = self._site, self._site.trial.recipe
        limits = site.cpus, site.memory_limit, str(site.places.scratch), site.login.limits
        command = Command([*in_front, *recipe.wrap, *arguments], variables, str(site.folder), *limits)
        with contextlib.ExitStack() as stack:
            stack.callback(self.output.finish)
            output = stack.enter_context(contextlib.closing(Pipe(self._on_output, eager=recipe.HasField("window"))))
            self.began, self._tree = time.monotonic(), ProcessTree(command, output, site.lock, passed)
            self._ended = asyncio.ensure_future(self._tree.wait())
            companion = asyncio.ensure_future(beside() if beside else asyncio.sleep(0))
            companion.add_done_callback(self._stop_on_error)
            try:
                await self.until(seconds=site.trial.timeout_seconds)
                if self.is_going() and not (self.metrics.closed.is_set() and site.trial.purpose == PURPOSE_TIMING):
                    await self._time_out()
                await companion
                await self.until()
            finally:
                self.stop()
                companion.cancel()
                both: list[asyncio.Future[Any]] = [self._ended, companion]
                await asyncio.wait(both)
        self.metrics.finish()
        self.account = self._tree.account

    def _stop_on_error(self, companion: asyncio.Future[None]) -> None:
        if not companion.cancelled() and companion.exception():
            self.stop()

    def _on_output(self, data: bytes) -> None:
        self.output.add(data)
        if self.cut_short:
            return
        self.metrics.add(data)
        if self.output.total > FLOOD_BYTES or self.metrics.is_stuck:
            kind = TrialFailure.KIND_NO_FIGURES if self.metrics.is_stuck else TrialFailure.KIND_FLOODED
            self.cut_short = TrialFailure(kind=kind, stage=self._locate()[0])
            self.stop()

    async def _time_out(self) -> None:
        stage, seconds = self._locate()
        self.cut_short = TrialFailure(kind=TrialFailure.KIND_TIMED_OUT, stage=stage, seconds_in_call=seconds)
        pids = self.pids()
        if self._site.trial.purpose != PURPOSE_TIMING or not pids:
            self.stop()
            return
        parents = set(map(procfs.parent, pids))
        last = [as_text(f"{procfs.name(pid)}: {procfs.state(pid)}") for pid in pids if pid not in parents]
        ask_for_admission(pids)
        sampler = self._site.sampler()
        try:
            await sampler.sample(self.pids, _STUCK_SECONDS, lambda: not self._ended.done())
            self.stop()
            await self._site.send_profile(sampler, Subject(), stuck=True, last_processes=last[:20])
        finally:
            await sampler.aclose()

    def failure(self, raised: Any = None, excess_memory: int = 0) -> TrialFailure:
        site = self._site
        failure = self.cut_short or TrialFailure(stage=self._locate()[0])
        lines = [line.replace(f"{site.workspace}{os.sep}", "") for line in self.output.last_lines()]
        excess = excess_memory or self.account.excess_memory
        ending = Ending(self.account.status, raised, excess, site.memory_limit, lines, self.crash)
        error = describe(failure, ending, site.trial, self.metrics.shortfall())
        failure.problem.CopyFrom(site.secrets.mask_error(error).problem)
        return failure

    def check_figures(self, result: TrialResult) -> None:
        """Fails a trial that ended well, if it did not print what its metrics or its window need."""
        shortfall = self.metrics.shortfall()
        if shortfall:
            problem = self._site.secrets.mask_error(shortfall).problem
            result.failure.CopyFrom(TrialFailure(kind=TrialFailure.KIND_NO_FIGURES, problem=problem))
