"""The result of a rule on traces, and the phrases that those rules share."""

from collections.abc import Sequence
from dataclasses import dataclass

from fleet_coordinator.analysis.kernels.gap import KernelGap
from fleet_coordinator.analysis.kernels.matches import Match, shapes_text
from fleet_coordinator.analysis.strengths import FindingKind
from fleet_coordinator.wording import units

# Matches, each with its share of the gap, the largest first.
MatchShares = Sequence[tuple[Match, float]]

# A match is mentioned only if its share is at least this fraction of the largest share.
_NOTABLE = 0.02
# Names are cut to this length, since AMD's kernels spell out their whole configuration.
_LONGEST_NAME = 100


@dataclass(frozen=True)
class Suspicion:
    """A likely cause. `fleet diff` shows it as it is; a run first ties it to a setting or library that differs."""

    kind: FindingKind
    summary: str
    evidence: list[str]
    advice: str
    share: float
    strength: float
    # Regular expressions for the names of the variables and params that could be the cause.
    variables: str = ""
    params: str = ""
    # An unaligned dimension's size, and the number that the size should be a multiple of.
    dimension: tuple[int, int] | None = None
    # The loaded libraries that choose these kernels.
    libraries: tuple[str, ...] = ()


def share_of(matches: MatchShares) -> float:
    return sum(share for _, share in matches)


def contrast(gap: KernelGap, what: str, fast: object, slow: object) -> str:
    return f"{what}: {slow} in {gap.slow.name}, {fast} in {gap.fast.name}"


def times(gap: KernelGap, what: str, fast: float, slow: float) -> str:
    return contrast(gap, what, units.seconds(fast), f"{units.seconds(slow)} a {gap.unit}")


def cost(gap: KernelGap, what: str, fast: float, slow: float, share: float) -> str:
    return f"{times(gap, what, fast, slow)} ({share:.0%} of the gap)"


def subject(match: Match) -> str:
    return match.op or (
        f"the {match.family} kernels" if match.family in ("GEMM", "convolution", "attention") else match.family
    )


def _notable(matches: MatchShares) -> MatchShares:
    return [each for each in matches if each[1] >= _NOTABLE * matches[0][1]] or matches


def subjects(matches: MatchShares) -> str:
    """Names the matches in a phrase, such as "3 aten::mm" or "aten::mm and aten::addmm"."""
    matches = _notable(matches)
    names = list(dict.fromkeys(subject(match) for match, _ in matches))
    if len(names) == 1:
        return f"{len(matches)} {names[0]}" if len(matches) > 1 and matches[0][0].op else names[0]
    return f"{names[0]} and {names[1]}" if len(names) == 2 else f"{names[0]}, {names[1]} and {len(names) - 2} more"


def match_costs(gap: KernelGap, matches: MatchShares, most: int = 3) -> list[str]:
    lines = []
    for match, share in _notable(matches)[:most]:
        what = f"{subject(match)} {shapes_text(match.second.shapes[:3])}".strip() if match.by_op else subject(match)
        if match.swap:
            what += f" on {match.swap[1].name[:_LONGEST_NAME]}, in place of {match.swap[0].name[:_LONGEST_NAME]}"
        lines.append(cost(gap, what, match.first.seconds.value, match.second.seconds.value, share))
    return lines
