"""What is known of one cell: its trials, its profiles and its failures."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean, median

from fleet_coordinator.errors import InputError
from fleet_coordinator.evidence.directions import higher_is_better
from fleet_coordinator.evidence.series import find, has_zero, is_long, samples
from fleet_coordinator.evidence.trial_kinds import TrialKind, kind_of
from fleet_coordinator.traces.files import read_files
from fleet_coordinator.traces.trace import Trace
from fleet_proto.schema.agent_pb2 import CollectedFiles, File, KernelTrace
from fleet_proto.schema.evidence_pb2 import (
    Gpu,
    OpTrace,
    Problem,
    ProcessMap,
    Profile,
    Profiler,
    TrialFailure,
    TrialResult,
)
from fleet_proto.schema.records_pb2 import Cell
from fleet_proto.values import from_table

_TIMED = re.compile(r"(^|/| per )([nuµm]?s(ec(ond)?s?)?|min(ute)?s?|h(ours?)?)($|/)|(?i:ps|hz)$")
_BURST_SECONDS = 1e-4


@dataclass
class CellEvidence:
    cell: Cell
    # The good trials of complete rounds, by round.
    trials: dict[int, TrialResult] = field(default_factory=dict)
    # Those of a workload's that were long enough to meet rare stalls.
    long_trials: dict[int, TrialResult] = field(default_factory=dict)
    problem: Problem | None = None
    # The trial that gave the problem, if one did.
    failed_trial: TrialResult | None = None
    process: ProcessMap | None = None
    trace: OpTrace | None = None
    profile: Profile | None = None
    first_call_profile: Profile | None = None
    # Of the trial that timed out.
    stuck: Profile | None = None
    # By profiler: why its trial ended early. What it had gathered by then is kept.
    profile_failures: dict[Profiler.ValueType, TrialFailure] = field(default_factory=dict)
    was_killed: bool = False
    kernels: KernelTrace | None = None
    collected: CollectedFiles | None = None
    # As they stood while the cell was sampled.
    gpus_at_work: Sequence[Gpu] = ()
    # Holds the files of those two, by their hashes.
    folder: Path = Path()

    @property
    def kind(self) -> TrialKind:
        return kind_of(self.cell.recipe)

    @property
    def files(self) -> list[File]:
        """All that its trials brought back."""
        return [*(self.kernels.files if self.kernels else ()), *(self.collected.files if self.collected else ())]

    @property
    def runs_torch(self) -> bool:
        return any("torch" in trial.frameworks for trial in self.trials.values())

    @property
    def uses_gpu(self) -> bool:
        return bool(self.process and self.process.uses_gpu)

    @cached_property
    def gpu_trace(self) -> Trace | str:
        """Or why it cannot be read, if there should be one."""
        if not (self.kernels and self.kernels.files):
            return self.kernels.problem if self.kernels else ""
        try:
            return read_files([(self.folder / file.sha256, file.path) for file in self.kernels.files])
        except InputError as error:
            return error.message
        except OSError:
            return "its file is not in the store"

    def forgives(self, trial: TrialResult) -> bool:
        """One kill from outside may be an accident, and only costs its round. A second is the cell's own doing."""
        return trial.failure.kind == TrialFailure.KIND_KILLED and not self.was_killed

    def add_trial(self, number: int, trial: TrialResult) -> None:
        """The unit that a metric was printed in may show which way is better, and only the trial knows that unit."""
        kept = self.trials[number] = trial
        for place, series in enumerate(trial.series):
            if series.name.startswith("metric:") and series.higher_is_better != self.is_rate(series.name):
                kept = self.trials[number] = TrialResult.FromString(kept.SerializeToString())
                kept.series[place].higher_is_better = not series.higher_is_better
        if is_long(kept) and self.kind.times_calls:
            self.long_trials[number] = kept

    def typical(self, series: str) -> float | None:
        """The median of the trials' medians, or of their means where there are zeros."""
        of_trial = fmean if self.has_zeros(series) else median
        figures = [of_trial(found) for trial in self.trials.values() if (found := samples(trial, series))]
        return median(figures) if figures else None

    def has_zeros(self, series: str) -> bool:
        return series.startswith("metric:") and any(has_zero(trial, series) for trial in self.trials.values())

    def series(self, kind: str) -> list[str]:
        """The names of those that start with "phase:" or "metric:", in their own order."""
        found = (each.name for trial in self.trials.values() for each in trial.series)
        return [name for name in dict.fromkeys(found) if name.startswith(kind)]

    @property
    def main_series(self) -> str:
        return [*self.series("metric:"), "time"][0]

    def is_rate(self, series: str) -> bool:
        """Whether higher is better."""
        metric = next((each for each in self.cell.recipe.metrics if f"metric:{each.name}" == series), None)
        if metric is None:
            return False
        if better := self._metric_settings.get(metric.name, {}).get("better"):
            return bool(better == "higher")
        return higher_is_better(metric.name, metric.pattern, self.unit(series) or metric.unit)

    @cached_property
    def _metric_settings(self) -> dict[str, dict[str, str]]:
        return dict(from_table(self.cell.settings).get("metrics", {}))

    def is_speed(self, series: str) -> bool:
        """Whether a metric is a time or a rate, as far as its unit and direction tell."""
        unit = self.unit(series)
        return bool(_TIMED.search(unit)) if unit else self.is_rate(series)

    def is_timed(self, series: str) -> bool:
        """False for the steps of a job that printed its whole window in one write, which no clock saw apart."""
        is_of_steps = series in ("time", "setup") and self.cell.recipe.HasField("window")
        return not (is_of_steps and (self.typical("time") or 1) < _BURST_SECONDS)

    def is_comparable(self, other: "CellEvidence", series: str) -> bool:
        """Without a unit in the spec, each trial has the one that it printed. Rates are alike whatever they count."""
        if not series.startswith("metric:"):
            return True
        units = {find(trial, series).unit for cell in (self, other) for trial in cell.trials.values()} - {""}
        has_one_unit = len({"/s" if unit.endswith("/s") else unit for unit in units}) < 2
        return has_one_unit and (not (self.trials and other.trials) or self.is_rate(series) == other.is_rate(series))

    def unit(self, series: str) -> str:
        return next((find(trial, series).unit for trial in self.trials.values()), "")
