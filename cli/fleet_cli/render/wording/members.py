"""Says what a search for slow members has found."""

from fleet_coordinator.analysis.diagnosis.diagnose import Diagnosis
from fleet_coordinator.analysis.members.differences import MemberDifference, member_differences
from fleet_coordinator.analysis.members.pairings import MemberSearch, SlowMember
from fleet_coordinator.analysis.members.teams import teams_of
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.wording.units import factor


def late_text(diagnosis: Diagnosis) -> str:
    return f"{diagnosis.late_member}, for which the other members wait"


def _cause_sentence(cause: SlowMember) -> str:
    ratio = f"{factor(cause.judgement.ratio)}× " if cause.judgement.ratio else ""
    return (
        f"{cause.name} is a slow member: each of its pairs is slow, "
        f"and {cause.partner} is {ratio}slower with it than with {cause.replacement}."
    )


def search_sentence(search: MemberSearch) -> str:
    if (pair := search.failed_pair) and pair.cell.problem:
        names = " and ".join(pair.members)
        if pair.cell.problem.of_host:
            return f"I don't know: {names} cannot be paired. {pair.cell.problem.message}"
        return (
            f"I don't know: the job failed on {names} alone, and it may need all members. {pair.cell.problem.message}"
        )
    return {
        "proved": " ".join(map(_cause_sentence, search.causes)),
        "alike": "I don't know: all pairs are about equally fast, so no member stands out.",
        "unclear": "I don't know: the pairs differ, but no member is clearly slow with each of its partners.",
        "unfinished": "I don't know yet: not all pairs have been measured.",
    }[search.status]


def only_theirs(result: Result, search: MemberSearch, name: str) -> list[MemberDifference]:
    """Returns what a slow member has, and none of those that were not found slow."""
    cells = {candidate.cell for candidate in search.record.candidates}
    members = [member for team in teams_of(result.evidence) for member in team if member.known.cell.id in cells]
    innocent = set(search.members) - {cause.name for cause in search.causes}
    found = member_differences(members) if members else []
    return [each for each in found if all(each.values.get(other) != each.values.get(name) for other in innocent)]
