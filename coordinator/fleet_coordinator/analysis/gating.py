"""What --fail-on makes of a run."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from fleet_coordinator.analysis.result import Result
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_coordinator.analysis.statistics.gates import covered_series, is_in_doubt
from fleet_coordinator.wording.names import contrasted, series_name


@dataclass
class Decision:
    # The covered comparisons that are slower, and those that are in doubt.
    tripped: list[Comparison] = field(default_factory=list)
    in_doubt: list[Comparison] = field(default_factory=list)
    # In words: the comparisons that a gate needs, and the run lacks.
    missing: list[str] = field(default_factory=list)


def decide(result: Result, gates: Sequence[str], variants: Collection[str]) -> Decision:
    """`variants` are those of the spec, each of which must have been compared somewhere."""
    decision = Decision()
    if not gates:
        return decision
    compared = {side.cell.variant for found in result.primary for side in (found.baseline, found.candidate)}
    if not compared:
        decision.missing.append("no host ran two variants or matrix points, so nothing was compared")
        return decision
    decision.missing += [f"no host ran {name} beside another variant" for name in variants if name not in compared]
    margins = {cell: plan.plan.measure.margin for plan in result.evidence.plans for cell in plan.cells}
    covered: list[Comparison] = []
    for gate in gates:
        own = result.primary if gate == "slower" else list(_covered(result, gate, decision.missing))
        covered += [found for found in own if not any(found is other for other in covered)]
    decision.tripped = [found for found in covered if found.judgement.verdict == "slower"]
    decision.in_doubt = [found for found in covered if is_in_doubt(found.judgement, margins[found.candidate.cell.id])]
    return decision


def _covered(result: Result, gate: str, missing: list[str]) -> Iterator[Comparison]:
    judged = {(found.candidate.cell.id, found.series): found for found in result.headline}
    for pair in {found.candidate.cell.id: found for found in result.primary}.values():
        before, after = contrasted([pair.baseline.cell, pair.candidate.cell])
        names = covered_series(gate, pair.baseline, pair.candidate)
        if not names:
            missing.append(f"{before} and {after} have no {gate}")
        for name in names:
            if (pair.candidate.cell.id, name) in judged:
                yield judged[pair.candidate.cell.id, name]
            else:
                missing.append(f"{before} and {after} do not both have a figure for {series_name(name)}")
