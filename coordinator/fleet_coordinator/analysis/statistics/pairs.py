"""Judges the pairs of a plan: two cells on one host, compared round by round."""

import math
from dataclasses import replace
from functools import cache, cached_property
from statistics import fmean, median

from fleet_coordinator.analysis.statistics import clearing, first_calls, large_gaps, stalls, turns, verdicts
from fleet_coordinator.analysis.statistics.distortions import Checks
from fleet_coordinator.analysis.statistics.intervals import Confidence
from fleet_coordinator.analysis.statistics.verdicts import Judgement, Trials
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.evidence.series import Summary, costs, samples, series_of, summary
from fleet_coordinator.evidence.turns import was_host_busy
from fleet_proto.schema.agent_pb2 import Fallback
from fleet_proto.schema.evidence_pb2 import TrialFailure
from fleet_proto.schema.records_pb2 import Pair
from fleet_proto.series import FIRST_CALL, GPU_MEMORY, MEMORY_GROWTH, P99, PEAK_RSS, SETUP, TIME, SeriesName

_SERIES_OF_GATE = {"setup": [SETUP], "first_call": [FIRST_CALL]}
_SERIES_OF_STAGE = {"setup": SETUP, "first_call": FIRST_CALL}
# A plain gap is settled early only if no other series is this far apart without a verdict of its own.
_NOTABLE_RATIO = 1.2
# Memory hardly varies from trial to trial, so a smaller gap is plain than in a time.
_PLAIN_MEMORY_RATIO = 1.1
# A burst of other work can look like stalls in one long round, and now and then in two.
_ROUNDS_TO_PROVE_STALLS = 3
# A large ratio beside the time gets at most this many rounds to reach a verdict.
_ROUNDS_FOR_LARGE_GAP = 24
# One benchmark whose ratio lies at the margin must not use up the budget of its suite.
_MOST_ROUNDS_IN_SUITE = 48
# A server's p99 is often too noisy to settle, and more rounds give no verdict on a latency that cannot be measured.
_MOST_ROUNDS_FOR_TAIL, _ROUNDS_TO_PROVE_LIMIT = 16, 3


def confidence_of(evidence: PlanEvidence) -> Confidence:
    """Returns what each primary pair's interval must ensure. The pairs share the chance of a wrong one."""
    error = verdicts.ERROR / max(1, evidence.plan.family, sum(pair.primary for pair in evidence.plan.pairs))
    return Confidence(error, evidence.is_sequential)


def covered_series(gate: str, baseline: CellEvidence, candidate: CellEvidence) -> list[SeriesName]:
    """Returns the series that a `--fail-on` gate covers beyond the primary comparisons.

    A phase or the GPU's memory is covered if at least one side has it, and the growth of memory if it is far apart.
    """
    seen = dict.fromkeys(baseline.series + candidate.series)
    if gate == "phases":
        return [series for series in seen if series.is_phase]
    if gate == "memory":
        has_growth = large_gaps.differ_in_growth(baseline, candidate)
        return [PEAK_RSS, *([GPU_MEMORY] if GPU_MEMORY in seen else []), *([MEMORY_GROWTH] if has_growth else [])]
    return _SERIES_OF_GATE.get(gate, [])


class JudgedPair:
    """A pair's verdicts on the trials so far. They are cached, so make a new JudgedPair after another round."""

    def __init__(self, evidence: PlanEvidence, record: Pair) -> None:
        self.record = record
        self.series = series_of(record)
        self.baseline, self.candidate = self.sides = evidence.cells[record.baseline], evidence.cells[record.candidate]
        self._evidence = evidence
        self._margin = evidence.plan.measure.margin
        self._summaries = cache(self._summaries_by_round)
        self._by_trials = cache(self._judge_trials)
        self._stall_rounds = cache(lambda series: stalls.rounds_with_stalls(*self.sides, series, self._margin))

    def judge(self, series: SeriesName) -> Judgement:
        """Judges a series by its trials, allowing for a side that failed or timed out."""
        timeout = self._judge_timeout(series)
        judgement, rounds = self._by_trials(series)
        if not rounds:
            return timeout
        if not self.baseline.is_comparable(self.candidate, series) or not all(s.is_timed(series) for s in self.sides):
            return Judgement()
        if any(side.problem for side in self.sides) and not self.is_settled:
            # A late timeout contradicts the rounds before it, and any other failure leaves them in doubt.
            return timeout if timeout.provisional else replace(judgement, provisional=True)
        if self.fallback and (series == TIME or series.is_phase):
            # No round has been measured in the better way yet, so only the direction of a plain gap can be trusted.
            is_plain = judgement.shows_gap and verdicts.is_plain(*self.trials(series))
            return Judgement(judgement.verdict if is_plain else "inconclusive", judgement.ratio, provisional=is_plain)
        return judgement

    @cached_property
    def checks(self) -> Checks:
        plan, rounds = self._evidence.plan, len(self.baseline.shared_rounds(self.candidate))
        is_out_of_time = self._evidence.is_budget_spent and not plan.HasField("experiment")
        return Checks(*self.sides, self._margin, is_last=0 < plan.measure.rounds <= rounds or is_out_of_time)

    @cached_property
    def fallback(self) -> Fallback | None:
        """The method that the pair needs in place of its turns, if any. The caller fills in `cells`."""
        if self.checks.fallback or any(side.problem for side in self.sides) or turns.method_of(*self.sides) == "whole":
            return self.checks.fallback
        # An experiment is judged by medians here, since one on means does not alternate.
        if self._evidence.plan.HasField("experiment"):
            return None
        # A side's clock runs on while it is stopped, so a stall that comes every second would hit twice as many calls.
        judgement, _ = self._by_trials(TIME)
        # Other work can feign a provisional verdict, and among threads also stalls that recur.
        is_busy = any(was_host_busy(trial) for side in self.sides for trial in side.long_trials.values())
        rests_on_stalls = judgement.statistic == "mean" and judgement.shows_gap
        recur = len(self._stall_rounds(TIME)) >= _ROUNDS_TO_PROVE_STALLS and not stalls.are_disturbed(*self.sides)
        if recur or (rests_on_stalls and not (is_busy and judgement.provisional)):
            return Fallback(cause=Fallback.CAUSE_STALLS, cell=self.record.candidate)
        return None

    def _judge_timeout(self, series: SeriesName) -> Judgement:
        """Returns the provisional gap that a timeout proves, which has only a lower bound, or else no verdict."""
        if (bound := _least_ratio(self.candidate, self.baseline, series)) > 1 + self._margin:
            return Judgement("slower", interval=(bound, None), provisional=True)
        if (bound := _least_ratio(self.baseline, self.candidate, series)) > 1 + self._margin:
            return Judgement("faster", interval=(0.0, 1 / bound), provisional=True)
        return Judgement()

    def rounds(self, series: SeriesName) -> int:
        """Counts the rounds that the judgement of a series rests on."""
        return self._by_trials(series)[1]

    def trials(self, series: SeriesName) -> tuple[Trials, Trials]:
        """Returns the baseline's trials and the candidate's, for each round in which both have the series."""
        rounds = self._summaries(series).values()
        return [ours for ours, _ in rounds], [theirs for _, theirs in rounds]

    def _summaries_by_round(self, series: SeriesName) -> dict[int, tuple[Summary, Summary]]:
        as_mean, rounds = any(side.has_zeros(series) for side in self.sides), {}
        for number in self.baseline.shared_rounds(self.candidate):
            ours = self.baseline.read(number, summary, series, as_mean)
            theirs = self.candidate.read(number, summary, series, as_mean)
            if ours and theirs and series == PEAK_RSS:
                rounds[number] = large_gaps.peaks_at_equal_calls(*(side.trials[number] for side in self.sides))
            elif ours and theirs:
                rounds[number] = ours, theirs
        return rounds

    def log_ratios(self, series: SeriesName) -> list[float]:
        """Returns each round's log ratio: of its turns, cycle by cycle, or else of its two trials' medians."""
        ratios = []
        for number, (ours, theirs) in self._summaries(series).items():
            in_turns = turns.log_ratio_in_turns(self.baseline, self.candidate, number, series)
            ratios.append(theirs.median - ours.median if in_turns is None else in_turns)
        return ratios

    def _judge_trials(self, series: SeriesName) -> tuple[Judgement, int]:
        """Returns the judgement that the good trials give, and the number of rounds behind it."""
        before, after = self.trials(series)
        if not before:
            return Judgement(), 0
        confidence = confidence_of(self._evidence)
        plain = max(1 + self._margin, _PLAIN_MEMORY_RATIO if series.is_memory else verdicts.OBVIOUS_RATIO)
        usual = verdicts.judge_paired(before, after, self._margin, confidence, self.log_ratios(series), plain)
        if any(side.has_zeros(series) for side in self.sides):
            has_several = any(len(samples(trial, series)) > 1 for side in self.sides for trial in side.trials.values())
            return replace(usual, statistic="mean" if has_several else "median"), len(before)
        if long_rounds := self._stall_rounds(series):
            ours, theirs = ([fmean(costs(side.trials[n], series)) for n in long_rounds] for side in self.sides)
            judgement = stalls.judge_means(usual, ours, theirs, self._margin, confidence)
            return judgement, len(before) if judgement is usual else len(long_rounds)
        may_clear = self._evidence.plan.family > clearing.FEW_BENCHMARKS and len(before) > clearing.FEWEST_ROUNDS
        cleared = self._cleared(series) if may_clear and usual.verdict == "inconclusive" else None
        return cleared or usual, len(before)

    def _cleared(self, series: SeriesName) -> Judgement | None:
        """Among many suspects of a suite, one is `same` on no more evidence than its sweeps would have needed."""
        logs, limit = self.log_ratios(series), math.log1p(self._margin)
        bounds = clearing.rough_bounds(logs, limit)
        return verdicts.from_logs("same", median(logs), bounds) if bounds and max(map(abs, bounds)) <= limit else None

    @property
    def has_stalls(self) -> bool:
        return bool(self._stall_rounds(self.series))

    @cached_property
    def is_settled(self) -> bool:
        """Whether the pair needs no more rounds: its verdict is final, or it has had the most rounds allowed."""
        rounds, fixed = len(self.baseline.shared_rounds(self.candidate)), self._evidence.plan.measure.rounds
        if self.fallback:
            return False
        most = _MOST_ROUNDS_IN_SUITE if self._evidence.plan.family else confidence_of(self._evidence).most_rounds
        if self.candidate.kind.has_load and not all(side.is_timed(self.series) for side in self.sides):
            most = _ROUNDS_TO_PROVE_LIMIT
        elif self.candidate.kind.has_load and self.series == P99:
            most = _MOST_ROUNDS_FOR_TAIL
        if fixed or rounds >= most:
            return rounds >= fixed
        judgement, _ = self._by_trials(self.series)
        if judgement.provisional or judgement.verdict == "inconclusive":
            return False
        if rounds < confidence_of(self._evidence).fewest_rounds and self._needs_sign_test():
            return False
        if self.large_in_doubt:
            return False
        return not (self.awaits_long_trials or self._is_gate_in_doubt() or self._is_first_call_in_doubt())

    @property
    def awaits_long_trials(self) -> bool:
        """Whether two workloads that alternate have yet to be searched for stalls. Whole trials are, in round two."""
        if not self.baseline.kind.times_calls or turns.method_of(*self.sides) == "whole":
            return False
        return not any(side.long_trials for side in self.sides) or not (
            all(side.long_trials for side in self.sides) or verdicts.is_plain(*self.trials(TIME))
        )

    def _needs_sign_test(self) -> bool:
        """For a plain gap: whether something else calls for as many rounds as the sign test needs."""
        # These two have rules of their own, which ask for rounds only if they differ by more than the time explains.
        skipped = MEMORY_GROWTH, FIRST_CALL
        others = (self._by_trials(series)[0] for series in self._reported_series if series not in skipped)
        ratios = (each.ratio for each in others if each.ratio and (each.provisional or not each.shows_gap))
        return self._evidence.plan.among_others or any(max(ratio, 1 / ratio) > _NOTABLE_RATIO for ratio in ratios)

    @property
    def _reported_series(self) -> list[SeriesName]:
        return self.candidate.series if self.candidate.kind.has_side_series else [self.series]

    def _is_gate_in_doubt(self) -> bool:
        gates = self._evidence.plan.measure.gates
        judged = (self._by_trials(series) for gate in gates for series in covered_series(gate, *self.sides))
        return any(rounds and judgement.is_in_doubt(self._margin) for judgement, rounds in judged)

    def _is_first_call_in_doubt(self) -> bool:
        first, later = (self._by_trials(series)[0] for series in (FIRST_CALL, TIME))
        is_open = FIRST_CALL in self._reported_series and not first.shows_gap
        return is_open and first_calls.has_own_gap(*self.sides, first, later)

    @cached_property
    def first_call_discrepancy(self) -> first_calls.Discrepancy:
        """Why the first calls disagree with the later ones. Empty for a pair whose spec names the metrics to judge."""
        if self.record.series or not self.record.primary or not self.candidate.kind.has_side_series:
            return ""
        return first_calls.discrepancy(*self.sides, self.judge(FIRST_CALL), self.judge(TIME))

    def _is_large(self, series: SeriesName) -> bool:
        own, time = (self._by_trials(each)[0] for each in (series, TIME))
        is_timed_twice = self.record.series and series.is_phase
        return self.record.primary and not is_timed_twice and large_gaps.is_large(self.sides, series, own, time)

    @cached_property
    def large_gaps(self) -> list[SeriesName]:
        """The series beside the pair's own whose gaps belong in the headline. A hidden phase is always among them."""
        judged = ((series, self.judge(series)) for series in self._reported_series)
        settled = (series for series, found in judged if found.shows_gap and not found.provisional)
        return [*dict.fromkeys(filter(None, [self.hidden_phase, *filter(self._is_large, settled)]))]

    @cached_property
    def large_in_doubt(self) -> list[SeriesName]:
        """The series with a large ratio that need more rounds. Beside a gap in time, only memory gets those."""
        if len(self.baseline.shared_rounds(self.candidate)) >= _ROUNDS_FOR_LARGE_GAP:
            return []
        has_gap = self._by_trials(self.series)[0].shows_gap
        judged = ((each, self._by_trials(each)[0]) for each in self._reported_series if each.is_memory or not has_gap)
        return [each for each, found in judged if (found.provisional or not found.shows_gap) and self._is_large(each)]

    @property
    def first_calls_agree(self) -> bool:
        """Whether the first calls have the same verdict as the later calls, though perhaps another ratio."""
        return self.judge(FIRST_CALL).verdict == self.judge(TIME).verdict

    @property
    def hidden_phase(self) -> SeriesName | None:
        """The longest phase that shows a gap although the whole time shows none."""
        phases = self.candidate.phases
        if self.record.series or not phases or self.judge(TIME).shows_gap:
            return None
        with_gaps = (phase for phase in phases if self.judge(phase).shows_gap)
        return max(with_gaps, key=lambda phase: self.candidate.typical(phase) or 0, default=None)


def _least_ratio(stuck: CellEvidence, other: CellEvidence, judged: SeriesName) -> float:
    """Divides the time that the timed-out call had run by the other side's slowest such call.

    Returns 0 if `stuck` did not time out, or if its timeout says nothing about the judged series.
    """
    trial = stuck.failed_trial
    if trial is None or trial.failure.kind != TrialFailure.KIND_TIMED_OUT or not trial.failure.seconds_in_call:
        return 0
    series = _SERIES_OF_STAGE.get(trial.failure.stage, TIME)
    # A slow step of a window also bounds the window's metric, if that metric is a time or a rate.
    window_metric = SeriesName.metric(stuck.cell.recipe.window.metric)
    is_step = series == TIME and judged == window_metric and other.is_speed(judged)
    if not (is_step or judged == (SETUP if series == SETUP else TIME)):
        return 0
    finished = [sample for good in other.trials.values() for sample in samples(good, series)]
    # If the timeout came early in a call, the trial's finished calls give a better bound.
    seconds = max(trial.failure.seconds_in_call, min(samples(trial, series), default=0))
    slowest = max(finished, default=0.0)
    return seconds / slowest if slowest else 0


def between(evidence: PlanEvidence, first: CellEvidence, second: CellEvidence) -> JudgedPair:
    """Pairs any two cells of a plan by their time, whether or not the plan lists that pair."""
    return JudgedPair(evidence, Pair(baseline=first.cell.id, candidate=second.cell.id))


def judged_pairs(evidence: PlanEvidence) -> list[JudgedPair]:
    """The pairs of a whole suite only say which of its cells' benchmarks are compared."""
    return [] if evidence.suite else [JudgedPair(evidence, pair) for pair in evidence.plan.pairs]


def pairs_with(evidence: PlanEvidence, cell: str) -> list[JudgedPair]:
    return [JudgedPair(evidence, pair) for pair in evidence.plan.pairs if cell in (pair.baseline, pair.candidate)]
