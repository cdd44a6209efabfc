"""Writes a run's figures in the formats of other tools: CSV, pyperf and Bencher."""

import csv
import io
import json
from collections.abc import Iterator
from itertools import pairwise
from statistics import fmean, median
from typing import Any

from fleet_cli.render.text import clean
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.analysis.statistics.intervals import median_interval
from fleet_coordinator.analysis.statistics.verdicts import ERROR
from fleet_coordinator.errors import InputError
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.series import samples
from fleet_coordinator.sharing.samples import Sample, samples_of
from fleet_coordinator.wording.names import point_name
from fleet_proto.series import TIME, SeriesName

_SECONDS = {"s": 1, "ms": 1e-3, "µs": 1e-6, "us": 1e-6, "ns": 1e-9}


def _without_formula(value: object) -> object:
    """Escapes control characters, and puts an apostrophe before any text that a spreadsheet would run as a formula."""
    if not isinstance(value, str):
        return value
    text = clean(value)
    return f"'{text}" if text.startswith("\t") or text.lstrip().startswith(("=", "+", "-", "@")) else text


def as_csv(result: Result) -> str:
    text = io.StringIO()
    rows = csv.writer(text)
    rows.writerow(Sample.__annotations__)
    rows.writerows(map(_without_formula, sample.values()) for sample in samples_of(result))
    return text.getvalue()


def _series(result: Result, unnamed: set[str]) -> Iterator[tuple[str, CellEvidence, SeriesName, list[list[float]]]]:
    """Yields each series of each cell with its trials, under a name that is the same in other runs of the spec.

    `unnamed` holds "host" or "variant" if the user chose one, which is then left out of the names.
    """
    run = result.evidence.run
    if not any(known.trials for known in result.cells):
        raise InputError(f"run {run.id} has no timed trial", f"`fleet show {run.id}` says why")
    for known in (known for known in result.cells if known.trials):
        # In a pool, another host may get the benchmark next time.
        host = "" if run.is_pool else known.cell.host
        parts = {"host": host, "variant": known.cell.variant, "matrix": point_name(known.cell)}
        name = "/".join(text for part, text in parts.items() if text and part not in unnamed) or run.name
        every = [known.main_series] if known.cell.benchmark else [TIME, *known.phases, *known.metrics]
        for series in every:
            if trials := list(known.samples_by_round(series).values()):
                yield name if series == every[0] else f"{name}/{series}", known, series, trials


def _is_time(known: CellEvidence, series: SeriesName) -> bool:
    return known.unit(series) in _SECONDS if series.is_metric else not series.is_memory


def _companions(result: Result) -> dict[str, list[CellEvidence]]:
    """Returns, by each cell's id, the cells that share its rounds: those of its plan, or of its benchmark and host."""
    groups: dict[object, list[CellEvidence]] = {}
    for known in result.suite.cells if result.suite else ():
        groups.setdefault((known.cell.host, known.cell.benchmark, known.suite_cell is None), []).append(known)
    found = groups.values() if result.suite else [[*plan.cells.values()] for plan in reversed(result.evidence.plans)]
    return {known.cell.id: cells for cells in found for known in cells}


def _fewest_samples(cells: list[CellEvidence], known: CellEvidence, series: SeriesName) -> Iterator[int]:
    """For each of the cell's rounds, yields the fewest samples that any of `cells` took in that round."""
    for number in known.samples_by_round(series):
        yield min(filter(None, (len(samples(cell.trials[number], series)) for cell in cells if number in cell.trials)))


def _evened(values: list[float], count: int) -> list[float]:
    """Averages neighbouring values down to `count`, since pyperf compares only equally many values."""
    edges = [place * len(values) // count for place in range(count + 1)]
    return [fmean(values[start:end]) for start, end in pairwise(edges)]


def as_pyperf(result: Result, unnamed: set[str]) -> str:
    """Writes each trial as one of pyperf's runs. pyperf accepts only times, and only names without line breaks."""
    benchmarks, companions = [], _companions(result)
    for name, known, series, trials in _series(result, unnamed):
        scale = _SECONDS.get(known.unit(series), 1)
        evened = map(_evened, trials, _fewest_samples(companions[known.cell.id], known, series))
        runs = [{"values": values} for trial in evened if (values := [scale * each for each in trial if each > 0])]
        if runs and _is_time(known, series):
            metadata = {"name": " ".join(name.split()), "unit": "second", "fleet_run": result.evidence.run.id}
            benchmarks.append({"metadata": metadata, "runs": runs})
    return json.dumps({"version": "1.0", "benchmarks": benchmarks}) + "\n"


def as_bencher(result: Result, unnamed: set[str]) -> str:
    """Writes the median of each series in Bencher's format 1, with a 99% interval if there are enough trials."""
    benchmarks: dict[str, Any] = {}
    for name, known, series, trials in _series(result, unnamed):
        scale = 1e9 * _SECONDS.get(known.unit(series), 1) if _is_time(known, series) else 1
        figures = [scale * median(trial) for trial in trials]
        bounds = dict(zip(("lower_value", "upper_value"), median_interval(figures, ERROR) or (), strict=False))
        measure = "latency" if _is_time(known, series) else "throughput" if known.is_rate(series) else "value"
        title = name if name.partition("/")[0] == result.evidence.run.name else f"{result.evidence.run.name}/{name}"
        benchmarks[title] = [{"measures": {measure: {"value": median(figures), **bounds}}}]
    return json.dumps(benchmarks) + "\n"
