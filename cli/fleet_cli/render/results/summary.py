"""A run at a glance: the answer first, then why, the other figures, warnings and errors."""

from collections.abc import Iterator, Sequence

from fleet_cli.render import units
from fleet_cli.render.diagnosis.gaps import gap_lines
from fleet_cli.render.diagnosis.stuck import stuck_lines
from fleet_cli.render.errors import error_lines
from fleet_cli.render.text import dim, heading, joined, styled, table
from fleet_coordinator.analysis.diagnosis.stuck import stuck_of
from fleet_coordinator.analysis.experiments.explanation import Explanation, is_explainable
from fleet_coordinator.analysis.facts.cpus import describe_cpu
from fleet_coordinator.analysis.facts.gpus import gpu_names
from fleet_coordinator.analysis.result import Result, cell_status
from fleet_coordinator.analysis.statistics import stopping
from fleet_coordinator.analysis.statistics.comparisons import SECONDARY_SERIES, Comparison
from fleet_coordinator.analysis.warnings import Warning
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.evidence.series import calls_in, samples
from fleet_coordinator.wording.names import cell_name, contrasted, full_name, point_name
from fleet_coordinator.wording.units import counted, factor
from fleet_coordinator.wording.units import seconds as as_time
from fleet_proto.schema.evidence_pb2 import HostFacts
from fleet_proto.series import FIRST_CALL, TIME, SeriesName


def summary_blocks(result: Result, explanation: Explanation | None, whole_errors: bool) -> list[Sequence[str]]:
    return [
        [_title(result)],
        _answer(result),
        _matrix_points(result),
        _across_hosts(result),
        *gap_lines(result, explanation),
        *_stuck_alone(result),
        _other_figures(result),
        warning_lines(result.warnings),
        list(error_lines_of(result.evidence, result.cells, whole_errors)),
        _next_step(result, explanation),
    ]


def warning_lines(warnings: Sequence[Warning]) -> list[str]:
    return [joined(styled("warning:", fg="yellow", bold=True), " ", warning.summary) for warning in warnings]


def status_mark(evidence: RunEvidence) -> str:
    return "" if evidence.status == "complete" else joined(" · ", styled(evidence.status, fg="yellow", bold=True))


def variant_names(result: Result) -> list[str]:
    """The baseline first."""
    names = dict.fromkeys(cell.cell.variant for cell in result.cells)
    return sorted(names, key=lambda name: name != result.evidence.run.baseline)


def _title(result: Result) -> str:
    evidence = result.evidence
    variants, points = len(variant_names(result)), len({point_name(cell.cell) for cell in result.cells})
    shape = [counted(len(evidence.hosts), "host")]
    shape += [counted(count, noun) for count, noun in ((variants, "variant"), (points, "matrix point")) if count > 1]
    parts = [f"run {evidence.run.id}", " × ".join(shape)]
    parts += [f"repeats {evidence.run.repeats}"] * bool(evidence.run.repeats)
    parts += [units.duration(evidence.ended - evidence.started)] if evidence.ended else []
    return joined(heading(evidence.run.name), " · ", " · ".join(parts), status_mark(evidence))


def figure_text(cell: CellEvidence | None, series: SeriesName, figure: float | None = None) -> str:
    """Of that figure, or else of the cell's own median."""
    if cell is None:
        return "–"
    if cell.problem:
        return styled("timed out" if cell.stuck else "failed", fg="red")
    figure = cell.typical(series) if figure is None else figure
    if figure is None or not cell.is_timed(series):
        return "–" if cell.trials else cell_status(cell)
    return units.figure(figure, series, cell.unit(series))


def headline_text(result: Result, cell: CellEvidence | None, series: SeriesName) -> str:
    return figure_text(cell, series, result.figure(cell, series) if cell else None)


def series_labels(cells: Sequence[CellEvidence], result: Result) -> dict[SeriesName, str]:
    """The rows of these cells, with their labels. Metrics come first, and phases stand under the whole."""
    metrics = {SeriesName.metric(metric.name): metric.name for cell in cells for metric in cell.cell.recipe.metrics}
    whole = "time a step" if any(cell.cell.recipe.HasField("window") for cell in cells) else "time"
    phases = {
        name: "  after start-up" if cell.kind.has_startup else f"  {name.label}"
        for cell in cells
        for name in cell.phases
    }
    own = {cell.cell.id for cell in cells}
    if any(c.first_call_discrepancy and not own.isdisjoint(c.cell_ids) for c in result.headline):
        return metrics | {FIRST_CALL: "first call", TIME: "later calls"} | phases
    return metrics | {TIME: whole if metrics or phases else ""} | phases


def _verdict(comparison: Comparison | None) -> list[str]:
    if comparison is None or not (comparison.rounds or comparison.judgement.provisional):
        return ["", ""]
    return [units.verdict(comparison.as_shown), units.interval(comparison.as_shown)]


def machine_text(facts: HostFacts, result: Result) -> str:
    has_gpus = facts.gpus and any(cell.uses_gpu for cell in result.cells)
    return describe_cpu(facts) + (f", {gpu_names(facts.gpus)}" if has_gpus else "")


def _answer(result: Result) -> list[str]:
    """Two variants stand side by side. Otherwise each cell has a line. Each metric and phase has one more."""
    verdicts = {(found.candidate.cell.id, found.series): _verdict(found) for found in result.headline}
    baselines, variants = {found.baseline.cell.id for found in result.primary}, variant_names(result)
    groups: dict[tuple[str, str], dict[str, CellEvidence]] = {}
    for cell in result.cells:
        groups.setdefault((cell.cell.host, point_name(cell.cell)), {})[cell.cell.variant] = cell

    rows = []
    last_host = None
    for (host, point), cells in groups.items():
        welcome = result.evidence.hosts[host].welcome
        start = [host, dim(machine_text(welcome.facts, result)) if welcome else ""] if host != last_host else ["", ""]
        start, last_host = [*start, point], host
        for columns in [variants] if len(variants) == 2 else [[name] for name in variants if name in cells]:
            own = [cells[name] for name in columns if name in cells]
            start.append(columns[0] if len(variants) > 2 else "")
            for series, label in series_labels(own, result).items():
                verdict = next((verdicts[key] for cell in own if (key := (cell.cell.id, series)) in verdicts), ["", ""])
                if len(variants) != 2 and own[0].cell.id in baselines and any(start):
                    verdict = [dim("baseline"), ""]
                shown = (headline_text(result, cells.get(name), series) for name in columns)
                rows.append([*start, dim(label), *shown, *verdict])
                start = [""] * 4
            start = [""] * 3
    figures = variants if len(variants) == 2 else ["time" if not any(row[4] for row in rows) else "median"]
    header = ["host", "", "matrix", "variant", "", *figures, "ratio", ""]
    return table([header, *rows], right=range(5, 5 + len(figures))) if rows else []


def row_name(comparison: Comparison) -> str:
    """Of its series; empty for the plain time."""
    if comparison.first_call_discrepancy:
        return "first call" if comparison.series == FIRST_CALL else "later calls"
    return comparison.series.label if comparison.series.is_metric or comparison.series.is_phase else ""


def _metric_name(comparison: Comparison) -> str:
    return dim(row_name(comparison))


def _matrix_points(result: Result) -> list[str]:
    primary = {found.cell_ids for found in result.primary}
    found = [c for c in result.comparisons if c.kind == "matrix" and c.cell_ids not in primary]
    rows = [
        [full_name(c.candidate.cell), dim(f"against {point_name(c.baseline.cell)}"), _metric_name(c), *_verdict(c)]
        for c in found
    ]
    return [heading("Across the matrix"), *table(rows, indent=2, header=False)] if rows else []


def _across_hosts(result: Result) -> list[str]:
    rows = []
    for comparison in (comparison for comparison in result.comparisons if not comparison.paired):
        cell = comparison.candidate.cell
        name = "" if cell_name(cell) == "default" else cell_name(cell)
        if comparison.relative_to:
            name = f"{name}, relative to {comparison.relative_to}"
        rows.append([cell.host, name, _metric_name(comparison), *_verdict(comparison)])
    return [heading(f"Against {result.evidence.run.hosts[0]}"), *table(rows, indent=2, header=False)] if rows else []


def _stuck_alone(result: Result) -> Iterator[list[str]]:
    """The cells that timed out with no gap to show for it."""
    compared = zip(result.comparisons, result.diagnoses, strict=True)
    shown = {side.cell.id for c, diagnosis in compared if diagnosis.stuck for side in (c.baseline, c.candidate)}
    for cell in (cell for cell in result.cells if cell.cell.id not in shown):
        if stuck := stuck_of(cell):
            yield [heading(f"Where {full_name(cell.cell)} was"), *(f"  {line}" for line in stuck_lines(stuck))]


def _calls(cell: CellEvidence) -> list[str]:
    """How many were timed in all, and in the longest trial. A stall that comes less often than that was not seen."""
    if not cell.kind.times_calls:
        return ["", ""]
    calls = [calls_in(trial) for trial in cell.trials.values()]
    return [f"{sum(calls):,}", dim(f"up to {max(calls):,} a trial") if calls[1:] else ""]


def _other_figures(result: Result) -> list[str]:
    cells = [cell for cell in result.cells if cell.trials]
    gaps = {
        (comparison.candidate.cell.id, comparison.series): comparison.judgement.ratio
        for comparison in result.comparisons
        if comparison.shows_gap and not comparison.judgement.provisional
    }
    has_startup = all(cell.kind.has_startup for cell in cells)
    set_up = "start-up" if has_startup else "set-up"
    rows = [["", "trials", "calls", "", set_up, "", "first call", "", "peak memory", "", "on the GPU", ""]]
    for name, cell in zip(contrasted(cell.cell for cell in cells), cells, strict=True):
        row = [name if len(result.cells) > 1 else cell.cell.host, str(len(cell.trials)), *_calls(cell)]
        for series in SECONDARY_SERIES:
            figure, ratio = result.figure(cell, series) or 0, gaps.get((cell.cell.id, series))
            if not figure:
                row += ["", ""]
                continue
            is_size = series.is_memory
            notes = [f"{factor(ratio)}×"] if ratio else []
            # Only a cell's first trial finds its compile cache empty.
            cold = max(samples(next(iter(cell.trials.values())), series), default=0)
            notes += [f"{as_time(cold)} in the first trial"] if not is_size and cold > 1.5 * figure + 1 else []
            row += [units.size(figure) if is_size else as_time(figure), dim(", ".join(notes))]
        rows.append(row)
    return table(rows, right=(1, 2, 4, 6, 8, 10)) if cells else []


def error_lines_of(evidence: RunEvidence, cells: Sequence[CellEvidence], whole: bool) -> Iterator[str]:
    hosts = evidence.hosts
    for host in hosts.values():
        if host.problem:
            yield from error_lines(host.problem, host.name, whole)
    for cell in cells:
        if cell.problem and cell.problem != hosts[cell.cell.host].problem:
            yield from error_lines(cell.problem, full_name(cell.cell), whole)


def _next_step(result: Result, explanation: Explanation | None) -> list[str]:
    run = result.evidence.run.id
    flags = (
        " --hotspots" * any(diagnosis.hotspots for diagnosis in result.diagnoses)
        + " --env --libs"
        + " --ops" * any(cell.trace for cell in result.cells)
        + " --kernels" * any(cell.kernels and cell.kernels.files for cell in result.cells)
        + " --save DIR" * any(cell.files for cell in result.cells)
    )
    is_imported = result.evidence.run.is_imported
    can_explain = not (explanation or is_imported) and any(map(is_explainable, result.comparisons))
    commands = [f"fleet explain {run}"] * can_explain + [f"fleet rerun {run}"] * is_imported
    commands += [f"fleet show {run}{flags}"] * any(cell.trials for cell in result.cells)
    commands += [f"fleet report {run}"] * any(found.shows_gap for found in result.comparisons)
    commands += [f"fleet logs {run}"] * any(cell.failed_trial for cell in result.cells)
    evidence = result.evidence
    unfinished = evidence.status == "interrupted" or any(host.problem for host in evidence.hosts.values())
    unfinished = unfinished or any(map(stopping.lacks_budget, evidence.plans))
    commands += [f"fleet resume {run}"] * (unfinished and not is_imported)
    return [dim(f"more: {', '.join(commands)}")] if commands else []
