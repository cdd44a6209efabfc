"""The benchmarks that are to be confirmed in fresh processes, and the order in which that is done."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from fleet_coordinator.analysis.suites.hosts import HostSuite, Line

# Only this many of the largest regressions and improvements are profiled.
_PROFILED_REGRESSIONS, _PROFILED_IMPROVEMENTS = 50, 3
# Regressions matter more, but a large improvement must not wait behind many ratios that lie at the margin.
_WEIGHT_OF_IMPROVEMENT = 0.25


@dataclass
class Suspect:
    name: str
    # The lines to confirm, on the host whose sweeps found them.
    lines: list[Line]
    # The host that confirms it.
    suite: HostSuite
    # A confirmation can move only if it replaces all that the sweeps found, and if no failure is to be repeated.
    can_move: bool
    is_finished: bool
    is_running: bool = False
    # The hosts that have had their turn at it, since the family last grew.
    tried_on: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, suite: HostSuite, name: str, lines: list[Line]) -> "Suspect":
        can_move = len(lines) == len(list(suite.lines(name))) and not has_failed(lines)
        return cls(name, lines, suite, can_move, suite.is_finished(name))

    @property
    def has_begun(self) -> bool:
        plan = self.suite.own_plans.get(self.name)
        return bool(plan and plan.rounds)

    @cached_property
    def _logs(self) -> list[float]:
        return [math.log(line.screening.judgement.ratio or 1) for line in self.lines]

    @property
    def is_faster(self) -> bool:
        return max(self._logs) <= 0

    @property
    def rank(self) -> float:
        """Sorts the largest gap first, and failures last."""
        return -max(map(abs, self._logs)) * (_WEIGHT_OF_IMPROVEMENT if self.is_faster else 1)


def has_failed(lines: Iterable[Line]) -> bool:
    return any(known.failed_trial for line in lines for known in line.cells)


def to_profile(suspects: Iterable[Suspect]) -> Iterator[str]:
    ranked = sorted(suspects, key=lambda suspect: suspect.rank)
    for is_faster, most in ((False, _PROFILED_REGRESSIONS), (True, _PROFILED_IMPROVEMENTS)):
        yield from [suspect.name for suspect in ranked if suspect.is_faster == is_faster][:most]
