"""Words the rows and figures of a run's table of results, and lists its errors."""

from collections.abc import Collection

from fleet_cli.render import units
from fleet_coordinator.analysis.facts.cpus import describe_cpu
from fleet_coordinator.analysis.facts.gpus import gpu_names
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.wording.names import full_name, point_name
from fleet_proto.schema.evidence_pb2 import Problem
from fleet_proto.series import FIRST_CALL, GPU_MEMORY, MEMORY_GROWTH, PEAK_RSS, SETUP, TIME, SeriesName

_CALL_LABELS = {FIRST_CALL: "first call", TIME: "later calls"}


def cell_groups(result: Result) -> dict[tuple[str, str], dict[str, CellEvidence]]:
    """Returns the cells of each host and matrix point, by their variant."""
    groups: dict[tuple[str, str], dict[str, CellEvidence]] = {}
    for known in result.cells:
        groups.setdefault((known.cell.host, point_name(known.cell)), {})[known.cell.variant] = known
    return groups


def machine_text(result: Result, host: str) -> str:
    """Names a host's CPU, and also its GPUs if the run used any."""
    welcome = result.evidence.hosts[host].welcome
    if welcome is None:
        return ""
    has_gpus = welcome.facts.gpus and any(cell.uses_gpu for cell in result.cells)
    return describe_cpu(welcome.facts) + (f", {gpu_names(welcome.facts.gpus)}" if has_gpus else "")


def origin_text(evidence: RunEvidence) -> str:
    """Empty for a run that was made here."""
    return f"imported from {evidence.machine}" if evidence.machine else "imported" if evidence.run.is_imported else ""


def figure_text(cell: CellEvidence | None, series: SeriesName, figure: float | None) -> str:
    """Formats a cell's figure with its unit, or say why the cell has none."""
    if cell is None:
        return "–"
    if cell.problem:
        return "timed out" if cell.stuck else "failed"
    if figure is None or not cell.is_timed(series):
        return "–" if cell.trials else cell.status
    return units.figure(figure, series, cell.unit(series))


def series_labels(result: Result, cells: Collection[CellEvidence]) -> dict[SeriesName, str]:
    """Returns the series that get a row, with their labels: metrics, the time, indented phases, and any large gap."""
    metrics = {SeriesName.metric(metric.name): metric.name for cell in cells for metric in cell.cell.recipe.metrics}
    phases = {
        phase: "  after start-up" if cell.kind.has_startup else f"  {phase.label}"
        for cell in cells
        for phase in cell.phases
    }
    own = {cell.cell.id for cell in cells}
    compared = [found for found in result.headline if not own.isdisjoint(found.cell_ids)]
    set_up = "start-up" if all(cell.kind.has_startup for cell in cells) else "set-up"
    labels = {SETUP: set_up, PEAK_RSS: "peak memory", MEMORY_GROWTH: "memory growth", GPU_MEMORY: "GPU memory"}
    large = {found.series: labels[found.series] for found in compared if found.is_large and found.series in labels}
    if any(found.first_call_discrepancy for found in compared):
        return metrics | _CALL_LABELS | phases | large
    whole = "time a step" if any(cell.cell.recipe.HasField("window") for cell in cells) else "time"
    whole = "time a request" if any(cell.kind.has_load for cell in cells) else whole
    return metrics | {TIME: whole if metrics or phases or large else ""} | phases | large


def row_name(comparison: Comparison) -> str:
    """Returns the label of a comparison's series, which is empty for the plain time."""
    series = comparison.series
    if comparison.first_call_discrepancy:
        return _CALL_LABELS[series]
    return series.label if series.is_metric or series.is_phase else ""


def named_problems(evidence: RunEvidence, cells: Collection[CellEvidence]) -> list[tuple[str, Problem]]:
    """Lists each failed host, and each of these cells that failed for a reason other than its host's."""
    of_hosts = {name: host.problem for name, host in evidence.hosts.items() if host.problem}
    of_cells = [(full_name(c.cell), c.problem) for c in cells if c.problem and c.problem != of_hosts.get(c.cell.host)]
    return [*of_hosts.items(), *of_cells]
