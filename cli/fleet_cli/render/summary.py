"""A run at a glance: the answer first, then why, the other figures, warnings and errors."""

from collections.abc import Iterator, Sequence

from fleet_cli.render import units
from fleet_cli.render.errors import error_lines
from fleet_cli.render.gaps import gap_lines
from fleet_cli.render.text import dim, heading, joined, styled, table
from fleet_coordinator.analysis.comparisons import SECONDARY_METRICS, Comparison
from fleet_coordinator.analysis.cpus import describe_cpu
from fleet_coordinator.analysis.evidence import CellEvidence, RunEvidence, samples
from fleet_coordinator.analysis.experiments.explanation import Explanation, is_explainable
from fleet_coordinator.analysis.names import cell_name, contrasted, full_name, point_name
from fleet_coordinator.analysis.result import Result, cell_status
from fleet_coordinator.analysis.units import counted, factor
from fleet_coordinator.analysis.units import seconds as as_time
from fleet_coordinator.analysis.warnings import Warning


def summary_blocks(result: Result, explanation: Explanation | None, whole_errors: bool) -> list[Sequence[str]]:
    return [
        [_title(result)],
        _answer(result),
        _matrix_points(result),
        _across_hosts(result),
        *gap_lines(result, explanation),
        _other_figures(result),
        warning_lines(result.warnings),
        list(error_lines_of(result.evidence, result.cells, whole_errors)),
        _next_step(result, explanation),
    ]


def warning_lines(warnings: Sequence[Warning]) -> list[str]:
    return [joined(styled("warning:", fg="yellow", bold=True), " ", warning.summary) for warning in warnings]


def status_mark(evidence: RunEvidence) -> str:
    return "" if evidence.status == "complete" else joined(" · ", styled(evidence.status, fg="yellow", bold=True))


def _variants(result: Result) -> list[str]:
    """The baseline first."""
    names = dict.fromkeys(cell.cell.variant for cell in result.cells)
    return sorted(names, key=lambda name: name != result.evidence.run.baseline)


def _title(result: Result) -> str:
    evidence = result.evidence
    variants, points = len(_variants(result)), len({point_name(cell.cell) for cell in result.cells})
    shape = [counted(len(evidence.hosts), "host")]
    shape += [counted(count, noun) for count, noun in ((variants, "variant"), (points, "matrix point")) if count > 1]
    parts = [f"run {evidence.run.id}", " × ".join(shape)]
    parts += [units.duration(evidence.ended - evidence.started)] if evidence.ended else []
    return joined(heading(evidence.run.name), " · ", " · ".join(parts), status_mark(evidence))


def _time(cell: CellEvidence | None) -> str:
    if cell is None:
        return "–"
    seconds = cell.typical("time")
    return styled("failed", fg="red") if cell.problem else as_time(seconds) if seconds else cell_status(cell)


def _verdict(comparison: Comparison | None) -> list[str]:
    if comparison is None or not (comparison.rounds or comparison.judgement.provisional):
        return ["", ""]
    return [units.verdict(comparison.judgement), units.interval(comparison.judgement)]


def _answer(result: Result) -> list[str]:
    """Two variants stand side by side. Otherwise each cell has a line."""
    by_candidate = {comparison.candidate.cell.id: comparison for comparison in result.primary}
    baselines = {comparison.baseline.cell.id for comparison in result.primary}
    variants = _variants(result)
    groups: dict[tuple[str, str], dict[str, CellEvidence]] = {}
    for cell in result.cells:
        groups.setdefault((cell.cell.host, point_name(cell.cell)), {})[cell.cell.variant] = cell

    rows = []
    last_host = None
    for (host, point), cells in groups.items():
        welcome = result.evidence.hosts[host].welcome
        start = [host, dim(describe_cpu(welcome.facts)) if welcome else ""] if host != last_host else ["", ""]
        last_host = host
        if len(variants) == 2:
            compared = next(
                (by_candidate[cell.cell.id] for cell in cells.values() if cell.cell.id in by_candidate), None
            )
            rows.append([*start, point, *(_time(cells.get(variant)) for variant in variants), *_verdict(compared)])
            continue
        for cell in (cells[variant] for variant in variants if variant in cells):
            ratio = [dim("baseline"), ""] if cell.cell.id in baselines else _verdict(by_candidate.get(cell.cell.id))
            rows.append([*start, point, cell.cell.variant if len(variants) > 1 else "", _time(cell), *ratio])
            start, point = ["", ""], ""
    header = ["host", "", "matrix", *(variants if len(variants) == 2 else ["variant", "time"]), "ratio", ""]
    return table([header, *rows], right=(3, 4) if len(variants) == 2 else (4,)) if rows else []


def _matrix_points(result: Result) -> list[str]:
    found = [c for c in result.comparisons if c.kind == "matrix" and c.metric == "time" and not c.primary]
    rows = [[full_name(c.candidate.cell), dim(f"against {point_name(c.baseline.cell)}"), *_verdict(c)] for c in found]
    return [heading("Across the matrix"), *table(rows, indent=2, header=False)] if rows else []


def _across_hosts(result: Result) -> list[str]:
    rows = []
    for comparison in (comparison for comparison in result.comparisons if not comparison.paired):
        cell = comparison.candidate.cell
        name = "" if cell_name(cell) == "default" else cell_name(cell)
        if comparison.relative_to:
            name = f"{name}, relative to {comparison.relative_to}"
        rows.append([cell.host, name, *_verdict(comparison)])
    return [heading(f"Against {result.evidence.run.hosts[0]}"), *table(rows, indent=2, header=False)] if rows else []


def _other_figures(result: Result) -> list[str]:
    cells = [cell for cell in result.cells if cell.trials]
    gaps = {
        (comparison.candidate.cell.id, comparison.metric): comparison.judgement.ratio
        for comparison in result.comparisons
        if comparison.judgement.verdict in ("slower", "faster") and not comparison.judgement.provisional
    }
    rows = [["", "trials", "set-up", "", "first call", "", "peak memory", ""]]
    for name, cell in zip(contrasted(cell.cell for cell in cells), cells, strict=True):
        row = [name if len(result.cells) > 1 else cell.cell.host, str(len(cell.trials))]
        for metric in SECONDARY_METRICS:
            figure, ratio = cell.typical(metric) or 0, gaps.get((cell.cell.id, metric))
            notes = [f"{factor(ratio)}×"] if ratio else []
            # Only a cell's first trial finds its compile cache empty.
            cold = samples(next(iter(cell.trials.values())), metric)[0]
            notes += [f"{as_time(cold)} in the first trial"] if metric != "peak_rss" and cold > 1.5 * figure + 1 else []
            row += [units.size(figure) if metric == "peak_rss" else as_time(figure), dim(", ".join(notes))]
        rows.append(row)
    return table(rows, right=(1, 2, 4, 6)) if cells else []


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
        " --hotspots" * any(diagnosis.gap for diagnosis in result.diagnoses)
        + " --env --libs"
        + " --ops" * any(cell.trace for cell in result.cells)
    )
    commands = [f"fleet explain {run}"] * (not explanation and any(map(is_explainable, result.comparisons)))
    commands += [f"fleet show {run}{flags}"] * any(cell.trials for cell in result.cells)
    commands += [f"fleet logs {run}"] * any(cell.failed_trial for cell in result.cells)
    evidence = result.evidence
    unfinished = evidence.status == "interrupted" or any(host.problem for host in evidence.hosts.values())
    commands += [f"fleet resume {run}"] * unfinished
    return [dim(f"more: {', '.join(commands)}")] if commands else []
