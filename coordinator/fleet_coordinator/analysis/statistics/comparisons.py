"""All of a run's comparisons: those that its plans pair, and those across hosts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import fmean, median

from fleet_coordinator.analysis.statistics import pairs, stalls, verdicts
from fleet_coordinator.analysis.statistics.first_calls import Story, story_of
from fleet_coordinator.analysis.statistics.verdicts import Judgement
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.evidence.series import costs, samples, series_of
from fleet_proto.protocol import GPU_MEMORY
from fleet_proto.schema.records_pb2 import Cell, Pair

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
    # On the comparisons of a pair's `time` and `first_call`, where those two tell different stories.
    first_calls: Story = ""
    # The later calls show a gap, and the first calls, which did the real work, show the opposite one.
    is_contradicted: bool = False

    @property
    def paired(self) -> bool:
        return self.kind in ("variant", "matrix")

    @property
    def as_measured(self) -> Judgement:
        """With a ratio that is candidate over baseline for a rate too."""
        return self.judgement.turned_over() if self.baseline.is_rate(self.metric) else self.judgement

    @property
    def shows_gap(self) -> bool:
        return self.judgement.shows_gap

    @property
    def as_shown(self) -> Judgement:
        """A gap is worded as a factor of "slower" or "faster". Any other ratio is that of the figures beside it."""
        return self.judgement if self.shows_gap else self.as_measured

    def own_figure(self, cell: CellEvidence) -> float | None:
        """One side's figure, by the statistic that the verdict rests on."""
        typical = cell.typical(self.metric)
        if not typical or self.judgement.statistic == "median":
            return typical
        if any(side.has_zeros(self.metric) for side in (self.baseline, self.candidate)):
            return median(fmean(samples(trial, self.metric)) for trial in cell.trials.values())
        trials = cell.long_trials or cell.trials
        cost = median(fmean(found) for trial in trials.values() if (found := costs(trial, self.metric)))
        return 1 / cost if cell.is_rate(self.metric) else cost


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
            own = _paired(plan, pair, series_of(pair))
            story = pairs.first_call_story(plan, pair)
            found = _with_first_calls(own, _paired(plan, pair, "first_call"), story) if story else [own]
            primary += [each for each in found if each.primary]
            (secondary if pair.primary else others).extend(each for each in found if not each.primary)
        for pair in {(pair.baseline, pair.candidate): pair for pair in plan.plan.pairs if pair.primary}.values():
            hidden = pairs.hidden_phase(plan, pair)
            rest = [*(["time"] if pair.series else []), *plan.cells[pair.baseline].series("phase:"), *SECONDARY_METRICS]
            if pairs.first_call_story(plan, pair):
                rest.remove("first_call")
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


def _with_first_calls(later: Comparison, first: Comparison, story: Story) -> list[Comparison]:
    """A gap of the first calls' own is primary, unless it is compilation, which a program pays for once."""
    counts = story in ("work", "imports")
    is_opposed = story == "work" and later.shows_gap and later.judgement.verdict != first.judgement.verdict
    return [
        replace(later, first_calls=story, is_contradicted=is_opposed, is_diagnosed=not is_opposed),
        replace(first, first_calls=story, primary=counts and later.primary, is_diagnosed=counts),
    ]


def _across_hosts(first: PlanEvidence, other: PlanEvidence) -> Iterator[Comparison]:
    twins = {twin_key(known.cell): known for known in first.cells.values()}
    for candidate in other.cells.values():
        baseline = twins.get(twin_key(candidate.cell))
        if baseline and baseline.trials and candidate.trials:
            yield from unpaired("host", baseline, candidate, other.plan.measure.unpaired_margin)


def unpaired(kind: str, baseline: CellEvidence, candidate: CellEvidence, margin: float) -> Iterator[Comparison]:
    """By each metric that both have, or else by their time, with first calls that have a story of their own."""
    if metrics := [name for name in baseline.series("metric:") if name in candidate.series(name)]:
        yield from (_unpaired(kind, baseline, candidate, series, margin) for series in metrics)
        return
    later = _unpaired(kind, baseline, candidate, "time", margin)
    # Only a profile can tell work from compilation, which differs between any two machines.
    if not (baseline.first_call_profile or candidate.first_call_profile):
        yield later
        return
    first = _unpaired(kind, baseline, candidate, "first_call", margin)
    story = story_of(baseline, candidate, first.judgement, later.judgement)
    yield from _with_first_calls(later, first, story) if story else [later]


def _unpaired(kind: str, baseline: CellEvidence, candidate: CellEvidence, series: str, margin: float) -> Comparison:
    sides = baseline, candidate
    as_mean = any(side.has_zeros(series) for side in sides)
    before, after = (
        [found for trial in side.trials.values() if (found := costs(trial, series, as_mean))] for side in sides
    )
    rounds = min(len(before), len(after))
    if not (rounds and baseline.is_comparable(candidate, series) and all(side.is_timed(series) for side in sides)):
        return Comparison(kind, baseline, candidate, Judgement(), rounds, series)
    judgement = verdicts.judge_unpaired(before, after, margin)
    stalling = [stalls.stalls_alone(side, series, margin) for side in sides]
    if any(stalling):
        ours, theirs = (
            [[fmean(costs(trial, series))] for trial in (side.long_trials if has_stalls else side.trials).values()]
            for side, has_stalls in zip(sides, stalling, strict=True)
        )
        totals = replace(verdicts.judge_unpaired(ours, theirs, margin), statistic="mean")
        judgement = stalls.reconciled(judgement, totals, totals.ratio or 1, margin)
    return Comparison(kind, baseline, candidate, judgement, rounds, series)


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
