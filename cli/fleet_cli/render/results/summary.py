"""Prints a measured run: the verdicts first, then their causes, the other figures, warnings and errors."""

from collections.abc import Iterator, Sequence

from fleet_cli.render import units
from fleet_cli.render.diagnosis.gaps import gap_lines
from fleet_cli.render.diagnosis.hotspots import stuck_lines
from fleet_cli.render.errors import error_lines, warning_line
from fleet_cli.render.results.members import member_blocks
from fleet_cli.render.results.outliers import outlier_blocks
from fleet_cli.render.text import dim, heading, joined, styled, table
from fleet_cli.render.wording import results
from fleet_cli.render.wording.methods import method_sentences
from fleet_cli.render.wording.outliers import folds
from fleet_cli.render.wording.verdicts import interval_text
from fleet_cli.render.wording.warnings import told_once
from fleet_coordinator.analysis.diagnosis.stuck import stuck_of
from fleet_coordinator.analysis.experiments.explanation import Explanation, is_explainable
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.analysis.statistics.comparisons import SECONDARY_SERIES, Comparison
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.evidence.series import calls_in, samples
from fleet_coordinator.wording.names import cell_name, contrasted, full_name, listed, point_name
from fleet_coordinator.wording.units import counted, factor, seconds
from fleet_proto.series import PEAK_RSS, SETUP, SeriesName

# More comparisons across hosts than this that are all `same` share one line.
_MOST_ALIKE_ROWS = 4
_MOST_HOSTS_IN_FULL = 2


def summary_blocks(result: Result, explanation: Explanation | None, whole: bool) -> list[Sequence[str]]:
    return [
        [title_line(result.evidence, _shape(result))],
        *outlier_blocks(result, explanation, whole),
        _results_table(result),
        _across_matrix(result),
        *_across_hosts(result),
        *gap_lines(result, explanation),
        *member_blocks(result, explanation, whole),
        *_undiagnosed_timeouts(result),
        [*_other_figures(result, whole), *method_lines(result.evidence)],
        [warning_line(summary) for summary in told_once(result.warnings, list(result.evidence.hosts))],
        problem_lines(result.evidence, result.cells, whole),
        _next_commands(result, explanation),
    ]


def title_line(evidence: RunEvidence, description: str) -> str:
    duration = f" · {units.duration(evidence.ended - evidence.started)}" if evidence.ended else ""
    status = [] if evidence.status == "complete" else [" · ", styled(evidence.status, fg="yellow", bold=True)]
    origin = f" · {results.origin_text(evidence)}" if evidence.run.is_imported else ""
    return joined(heading(evidence.run.name), f" · {description}{origin}{duration}", *status)


def _shape(result: Result) -> str:
    run = result.evidence.run
    counts = {"variant": len(result.variants), "matrix point": len({point_name(cell.cell) for cell in result.cells})}
    sizes = [counted(len(result.evidence.hosts), "host"), *(counted(n, noun) for noun, n in counts.items() if n > 1)]
    return f"run {run.id} · {' × '.join(sizes)}" + (f" · repeats {run.repeats}" if run.repeats else "")


def figure_column(cell: CellEvidence | None, series: SeriesName, figure: float | None) -> str:
    text = results.figure_text(cell, series, figure)
    return styled(text, fg="red") if cell and cell.problem else text


def verdict_columns(comparison: Comparison | None) -> list[str]:
    if comparison is None or not comparison.is_judged:
        return ["", ""]
    return [units.verdict(comparison.as_shown, comparison.is_of_size), dim(interval_text(comparison.as_shown))]


def _results_table(result: Result) -> list[str]:
    """Shows two variants side by side, or else each cell in a row. Each metric and each phase adds a row."""
    baselines, variants = {found.baseline.cell.id for found in result.primary}, result.variants
    rows = []
    last_host = None
    for fold in folds(result):
        host, point, cells = fold.host, fold.point, fold.cells
        # The host, its machine, the matrix point and the variant are named only in their first row.
        is_new = (fold.name, host) != last_host
        names = [fold.name, dim(results.machine_text(result, host)), point] if is_new else ["", "", point]
        last_host = fold.name, host
        for columns in [variants] if len(variants) == 2 else [[name] for name in variants if name in cells]:
            own = [cells[name] for name in columns if name in cells]
            names.append(columns[0] if len(variants) > 2 else "")
            for series, label in results.series_labels(result, own).items():
                verdict = verdict_columns(next(filter(None, (result.comparison(cell, series) for cell in own)), None))
                if len(variants) != 2 and own[0].cell.id in baselines and any(names):
                    verdict = [dim("baseline"), ""]
                if spread := fold.spread(result, own[-1].cell.variant, series):
                    verdict[1] = dim(spread)
                figures = (figure_column(cell, series, result.figure(cell, series)) for cell in map(cells.get, columns))
                rows.append([*names, dim(label), *figures, *verdict])
                names = [""] * 4
            names = [""] * 3
    titles = variants if len(variants) == 2 else ["time" if not any(row[4] for row in rows) else "median"]
    header = ["host", "", "matrix", "variant", "", *titles, "ratio", ""]
    return table([header, *rows], right=range(5, 5 + len(titles))) if rows else []


def _across_matrix(result: Result) -> list[str]:
    rows = []
    # Of hosts that agree, one is enough.
    hosts = {fold.host for fold in folds(result)}
    of_matrix = (found for found in result.beside_headline if found.kind == "matrix")
    for found in (found for found in of_matrix if found.candidate.cell.host in hosts):
        name, against = full_name(found.candidate.cell), f"against {point_name(found.baseline.cell)}"
        rows.append([name, dim(against), dim(results.row_name(found)), *verdict_columns(found)])
    return [heading("Across the matrix"), *table(rows, indent=2, header=False)] if rows else []


def _across_hosts(result: Result) -> Iterator[list[str]]:
    """Of the comparisons with a median host, only the gaps in a variant's ratio are not yet told as outliers."""
    by_host: dict[str, list[Comparison]] = {}
    for found in (found for found in result.comparisons if not found.paired):
        if not found.standing or (found.relative_to and found.shows_gap):
            by_host.setdefault("the median host" if found.standing else found.baseline.cell.host, []).append(found)
    yield from (_against(host, unpaired) for host, unpaired in by_host.items())


def _against(host: str, unpaired: list[Comparison]) -> list[str]:
    rows = []
    alike = [comparison for comparison in unpaired if comparison.judgement.verdict == "same"]
    alike = alike if len(alike) > _MOST_ALIKE_ROWS else []
    for comparison in (comparison for comparison in unpaired if not any(comparison is other for other in alike)):
        cell = comparison.candidate.cell
        name = "" if cell_name(cell) == "default" else cell_name(cell)
        if comparison.relative_to:
            name = f"{name}, relative to {comparison.relative_to}"
        rows.append([cell.host, name, dim(results.row_name(comparison)), *verdict_columns(comparison)])
    lines = table(rows, indent=2, header=False)
    if alike:
        hosts = listed([*dict.fromkeys(comparison.candidate.cell.host for comparison in alike)])
        lines.append(f"  {hosts}: same, in {'the other' if rows else 'all'} {len(alike)} comparisons")
    return [heading(f"Against {host}"), *lines]


def _undiagnosed_timeouts(result: Result) -> Iterator[list[str]]:
    """Shows where each timed-out cell was stuck, unless the diagnosis of a gap has already shown that."""
    compared = zip(result.comparisons, result.diagnoses, strict=True)
    shown = {cell for comparison, diagnosis in compared if diagnosis.stuck for cell in comparison.cell_ids}
    for cell in (cell for cell in result.cells if cell.cell.id not in shown):
        if stuck := stuck_of(cell):
            yield [heading(f"Where {full_name(cell.cell)} was"), *(f"  {line}" for line in stuck_lines(stuck))]


def _call_counts(cell: CellEvidence) -> list[str]:
    """Counts the calls of all trials, and of the longest. Stalls that are rarer than the second count were missed."""
    if not cell.kind.times_calls:
        return ["", ""]
    calls = [calls_in(trial) for trial in cell.trials.values()]
    return [f"{sum(calls):,}", dim(f"up to {max(calls):,} a trial") if len(calls) > 1 else ""]


def _other_figures(result: Result, whole: bool) -> list[str]:
    """Unless `whole`, a run on many hosts gives only the first host's figures."""
    cells = [cell for cell in result.cells if cell.trials]
    hosts = [*dict.fromkeys(cell.cell.host for cell in cells)]
    left_out = [] if whole or len(hosts) <= _MOST_HOSTS_IN_FULL else hosts[1:]
    gaps = {
        (comparison.candidate.cell.id, comparison.series): comparison.judgement.ratio
        for comparison in result.comparisons
        if comparison.shows_gap and not comparison.judgement.provisional
    }
    set_up = "start-up" if all(cell.kind.has_startup for cell in cells) else "set-up"
    # A series that the headline has for every pair is not repeated.
    compared = ((series, [each for each in result.headline if each.series == series]) for series in (SETUP, PEAK_RSS))
    in_headline = {series for series, found in compared if found and all(each.is_large for each in found)}
    rows = [["", "trials", "calls", "", set_up, "", "first call", "", "peak memory", "", "on the GPU", ""]]
    for name, cell in zip(contrasted(cell.cell for cell in cells), cells, strict=True):
        if cell.cell.host in left_out:
            continue
        row = [name if len(result.cells) > 1 else cell.cell.host, str(len(cell.trials)), *_call_counts(cell)]
        for series in SECONDARY_SERIES:
            figure, ratio = result.figure(cell, series), gaps.get((cell.cell.id, series))
            if not figure or series in in_headline:
                row += ["", ""]
                continue
            notes = [f"{factor(ratio)}×"] if ratio else []
            # Only a cell's first trial finds its compile cache empty.
            cold = max(samples(next(iter(cell.trials.values())), series), default=0)
            if not series.is_memory and cold > 1.5 * figure + 1:
                notes.append(f"{seconds(cold)} in the first trial")
            row += [units.figure(figure, series), dim(", ".join(notes))]
        rows.append(row)
    rest = [dim(f"{counted(len(left_out), 'more host')}: fleet show {result.evidence.run.id}")] if left_out else []
    return [*table(rows, right=(1, 2, 4, 6, 8, 10)), *rest] if cells else []


def method_lines(evidence: RunEvidence) -> list[str]:
    return [dim(sentence) for sentence in method_sentences(evidence.plans)]


def problem_lines(evidence: RunEvidence, cells: Sequence[CellEvidence], whole: bool) -> list[str]:
    problems = results.named_problems(evidence, cells)
    return [line for where, problem in problems for line in error_lines(problem, where, whole)]


def _next_commands(result: Result, explanation: Explanation | None) -> list[str]:
    evidence, cells, run = result.evidence, result.cells, result.evidence.run
    flags = {
        "--hotspots": any(diagnosis.hotspots for diagnosis in result.diagnoses),
        "--env --libs": True,
        "--ops": any(cell.trace for cell in cells),
        "--kernels": any(cell.kernels and cell.kernels.files for cell in cells),
        "--save DIR": any(cell.files for cell in cells),
    }
    useful_flags = " ".join(flag for flag, is_useful in flags.items() if is_useful)
    is_unfinished = (
        evidence.status == "interrupted" or any(host.problem for host in evidence.hosts.values()) or result.lacks_budget
    )
    commands = {
        f"explain {run.id}": not (explanation or run.is_imported) and any(map(is_explainable, result.comparisons)),
        f"rerun {run.id}": run.is_imported,
        f"show {run.id} {useful_flags}": any(cell.trials for cell in cells),
        f"report {run.id}": any(found.shows_gap for found in result.comparisons),
        f"logs {run.id}": any(cell.failed_trial for cell in cells),
        f"resume {run.id}": is_unfinished and not run.is_imported,
    }
    useful = [f"fleet {command}" for command, is_useful in commands.items() if is_useful]
    return [dim(f"more: {', '.join(useful)}")] if useful else []
