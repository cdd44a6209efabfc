"""Prints how each member of a group spent its time, and what running the members in pairs has shown."""

from collections.abc import Iterator

from fleet_cli.render import units
from fleet_cli.render.text import dim, heading, styled, table
from fleet_cli.render.wording.members import only_theirs, search_sentence
from fleet_cli.render.wording.verdicts import interval_text
from fleet_coordinator.analysis.experiments.explanation import Explanation
from fleet_coordinator.analysis.facts.cpus import describe_cpu
from fleet_coordinator.analysis.members.lateness import collective_share, late_members, time_uses
from fleet_coordinator.analysis.members.pairings import MemberSearch
from fleet_coordinator.analysis.members.teams import teams_of
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.wording.names import full_name, listed
from fleet_coordinator.wording.units import counted

_MOST_ROWS = 8
_MOST_DIFFERENCES = 5


def _percent(share: float | None) -> str:
    return "" if share is None else f"{max(0, share):.0%}"


def member_blocks(result: Result, explanation: Explanation | None, whole: bool) -> Iterator[list[str]]:
    """Unless `whole`, a large group shows its late members and its first few."""
    for team in (team for team in teams_of(result.evidence) if team[0].known.trials):
        late, uses = {each.member.name for each in late_members(team)}, time_uses(team)
        shown = [each for place, each in enumerate(team) if whole or place < _MOST_ROWS or each.name in late]
        rows = [["", "", "working", "kept from a CPU", "waiting", "in collectives", ""]]
        for member in shown:
            use = uses.get(member.name)
            shares = [*((use.working, use.held_back, use.waiting) if use else [None] * 3), collective_share(member)]
            mark = styled("late", fg="red") if member.name in late else ""
            rows.append([member.title, dim(describe_cpu(member.side.facts)), *map(_percent, shares), mark])
        lines = [heading(f"Members of {full_name(team[0].known.cell)}"), *table(rows, right=range(2, 6), indent=2)]
        if len(shown) < len(team):
            lines.append(
                dim(f"  {counted(len(team) - len(shown), 'more member')}: fleet show {result.evidence.run.id}")
            )
        if late and not explanation and not result.evidence.run.is_imported:
            lines.append(f"  next   fleet explain {result.evidence.run.id}")
        yield lines
    yield from search_blocks(result, explanation)


def search_blocks(result: Result, explanation: Explanation | None) -> Iterator[list[str]]:
    for search in explanation.member_searches if explanation else ():
        lines = [heading(f"The members of {listed(search.groups)}, in pairs"), f"  {search_sentence(search)}"]
        for cause in search.causes:
            found = only_theirs(result, search, cause.name)[:_MOST_DIFFERENCES]
            lines += [f"  {difference}" for difference in found] or [
                f"  fleet sees nothing that only {cause.name} has."
            ]
        if search.status == "unfinished" and explanation:
            lines.append(f"  next   fleet resume {explanation.evidence.run.id}")
        yield [*lines, *table(pair_rows(search), right=(2,), indent=4, header=False)]


def pair_rows(search: MemberSearch) -> list[list[str]]:
    rows = []
    for pair in (pair for pair in search.pairs if pair.costs):
        figure = units.figure(pair.value or 0, pair.series, pair.cell.unit(pair.series))
        judgement = pair.against(search.fastest)
        verdict = [units.verdict(judgement, pair.series.is_memory), dim(interval_text(judgement))]
        names = [dim(f"step {pair.step}"), " with ".join(pair.members)]
        rows.append([*names, figure, *([dim("fastest"), ""] if pair is search.fastest else verdict)])
    return rows
