"""Chooses the members that `fleet explain` runs in pairs, and the cell that they run."""

from fleet_coordinator.analysis.members.lateness import late_members
from fleet_coordinator.analysis.members.pairings import FEWEST_MEMBERS
from fleet_coordinator.analysis.members.teams import Team, teams_of
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.analysis.statistics.comparisons import twin_key
from fleet_proto.schema.records_pb2 import Pairing
from fleet_proto.series import SeriesName


def _is_suspect(result: Result, team: Team) -> bool:
    """A gap between variants alone is no reason to doubt the members."""
    across = (each for each in result.comparisons if each.kind == "host" and each.shows_gap)
    has_gap = any(team[0].known.cell.id in each.cell_ids for each in across)
    return has_gap or bool(late_members(team)) or not any(each.shows_gap for each in result.primary)


def _work_of(team: Team) -> object:
    """Members of two groups can be paired if this is equal."""
    cell = team[0].known.cell
    archs = {member.known.cell.arch for member in team}
    return twin_key(cell), archs, cell.recipe.program, list(cell.recipe.files), list(cell.recipe.metrics)


def _pools(result: Result) -> list[list[Team]]:
    """Returns, for each search, one cell of each group that takes part."""
    teams = [team for team in teams_of(result.evidence) if team[0].known.trials and not team[0].known.problem]
    pools: list[list[Team]] = []
    taken: set[str] = set()
    for team in sorted((each for each in teams if _is_suspect(result, each)), key=lambda each: not late_members(each)):
        if team[0].membership.group_name not in taken:
            free = (each for each in teams if each[0].membership.group_name not in taken and each is not team)
            pools.append([team, *(each for each in free if _work_of(each) == _work_of(team))])
            taken |= {each[0].membership.group_name for each in pools[-1]}
    return pools


def _pairing(pool: list[Team], metric: SeriesName | None) -> Pairing:
    pairing = Pairing(series=str(metric or pool[0][0].known.main_series))
    for member in (member for team in pool for member in team):
        if all(member.name != each.member for each in pairing.candidates):
            pairing.candidates.add(
                group_name=member.membership.group_name, member=member.name, cell=member.known.cell.id
            )
    return pairing


def pairings_for(result: Result, metric: SeriesName | None) -> tuple[list[Pairing], list[str]]:
    """Returns the searches to make, and a sentence for each group that cannot have one."""
    wanted = [_pairing(pool, metric) for pool in _pools(result) if not metric or metric in pool[0][0].known.series]
    obstacles = [
        f"I don't know whether a member of {each.candidates[0].group_name} is slow: two members cannot be paired anew. "
        "Run it with a third member, or beside another group of the same architecture."
        for each in wanted
        if len(each.candidates) < FEWEST_MEMBERS
    ]
    return [each for each in wanted if len(each.candidates) >= FEWEST_MEMBERS], obstacles
