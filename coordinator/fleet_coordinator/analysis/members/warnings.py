"""Warns of members that differ, and of those that the rest of their group waits for."""

from collections.abc import Iterator

from fleet_coordinator.analysis.members.differences import member_differences
from fleet_coordinator.analysis.members.lateness import Lateness, TimeUse, late_members, time_uses
from fleet_coordinator.analysis.members.teams import teams_of
from fleet_coordinator.analysis.warnings import Warning
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.wording.names import full_name

_MOST_DIFFERENCES = 4


def member_warnings(evidence: RunEvidence) -> Iterator[Warning]:
    for team in teams_of(evidence):
        first = team[0]
        for late in late_members(team):
            text = _late_text(late, time_uses(team).get(late.member.name))
            yield Warning("late-rank", f"{full_name(first.known.cell)}: {text}")
        if found := [*map(str, member_differences(team))] if first.known.trials else []:
            rest = len(found) - _MOST_DIFFERENCES
            told = "; ".join(found[:_MOST_DIFFERENCES]) + (f"; and {rest} more, which --json lists" if rest > 0 else "")
            yield Warning("different-members", f"the members of {first.membership.group_name} differ: {told}")


def _late_text(late: Lateness, use: TimeUse | None) -> str:
    waits = "is in collectives" if late.is_by_stacks else "waits"
    text = (
        f"{late.member.title} is late: it {waits} for {late.own:.0%} of the time, and the others for {late.others:.0%}"
    )
    if use and use.held_back > use.working:
        text += f". It is kept from a CPU for {use.held_back:.0%}"
    return text
