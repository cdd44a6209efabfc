"""Runs the jobs of one plan on its host, and adds their events to the plan's evidence."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

from fleet_coordinator.context import RunContext
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.hosts.agent import Agent, Gate
from fleet_coordinator.hosts.jobs import follow_job, with_secrets
from fleet_coordinator.hosts.shipping import ship
from fleet_coordinator.logs import log
from fleet_coordinator.progress import Failed, HybridSkipped, Step, Working
from fleet_coordinator.wording.names import cell_name, full_name, listed
from fleet_deploy.deployer import is_local
from fleet_proto.errors import FleetError, HostError
from fleet_proto.schema.agent_pb2 import Event, Finished, Job, JobName
from fleet_proto.schema.records_pb2 import JobRecord

MAX_LOSSES_PER_JOB = 4


class _NodeChanged(Exception):
    """After a lost link, the scheduler allocated another node, so the plan's files must be shipped and built again."""


class PlanJobs:
    def __init__(self, context: RunContext, agent: Agent, evidence: PlanEvidence) -> None:
        self._context = context
        self._agent = agent
        self._evidence = evidence
        self._plan = evidence.plan
        self._report = context.progress.report
        # The folder of the machine that has the plan's files and environments, once one has.
        self._folder = ""
        self._shares_this_machine = is_on_coordinator(agent)

    @property
    def _can_alternate(self) -> bool:
        """Stopping a process tree takes /proc."""
        return self._agent.welcome.facts.system == "Linux"

    @property
    def _takes_turns(self) -> bool:
        """Whether its jobs wait for those of other hosts on the same machine. A pool's hosts work side by side."""
        return self._plan.among_others or self._plan.HasField("experiment")

    async def _follow_unfinished(self) -> None:
        for record in self._evidence.unfinished_jobs():
            await self._follow(record, None)

    async def _cancel(self, record: JobRecord) -> None:
        name = JobName(run=self._agent.run, job=record.id)
        await self._agent.call(lambda link: link.stub.Cancel(name))

    async def _when_built(self, work: Callable[[], Awaitable[None]]) -> None:
        """Ships and builds what the machine lacks, and does the work. On another machine, starts again."""
        while True:
            with contextlib.suppress(_NodeChanged):
                if self._folder != self._agent.welcome.folder:
                    self._folder = self._agent.welcome.folder
                    await self._ship_and_build()
                return await work()
            self._folder = ""

    async def _ship_and_build(self) -> None:
        await ship(self._context, self._agent, [cell.cell for cell in self._evidence.alive()])
        for key in dict.fromkeys(cell.cell.recipe.environment.key for cell in self._evidence.alive()):
            await self._build([cell for cell in self._evidence.alive() if cell.cell.recipe.environment.key == key])

    async def _build(self, cells: list[CellEvidence]) -> None:
        environment = with_secrets(cells[0].cell.recipe, self._context.secrets).environment
        record = JobRecord(cells=[cell.cell.id for cell in cells])
        try:
            await self._run_job(record, lambda: Job(build=environment))
        except HostError:
            raise
        except FleetError as error:
            for cell in cells:
                cell.problem = error.problem
                self._context.recorder.cell_failed(self._plan.number, cell.cell.id, error.problem)
                self._report_failure(cell, error)

    async def _run_job(self, record: JobRecord, make: Callable[[], Job]) -> None:
        """Runs a job, and raises its error if it fails. A job that the agent lost is run again under a new id."""
        for _ in range(MAX_LOSSES_PER_JOB):
            self._check_same_node()
            self._number(record)
            self._context.recorder.job(record)
            self._evidence.add_job(record)
            finished = await self._follow(record, make())
            if finished.outcome == Finished.OUTCOME_COMPLETE:
                return
            self._check_same_node()
            if finished.outcome == Finished.OUTCOME_FAILED:
                raise FleetError.from_problem(finished.problem)
            log.warning("job lost", host=self._agent.name, job=record.id)
        raise HostError(
            f"the agent or its host went down {MAX_LOSSES_PER_JOB} times in one step",
            "look for the cause in the host's system log",
        )

    def _number(self, record: JobRecord) -> None:
        record.plan, record.id = self._plan.number, f"{self._plan.number}.{len(self._evidence.jobs) + 1}"
        record.attempt = self._evidence.attempts(record) + 1

    def _check_same_node(self) -> None:
        if self._agent.welcome.folder != self._folder:
            raise _NodeChanged

    async def _follow(self, record: JobRecord, job: Job | None, beside: Gate = contextlib.nullcontext) -> Finished:
        """`beside` is entered last, just before the job asks for its machine."""

        def on_event(event: Event) -> None:
            self._evidence.add(record, event)
            self._report_job(record, event)

        measures_here = record.purpose and self._shares_this_machine
        gate = self._context.measurement_lock.measuring if measures_here else contextlib.nullcontext

        @contextlib.asynccontextmanager
        async def in_turn() -> AsyncIterator[None]:
            # A group takes one turn for all of its members' rounds.
            takes_turns = self._takes_turns and not (job and job.round.HasField("seat"))
            boot_id = self._agent.welcome.facts.boot_id if takes_turns else ""
            async with self._context.machine_turns.turn(boot_id), gate(), beside():
                yield

        try:
            return await follow_job(self._context, self._agent, record.id, job, on_event, in_turn)
        finally:
            self._agent.wait_clock.stop()

    def _report_job(self, record: JobRecord, event: Event) -> None:
        if event.HasField("waiting"):
            self._agent.wait_clock.waiting(event.waiting.ahead)
            return
        self._agent.wait_clock.stop()
        if event.HasField("began") and not record.purpose:  # A build has no purpose.
            names = [cell_name(self._evidence.cells[cell].cell) for cell in record.cells]
            self._report(Working(self._agent.name, Step.BUILDING, listed(names, 2)))
        else:
            self._report_event(record, event)

    def _report_event(self, record: JobRecord, event: Event) -> None:
        """A subclass reports the progress of its own jobs."""

    def _report_failure(self, cell: CellEvidence, error: FleetError) -> None:
        if cell.cell.id == self._plan.experiment.hybrid:
            self._report(HybridSkipped(self._agent.name, cell_name(cell.cell), error))
        else:
            self._report(Failed(full_name(cell.cell), error))


def is_on_coordinator(agent: Agent) -> bool:
    return is_local(agent.host) or agent.welcome.facts.boot_id == _own_boot_id()


def _own_boot_id() -> str | None:
    path = Path("/proc/sys/kernel/random/boot_id")
    return path.read_text().strip() if path.exists() else None
