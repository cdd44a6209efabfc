"""What is known of a whole run: its hosts and its plans."""

from dataclasses import dataclass, field

from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_proto.schema.agent_pb2 import Welcome
from fleet_proto.schema.evidence_pb2 import (
    HostFacts,
    Problem,
)
from fleet_proto.schema.records_pb2 import Cell, Run


@dataclass
class HostEvidence:
    name: str
    # None if its agent was never reached.
    welcome: Welcome | None = None
    problem: Problem | None = None


@dataclass
class RunEvidence:
    run: Run
    status: str
    started: float
    # None while it runs, or if its coordinator died.
    ended: float | None
    hosts: dict[str, HostEvidence]
    plans: list[PlanEvidence]
    # In a comparison of runs: the other one by its id, and the names of the cells that have no counterpart.
    other_runs: dict[str, "RunEvidence"] = field(default_factory=dict)
    unmatched: list[str] = field(default_factory=list)

    def facts_of(self, cell: Cell) -> HostFacts:
        welcome = self.other_runs.get(cell.run, self).hosts[cell.host].welcome
        return welcome.facts if welcome else HostFacts()
