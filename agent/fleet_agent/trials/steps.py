"""The interface that every kind of trial implements: start, ready, take a turn, stop."""

from __future__ import annotations

import abc
import contextlib
from typing import NamedTuple, Sequence

from fleet_agent.libraries.process_maps import MappedProcess
from fleet_agent.probe.messages import Report, Turn
from fleet_agent.trials.context import TrialContext
from fleet_agent.trials.execution import Execution
from fleet_agent.trials.failures import Wording
from fleet_agent.trials.output.report import Samples


class Outcome(NamedTuple):
    """What is known of a trial once it has stopped."""

    # The execution that was measured.
    execution: Execution
    # Whether this kind of trial counts the execution as a success. The driver also checks memory and metrics.
    ended_well: bool
    wording: Wording
    report: Report
    # For the library map of a trial with several processes: those that were seen, and the sys.path of each Python
    # process whose imports are not known.
    processes: Sequence[MappedProcess] = ()
    unseen_search_paths: Sequence[Sequence[str]] = ()


class LiveTrial(abc.ABC):
    """One trial, between its start and its stop. Several may be live at once.

    If the measured code crashes or times out, the remaining steps return at once, and stop() tells what happened.
    """

    def __init__(self, context: TrialContext) -> None:
        self._context = context
        self._resources = contextlib.AsyncExitStack()
        # Whether the trial was ended because its profiler had enough, which is no failure.
        self._had_enough = False

    @abc.abstractmethod
    async def start(self) -> None:
        """Starts the trial's set-up, without waiting for it."""

    @abc.abstractmethod
    async def ready(self) -> None:
        """Waits until the set-up is over."""

    @abc.abstractmethod
    async def take_turn(self, turn: Turn) -> Samples:
        """Runs the measured code, and returns the new samples. In a profiling trial, the profiler runs meanwhile."""

    @abc.abstractmethod
    async def stop(self) -> Outcome:
        """Lets the trial report and exit, and emits its profile, if it has one."""

    async def aclose(self) -> None:
        """Ends any process that is left. Must always be called, also after an error or a cancellation."""
        await self._resources.aclose()
