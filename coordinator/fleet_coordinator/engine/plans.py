"""Takes one plan through its steps on a host: ship, build, time in rounds, profile."""

import contextlib
import random
from collections.abc import Callable
from pathlib import Path

import structlog

from fleet_coordinator.analysis import pairs, verdicts
from fleet_coordinator.analysis.evidence import CellEvidence, PlanEvidence
from fleet_coordinator.analysis.names import cell_name, full_name, listed
from fleet_coordinator.engine.agent import Agent, HostLost
from fleet_coordinator.engine.jobs import run_job
from fleet_coordinator.engine.shipping import ship
from fleet_coordinator.engine.workbench import Workbench
from fleet_deploy.deployer import is_local
from fleet_proto.agent_pb2 import Event, Finished, Job, Recipe, Round, Trial
from fleet_proto.errors import FleetError
from fleet_proto.evidence_pb2 import PURPOSE_PROFILE, PURPOSE_TIMING, Purpose
from fleet_proto.records_pb2 import JobRecord
from fleet_proto.values import from_table, map_texts, to_table

_ATTEMPTS = 3

log = structlog.get_logger()


class PlanRunner:
    def __init__(self, bench: Workbench, agent: Agent, evidence: PlanEvidence) -> None:
        self._bench = bench
        self._agent = agent
        self._evidence = evidence
        self._plan = evidence.plan
        self._jobs = 0
        self._shares_this_machine = is_local(agent.host) or agent.welcome.facts.boot_id == _own_boot_id()

    async def run(self) -> None:
        recipes = [cell.cell.recipe for cell in self._alive()]
        await ship(self._bench, self._agent, (file for r in recipes for file in (*r.environment.wheels, *r.files)))
        for key in dict.fromkeys(recipe.environment.key for recipe in recipes):
            await self._build([cell for cell in self._alive() if cell.cell.recipe.environment.key == key])
        while cells := pairs.next_round(self._evidence):
            await self._round(PURPOSE_TIMING, cells)
        traceable = [
            cell.cell.id for cell in self._alive() if any("torch" in trial.frameworks for trial in cell.trials.values())
        ]
        if traceable and self._plan.measure.profile:
            await self._round(PURPOSE_PROFILE, traceable)

    def _alive(self) -> list[CellEvidence]:
        return [cell for cell in self._evidence.cells.values() if cell.problem is None]

    async def _build(self, cells: list[CellEvidence]) -> None:
        text = f"building the environment of {listed([cell_name(cell.cell) for cell in cells], 2)}"

        def show(event: Event) -> None:
            if event.HasField("began"):
                self._bench.progress.show(self._agent.name, text)

        record = JobRecord(cells=[cell.cell.id for cell in cells])
        finished = await self._job(record, lambda _: Job(build=cells[0].cell.recipe.environment), show)
        for cell in cells if finished.outcome == Finished.OUTCOME_FAILED else []:
            cell.problem = finished.problem
            self._bench.recorder.cell_failed(self._plan.number, cell.cell.id, finished.problem)
            self._bench.progress.error(full_name(cell.cell), FleetError.from_problem(finished.problem))

    async def _round(self, purpose: Purpose.ValueType, cells: list[str]) -> None:
        timing = purpose == PURPOSE_TIMING
        number = self._evidence.rounds + 1 if timing else 0
        goal = self._goal(number)

        def show(event: Event) -> None:
            if event.HasField("trial_began"):
                name = cell_name(self._evidence.cells[event.trial_began.cell].cell)
                if timing:
                    self._bench.progress.show(self._agent.name, f"measuring: {name}", number, goal, unit="round")
                else:
                    self._bench.progress.show(self._agent.name, f"tracing the ops of {name}")
            elif timing and event.result.HasField("failure"):
                name = full_name(self._evidence.cells[event.result.cell].cell)
                self._bench.progress.error(name, FleetError.from_problem(event.result.failure.problem))

        def job(record: JobRecord) -> Job:
            return Job(round=Round(trials=[self._trial(record, cell) for cell in record.cells]))

        record = JobRecord(purpose=purpose, round=number, cells=random.sample(cells, len(cells)))
        async with self._bench.quiet.measuring() if self._shares_this_machine else contextlib.nullcontext():
            finished = await self._job(record, job, show)
        if finished.outcome == Finished.OUTCOME_FAILED:
            raise FleetError.from_problem(finished.problem)

    def _goal(self, number: int) -> int:
        """The round after which the run may next end."""
        if not any(pair.primary for pair in self._plan.pairs):
            return self._plan.measure.rounds or pairs.LONE_TRIALS
        looks = verdicts.looks(pairs.error_of(self._evidence))
        return self._plan.measure.rounds or next((look for look in looks if look >= number), number)

    def _trial(self, record: JobRecord, cell: str) -> Trial:
        known = self._evidence.cells[cell]
        recipe = Recipe()
        recipe.CopyFrom(known.cell.recipe)
        self._reveal(recipe)
        return Trial(
            id=f"{record.id}.{cell[:8]}",
            cell=cell,
            purpose=record.purpose,
            recipe=recipe,
            timeout_seconds=self._plan.measure.timeout_seconds,
            map_process=known.process is None and record.purpose == PURPOSE_TIMING,
        )

    def _reveal(self, recipe: Recipe) -> None:
        """A plan holds placeholders, and only what goes to the agent holds the secrets themselves."""
        reveal = self._bench.secrets.reveal
        recipe.env.update({name: reveal(value) for name, value in recipe.env.items()})
        recipe.workload.params.CopyFrom(to_table(map_texts(from_table(recipe.workload.params), reveal)))

    async def _job(
        self, record: JobRecord, make: Callable[[JobRecord], Job], show: Callable[[Event], None]
    ) -> Finished:
        """Runs a job until it is complete or has failed. One that the agent lost is kept, and run again."""

        def on_event(event: Event) -> None:
            self._evidence.add(record, event)
            if event.HasField("waiting"):
                self._bench.progress.show(self._agent.name, "waiting: the machine is building or measuring for another")
            show(event)

        for attempt in range(1, _ATTEMPTS + 1):
            self._jobs += 1
            record.id, record.plan, record.attempt = f"{self._plan.number}.{self._jobs}", self._plan.number, attempt
            finished = await run_job(self._bench, self._agent, record, make(record), on_event)
            if finished.outcome in (Finished.OUTCOME_COMPLETE, Finished.OUTCOME_FAILED):
                return finished
            log.warning("job lost", host=self._agent.name, job=record.id)
        raise HostLost(
            f"the agent went down {_ATTEMPTS} times in one step", "look for the cause in the host's system log"
        )


def _own_boot_id() -> str | None:
    path = Path("/proc/sys/kernel/random/boot_id")
    return path.read_text().strip() if path.exists() else None
