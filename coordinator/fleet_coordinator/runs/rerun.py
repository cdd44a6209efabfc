"""`fleet rerun`: measures a stored run's plans again, on its own hosts or on others."""

import json
from collections.abc import Sequence
from copy import deepcopy
from functools import partial

from fleet_coordinator.analysis.statistics.comparisons import twin_key
from fleet_coordinator.catalogue.secret_recovery import check_known, recover_secrets, renewals
from fleet_coordinator.context import RunContext
from fleet_coordinator.errors import InputError
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.hosts.agent import Agent
from fleet_coordinator.planning.locking.reruns import adapt_cell
from fleet_coordinator.planning.plans import set_id
from fleet_coordinator.privacy.message_fields import change_texts
from fleet_coordinator.progress import Failed, Step, Working
from fleet_coordinator.runs.groups.reruns import GroupRepeater, repeated_groups
from fleet_coordinator.runs.load_hosts import move_load, repeated_load_host
from fleet_coordinator.runs.runner import OnePlanPerHost, is_locked, locked_cells
from fleet_coordinator.spec.load_hosts import check_own_clients
from fleet_coordinator.spec.pools import expand_hosts, host_of
from fleet_coordinator.wording.names import full_name, listed
from fleet_proto.privacy.secret_spans import PLACEHOLDER
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.evidence_pb2 import Problem
from fleet_proto.schema.records_pb2 import Plan, Run, SavedHost


def rerun_record(
    source: RunEvidence, hosts: Sequence[str], saved: dict[str, SavedHost], load_host: str | None = None
) -> Run:
    old = source.run
    locked = [plan.plan.host for plan in source.plans if locked_cells(plan.plan)]
    if not locked:
        raise InputError(f"run {old.id} locked no cell, so there is nothing to repeat", "use `fleet run` with its spec")
    own = [host for host in old.hosts if host in locked or source.hosts[host].problem]
    if old.is_pool:  # A member that was still queued at the end has locked nothing.
        without_cells = {plan.plan.host for plan in source.plans if not plan.cells}
        own = [host for host in old.hosts if host not in without_cells]
    # An imported run must not choose which hosts this user logs in to.
    members = {group.name: list(group.members) for group in old.host_groups}
    machines = [machine for host in own for machine in members.get(host) or [host]]
    unknown = [host for host in machines if old.is_imported and host != "local" and host_of(host) not in saved]
    if unknown and not hosts:
        raise InputError(
            f"run {old.id} was imported, and its host {listed(unknown, 3)} is not saved here",
            "choose hosts with --host",
        )
    chosen = expand_hosts(hosts, saved, old.is_pool) or own
    client = repeated_load_host(source, load_host, saved)
    check_own_clients({(host, client) for host in chosen})
    return Run(
        name=old.name,
        hosts=chosen,
        host_groups=repeated_groups(old, chosen, saved),
        baseline=old.baseline,
        spec_path="" if old.is_imported else old.spec_path,
        spec_text=old.spec_text,
        overrides=[*old.overrides, f"load.host={json.dumps(client)}"] if client else old.overrides,
        load_host=client,
        salt=old.salt,
        repeats=old.id,
        commit=old.commit if old.HasField("commit") else None,
        is_modified=old.is_modified,
        is_pool=old.is_pool,
    )


def _renewed(placeholders: dict[str, str], text: str, _field: str) -> str:
    return PLACEHOLDER.sub(lambda found: placeholders.get(found[0], found[0]), text)


def plans_with_secrets(source: RunEvidence, sets: Sequence[str], command: str) -> tuple[list[Plan], Secrets]:
    """Returns copies of the locked plans that use today's secrets, which may have changed or be another person's."""
    secrets = recover_secrets(source, sets)
    # A suite finds its suspects anew.
    plans = [deepcopy(plan.plan) for plan in source.all_plans if not plan.plan.family]
    for cell in locked_cells(*plans):
        change_texts(cell, partial(_renewed, renewals(cell, sets, secrets)))
        check_known(cell, secrets, source.run, command)
    return [plan for plan in plans if locked_cells(plan)], secrets


class Rerunner(OnePlanPerHost):
    def __init__(self, context: RunContext, plans: list[Plan]) -> None:
        super().__init__(context)
        self._sources = [plan for plan in plans if not plan.HasField("membership")]
        self._member_sources = [plan for plan in plans if plan.HasField("membership")]

    def _has_begun(self, host: str) -> bool:
        earlier = self._earlier_plans.get(host)
        return bool(earlier and (is_locked(earlier) or earlier.jobs))

    async def _work_on(self, host: SavedHost) -> None:
        if group := next((each for each in self._earlier.run.host_groups if each.name == host.name), None):
            repeater = GroupRepeater(self.context, self._earlier, group, self._plan_numbers)
            await repeater.repeat(self._member_sources, self._adapted, self.connect, self._reserved)
        else:
            await self._run_plan(host, self._has_begun(host.name), self._copy_plan)

    async def _copy_plan(self, agent: Agent, number: int) -> None:
        """Adapts a stored plan to this host, preferring one of the same architecture, and then of the same host."""
        if self._has_begun(agent.name):
            return
        arch = agent.welcome.facts.arch

        def distance(plan: Plan) -> tuple[bool, bool, bool]:
            lacks_cells = self._earlier.run.is_pool and len(locked_cells(plan)) < len(plan.cells)
            return plan.cells[0].arch != arch, lacks_cells, host_of(plan.host) != host_of(agent.name)

        source = min(self._sources, key=distance)
        self._recorder.plan(*await self._adapted(agent, number, source, self._sources))

    async def _adapted(
        self, agent: Agent, number: int, source: Plan, sources: Sequence[Plan]
    ) -> tuple[Plan, dict[str, Problem]]:
        plan, problems, ids = deepcopy(source), {}, {}
        run, arch = self._earlier.run, agent.welcome.facts.arch
        plan.number, plan.host, plan.among_others = number, agent.name, len(run.hosts) > 1 and not run.is_pool
        self.context.progress.report(Working(agent.name, Step.REUSING_LOCKS))
        for cell in plan.cells:
            twins = [other for each in sources for other in each.cells if twin_key(other) == twin_key(cell)]
            old, error = cell.id, None
            try:
                await adapt_cell(self.context, agent, cell, twins)
            except Exception as failure:
                error = self.context.to_cell_error(failure)
                cell.ClearField("recipe")
            cell.host, cell.arch = agent.name, arch
            if run.load_host:
                move_load(cell, run.load_host)
            set_id(cell)
            ids[old] = cell.id
            if error:
                problems[cell.id] = error.problem
                self.context.progress.report(Failed(full_name(cell), error))
        for pair in plan.pairs:
            pair.baseline, pair.candidate = ids[pair.baseline], ids[pair.candidate]
        return plan, problems
