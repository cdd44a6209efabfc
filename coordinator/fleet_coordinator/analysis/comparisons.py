"""All of a run's comparisons: those that its plans pair, and those across hosts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from fleet_coordinator.analysis import pairs, verdicts
from fleet_coordinator.analysis.evidence import CellEvidence, PlanEvidence, RunEvidence
from fleet_coordinator.analysis.series import costs, series_of
from fleet_coordinator.analysis.verdicts import Judgement
from fleet_proto.protocol import GPU_MEMORY
from fleet_proto.records_pb2 import Cell, Pair

SECONDARY_METRICS = ("setup", "first_call", "peak_rss", GPU_MEMORY)


@dataclass(frozen=True)
class Comparison:
    kind: str
    baseline: CellEvidence
    candidate: CellEvidence
    # Of costs: for a metric that is better higher, its ratio is baseline over candidate.
    judgement: Judgement
    # For an unpaired comparison, the smaller side's trials.
    rounds: int
    metric: str = "time"
    primary: bool = False
    # For an interaction: the variant against which each host's ratio was taken.
    relative_to: str | None = None
    is_diagnosed: bool = True

    @property
    def paired(self) -> bool:
        return self.kind in ("variant", "matrix")

    @property
    def as_measured(self) -> Judgement:
        """With a ratio that is candidate over baseline for a rate too."""
        return self.judgement.turned_over() if self.baseline.is_rate(self.metric) else self.judgement

    @property
    def shows_gap(self) -> bool:
        return self.judgement.verdict in ("slower", "faster")


def twin_key(cell: Cell) -> tuple[str, bytes]:
    """Equal for the cells that differ only in their host."""
    return cell.variant, cell.matrix.SerializeToString()


def compare(evidence: RunEvidence) -> list[Comparison]:
    """Primary comparisons first. Of the others, those without a trial on each side or a bound are left out."""
    primary: list[Comparison] = []
    others: list[Comparison] = []
    secondary: list[Comparison] = []
    for plan in evidence.plans:
        for pair in plan.plan.pairs:
            (primary if pair.primary else others).append(_paired(plan, pair, series_of(pair)))
        for pair in {(pair.baseline, pair.candidate): pair for pair in plan.plan.pairs if pair.primary}.values():
            hidden = pairs.hidden_phase(plan, pair)
            rest = ["time"] * bool(pair.series) + [*plan.cells[pair.baseline].series("phase:"), *SECONDARY_METRICS]
            secondary += [replace(_paired(plan, pair, series), is_diagnosed=series == hidden) for series in rest]
    first = next((plan for plan in evidence.plans if plan.plan.host == evidence.run.hosts[0]), None)
    for plan in evidence.plans:
        if first and plan is not first:
            others += [*_across_hosts(first, plan), *_interactions(first, plan)]
    return primary + [comparison for comparison in others + secondary if comparison.rounds or comparison.shows_gap]


def _paired(plan: PlanEvidence, pair: Pair, series: str) -> Comparison:
    judgement, rounds = pairs.judge(plan, pair, series)
    baseline, candidate = plan.cells[pair.baseline], plan.cells[pair.candidate]
    primary = pair.primary and series == series_of(pair)
    return Comparison(pair.kind, baseline, candidate, judgement, rounds, series, primary)


def _across_hosts(first: PlanEvidence, other: PlanEvidence) -> Iterator[Comparison]:
    twins = {twin_key(known.cell): known for known in first.cells.values()}
    for candidate in other.cells.values():
        baseline = twins.get(twin_key(candidate.cell))
        if baseline and baseline.trials and candidate.trials:
            yield from unpaired("host", baseline, candidate, other.plan.measure.unpaired_margin)


def unpaired(kind: str, baseline: CellEvidence, candidate: CellEvidence, margin: float) -> Iterator[Comparison]:
    """By each metric that both have, or else by their time."""
    for series in [name for name in baseline.series("metric:") if name in candidate.series(name)] or ["time"]:
        before, after = ([costs(trial, series) for trial in side.trials.values()] for side in (baseline, candidate))
        judgement = verdicts.judge_unpaired(before, after, margin)
        if not baseline.is_comparable(candidate, series):
            judgement = Judgement()
        yield Comparison(kind, baseline, candidate, judgement, min(len(before), len(after)), series)


def _interactions(first: PlanEvidence, other: PlanEvidence) -> Iterator[Comparison]:
    """Whether a variant costs more on one host than on the first: the ratio of the two hosts' ratios."""

    def by_ends(plan: PlanEvidence) -> dict[object, Pair]:
        variant_pairs = (pair for pair in plan.plan.pairs if pair.kind == "variant")
        return {
            (p.series, *(twin_key(plan.cells[c].cell) for c in (p.baseline, p.candidate))): p for p in variant_pairs
        }

    on_first = by_ends(first)
    for ends, pair in by_ends(other).items():
        if ends not in on_first:
            continue
        before = verdicts.log_ratios(*pairs.paired_trials(first, on_first[ends], series_of(pair)))
        after = verdicts.log_ratios(*pairs.paired_trials(other, pair, series_of(pair)))
        if before and after:
            yield Comparison(
                "interaction",
                first.cells[on_first[ends].candidate],
                other.cells[pair.candidate],
                verdicts.judge_logs(before, after, other.plan.measure.unpaired_margin),
                rounds=min(len(before), len(after)),
                metric=series_of(pair),
                relative_to=other.cells[pair.baseline].cell.variant,
                is_diagnosed=False,
            )
