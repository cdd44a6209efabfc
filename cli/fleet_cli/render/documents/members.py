"""The parts of a run's JSON document that are about groups and their members."""

from fleet_cli.render.documents.diagnoses import observed_fields
from fleet_cli.render.documents.encoding import Document
from fleet_cli.render.wording.members import only_theirs, search_sentence
from fleet_coordinator.analysis.experiments.explanation import Explanation
from fleet_coordinator.analysis.facts.cpus import cpu_name
from fleet_coordinator.analysis.members.differences import MemberDifference, member_differences
from fleet_coordinator.analysis.members.lateness import TimeUse, collective_share, late_members, time_uses
from fleet_coordinator.analysis.members.pairings import MemberSearch, SlowMember
from fleet_coordinator.analysis.members.teams import MemberCell, Team, teams_of
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_proto.values import from_table


def group_fields(result: Result, explanation: Explanation | None) -> list[Document]:
    teams, groups = teams_of(result.evidence), []
    for group in result.evidence.run.host_groups:
        own = [team for team in teams if team[0].membership.group_name == group.name]
        search = _search_of(explanation, group.name)
        groups.append(
            {
                "group": group.name,
                "members": [member.name for member in own[0]] if own else list(group.members),
                "cells": [_team(team) for team in own],
                "causes": _causes(result, explanation, group.name),
                "explanation": _search(search) if search else None,
            }
        )
    return groups


def with_host_causes(
    fields: Document, comparison: Comparison, explanation: Explanation | None, result: Result
) -> Document:
    """Adds the slow members of a comparison's slower group to its causes."""
    if comparison.kind != "host" or not comparison.shows_gap:
        return fields
    slow = comparison.candidate if comparison.judgement.verdict == "slower" else comparison.baseline
    return fields | {"causes": [*fields["causes"], *_causes(result, explanation, slow.cell.host)]}


def _search_of(explanation: Explanation | None, group: str) -> MemberSearch | None:
    return next((each for each in (explanation.member_searches if explanation else ()) if group in each.groups), None)


def _causes(result: Result, explanation: Explanation | None, group: str) -> list[Document]:
    seats = (plan.plan.membership for plan in result.evidence.member_plans)
    members = {seat.member for seat in seats if seat.group_name == group}
    searches = explanation.member_searches if explanation else []
    return [_cause(result, search, cause) for search in searches for cause in search.causes if cause.name in members]


def _cause(result: Result, search: MemberSearch, cause: SlowMember) -> Document:
    judgement = cause.judgement
    return {
        "kind": "host",
        "name": cause.name,
        "from": cause.replacement,
        "to": cause.name,
        "partner": cause.partner,
        "ratio": judgement.ratio,
        "interval": list(judgement.interval) if judgement.interval else None,
        "differences": [_difference(each) for each in only_theirs(result, search, cause.name)],
    }


def _search(search: MemberSearch) -> Document:
    pairs = [
        {
            "step": pair.step,
            "members": pair.members,
            "trials": len(pair.cell.trials),
            "value": pair.value,
            "verdict": pair.against(search.fastest).verdict,
            "ratio": pair.against(search.fastest).ratio,
        }
        for pair in search.pairs
    ]
    return {"outcome": search.status, "answer": search_sentence(search), "metric": search.record.series, "pairs": pairs}


def _difference(difference: MemberDifference) -> Document:
    return {"kind": difference.kind, "name": difference.name, "values": difference.values}


def _team(team: Team) -> Document:
    cell, uses = team[0].known.cell, time_uses(team)
    return {
        "variant": cell.variant,
        "matrix": from_table(cell.matrix),
        "late": [late.member.name for late in late_members(team)],
        "differences": [_difference(each) for each in member_differences(team)],
        "members": [_member(member, uses.get(member.name)) for member in team],
    }


def _member(member: MemberCell, use: TimeUse | None) -> Document:
    facts = member.side.facts
    return {
        "host": member.name,
        "node_rank": member.membership.rank,
        "ranks": member.ranks,
        "arch": facts.arch or None,
        "cpu": cpu_name(facts),
        "trials": len(member.known.trials),
        "working": use.working if use else None,
        "held_back": use.held_back if use else None,
        "waiting": use.waiting if use else None,
        "in_collectives": collective_share(member),
        "packages": {name: package.version for name, package in member.side.packages.items()},
        **observed_fields(member.known),
    }
