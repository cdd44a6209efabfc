"""The interface that every kind of trial implements: start, ready, take a turn, stop. Some can also alternate."""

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
from fleet_proto.schema.agent_pb2 import Fallback
from fleet_proto.schema.evidence_pb2 import TrialResult, Turns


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
    # Parts of the result that only this kind of trial has. A failure among them is not described again.
    details: TrialResult | None = None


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


class ShortTurn(NamedTuple):
    samples: Samples
    # The calls in each sample, and the seconds for which the calling thread waited for a CPU.
    batch: int = 1
    queued: float = 0
    # The CPU that the next turn of any side should begin on, or -1.
    cpu: int = -1
    # The seconds of a benchmark's set-ups between the turn's calls.
    untimed: float = 0


class TurnTaker(LiveTrial):
    """A trial that alternates with others. Each of its steps continues its processes if `pause` has stopped them.

    `start` runs none of the measured code, so that several trials can start at once.
    """

    # Whether the trial has no process before its turns, and so can still run whole once it is ready.
    can_run_whole = False

    def __init__(self, context: TrialContext) -> None:
        super().__init__(context)
        self.turns = Turns()

    async def set_up(self) -> None:
        """Does the part of `ready` that may run beside other trials' set-ups, if the context allows that."""

    @abc.abstractmethod
    async def warm_up(self, turn: Turn, times_alone: bool) -> None:
        """Prepares for turns like this one, and sets `turns.alone_seconds` if asked."""

    @abc.abstractmethod
    async def take_short_turn(self, turn: Turn) -> ShortTurn: ...

    @abc.abstractmethod
    def pause(self) -> bool:
        """Stops all of the trial's processes, and returns whether that was possible."""

    @abc.abstractmethod
    def pids(self) -> list[int]: ...

    @property
    @abc.abstractmethod
    def is_over(self) -> bool:
        """Whether the trial has finished or failed, and takes no more turns."""

    @abc.abstractmethod
    def obstacle(self) -> Fallback.Cause.ValueType:
        """For a trial that is ready: why it cannot alternate with any other, or else CAUSE_UNSPECIFIED."""

    @abc.abstractmethod
    def claims(self) -> set[str]:
        """For a trial that is ready: the ports and paths that no other live trial may use."""

    def read_files(self) -> Sequence[str]:
        """For a trial that is ready: the files that its turns are known to read."""
        return ()
