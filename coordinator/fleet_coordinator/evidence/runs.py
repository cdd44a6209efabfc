"""What is known of a whole run: its hosts and its plans."""

from dataclasses import dataclass, field, replace

from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.members import by_leader, gather_files, member_host
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_proto.schema.agent_pb2 import Welcome
from fleet_proto.schema.evidence_pb2 import HostFacts, Problem
from fleet_proto.schema.records_pb2 import Cell, Run

# What `fleet export --anonymous` calls the machine that it runs on.
ANONYMOUS_MACHINE = "this-machine"


@dataclass
class HostEvidence:
    name: str
    # What the host's agent said about itself and its machine. None if the agent was never reached.
    welcome: Welcome | None = None
    problem: Problem | None = None
    # Its name in the run, if `name` is the one to show.
    stored_name: str = ""

    @property
    def is_local(self) -> bool:
        return (self.stored_name or self.name) == "local"


@dataclass
class RunEvidence:
    run: Run
    status: str
    started: float
    # None while the run is going on, or if its coordinator died.
    ended: float | None
    hosts: dict[str, HostEvidence]
    plans: list[PlanEvidence]
    # Only `fleet compare` sets these: the baseline run under its id, and the names of cells with no counterpart.
    other_runs: dict[str, "RunEvidence"] = field(default_factory=dict)
    unmatched: list[str] = field(default_factory=list)
    # How many wheels the hosts built for this run, not counting those that they had built before.
    builds: int = 0
    # The plans of all members of groups. Only that of a group's first member, which stands for it, is also in `plans`.
    member_plans: list[PlanEvidence] = field(default_factory=list)
    # By GROUP/MEMBER.
    member_hosts: dict[str, HostEvidence] = field(default_factory=dict)

    @property
    def cells(self) -> list[CellEvidence]:
        return [cell for plan in self.plans for cell in plan.cells.values()]

    @property
    def all_plans(self) -> list[PlanEvidence]:
        return list({plan.plan.number: plan for plan in (*self.member_plans, *self.plans)}.values())

    def set_members_apart(self) -> None:
        """Leaves each group as one host with one plan, which is all that most of the analysis needs to know."""
        groups = tuple(member_host(group.name, "") for group in self.run.host_groups)
        self.member_hosts = {name: host for name, host in self.hosts.items() if name.startswith(groups)}
        self.hosts = {name: host for name, host in self.hosts.items() if name not in self.member_hosts}
        self.member_plans = [plan for plan in self.plans if plan.plan.HasField("membership")]
        self.plans = [plan for plan in self.plans if not (plan.plan.membership.rank or plan.plan.membership.step)]
        for team in by_leader(self.member_plans):
            gather_files(team)

    def member_facts(self, group: str, member: str) -> HostFacts:
        host = self.member_hosts.get(member_host(group, member))
        return host.welcome.facts if host and host.welcome else HostFacts()

    @property
    def machine(self) -> str:
        """For an imported run, the name of the machine that it calls `local`. Empty if that is not known."""
        host = next((host for host in self.hosts.values() if host.is_local), None)
        name = host.welcome.facts.hostname[:64] if self.run.is_imported and host and host.welcome else ""
        return "anonymous" if name == ANONYMOUS_MACHINE else name

    def shown_name(self, host: str) -> str:
        """Names a host for the user, whose own machine an imported run's `local` is not."""
        return self.machine if host == "local" and self.machine and self.machine not in self.hosts else host

    def with_shown_names(self) -> dict[str, HostEvidence]:
        hosts = (replace(host, name=self.shown_name(name), stored_name=name) for name, host in self.hosts.items())
        return {host.name: host for host in hosts}

    def facts_of(self, cell: Cell) -> HostFacts:
        welcome = self.other_runs.get(cell.run, self).hosts[cell.host].welcome
        return welcome.facts if welcome else HostFacts()
