"""Checks that turns leave two cells as fast as they are back to back. docs/alternation.md lists them."""

import math
from functools import cached_property
from statistics import median

from fleet_coordinator.analysis.facts.gpus import long_throttles
from fleet_coordinator.analysis.facts.load import load_of
from fleet_coordinator.analysis.statistics.intervals import Interval, median_interval
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.turns import alternated, calm_figures, switch_costs
from fleet_proto.schema.agent_pb2 import Fallback
from fleet_proto.schema.evidence_pb2 import TrialResult
from fleet_proto.series import TIME

# Shorter turns leave less time for the machine to change, and cost more in cold caches.
TURN_SECONDS = 0.003
# A change of sides may alter a side's own time by this much. It may alter the ratio by half the margin, or by a
# quarter of the gap up to this much.
_MOST_SWITCH_COST = math.log(1.1)
_PART_OF_GAP = 0.25
# The chance that noise alone passes for a cost, in one check.
_SWITCH_ERROR = 0.002
# Times that were taken alone are as noisy as whole trials. So they must differ from those in turns by the first
# ratio in nearly all of five rounds, or by the second in all of three.
_OFF, _OFF_ROUNDS, _NEARLY_ALL = math.log(1.15), 5, 0.85
_FAR_OFF, _FAR_OFF_ROUNDS = math.log(1.5), 3
# A workload's time alone covers a few milliseconds, in which a shared machine may run at half its speed.
_BEYOND_NOISE = math.log(2.5)
_MOST_ASLEEP = 0.01
# Work that takes this share of a server's time shows in its p99.
_MOST_OVERDUE = 0.01
# A CPU quota is shared unfairly if it holds the sides back for this fraction of the time, and they use unlike amounts.
_MOST_THROTTLED, _UNLIKE_USE = 0.02, 1.25
# Turns grow once, by this factor. Beyond this length they would gain little over whole trials.
_LONGER, _LONGEST_TURN_SECONDS = 8, 0.2


class Checks:
    """The checks of two cells on their trials so far."""

    def __init__(self, first: CellEvidence, second: CellEvidence, margin: float, is_last: bool) -> None:
        """`is_last` says that the cells are due no further round, so that a gross difference must be believed now."""
        self._sides, self._margin, self._is_last = (first, second), margin, is_last
        shared = first.shared_rounds(second)
        self._numbers = [number for number in shared if alternated(first.trials[number], second.trials[number])]
        self._rounds = [(first.trials[number], second.trials[number]) for number in self._numbers]

    @cached_property
    def fallback(self) -> Fallback | None:
        """What to do instead, if turns are proved to distort the pair. The caller fills in `cells`."""
        if not self._rounds or any(side.problem for side in self._sides):
            return None
        return self._sleeping() or self._timers() or self._throttling() or self._costly_switch() or self._unlike_alone()

    @property
    def is_in_doubt(self) -> bool:
        """Whether a check has found something, which it may not have proved yet."""
        return bool(self.fallback) or self.needs_more_cycles or self._is_off

    @property
    def needs_times_alone(self) -> bool:
        """A program's time alone costs a whole execution, so one that agrees is enough."""
        fewest = 2 if self._sides[0].kind.times_calls else 1
        return len(self._against_alone[0]) < fewest or self._is_off

    @property
    def _is_off(self) -> bool:
        checked = zip(self._against_alone, self._limits, strict=True)
        return any(logs and abs(median(logs)) > limit for logs, limit in checked)

    @property
    def _limits(self) -> tuple[float, float, float]:
        """A workload is timed alone in its earliest calls, which are often a tenth slower than the later ones."""
        own = _FAR_OFF if self._sides[0].kind.times_calls else _OFF
        return own, own, _OFF

    @cached_property
    def needs_more_cycles(self) -> bool:
        """Whether a change of sides seems to cost one side too much."""
        return any(abs(median(costs)) > _MOST_SWITCH_COST for costs in self._switch_costs if costs)

    @cached_property
    def _switch_costs(self) -> list[list[float]]:
        return [[cost for number in side.trials for cost in side.read(number, switch_costs)] for side in self._sides]

    def _costly_switch(self) -> Fallback | None:
        intervals = [median_interval(costs, _SWITCH_ERROR) for costs in self._switch_costs]
        middles = [median(costs or [0]) for costs in self._switch_costs]
        is_costly = any(
            interval and abs(middle) > _MOST_SWITCH_COST and _excludes(interval, _MOST_SWITCH_COST / 2)
            for middle, interval in zip(middles, intervals, strict=True)
        )
        ours, theirs = intervals
        if ours and theirs and not is_costly:
            gap = abs(math.log((self._sides[1].typical(TIME) or 1) / (self._sides[0].typical(TIME) or 1)))
            allowed = max(math.log1p(self._margin) / 2, min(_PART_OF_GAP * gap, _MOST_SWITCH_COST))
            difference = theirs[0] - ours[1], theirs[1] - ours[0]
            is_costly = abs(middles[1] - middles[0]) > allowed and _excludes(difference, allowed / 2)
        if not is_costly:
            return None
        worse = int(abs(middles[1]) > abs(middles[0]))
        side = self._sides[worse]
        longer = math.inf if side.kind.has_server else _LONGER * max(TURN_SECONDS, side.typical(TIME) or 0)
        return Fallback(
            cause=Fallback.CAUSE_DISTORTED,
            cell=side.cell.id,
            ratio=math.exp(middles[worse]),
            turn_seconds=longer if longer <= _LONGEST_TURN_SECONDS and not side.fallback else 0,
        )

    @cached_property
    def _against_alone(self) -> tuple[list[float], list[float], list[float]]:
        """For each round with times alone: each side's log ratio of in turns to alone, and those two's difference."""
        logs: tuple[list[float], list[float], list[float]] = [], [], []
        for number in self._numbers:
            ours, theirs = (side.read(number, _against_alone, side.kind.times_calls) for side in self._sides)
            if ours is not None and theirs is not None:
                for own, value in zip(logs, (ours, theirs, theirs - ours), strict=True):
                    own.append(value)
        return logs

    def _unlike_alone(self) -> Fallback | None:
        def is_proved(logs: list[float], off: float) -> bool:
            def share_beyond(limit: float) -> float:
                return max(sum(sign * each > limit for each in logs) for sign in (1, -1)) / max(1, len(logs))

            is_far_off = (len(logs) >= _FAR_OFF_ROUNDS or self._is_last) and share_beyond(_FAR_OFF) == 1
            if len(logs) < _FAR_OFF_ROUNDS and self._sides[0].kind.times_calls:
                is_far_off = is_far_off and share_beyond(_BEYOND_NOISE) == 1
            return is_far_off or (len(logs) >= _OFF_ROUNDS and share_beyond(off) >= _NEARLY_ALL)

        if not any(map(is_proved, self._against_alone, self._limits)):
            return None
        middles = [median(logs) for logs in self._against_alone[:2]]
        worse = int(abs(middles[1]) > abs(middles[0]))
        return Fallback(cause=Fallback.CAUSE_DISTORTED, cell=self._sides[worse].cell.id, ratio=math.exp(middles[worse]))

    def _sleeping(self) -> Fallback | None:
        """A program's sleep goes on while the program is stopped, and so is missing from its time."""
        for place, side in enumerate(self._sides):
            turns = [trials[place].turns for trials in self._rounds]
            asleep = sum(each.stops_asleep for each in turns)
            if asleep > max(1, _MOST_ASLEEP * sum(each.stops for each in turns)):
                return Fallback(cause=Fallback.CAUSE_SLEEPS, cell=side.cell.id)
        return None

    def _timers(self) -> Fallback | None:
        """A stopped server's timers run on, so their work would hit too many of its requests, or too few."""
        for place, side in enumerate(self._sides):
            trials = [pair[place] for pair in self._rounds]
            overdue = sum(trial.turns.overdue_seconds for trial in trials)
            if overdue > _MOST_OVERDUE * sum(trial.turns.seconds * len(trial.turns.cycles) for trial in trials):
                return Fallback(cause=Fallback.CAUSE_TIMERS, cell=side.cell.id)
        return None

    def _throttling(self) -> Fallback | None:
        """A limit on power or CPU time is enforced over many turns, so one side would pay for the other's use."""
        for place, side in enumerate(self._sides):
            if side.uses_gpu and long_throttles(side, (trials[place] for trials in self._rounds)):
                return Fallback(cause=Fallback.CAUSE_THROTTLED, cell=side.cell.id, detail="the GPU's power or heat")
        if not any(trial.usage.throttled_seconds for trials in self._rounds for trial in trials):
            return None
        light, heavy = sorted(((load_of(side), side.cell.id) for side in self._sides), key=lambda found: found[0].cpu)
        if heavy[0].throttled > _MOST_THROTTLED and heavy[0].cpu > _UNLIKE_USE * light[0].cpu:
            return Fallback(cause=Fallback.CAUSE_THROTTLED, cell=heavy[1], detail="CPU time")
        return None


def _against_alone(trial: TrialResult, times_calls: bool) -> float | None:
    """Returns the log ratio of a call's time, or of a program's CPU time, in turns to that alone, if both are known."""
    if trial.turns.alone_seconds <= 0:
        return None
    in_turns = median(calm_figures(trial)) if times_calls else trial.usage.user_seconds + trial.usage.system_seconds
    return math.log(in_turns / trial.turns.alone_seconds) if in_turns else None


def _excludes(interval: Interval, limit: float) -> bool:
    """Whether the interval lies wholly beyond ±limit."""
    return interval[0] > limit or interval[1] < -limit
