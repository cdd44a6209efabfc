"""What two traces alone suggest, and the words that such rules share."""

from collections.abc import Sequence
from dataclasses import dataclass

from fleet_coordinator.analysis.kernels.gap import KernelGap
from fleet_coordinator.analysis.kernels.matches import Match, shapes_text
from fleet_coordinator.analysis.strengths import FindingKind
from fleet_coordinator.wording import units

Shared = Sequence[tuple[Match, float]]

# Of the largest share.
_NOTABLE = 0.02
# AMD's kernels have their whole configuration in their names.
_LONGEST_NAME = 100


@dataclass(frozen=True)
class Suspicion:
    """It becomes a finding as it is, or in a run, once it is tied to what differs."""

    kind: FindingKind
    summary: str
    evidence: list[str]
    advice: str
    share: float
    strength: float
    # Patterns for the variables and params that would do this.
    variables: str = ""
    params: str = ""
    # A size that is to blame, and the multiple that it should be.
    dimension: tuple[int, int] | None = None
    # The loaded libraries that choose these kernels.
    libraries: tuple[str, ...] = ()


def share_of(matches: Shared) -> float:
    return sum(share for _, share in matches)


def contrast(gap: KernelGap, what: str, fast: object, slow: object) -> str:
    return f"{what}: {slow} in {gap.slow.name}, {fast} in {gap.fast.name}"


def cost(gap: KernelGap, what: str, fast: float, slow: float, share: float) -> str:
    slow_text = f"{units.seconds(slow)} a {gap.unit}"
    return f"{contrast(gap, what, units.seconds(fast), slow_text)} ({share:.0%} of the gap)"


def subject(match: Match) -> str:
    return match.op or (
        f"the {match.family} kernels" if match.family in ("GEMM", "convolution", "attention") else match.family
    )


def _notable(matches: Shared) -> Shared:
    return [each for each in matches if each[1] >= _NOTABLE * matches[0][1]] or matches


def subjects(matches: Shared) -> str:
    """As "3 aten::mm" or "aten::mm and aten::addmm"."""
    matches = _notable(matches)
    names = list(dict.fromkeys(subject(match) for match, _ in matches))
    if len(names) == 1:
        return f"{len(matches)} {names[0]}" if len(matches) > 1 and matches[0][0].op else names[0]
    return f"{names[0]} and {names[1]}" if len(names) == 2 else f"{names[0]}, {names[1]} and {len(names) - 2} more"


def match_costs(gap: KernelGap, matches: Shared, most: int = 3) -> list[str]:
    lines = []
    for match, share in _notable(matches)[:most]:
        what = f"{subject(match)} {shapes_text(match.second.shapes[:3]) * match.by_op}".strip()
        if match.swap:
            what += f" on {match.swap[1].name[:_LONGEST_NAME]}, in place of {match.swap[0].name[:_LONGEST_NAME]}"
        lines.append(cost(gap, what, match.first.seconds.value, match.second.seconds.value, share))
    return lines
