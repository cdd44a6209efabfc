"""The jobs of one member of a group."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Iterator

from fleet_coordinator.analysis.statistics import stopping
from fleet_coordinator.context import RunContext
from fleet_coordinator.engine.plans import PlanRunner, ShipTracers
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.members import member_title
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.hosts.agent import Agent
from fleet_proto.errors import FleetError, last_lines
from fleet_proto.schema.agent_pb2 import Cue, Event, Finished, Job, JobName, Meeting
from fleet_proto.schema.records_pb2 import JobRecord

_KEPT_LINES = 10


class MemberLost(Exception):
    """A member's link or job ended in mid-round."""

    def __init__(self, member: "Member") -> None:
        self.member = member


class Member(PlanRunner):
    def __init__(
        self,
        context: RunContext,
        agent: Agent,
        evidence: PlanEvidence,
        ship_tracers: ShipTracers,
        next_round: Callable[[PlanEvidence], list[str]] = stopping.next_round,
    ) -> None:
        super().__init__(context, agent, evidence, ship_tracers, next_round)
        self.agent, self.evidence, self.rank = agent, evidence, evidence.plan.membership.rank
        self.title = member_title(evidence.plan.membership)
        # The group holds the coordinator's measurement lock. Members that each waited for it could deadlock.
        self.is_on_coordinator, self._shares_this_machine = self._shares_this_machine, False
        # Of the present round: whether it holds the machine, how it ended, and its last output.
        self.began = asyncio.Event()
        self.finished = Finished()
        self._lines: deque[str] = deque(maxlen=_KEPT_LINES)
        self._job = JobName()

    @contextlib.contextmanager
    def naming(self) -> Iterator[None]:
        """Adds the member's name and its trial's last lines to an error."""
        try:
            yield
        except FleetError as error:
            named = FleetError.from_problem(error.problem)
            raise type(named)(f"{self.title}: {error.message}", error.hint, [*self._lines, *error.last_lines]) from None

    async def settle(self) -> None:
        """Ends any job that a broken round or an earlier coordinator has left, since it cannot go on alone."""
        with self.naming():
            for record in self._evidence.unfinished_jobs():
                await self._cancel(record)
                await self._follow(record, None)

    async def prepare(self) -> None:
        """Ships and builds what the machine lacks, and fetches the files that trials have left there."""
        with self.naming():
            await self._when_built(self._fetch_files)

    def start(self, record: JobRecord, job: Job) -> asyncio.Task[Finished]:
        self._number(record)
        self._context.recorder.job(record)
        self._evidence.add_job(record)
        self._job = JobName(run=self._agent.run, job=record.id)
        for trial in job.round.trials:
            trial.id = f"{record.id}.{trial.cell[:8]}"
        return asyncio.create_task(self._follow(record, job))

    def forget_round(self) -> None:
        self.began, self.finished = asyncio.Event(), Finished()

    async def reach(self, trial: int, stage: Meeting.Stage.ValueType) -> Meeting:
        """Waits until the member has reached a stage. If it has ended the trial instead, returns that ending."""
        cue = Cue(name=self._job, trial=trial, meeting=Meeting(stage=stage))
        try:
            return await self._agent.call(lambda link: link.stub.AwaitStage(cue), reconnect=False)
        except FleetError:
            raise MemberLost(self) from None

    async def cue(self, trial: int, meeting: Meeting) -> None:
        cue = Cue(name=self._job, trial=trial, meeting=meeting)
        try:
            await self._agent.call(lambda link: link.stub.GiveCue(cue), reconnect=False)
        except FleetError:
            raise MemberLost(self) from None

    def _report_job(self, record: JobRecord, event: Event) -> None:
        if record.id == self._job.job and event.HasField("began"):
            self.began.set()
        elif record.id == self._job.job and event.HasField("finished"):
            self.finished = event.finished
        elif event.HasField("output"):
            self._lines.extend(last_lines(event.output.text, _KEPT_LINES))
        elif event.HasField("trial_began") or event.HasField("result"):
            self._lines.clear()
        if not (self.rank and record.purpose) or event.HasField("waiting") or event.HasField("began"):
            super()._report_job(record, event)

    def _report_failure(self, cell: CellEvidence, error: FleetError) -> None:
        """The first member reports for the group."""
        if not self.rank:
            super()._report_failure(cell, error)
