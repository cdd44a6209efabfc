"""Finds what differs among the members of a group."""

from collections.abc import Sequence
from dataclasses import dataclass

from fleet_coordinator.analysis.diagnosis.differences import Difference, DifferenceKind, find_differences
from fleet_coordinator.analysis.members.teams import MemberCell
from fleet_coordinator.wording.names import listed

# The order in which to tell them. Libraries come late, since one other package or system changes many.
_KINDS = ("cpu", "host", "gpu", "package", "variable", "setting", "threads", "kernel", "binding", "library")
_OF_LOGIN = ("HOME", "USER", "LOGNAME", "HOSTNAME")


@dataclass(frozen=True)
class MemberDifference:
    kind: DifferenceKind
    name: str
    # By the member's name. None where a member lacks the thing.
    values: dict[str, str | None]

    @property
    def holders(self) -> list[tuple[str | None, list[str]]]:
        """Each value with its members, the rarest first. Of equally rare ones, the first member's comes last."""
        found: dict[str | None, list[str]] = {}
        for member, value in self.values.items():
            found.setdefault(value, []).append(member)
        return sorted(found.items(), key=lambda item: -len(item[1]))[::-1]

    def __str__(self) -> str:
        values = (f"{value or 'absent'} on {listed(members, 3)}" for value, members in self.holders[:3])
        title = self.name if self.kind in ("host", "package", "variable", "library") else f"{self.kind} {self.name}"
        return f"{title} is {' but '.join(values)}"


def _follows_from_role(difference: Difference) -> bool:
    """Whether ranks would differ so even on one machine, as when only the first loads a library for its logging."""
    if difference.kind in ("library", "configuration"):
        return None in (difference.baseline, difference.candidate)
    if difference.kind == "variable":
        return difference.name in _OF_LOGIN
    return difference.kind == "threads" and difference.name != "asked"


def member_differences(members: Sequence[MemberCell]) -> list[MemberDifference]:
    first, *others = members
    found: dict[tuple[DifferenceKind, str], dict[str, str | None]] = {}
    for member in others:
        for each in find_differences(first.side, member.side):
            if not _follows_from_role(each):
                same: dict[str, str | None] = dict.fromkeys((other.name for other in members), each.baseline)
                found.setdefault((each.kind, each.name), same)[member.name] = each.candidate
    differences = (MemberDifference(kind, name, values) for (kind, name), values in found.items())
    return sorted(differences, key=lambda each: _KINDS.index(each.kind) if each.kind in _KINDS else len(_KINDS))
