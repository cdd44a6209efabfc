"""Drives a rerun: a stored run's plans, on its own hosts or on others."""

import sqlite3
from collections.abc import Sequence
from functools import partial

from fleet_coordinator import __version__
from fleet_coordinator.analysis.result import conclude
from fleet_coordinator.analysis.statistics.comparisons import twin_key
from fleet_coordinator.catalogue.secret_recovery import check_known, recover_secrets, renewals
from fleet_coordinator.engine.plans import PlanRunner
from fleet_coordinator.errors import InputError
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.hosts.agent import Agent, reconnect_seconds
from fleet_coordinator.planning.locking.reruns import adapt_cell
from fleet_coordinator.planning.plans import set_id
from fleet_coordinator.privacy.message_fields import change_texts
from fleet_coordinator.progress import Progress
from fleet_coordinator.runs.driver import Driver
from fleet_coordinator.runs.runner import is_locked
from fleet_coordinator.spec.tags import expand_tags
from fleet_coordinator.store.recorder import Recorder
from fleet_coordinator.store.store import Store
from fleet_coordinator.wording.names import full_name, listed
from fleet_proto.errors import HostError
from fleet_proto.privacy.secret_places import PLACEHOLDER
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.records_pb2 import Plan, Run, SavedHost


def repeating_run(source: RunEvidence, hosts: Sequence[str], saved: dict[str, SavedHost]) -> Run:
    old = source.run
    locked = [plan.plan.host for plan in source.plans if any(cell.HasField("recipe") for cell in plan.plan.cells)]
    if not locked:
        raise InputError(f"run {old.id} locked no cell, so there is nothing to repeat", "use `fleet run` with its spec")
    own = [host for host in old.hosts if host in locked or source.hosts[host].problem]
    # An archive must not choose where this user logs in.
    unknown = [host for host in own if old.is_imported and host != "local" and host not in saved]
    if unknown and not hosts:
        raise InputError(
            f"run {old.id} was imported, and its host {listed(unknown, 3)} is not saved here",
            "choose hosts with --host",
        )
    return Run(
        name=old.name,
        hosts=expand_tags(hosts, saved) or own,
        baseline=old.baseline,
        spec_path="" if old.is_imported else old.spec_path,
        spec_text=old.spec_text,
        overrides=old.overrides,
        fleet_version=__version__,
        salt=old.salt,
        is_masked=True,
        repeats=old.id,
    )


def _renewed(placeholders: dict[str, str], text: str, _field: str) -> str:
    return PLACEHOLDER.sub(lambda found: placeholders.get(found[0], found[0]), text)


def plans_with_secrets(source: RunEvidence, sets: Sequence[str], command: str) -> tuple[list[Plan], Secrets]:
    """A secret may have another value by now, or be another person's."""
    secrets, plans = (
        recover_secrets(source, sets),
        [Plan.FromString(plan.plan.SerializeToString()) for plan in source.plans],
    )
    for cell in (cell for plan in plans for cell in plan.cells if cell.HasField("recipe")):
        change_texts(cell, partial(_renewed, renewals(cell, sets, secrets)))
        check_known(cell, secrets, source.run, command)
    return [plan for plan in plans if any(cell.HasField("recipe") for cell in plan.cells)], secrets


class Repeater(Driver):
    def __init__(
        self, store: Store, recorder: Recorder, plans: list[Plan], secrets: Secrets, progress: Progress
    ) -> None:
        super().__init__(store, recorder, secrets, progress)
        self._sources = plans

    @classmethod
    def for_new_run(cls, run: Run, plans: list[Plan], store: Store, secrets: Secrets, progress: Progress) -> "Repeater":
        reconnect_seconds()
        return cls(store, store.begin_run(run), plans, secrets, progress)

    def _status(self) -> str:
        return "partial" if conclude(self._store.load(self.id)).failed else "complete"

    async def _work_on(self, host: SavedHost) -> None:
        number, before = list(self._earlier.run.hosts).index(host.name) + 1, self._earlier.hosts[host.name].welcome
        earlier = next((plan for plan in self._earlier.plans if plan.plan.host == host.name), None)
        is_begun = earlier and (is_locked(earlier) or earlier.jobs)
        async with (
            self._reached(host, before.facts if before and is_begun else None) as agent,
            self._reserved(agent, number),
        ):
            if not is_begun:
                await self._plan(agent, number)
            await PlanRunner(self.context, agent, self._store.load_plan(self.id, number)).run()

    async def _plan(self, agent: Agent, number: int) -> None:
        """That of the host of this name, or else of the first one of this architecture, or else of the first."""
        arch = agent.welcome.facts.arch
        source = min(self._sources, key=lambda plan: (plan.cells[0].arch != arch, plan.host != agent.name))
        plan, problems, ids = Plan.FromString(source.SerializeToString()), {}, {}
        plan.number, plan.host, plan.among_others = number, agent.name, len(self._earlier.run.hosts) > 1
        self.context.progress.show(agent.name, "taking up the stored packages")
        for cell in plan.cells:
            twins = [other for each in self._sources for other in each.cells if twin_key(other) == twin_key(cell)]
            old, error = cell.id, None
            try:
                await adapt_cell(self.context, agent, cell, twins)
            except (HostError, sqlite3.Error):
                raise
            except Exception as failure:
                error = self.context.to_user_error(failure)
                cell.ClearField("recipe")
            cell.host, cell.arch = agent.name, arch
            set_id(cell)
            ids[old] = cell.id
            if error:
                problems[cell.id] = error.problem
                self.context.progress.error(full_name(cell), error)
        for pair in plan.pairs:
            pair.baseline, pair.candidate = ids[pair.baseline], ids[pair.candidate]
        self._recorder.plan(plan, problems)
