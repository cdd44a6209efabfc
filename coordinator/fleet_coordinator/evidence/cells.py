"""What is known of one cell: its trials, its profiles and its failures."""

import copy
import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean, median
from typing import Any, TypeVar, cast

from fleet_coordinator.evidence.directions import higher_is_better
from fleet_coordinator.evidence.load_limits import Limit, limit_of, usual_limit
from fleet_coordinator.evidence.series import find, has_zero, is_long, samples
from fleet_coordinator.evidence.trial_kinds import TrialKind, kind_of
from fleet_coordinator.traces.trace import Trace
from fleet_proto.benchmark_names import judged_series
from fleet_proto.schema import evidence_pb2 as pb
from fleet_proto.schema.agent_pb2 import CollectedFiles, Fallback, File, KernelTrace
from fleet_proto.schema.records_pb2 import Cell
from fleet_proto.series import LEAST_GROWTH, MEMORY_GROWTH, P50, P99, SETUP, TIME, SeriesName
from fleet_proto.values import from_table

T = TypeVar("T")

# Matches the unit of a time or of a rate, such as "ms", "images/s" or "fps".
_SPEED_UNIT = re.compile(r"(^|/| per )([nuµm]?s(ec(ond)?s?)?|min(ute)?s?|h(ours?)?)($|/)|(?i:ps|hz)$")
# Lines of output that arrive closer together than this came from one write.
_BURST_SECONDS = 1e-4


def _series_names(trial: pb.TrialResult) -> list[str]:
    return [each.name for each in trial.series]


def _figure(trial: pb.TrialResult, series: SeriesName, statistic: Callable[[list[float]], float]) -> float | None:
    return statistic(found) if (found := samples(trial, series)) else None


@dataclass
class CellEvidence:
    cell: Cell
    # The successful trials of complete rounds, by the number of the round.
    trials: dict[int, pb.TrialResult] = field(default_factory=dict)
    # The subset of a workload's trials that ran long enough to meet rare stalls.
    long_trials: dict[int, pb.TrialResult] = field(default_factory=dict)
    # Why the cell takes longer turns than usual, or runs whole. Its trials before `first_round` were distorted.
    fallback: Fallback | None = None
    first_round: int = 0
    # Why the cell failed, and the trial in which it did, if the cause was a trial.
    problem: pb.Problem | None = None
    failed_trial: pb.TrialResult | None = None
    process: pb.ProcessMap | None = None
    trace: pb.OpTrace | None = None
    profile: pb.Profile | None = None
    # How often the cell's stacks were sampled. `profile` is the last and longest of those samplings.
    samplings: int = 0
    first_call_profile: pb.Profile | None = None
    # The profiles of set-up, of memory and of a program's regular expressions.
    other_profiles: dict[pb.Profile.Subject.ValueType, pb.Profile] = field(default_factory=dict)
    # The source of the functions that matter in those profiles, by their file. None until it has been asked for.
    sources: dict[str, pb.SourceFile] | None = None
    # The stacks that were sampled just before a trial timed out.
    stuck: pb.Profile | None = None
    # Why each profiler's trial ended early, if it did. What the profiler had gathered by then is kept.
    profile_failures: dict[pb.Profiler.ValueType, pb.TrialFailure] = field(default_factory=dict)
    was_killed: bool = False
    # Only a program's first trial reports these, and a change of method may drop that trial.
    frameworks: frozenset[str] = frozenset()
    kernels: KernelTrace | None = None
    collected: CollectedFiles | None = None
    # The state of the GPUs while the cell was being timed.
    gpus_at_work: Sequence[pb.Gpu] = ()
    # The content of the files in `kernels`, or why they could not be read. Whoever loads the run supplies these.
    gpu_trace: Trace | None = None
    gpu_trace_problem: str = ""
    # Why a suite's benchmark declined to run, if it did.
    skipped: str = ""
    # For a benchmark that was only swept: the cell of its whole suite. To save memory, only that one has the settings,
    # the lock, the recipe and the library map.
    suite_cell: "CellEvidence | None" = field(default=None, compare=False, repr=False)
    _readings: dict[tuple[Hashable, ...], Any] = field(default_factory=dict, compare=False, repr=False)

    @property
    def kind(self) -> TrialKind:
        return kind_of(self.cell.recipe)

    @property
    def described(self) -> "CellEvidence":
        """The cell that has this one's settings, packages and libraries."""
        return self.suite_cell or self

    @property
    def status(self) -> str:
        return "failed" if self.problem else "skipped" if self.skipped else "ok" if self.trials else "pending"

    @property
    def files(self) -> list[File]:
        return [*(self.kernels.files if self.kernels else ()), *(self.collected.files if self.collected else ())]

    @property
    def runs_torch(self) -> bool:
        return "torch" in self.frameworks

    @property
    def uses_gpu(self) -> bool:
        return bool(self.process and self.process.uses_gpu)

    @property
    def profiles(self) -> list[pb.Profile]:
        return [*filter(None, [self.profile, self.first_call_profile]), *self.other_profiles.values()]

    @property
    def grows(self) -> bool:
        """Whether the process grew from call to call in its long trials."""
        return (self.typical(MEMORY_GROWTH) or 0) > LEAST_GROWTH

    def forgives(self, trial: pb.TrialResult) -> bool:
        """Whether a failed trial only costs its round. One kill from outside may be an accident, but not two."""
        return trial.failure.kind == pb.TrialFailure.KIND_KILLED and not self.was_killed

    def retry_server(self) -> None:
        """Forgets that a server exited or did not get ready. One that has answered with errors stays failed."""
        failure = self.failed_trial.failure if self.failed_trial and self.kind.has_server else None
        if failure and (failure.kind != pb.TrialFailure.KIND_RAISED or failure.stage == "setup"):
            self.problem = self.failed_trial = self.stuck = None

    def add_trial(self, number: int, trial: pb.TrialResult) -> None:
        """Keeps the trial, with each metric marked as a rate or a cost."""
        self.frameworks = self.frameworks | set(trial.frameworks)
        if number < self.first_round:
            return
        # The trial is stored first because `is_rate` needs the unit that it printed.
        kept = self.trials[number] = trial
        for index, series in enumerate(trial.series):
            name = SeriesName.parse(series.name)
            if name.is_metric and series.higher_is_better != self.is_rate(name):
                kept = self.trials[number] = copy.deepcopy(kept)
                kept.series[index].higher_is_better = not series.higher_is_better
        if is_long(kept) and self.kind.times_calls:
            self.long_trials[number] = kept

    def fall_back(self, fallback: Fallback, first_round: int = 0) -> None:
        """Notes a change of method, and drops the trials before `first_round`. Whole trials stay whole."""
        if self.fallback is None or self.fallback.turn_seconds:
            self.fallback = fallback
        self.first_round = max(self.first_round, first_round)
        self.trials = {number: trial for number, trial in self.trials.items() if number >= first_round}
        self.long_trials = {number: trial for number, trial in self.long_trials.items() if number >= first_round}

    def shared_rounds(self, other: "CellEvidence") -> list[int]:
        """Returns the numbers of the rounds in which both cells have a trial, in order."""
        return sorted(self.trials.keys() & other.trials.keys())

    def read(self, number: int, reader: Callable[..., T], *arguments: Hashable) -> T:
        """Returns `reader(trial, *arguments)` for a round's trial, from a cache. Do not change the result.

        Trials never change, and the analysis goes through all of them again after every round.
        """
        key = number, reader, *arguments
        if key not in self._readings:
            self._readings[key] = reader(self.trials[number], *arguments)
        return cast(T, self._readings[key])

    @property
    def series(self) -> list[SeriesName]:
        """The names of all series that any trial has, in the order in which they were reported."""
        names = dict.fromkeys(name for number in self.trials for name in self.read(number, _series_names))
        return [SeriesName.parse(name) for name in names]

    @property
    def phases(self) -> list[SeriesName]:
        return [series for series in self.series if series.is_phase]

    @property
    def metrics(self) -> list[SeriesName]:
        return [series for series in self.series if series.is_metric]

    @property
    def main_series(self) -> SeriesName:
        """What a benchmark measures, or else the first metric, or else the time."""
        if self.cell.benchmark:
            return judged_series(self.cell.benchmark)
        return next(iter(self.metrics), TIME)

    def samples_by_round(self, series: SeriesName) -> dict[int, list[float]]:
        return {number: found for number, trial in self.trials.items() if (found := samples(trial, series))}

    def typical(self, series: SeriesName) -> float | None:
        """Returns the median of the trials' medians, or of their means if any sample is zero."""
        of_trial = fmean if self.has_zeros(series) else median
        figures = (self.read(number, _figure, series, of_trial) for number in self.trials)
        found = [figure for figure in figures if figure is not None]
        return median(found) if found else None

    def has_zeros(self, series: SeriesName) -> bool:
        return series.is_metric and any(has_zero(trial, series) for trial in self.trials.values())

    def unit(self, series: SeriesName) -> str:
        return next((find(trial, series).unit for trial in self.trials.values()), "")

    def is_rate(self, series: SeriesName) -> bool:
        """Whether higher is better, by the spec's `better` or else by a guess from the metric's unit and name."""
        metric = next((each for each in self.cell.recipe.metrics if each.name == series.label), None)
        if metric is None or not series.is_metric:
            return False
        if better := self._metric_settings.get(metric.name, {}).get("better"):
            return better == "higher"
        return higher_is_better(metric.name, metric.pattern, self.unit(series) or metric.unit)

    @cached_property
    def _metric_settings(self) -> dict[str, dict[str, str]]:
        return dict(from_table(self.cell.settings).get("metrics", {}))

    def is_speed(self, series: SeriesName) -> bool:
        """Whether a metric is a time or a rate, as far as its unit and direction tell."""
        unit = self.unit(series)
        return bool(_SPEED_UNIT.search(unit)) if unit else self.is_rate(series)

    @property
    def load_limit(self) -> Limit:
        """What kept the `load` from measuring the server's latency in most trials, if anything."""
        if not self.cell.recipe.HasField("load"):
            return ""
        return usual_limit([limit_of(trial, self.cell.recipe.load) for trial in self.trials.values()])

    def is_timed(self, series: SeriesName) -> bool:
        """Returns False for the times of steps that could not be timed, as the program printed them in one write.

        Also for latencies that measure a queue or the client, and not the server.
        """
        if series in (P50, P99) and self.load_limit:
            return False
        is_of_steps = series in (TIME, SETUP) and self.cell.recipe.HasField("window")
        return not (is_of_steps and (self.typical(TIME) or 1) < _BURST_SECONDS)

    def is_comparable(self, other: "CellEvidence", series: SeriesName) -> bool:
        """Whether both cells have the series in one unit and one direction.

        Unless the spec gives a metric's unit, each trial has the one that it printed. Units ending in "/s" all match.
        """
        if not series.is_metric:
            return True
        units = {find(trial, series).unit for cell in (self, other) for trial in cell.trials.values()} - {""}
        has_one_unit = len({"/s" if unit.endswith("/s") else unit for unit in units}) < 2
        return has_one_unit and (not (self.trials and other.trials) or self.is_rate(series) == other.is_rate(series))
