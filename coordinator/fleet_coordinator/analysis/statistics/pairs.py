"""Paired comparisons within a plan, and from them, which cells need another round."""

from dataclasses import replace
from statistics import fmean

from fleet_coordinator.analysis.statistics import first_calls, gates, stalls, verdicts
from fleet_coordinator.analysis.statistics.verdicts import Judgement, Trials
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.evidence.series import costs, samples, series_of
from fleet_proto.schema.evidence_pb2 import TrialFailure
from fleet_proto.schema.records_pb2 import Pair

# For a cell with nothing to be paired with: enough for an interval that one odd trial does not stretch.
LONE_TRIALS = 16


def error_of(evidence: PlanEvidence) -> float:
    return verdicts.ERROR / max(1, sum(pair.primary for pair in evidence.plan.pairs))


def pairs_with(evidence: PlanEvidence, cell: str) -> list[Pair]:
    return [pair for pair in evidence.plan.pairs if cell in (pair.baseline, pair.candidate)]


def ends_of(evidence: PlanEvidence, pair: Pair) -> tuple[CellEvidence, CellEvidence]:
    return evidence.cells[pair.baseline], evidence.cells[pair.candidate]


def paired_trials(evidence: PlanEvidence, pair: Pair, series: str) -> tuple[Trials, Trials]:
    baseline, candidate = ends_of(evidence, pair)
    before, after = baseline.trials, candidate.trials
    as_mean = baseline.has_zeros(series) or candidate.has_zeros(series)
    shared = sorted(before.keys() & after.keys())
    rounds = [(costs(before[n], series, as_mean), costs(after[n], series, as_mean)) for n in shared]
    both = [(ours, theirs) for ours, theirs in rounds if ours and theirs]
    return [ours for ours, _ in both], [theirs for _, theirs in both]


def stall_rounds(evidence: PlanEvidence, pair: Pair, series: str = "") -> list[int]:
    """The long rounds by whose totals the pair is judged; empty if it shows no stalls."""
    return stalls.telling_rounds(*ends_of(evidence, pair), series or series_of(pair), evidence.plan.measure.margin)


def judge(evidence: PlanEvidence, pair: Pair, series: str = "") -> tuple[Judgement, int]:
    """The judgement of the pair's own series or another, and the number of rounds behind it."""
    series, sides = series or series_of(pair), ends_of(evidence, pair)
    timeout = _judge_timeout(evidence, pair, series)
    judgement, rounds = _judge_trials(evidence, pair, series)
    if not rounds:
        return timeout, 0
    if not all(side.is_timed(series) for side in sides) or not sides[0].is_comparable(sides[1], series):
        return Judgement(), rounds
    if any(side.problem for side in sides) and not is_settled(evidence, pair):
        # A late timeout contradicts the rounds before it, and any other failure leaves them in doubt.
        return timeout if timeout.provisional else replace(judgement, provisional=True), rounds
    return judgement, rounds


def _judge_trials(evidence: PlanEvidence, pair: Pair, series: str) -> tuple[Judgement, int]:
    before, after = paired_trials(evidence, pair, series)
    if not before:
        return Judgement(), 0
    sides, margin, error = ends_of(evidence, pair), evidence.plan.measure.margin, error_of(evidence)
    usual = verdicts.judge_paired(before, after, margin, error)
    if any(side.has_zeros(series) for side in sides):
        has_several = any(len(samples(trial, series)) > 1 for side in sides for trial in side.trials.values())
        return replace(usual, statistic="mean" if has_several else "median"), len(before)
    if long_rounds := stall_rounds(evidence, pair, series):
        ours, theirs = ([fmean(costs(side.trials[n], series)) for n in long_rounds] for side in sides)
        judgement = stalls.judge_totals(usual, ours, theirs, margin, error)
        return judgement, len(before) if judgement is usual else len(long_rounds)
    return usual, len(before)


def _judge_timeout(evidence: PlanEvidence, pair: Pair, series: str) -> Judgement:
    baseline, candidate = evidence.cells[pair.baseline], evidence.cells[pair.candidate]
    limit = 1 + evidence.plan.measure.margin
    if (bound := _at_least(candidate, baseline, series)) > limit:
        return Judgement("slower", interval=(bound, None), provisional=True)
    if (bound := _at_least(baseline, candidate, series)) > limit:
        return Judgement("faster", interval=(0.0, 1 / bound), provisional=True)
    return Judgement()


def _at_least(stuck: CellEvidence, other: CellEvidence, judged: str) -> float:
    """How many times longer a call that timed out had run than the slowest such call of the other side."""
    trial = stuck.failed_trial
    if trial is None or trial.failure.kind != TrialFailure.KIND_TIMED_OUT or not trial.failure.seconds_in_call:
        return 0
    series = trial.failure.stage if trial.failure.stage in ("first_call", "setup") else "time"
    # A window's steps stand for its metric, if that is a speed.
    is_step = series == "time" and judged == f"metric:{stuck.cell.recipe.window.metric}" and other.is_speed(judged)
    if not (is_step or judged == ("setup" if series == "setup" else "time")):
        return 0
    finished = [sample for good in other.trials.values() for sample in samples(good, series)]
    # The timeout may fall early in a call, and then the calls before it say more.
    seconds = max(trial.failure.seconds_in_call, min(samples(trial, series), default=0))
    slowest = max(finished, default=0.0)
    return seconds / slowest if slowest else 0


def looks_of(evidence: PlanEvidence) -> list[int]:
    rounds = evidence.plan.measure.rounds
    return [rounds] if rounds else verdicts.looks(error_of(evidence))


def is_settled(evidence: PlanEvidence, pair: Pair) -> bool:
    """Whether the pair's own series has its verdict, and no other series that matters is in doubt."""
    baseline, candidate = ends_of(evidence, pair)
    rounds, looks = len(baseline.trials.keys() & candidate.trials.keys()), looks_of(evidence)
    if not looks[0] <= rounds < looks[-1]:
        return rounds >= looks[-1]
    # Long rounds begin only once a stall has been seen, so their own count reaches each look later.
    long_rounds = len(baseline.long_trials.keys() & candidate.long_trials.keys())
    is_long_look = long_rounds in looks and bool(stall_rounds(evidence, pair))
    if rounds not in looks and not is_long_look:
        return False
    judgement, counted = _judge_trials(evidence, pair, series_of(pair))
    if judgement.provisional or judgement.verdict == "inconclusive":
        return False
    if counted < rounds and not is_long_look and stall_rounds(evidence, pair):
        return False
    watched = [name for gate in evidence.plan.measure.gates for name in gates.covered_series(gate, baseline, candidate)]
    judged = (_judge_trials(evidence, pair, name) for name in watched)
    if any(count and gates.is_in_doubt(other, evidence.plan.measure.margin) for other, count in judged):
        return False
    first, later = (_judge_trials(evidence, pair, name)[0] for name in ("first_call", "time"))
    return first.shows_gap or not first_calls.has_own_gap(baseline, candidate, first, later)


def first_call_story(evidence: PlanEvidence, pair: Pair) -> first_calls.Story:
    """A pair that is judged by its metrics has none: the spec has said what counts."""
    if pair.series or not pair.primary:
        return ""
    first, later = (judge(evidence, pair, series)[0] for series in ("first_call", "time"))
    return first_calls.story_of(*ends_of(evidence, pair), first, later)


def first_calls_agree(evidence: PlanEvidence, pair: Pair) -> bool:
    """Whether they have the later calls' verdict, whatever their ratio."""
    return judge(evidence, pair, "first_call")[0].verdict == judge(evidence, pair, "time")[0].verdict


def hidden_phase(evidence: PlanEvidence, pair: Pair) -> str:
    """The longest phase that shows a gap although the pair's whole time does not; else empty."""

    def shows_gap(series: str) -> bool:
        return judge(evidence, pair, series)[0].shows_gap

    cell = evidence.cells[pair.candidate]
    phases = [] if pair.series or not cell.series("phase:") or shows_gap("time") else cell.series("phase:")
    return max(filter(shows_gap, phases), key=lambda phase: cell.typical(phase) or 0, default="")


def unfinished_cells(evidence: PlanEvidence) -> list[str]:
    """The cells that more rounds would serve. One whose comparisons are settled leaves, so its verdict stands."""
    alive = {cell for cell, known in evidence.cells.items() if known.problem is None}
    paired: set[str] = set()
    wanted: set[str] = set()
    for pair in evidence.plan.pairs:
        ends = {pair.baseline, pair.candidate}
        if pair.primary and is_settled(evidence, pair):
            paired |= ends
        elif pair.primary and ends <= alive:
            wanted |= ends
    enough = evidence.plan.measure.rounds or LONE_TRIALS
    wanted |= {cell for cell in alive - paired if len(evidence.cells[cell].trials) < enough}
    return [cell for cell in evidence.cells if cell in wanted]


def is_budget_spent(evidence: PlanEvidence) -> bool:
    """Never before each cell has had its first round."""
    measure = evidence.plan.measure
    is_spent = evidence.seconds - measure.earlier_seconds >= measure.budget_seconds
    return is_spent and all(cell.trials for cell in evidence.alive())


def lacks_budget(evidence: PlanEvidence) -> bool:
    return is_budget_spent(evidence) and bool(unfinished_cells(evidence))


def next_round(evidence: PlanEvidence) -> list[str]:
    return [] if is_budget_spent(evidence) else unfinished_cells(evidence)
