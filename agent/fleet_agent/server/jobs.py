"""Runs jobs: each one once, alone on the machine, whether or not a coordinator is watching its events."""

from __future__ import annotations

import asyncio
import time
from pathlib import Path
from typing import AsyncIterator, Callable

from fleet_agent.builds.variables import build_recipe
from fleet_agent.builds.wheels import WheelBuilder
from fleet_agent.environments import venvs
from fleet_agent.environments.activated_logins import Activations
from fleet_agent.environments.setups import Setups
from fleet_agent.environments.tools import BuildInterrupted
from fleet_agent.errands import Errands
from fleet_agent.failures import as_fleet_error
from fleet_agent.host import leases
from fleet_agent.host.folders import Folders, plain_name, remove
from fleet_agent.host.logins import Login
from fleet_agent.host.machine_lock import hold_machine
from fleet_agent.host.reservations import job_lease
from fleet_agent.libraries.identities import Libraries
from fleet_agent.logs import job_log
from fleet_agent.running_job import RunningJob
from fleet_agent.server.seats import Seats, cancel_with_login, without_lock
from fleet_agent.server.spool import Spool, read_spool
from fleet_agent.trials.groups.member import MemberTrial
from fleet_agent.trials.rounds import RoundRunner
from fleet_proto.errors import FleetError
from fleet_proto.schema.agent_pb2 import Began, Environment, Event, Finished, Job, JobName, Recipe, Waiting


class Jobs:
    def __init__(self, folders: Folders) -> None:
        self._folders = folders
        self._libraries = Libraries(folders)
        self.setups = Setups()
        self.seats = Seats()
        self._guards: set[asyncio.Future[None]] = set()
        self._activations = Activations()
        # A job is identified by the path of its spool.
        self._spools: dict[Path, Spool] = {}
        self._tasks: dict[Path, asyncio.Future[None]] = {}
        self._cancelled: set[Path] = set()
        self._errands: dict[Path, Errands] = {}

    @property
    def running(self) -> bool:
        return bool(self._tasks)

    def _path(self, name: JobName) -> Path:
        return self._folders.run(name.run) / "events" / plain_name(name.job)

    def start(self, job: Job, login: Login, is_logged_in: Callable[[], bool]) -> None:
        path = self._path(job.name)
        if path not in self._spools and not path.exists():
            self._spools[path] = Spool(path)
            self._tasks[path] = asyncio.ensure_future(self._run(job, login, path))
            if any(trial.HasField("client") for trial in job.round.trials):
                self._errands[path] = Errands()
            if job.round.HasField("seat") or path in self._errands:
                guard = cancel_with_login(self._tasks[path], is_logged_in, lambda: self.cancel(job.name))
                self._guards = {asyncio.ensure_future(guard), *(each for each in self._guards if not each.done())}

    def errands_of(self, name: JobName) -> Errands:
        if self._path(name) not in self._errands:
            raise FleetError("the server's job has ended", "`fleet logs` may say why")
        return self._errands[self._path(name)]

    async def watch(self, name: JobName, after: int) -> AsyncIterator[Event]:
        path = self._path(name)
        if path in self._spools:
            async for event in self._spools[path].follow(after):
                yield event
            return
        # This process does not run the job. If the spool has no end, the agent that ran the job died.
        for event in read_spool(path):
            if event.number > after:
                after = event.number
                yield event
            if event.HasField("finished"):
                return
        yield Event(number=after + 1, time=time.time(), finished=Finished(outcome=Finished.OUTCOME_LOST))

    async def cancel(self, name: JobName) -> None:
        path = self._path(name)
        await asyncio.sleep(0)  # Let a new task start: one that is cancelled before that cannot report its end.
        task = self._tasks.get(path)
        if task:
            # A second cancellation would cut the clean-up short.
            if path not in self._cancelled:
                self._cancelled.add(path)
                task.cancel()
            await asyncio.wait([task])

    async def abandon(self) -> None:
        """Ends all jobs because the agent is exiting. They count as lost, so their coordinators run them again."""
        tasks = list(self._tasks.items())
        for path, task in tasks:
            if path not in self._cancelled:
                task.cancel()
        if tasks:
            await asyncio.wait([task for _, task in tasks])

    def release(self, run: str) -> None:
        folder = self._folders.run(run)
        if not any(folder in path.parents for path in self._tasks):
            self._spools = {path: spool for path, spool in self._spools.items() if folder not in path.parents}
            self.setups.forget(run)
            self._activations.forget(run)
            remove(folder)

    async def _run(self, job: Job, login: Login, path: Path) -> None:
        spool, errands = self._spools[path], self._errands.get(path)
        job_log.set(lambda line: spool.add(Event(log=line)))
        finished = Finished(outcome=Finished.OUTCOME_COMPLETE)
        began = None
        try:
            # An environment that is already built needs no wait for the machine.
            if not (job.HasField("build") and venvs.is_built(self._folders, job.build)):
                machine = hold_machine(lambda ahead: spool.add(Event(waiting=Waiting(ahead=ahead))))
                async with without_lock() if job.round.seat.shares_lock else machine as lock:
                    spool.add(Event(began=Began()))
                    if errands:
                        await errands.is_open.wait()
                    began = time.monotonic()
                    with leases.Lease(self._folders.leases, job_lease(job.name.run)):
                        await self._work(RunningJob(job, self._folders, lock, spool.add, errands), login)
        except asyncio.CancelledError:
            finished.outcome = Finished.OUTCOME_CANCELLED if path in self._cancelled else Finished.OUTCOME_LOST
        except BuildInterrupted:
            finished.outcome = Finished.OUTCOME_LOST
        except Exception as error:
            finished.outcome = Finished.OUTCOME_FAILED
            finished.problem.CopyFrom(as_fleet_error(error, self._folders).problem)
        finished.seconds = 0 if began is None else time.monotonic() - began
        spool.add(Event(finished=finished))
        del self._tasks[path]
        if errands:
            self._errands.pop(path).outgoing.put_nowait(None)
        self._cancelled.discard(path)
        if spool.on_disk:
            del self._spools[path]

    async def _work(self, job: RunningJob, login: Login) -> None:
        """Does what the job's kind asks for. A new kind of job gets a branch here."""
        request = job.request

        async def after_setup(environment: Environment) -> Login:
            return await self.setups.apply(environment.setup, login, request.name.run, request.salt, job.lock)

        async def after_activation(recipe: Recipe) -> Login:
            return await self._activations.apply(job, recipe, await after_setup(recipe.environment))

        if request.HasField("build"):
            await venvs.build(job.folders, request.build, await after_setup(request.build), job.lock, request.name.run)
        elif request.HasField("wheel"):
            environment = request.wheel.recipe.environment
            prepared = await after_setup(environment)
            # The activation chooses the compilers, which decide whether an earlier wheel will do.
            if environment.activates:
                await venvs.build(job.folders, environment, prepared, job.lock, request.name.run)
            await WheelBuilder(job, await after_activation(build_recipe(request.wheel, prepared))).run()
        elif request.round.HasField("seat"):
            with self.seats.taken(request) as links:
                for trial, peers in zip(request.round.trials, links):
                    await MemberTrial(job, trial, peers).run(await after_activation(trial.recipe), self._libraries)
        else:
            await RoundRunner(job, after_activation, self._libraries).run()
