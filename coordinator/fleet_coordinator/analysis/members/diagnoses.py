"""Diagnoses a group's gap on its late member, since the profiles of the others show only that they wait."""

from copy import deepcopy
from dataclasses import replace

from fleet_coordinator.analysis.diagnosis.diagnose import Diagnosis, diagnose
from fleet_coordinator.analysis.facts.side import Side
from fleet_coordinator.analysis.members.lateness import late_members
from fleet_coordinator.analysis.members.teams import Team, teams_of
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.runs import RunEvidence


def diagnose_on_late_member(evidence: RunEvidence, comparison: Comparison) -> Diagnosis:
    """Without a late member, the first one stands for its group."""
    if not (evidence.member_plans and comparison.is_diagnosed and comparison.shows_gap):
        return diagnose(evidence, comparison)
    teams = teams_of(evidence)
    baseline, candidate = (_team_of(teams, cell) for cell in comparison.sides)
    fast, slow = (baseline, candidate) if comparison.judgement.verdict == "slower" else (candidate, baseline)
    if not slow or not (late := late_members(slow)):
        return diagnose(evidence, comparison)
    member = min(late, key=lambda each: each.own).member
    is_same_group = bool(fast) and fast[0].membership.group_name == member.membership.group_name
    sides = [_standing_for(team, member.membership.rank) for team in ([fast, slow] if is_same_group else [slow])]
    found = diagnose(evidence, comparison, {side.evidence.cell.id: side for side in sides})
    return replace(found, late_member=member.title)


def _team_of(teams: list[Team], cell: CellEvidence) -> Team:
    return next((team for team in teams if team[0].known is cell), [])


def _standing_for(team: Team, rank: int) -> Side:
    """Returns a member's evidence under the name and id of its group's cell."""
    first, member = team[0], team[rank]
    cell = deepcopy(member.known.cell)
    cell.id, cell.host = first.known.cell.id, first.known.cell.host
    # Only the first member is asked for sources.
    has_same_code = (
        cell.lock.packages == first.known.cell.lock.packages and cell.recipe.files == first.side.recipe.files
    )
    known = replace(member.known, cell=cell, sources=first.known.sources if has_same_code else None, _readings={})
    return replace(member.side, evidence=known)
