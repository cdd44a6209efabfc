"""All of a run's comparisons: those that its plans pair, and those across hosts."""

from collections.abc import Iterator
from dataclasses import dataclass

from fleet_coordinator.analysis import pairs, verdicts
from fleet_coordinator.analysis.evidence import CellEvidence, PlanEvidence, RunEvidence, samples
from fleet_coordinator.analysis.verdicts import Judgement
from fleet_proto.records_pb2 import Cell, Pair

SECONDARY_METRICS = ("setup", "first_call", "peak_rss")


@dataclass(frozen=True)
class Comparison:
    kind: str
    baseline: CellEvidence
    candidate: CellEvidence
    judgement: Judgement
    # For an unpaired comparison, the smaller side's trials.
    rounds: int
    metric: str = "time"
    primary: bool = False
    # For an interaction: the variant against which each host's ratio was taken.
    relative_to: str | None = None

    @property
    def paired(self) -> bool:
        return self.kind in ("variant", "matrix")

    @property
    def shows_gap(self) -> bool:
        return self.judgement.verdict in ("slower", "faster")


def twin_key(cell: Cell) -> tuple[str, bytes]:
    """Equal for the cells that differ only in their host."""
    return cell.variant, cell.matrix.SerializeToString()


def compare(evidence: RunEvidence) -> list[Comparison]:
    """Primary comparisons first. Of the others, those without a trial on each side are left out."""
    primary, others, secondary = [], [], []
    for plan in evidence.plans:
        for pair in plan.plan.pairs:
            if pair.primary:
                primary.append(_paired(plan, pair, "time"))
                secondary += [_paired(plan, pair, metric) for metric in SECONDARY_METRICS]
            else:
                others.append(_paired(plan, pair, "time"))
    first = next((plan for plan in evidence.plans if plan.plan.host == evidence.run.hosts[0]), None)
    for plan in evidence.plans:
        if first and plan is not first:
            others += [*_across_hosts(first, plan), *_interactions(first, plan)]
    return primary + [comparison for comparison in others + secondary if comparison.rounds]


def _paired(plan: PlanEvidence, pair: Pair, metric: str) -> Comparison:
    judgement, rounds = pairs.judge(plan, pair, metric)
    baseline, candidate = plan.cells[pair.baseline], plan.cells[pair.candidate]
    return Comparison(pair.kind, baseline, candidate, judgement, rounds, metric, pair.primary and metric == "time")


def _across_hosts(first: PlanEvidence, other: PlanEvidence) -> Iterator[Comparison]:
    twins = {twin_key(known.cell): known for known in first.cells.values()}
    for candidate in other.cells.values():
        baseline = twins.get(twin_key(candidate.cell))
        if baseline and baseline.trials and candidate.trials:
            before, after = (
                [samples(trial, "time") for trial in side.trials.values()] for side in (baseline, candidate)
            )
            judgement = verdicts.judge_unpaired(before, after, other.plan.measure.unpaired_margin)
            yield Comparison("host", baseline, candidate, judgement, min(len(before), len(after)))


def _interactions(first: PlanEvidence, other: PlanEvidence) -> Iterator[Comparison]:
    """Whether a variant costs more on one host than on the first: the ratio of the two hosts' ratios."""

    def by_ends(plan: PlanEvidence) -> dict[object, Pair]:
        variant_pairs = (pair for pair in plan.plan.pairs if pair.kind == "variant")
        return {tuple(twin_key(plan.cells[cell].cell) for cell in (p.baseline, p.candidate)): p for p in variant_pairs}

    on_first = by_ends(first)
    for ends, pair in by_ends(other).items():
        if ends not in on_first:
            continue
        before = verdicts.log_ratios(*pairs.paired_trials(first, on_first[ends], "time"))
        after = verdicts.log_ratios(*pairs.paired_trials(other, pair, "time"))
        if before and after:
            yield Comparison(
                "interaction",
                first.cells[on_first[ends].candidate],
                other.cells[pair.candidate],
                verdicts.judge_logs(before, after, other.plan.measure.unpaired_margin),
                rounds=min(len(before), len(after)),
                relative_to=other.cells[pair.baseline].cell.variant,
            )
