"""What is known of a whole run: its hosts and its plans."""

from dataclasses import dataclass, field

from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_proto.schema.agent_pb2 import Welcome
from fleet_proto.schema.evidence_pb2 import HostFacts, Problem
from fleet_proto.schema.records_pb2 import Cell, Run


@dataclass
class HostEvidence:
    name: str
    # What the host's agent said about itself and its machine. None if the agent was never reached.
    welcome: Welcome | None = None
    problem: Problem | None = None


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

    @property
    def cells(self) -> list[CellEvidence]:
        return [cell for plan in self.plans for cell in plan.cells.values()]

    def facts_of(self, cell: Cell) -> HostFacts:
        welcome = self.other_runs.get(cell.run, self).hosts[cell.host].welcome
        return welcome.facts if welcome else HostFacts()
