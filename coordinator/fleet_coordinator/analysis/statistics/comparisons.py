"""Makes all of a run's comparisons: those of its plans' pairs, and those across hosts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import fmean, median
from typing import Literal

from fleet_coordinator.analysis.statistics import first_calls, stalls, turns, verdicts
from fleet_coordinator.analysis.statistics.pairs import JudgedPair, judged_pairs
from fleet_coordinator.analysis.statistics.verdicts import Judgement
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.evidence.series import Summary, costs, samples, summary
from fleet_coordinator.wording.names import contrasted
from fleet_proto.benchmark_names import is_size
from fleet_proto.schema.records_pb2 import Cell
from fleet_proto.series import FIRST_CALL, GPU_MEMORY, MEMORY_GROWTH, PEAK_RSS, SETUP, TIME, SeriesName

SECONDARY_SERIES = (SETUP, FIRST_CALL, PEAK_RSS, GPU_MEMORY)

# Where a host stands among those of its kind. docs/outliers.md says when each holds.
Standing = Literal["", "usual", "scattered", "suspect", "outlier"]


@dataclass(frozen=True)
class Comparison:
    # What differs between the two cells: "variant", "matrix", "host" or "run". An "interaction" compares two ratios.
    kind: str
    baseline: CellEvidence
    candidate: CellEvidence
    # Its ratio is of costs, so for a rate it is the baseline's figure over the candidate's.
    judgement: Judgement
    # An unpaired comparison counts the trials of the side that has fewer.
    rounds: int
    series: SeriesName = TIME
    primary: bool = False
    # In an interaction, each host's ratio was taken against this variant.
    relative_to: str | None = None
    is_diagnosed: bool = True
    # Not primary, but a gap that belongs in the headline: in memory, set-up, a phase, or compilation in the first call.
    is_large: bool = False
    # The longest phase that shows a gap although the whole time shows none.
    is_hidden: bool = False
    # Set on both the `time` and the `first_call` comparison of two cells, if those comparisons disagree.
    first_call_discrepancy: first_calls.Discrepancy = ""
    # The later calls show a gap, and the first calls, which did the real work, show the opposite one.
    is_contradicted: bool = False
    # Set if the baseline is on the median host of the candidate's kind.
    standing: Standing = ""

    @property
    def paired(self) -> bool:
        return self.kind in ("variant", "matrix")

    @property
    def benchmark(self) -> str:
        return self.candidate.cell.benchmark

    @property
    def is_of_size(self) -> bool:
        return is_size(self.series, self.candidate.unit(self.series), self.benchmark)

    @property
    def method(self) -> turns.Method:
        """How the rounds were measured. Set-up, the first call and memory are each side's own under either method."""
        return turns.method_of(*self.sides) if self.paired else "whole"

    @property
    def sides(self) -> tuple[CellEvidence, CellEvidence]:
        return self.baseline, self.candidate

    @property
    def names(self) -> list[str]:
        """The baseline's name and the candidate's, with only the parts that tell them apart."""
        return contrasted(side.cell for side in self.sides)

    @property
    def fast_and_slow(self) -> tuple[Cell, Cell]:
        cells = self.baseline.cell, self.candidate.cell
        return cells if self.judgement.verdict == "slower" else cells[::-1]

    @property
    def cell_ids(self) -> tuple[str, str]:
        return self.baseline.cell.id, self.candidate.cell.id

    @property
    def shows_gap(self) -> bool:
        return self.judgement.shows_gap

    @property
    def is_judged(self) -> bool:
        """Whether the judgement rests on anything: a round, or the bound that a timeout gives."""
        return self.rounds > 0 or self.shows_gap

    @property
    def as_measured(self) -> Judgement:
        """The judgement with the candidate's figure over the baseline's as its ratio, even for a rate."""
        return self.judgement.inverted() if self.baseline.is_rate(self.series) else self.judgement

    @property
    def as_shown(self) -> Judgement:
        """The judgement to print: a ratio of costs if it says "slower" or "faster", else one of the two figures."""
        if self.series == MEMORY_GROWTH and not all(side.grows for side in self.sides):
            return replace(self.judgement, ratio=None, interval=None)
        return self.judgement if self.shows_gap else self.as_measured

    def own_figure(self, cell: CellEvidence) -> float | None:
        """Returns one side's median or mean, whichever the verdict rests on."""
        typical = cell.typical(self.series)
        if not typical or self.judgement.statistic == "median":
            return typical
        if any(side.has_zeros(self.series) for side in self.sides):
            return median(fmean(samples(trial, self.series)) for trial in cell.trials.values())
        trials = cell.long_trials or cell.trials
        cost = median(fmean(found) for trial in trials.values() if (found := costs(trial, self.series)))
        return 1 / cost if cell.is_rate(self.series) else cost


def twin_key(cell: Cell) -> tuple[str, bytes, str]:
    """Returns a key that is equal for cells that differ only in their host."""
    return cell.variant, cell.matrix.SerializeToString(), cell.benchmark


def compare(evidence: RunEvidence, across_hosts: list[Comparison] | None = None) -> list[Comparison]:
    """Returns the primary comparisons, followed by every other one that could be judged.

    Each host is compared with the first, unless the caller has made the comparisons `across_hosts`.
    """
    primary: list[Comparison] = []
    others: list[Comparison] = []
    secondary: list[Comparison] = []
    for pairs in map(judged_pairs, evidence.plans):
        for pair in pairs:
            found = [_paired(pair, pair.series)]
            if pair.first_call_discrepancy:
                found = _with_first_calls(found[0], _paired(pair, FIRST_CALL), pair.first_call_discrepancy)
            primary += [each for each in found if each.primary]
            (secondary if pair.record.primary else others).extend(each for each in found if not each.primary)
        # Two cells have a pair for each of their metrics, but need their other series compared only once.
        for pair in {(p.record.baseline, p.record.candidate): p for p in pairs if p.record.primary}.values():
            secondary += _secondary(pair)
    whole = [plan for plan in evidence.plans if not (plan.suite or plan.plan.family)]
    first = next((plan for plan in whole if plan.plan.host == evidence.run.hosts[0]), None)
    if across_hosts is not None:
        others += across_hosts
    elif first:
        others += [found for plan in whole if plan is not first for found in between_hosts(first, plan)]
    return primary + [comparison for comparison in others + secondary if comparison.is_judged]


def _paired(pair: JudgedPair, series: SeriesName) -> Comparison:
    primary = pair.record.primary and series == pair.series
    return Comparison(pair.record.kind, *pair.sides, pair.judge(series), pair.rounds(series), series, primary)


def _secondary(pair: JudgedPair) -> list[Comparison]:
    """Compares the series that the pair is not judged by. Of these, only the large gaps are diagnosed."""
    names = [*([TIME] if pair.record.series else []), *pair.baseline.phases, *SECONDARY_SERIES]
    if pair.first_call_discrepancy:
        names.remove(FIRST_CALL)
    if any(side.grows for side in pair.sides):
        names.append(MEMORY_GROWTH)
    large, hidden = pair.large_gaps, pair.hidden_phase
    return [
        replace(_paired(pair, each), is_diagnosed=each in large, is_large=each in large, is_hidden=each == hidden)
        for each in names
        if each != pair.series
    ]


def _with_first_calls(later: Comparison, first: Comparison, why: first_calls.Discrepancy) -> list[Comparison]:
    """Marks two comparisons that disagree.

    A gap between the first calls becomes primary, unless it is compilation, which a program pays for only once.
    """
    counts = why in ("work", "imports")
    is_opposed = why == "work" and later.shows_gap and later.judgement.verdict != first.judgement.verdict
    first, is_large = replace(first, first_call_discrepancy=why), why == "compilation" and later.primary
    return [
        replace(later, first_call_discrepancy=why, is_contradicted=is_opposed, is_diagnosed=not is_opposed),
        replace(first, primary=counts and later.primary, is_diagnosed=why != "cached", is_large=is_large),
    ]


def _across_hosts(first: PlanEvidence, other: PlanEvidence) -> Iterator[Comparison]:
    twins = {twin_key(known.cell): known for known in first.cells.values()}
    for candidate in other.cells.values():
        baseline = twins.get(twin_key(candidate.cell))
        if baseline and baseline.trials and candidate.trials:
            yield from unpaired("host", baseline, candidate, other.plan.measure.unpaired_margin)


def unpaired(
    kind: str, baseline: CellEvidence, candidate: CellEvidence, margin: float, family: int = 1
) -> list[Comparison]:
    """Compares two cells by each shared metric, or else by their time and, if it disagrees, their first call.

    A benchmark is compared by what it measures, and shares the error with the `family` of its suite.
    """
    if baseline.cell.benchmark and candidate.cell.benchmark:
        found = _unpaired(kind, baseline, candidate, baseline.main_series, margin, verdicts.ERROR / family)
        return [replace(found, is_diagnosed=not (baseline.suite_cell or candidate.suite_cell))]
    if metrics := [series for series in baseline.metrics if series in candidate.metrics]:
        return [_unpaired(kind, baseline, candidate, series, margin) for series in metrics]
    later = _unpaired(kind, baseline, candidate, TIME, margin)
    # Only a profile can tell work from compilation, which differs between any two machines.
    if not (baseline.first_call_profile or candidate.first_call_profile):
        return [later]
    first = _unpaired(kind, baseline, candidate, FIRST_CALL, margin)
    why = first_calls.discrepancy(baseline, candidate, first.judgement, later.judgement)
    return _with_first_calls(later, first, why) if why else [later]


def _unpaired(
    kind: str,
    baseline: CellEvidence,
    candidate: CellEvidence,
    series: SeriesName,
    margin: float,
    error: float = verdicts.ERROR,
) -> Comparison:
    sides = baseline, candidate
    as_mean = any(side.has_zeros(series) for side in sides)
    before, after = (
        [found for trial in side.trials.values() if (found := summary(trial, series, as_mean))] for side in sides
    )
    rounds = min(len(before), len(after))
    if not (rounds and baseline.is_comparable(candidate, series) and all(side.is_timed(series) for side in sides)):
        return Comparison(kind, baseline, candidate, Judgement(), rounds, series)
    judgement = verdicts.judge_unpaired(before, after, margin, error)
    stalling = [stalls.stalls_alone(side, series, margin) for side in sides]
    if any(stalling):
        ours, theirs = (
            [Summary.of([fmean(costs(t, series))]) for t in (side.long_trials if has_stalls else side.trials).values()]
            for side, has_stalls in zip(sides, stalling, strict=True)
        )
        by_means = replace(verdicts.judge_unpaired(ours, theirs, margin, error), statistic="mean")
        judgement = stalls.reconciled(judgement, by_means, by_means.ratio or 1, margin)
    return Comparison(kind, baseline, candidate, judgement, rounds, series)


def variant_pairs(plan: PlanEvidence) -> dict[object, JudgedPair]:
    """Returns a plan's pairs of variants, each under a key that its twins on other hosts have too."""
    found = (pair for pair in judged_pairs(plan) if pair.record.kind == "variant")
    return {(pair.series, *(twin_key(side.cell) for side in pair.sides)): pair for pair in found}


def interaction(first: JudgedPair, other: JudgedPair, margin: float) -> Iterator[Comparison]:
    """Compares a variant's ratio on the other host with its ratio on the first host, if both have one."""
    before, after = (each.log_ratios(other.series) for each in (first, other))
    if before and after:
        yield Comparison(
            "interaction",
            first.candidate,
            other.candidate,
            verdicts.judge_logs(before, after, margin),
            rounds=min(len(before), len(after)),
            series=other.series,
            relative_to=other.baseline.cell.variant,
            is_diagnosed=False,
        )


def between_hosts(first: PlanEvidence, other: PlanEvidence) -> Iterator[Comparison]:
    yield from _across_hosts(first, other)
    on_first = variant_pairs(first)
    for key, pair in variant_pairs(other).items():
        if key in on_first:
            yield from interaction(on_first[key], pair, other.plan.measure.unpaired_margin)
