"""Paired comparisons within a plan, and from them, which cells need another round."""

from dataclasses import replace

from fleet_coordinator.analysis import verdicts
from fleet_coordinator.analysis.evidence import CellEvidence, PlanEvidence
from fleet_coordinator.analysis.series import costs, samples, series_of
from fleet_coordinator.analysis.verdicts import Judgement, Trials
from fleet_proto.evidence_pb2 import TrialFailure
from fleet_proto.records_pb2 import Pair

# For a cell with nothing to be paired with: enough for an interval that one odd trial does not stretch.
LONE_TRIALS = 16


def error_of(evidence: PlanEvidence) -> float:
    return verdicts.ERROR / max(1, sum(pair.primary for pair in evidence.plan.pairs))


def paired_trials(evidence: PlanEvidence, pair: Pair, series: str) -> tuple[Trials, Trials]:
    before, after = evidence.cells[pair.baseline].trials, evidence.cells[pair.candidate].trials
    rounds = [(costs(before[n], series), costs(after[n], series)) for n in sorted(before.keys() & after.keys())]
    both = [(ours, theirs) for ours, theirs in rounds if ours and theirs]
    return [ours for ours, _ in both], [theirs for _, theirs in both]


def judge(evidence: PlanEvidence, pair: Pair, series: str = "") -> tuple[Judgement, int]:
    """The judgement of the pair's own series or another, and the number of rounds behind it."""
    series = series or series_of(pair)
    timeout = _judge_timeout(evidence, pair, series)
    before, after = paired_trials(evidence, pair, series)
    if not before:
        return timeout, 0
    sides = evidence.cells[pair.baseline], evidence.cells[pair.candidate]
    if not sides[0].is_comparable(sides[1], series):
        return Judgement(), len(before)
    judgement = verdicts.judge_paired(before, after, evidence.plan.measure.margin, error_of(evidence))
    if any(side.problem for side in sides) and not is_settled(evidence, pair):
        # A late timeout contradicts the rounds before it, and any other failure leaves them in doubt.
        return timeout if timeout.provisional else replace(judgement, provisional=True), len(before)
    return judgement, len(before)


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


def is_settled(evidence: PlanEvidence, pair: Pair) -> bool:
    rounds = len(evidence.cells[pair.baseline].trials.keys() & evidence.cells[pair.candidate].trials.keys())
    measure, error = evidence.plan.measure, error_of(evidence)
    looks = [measure.rounds] if measure.rounds else verdicts.looks(error)
    if rounds >= looks[-1] or rounds not in looks:
        return rounds >= looks[-1]
    before, after = paired_trials(evidence, pair, series_of(pair))
    return verdicts.judge_paired(before, after, measure.margin, error).verdict != "inconclusive"


def hidden_phase(evidence: PlanEvidence, pair: Pair) -> str:
    """The longest phase that shows a gap although the pair's whole time does not; else empty."""

    def shows_gap(series: str) -> bool:
        return judge(evidence, pair, series)[0].verdict in ("slower", "faster")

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
    return all(cell.trials for cell in evidence.alive()) and evidence.seconds >= evidence.plan.measure.budget_seconds


def next_round(evidence: PlanEvidence) -> list[str]:
    return [] if is_budget_spent(evidence) else unfinished_cells(evidence)
