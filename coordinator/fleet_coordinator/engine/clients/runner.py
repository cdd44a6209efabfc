"""Runs a plan as any other, with the hosts that its cells' `load.host` names at hand for each round."""

import contextlib
from collections.abc import Callable, Sequence

from fleet_coordinator.analysis.statistics import stopping
from fleet_coordinator.context import RunContext
from fleet_coordinator.engine.clients.relay import Client, Relay, RoundBroken
from fleet_coordinator.engine.jobs import MAX_LOSSES_PER_JOB, is_on_coordinator
from fleet_coordinator.engine.plans import PlanRunner, ShipTracers
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.hosts.agent import Agent, Gate
from fleet_coordinator.hosts.load_hosts import LoadHosts
from fleet_coordinator.logs import log
from fleet_proto.errors import HostError
from fleet_proto.schema.agent_pb2 import Event, Finished, Job, Recipe
from fleet_proto.schema.records_pb2 import JobRecord


class RunnerWithClients(PlanRunner):
    def __init__(
        self,
        context: RunContext,
        agent: Agent,
        evidence: PlanEvidence,
        ship_tracers: ShipTracers,
        load_hosts: LoadHosts,
        next_round: Callable[[PlanEvidence], list[str]] = stopping.next_round,
    ) -> None:
        super().__init__(context, agent, evidence, ship_tracers, next_round)
        self._load_hosts = load_hosts
        self._addresses: dict[str, str] = {}
        self._losses = 0
        # Of the last job that had clients.
        self._relay: Relay | None = None
        self._finished = Finished()

    async def _ship_and_build(self) -> None:
        """A client that cannot be had fails the host before its environments are built."""
        await self._clients_of([known.cell.recipe for known in self._evidence.alive()])
        await super()._ship_and_build()

    async def _clients_of(self, recipes: Sequence[Recipe]) -> dict[str, Client]:
        """Leaves out the names that stand for the server's own host. Two names for one other host share a client."""
        bodies = [file for recipe in recipes for file in recipe.files if file.path == recipe.load.body]
        clients: dict[str, Client] = {}
        for name in sorted({recipe.load.host for recipe in recipes} - {"", self._agent.name}):
            agent = await self._load_hosts.agent(name)
            client = Client(agent, await self._load_hosts.prepare(agent, bodies))
            # Only now, since a scheduler may have given a lost host another node.
            if agent.welcome.network_id != self._agent.welcome.network_id:
                twins = (each for each in clients.values() if each.agent.welcome.lock_id == agent.welcome.lock_id)
                clients[name] = next(twins, client)
                self._shares_this_machine |= is_on_coordinator(agent)
        return clients

    async def _follow_unfinished(self) -> None:
        """A round that an earlier coordinator has left cannot go on without its clients."""
        for record in self._evidence.unfinished_jobs():
            if record.purpose and any(self._evidence.cells[cell].cell.recipe.load.host for cell in record.cells):
                await self._cancel(record)
        await super()._follow_unfinished()

    async def _follow(self, record: JobRecord, job: Job | None, beside: Gate = contextlib.nullcontext) -> Finished:
        trials = [trial for trial in job.round.trials if not trial.wanted_sources] if job else []
        clients = await self._clients_of([trial.recipe for trial in trials])
        if not clients:
            return await super()._follow(record, job, beside)
        for trial in (trial for trial in trials if trial.recipe.load.host in clients):
            host = trial.recipe.load.host
            facts, own = clients[host].agent.welcome.facts, self._agent.welcome.facts
            trial.client.host, trial.client.cpu_quota = host, facts.cgroup_cpus
            trial.client.shares_kernel = facts.boot_id == own.boot_id
        self._relay, self._finished = Relay(self._agent, record.id, clients, self._addresses), Finished()
        with contextlib.suppress(RoundBroken):
            await super()._follow(record, job, self._relay.around_job)
        if self._finished.outcome in (Finished.OUTCOME_COMPLETE, Finished.OUTCOME_FAILED):
            self._losses = 0
        elif loss := self._relay.loss:
            self._losses += 1
            log.warning("client lost", host=self._agent.name, reason=loss.message)
            if self._losses == MAX_LOSSES_PER_JOB:
                raise HostError(f"{loss.message}, {self._losses} times in one round", loss.hint, loss.last_lines)
        return self._finished

    def _report_job(self, record: JobRecord, event: Event) -> None:
        if self._relay and event.HasField("began"):
            self._relay.server_began.set()
        elif event.HasField("finished"):
            self._finished = event.finished
        super()._report_job(record, event)
