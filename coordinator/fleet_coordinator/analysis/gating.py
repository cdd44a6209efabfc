"""Decides whether a run trips the gates that `--fail-on` names."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from fleet_coordinator.analysis.result import Result
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_coordinator.analysis.statistics.pairs import covered_series
from fleet_coordinator.wording.names import series_name


@dataclass
class Decision:
    # The covered comparisons that are slower, and those that are in doubt.
    tripped: list[Comparison] = field(default_factory=list)
    in_doubt: list[Comparison] = field(default_factory=list)
    # A description of each comparison that a gate needs and the run lacks.
    missing: list[str] = field(default_factory=list)


def decide(result: Result, gates: Sequence[str], variants: Collection[str]) -> Decision:
    """Applies the gates. Each of the spec's `variants` must have been compared on some host."""
    decision = Decision()
    if not gates:
        return decision
    compared = {side.cell.variant for found in result.primary for side in found.sides}
    if not compared:
        decision.missing.append("no host ran two variants or matrix points, so nothing was compared")
        return decision
    decision.missing += [f"no host ran {name} beside another variant" for name in variants if name not in compared]
    margins = {plan.plan.host: plan.plan.measure.margin for plan in result.evidence.plans}
    covered: list[Comparison] = []
    for gate in gates:
        own = result.primary if gate == "slower" else list(_covered(result, gate, decision.missing))
        known = set(map(id, covered))
        covered += [found for found in own if id(found) not in known]
    decision.tripped = [found for found in covered if found.judgement.verdict == "slower"]
    decision.in_doubt = [found for found in covered if found.judgement.is_in_doubt(margins[found.candidate.cell.host])]
    return decision


def _covered(result: Result, gate: str, missing: list[str]) -> Iterator[Comparison]:
    """Yields the comparisons that a gate covers, and adds a description of each absent one to `missing`."""
    for pair in {found.candidate.cell.id: found for found in result.primary}.values():
        before, after = pair.names
        names = covered_series(gate, *pair.sides)
        if not names:
            missing.append(f"{before} and {after} have no {gate}")
        for name in names:
            if found := result.comparison(pair.candidate, name):
                yield found
            else:
                missing.append(f"{before} and {after} do not both have a figure for {series_name(name)}")
