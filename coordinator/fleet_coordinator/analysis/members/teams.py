"""One cell of a group, as each of the members ran it."""

from dataclasses import dataclass

from fleet_coordinator.analysis.facts.side import Side
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.members import by_leader, member_title
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_proto.schema.records_pb2 import Membership


@dataclass(frozen=True)
class MemberCell:
    membership: Membership
    side: Side

    @property
    def name(self) -> str:
        return self.membership.member

    @property
    def known(self) -> CellEvidence:
        return self.side.evidence

    @property
    def ranks(self) -> list[int]:
        """The values of RANK in the member's processes."""
        return sorted({int(each.rank) for each in self.side.process.processes if each.rank.isdecimal()})

    @property
    def title(self) -> str:
        if not self.ranks:
            return member_title(self.membership)
        return f"{self.name} (rank{'s' if self.ranks[1:] else ''} {', '.join(map(str, self.ranks))})"


# In the order of the members' ranks.
Team = list[MemberCell]


def teams_of(evidence: RunEvidence) -> list[Team]:
    """Returns a team for each cell of each group."""
    teams = []
    for plans in by_leader(evidence.member_plans):
        seats = [plan.plan.membership for plan in plans]
        facts = [evidence.member_facts(seat.group_name, seat.member) for seat in seats]
        for twins in zip(*(plan.cells.values() for plan in plans), strict=False) if not seats[0].rank else ():
            parts = zip(seats, twins, facts, strict=True)
            teams.append([MemberCell(seat, Side(twin, own, seat.member)) for seat, twin, own in parts])
    return teams
