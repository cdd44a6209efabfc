"""One trial of an alternation, and the samples that its turns have given."""

from __future__ import annotations

from statistics import median

from fleet_agent.probe.messages import Turn
from fleet_agent.trials.alternation.shared_files import PreparedFiles
from fleet_agent.trials.context import TrialContext
from fleet_agent.trials.output.report import Samples
from fleet_agent.trials.steps import Outcome, ShortTurn, TurnTaker
from fleet_proto.schema.agent_pb2 import Alternation, Fallback
from fleet_proto.schema.evidence_pb2 import TrialResult
from fleet_proto.series import TIME


class Obstacle(Exception):
    """The trials cannot go on in turns."""

    def __init__(self, cause: Fallback.Cause.ValueType, side: Side, detail: str = "") -> None:
        self.fallback = Fallback(cause=cause, cell=side.cell, detail=detail)


class Side:
    def __init__(self, trial: TurnTaker, context: TrialContext, result: TrialResult, alternation: Alternation) -> None:
        self.context, self.result, self.cell = context, result, context.trial.cell
        self.trial = trial
        self.trial.turns.group, self.trial.turns.seconds = alternation.cells[0], alternation.turn_seconds
        self.turn = Turn(alternation.turn_seconds, 1, context.trial.times_second_call, is_short=True)
        self.samples: Samples = {}
        # The median sample of each turn, by its cycle.
        self.figures: dict[int, float] = {}
        self.calls, self.seconds = 0, 0.0
        self.claims: set[str] = set()
        self.prepared: PreparedFiles | None = None
        self.is_started = self.is_ready = False
        # Whether the others may be to blame if the trial has failed. None until the trial is seen to be over.
        self.may_be_disturbed: bool | None = None
        # Set once the trial has stopped.
        self.outcome: Outcome | None = None

    @property
    def is_live(self) -> bool:
        return self.is_started and not (self.outcome or self.trial.is_over)

    @property
    def lacks_calls(self) -> bool:
        """Whether this is a long trial, and has not yet run for long enough to meet rare stalls."""
        return self.calls < self.context.trial.long_calls and self.seconds < self.context.trial.long_seconds

    def add(self, taken: ShortTurn, cycle: int, is_repeat: bool) -> None:
        for name, values in taken.samples.items():
            self.samples.setdefault(name, []).extend(values)
        times, turns = taken.samples.get(TIME), self.trial.turns
        if times:
            seconds = sum(times) * taken.batch + taken.untimed
            self.figures[cycle] = median(times)
            self.calls, self.seconds = self.calls + len(times) * taken.batch, self.seconds + seconds
            turns.cycles.append(cycle)
            turns.samples.append(len(times))
            turns.queued.append(min(1, taken.queued / seconds) if seconds else 0)
            turns.is_repeat.append(is_repeat)
