"""Builds the lists of a suite's benchmarks that have no verdict: the failed, the skipped and the one-sided."""

from collections.abc import Iterator

from fleet_cli.render.wording import suites
from fleet_cli.reports.page import Block, Code, Paragraph, Row, Section, Table, code
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.wording.names import listed

_MOST_TRACEBACKS = 50


def _sides(result: Result, cells: list[CellEvidence]) -> str:
    return listed([*dict.fromkeys(filter(None, (suites.side_name(result, known) for known in cells)))])


def _by_benchmark(cells: list[CellEvidence]) -> dict[str, list[CellEvidence]]:
    found: dict[str, list[CellEvidence]] = {}
    for known in cells:
        found.setdefault(known.cell.benchmark or "the whole suite", []).append(known)
    return found


def failure_blocks(result: Result, most: int) -> Iterator[Block]:
    for name, host in result.evidence.hosts.items():
        if problem := host.problem:
            yield Paragraph(f"{name}: {problem.message}", "error", [problem.hint] if problem.hint else [])
    rows: list[Row] = [
        [code(name), _sides(result, own), message]
        for message, cells in suites.failures(result)
        for name, own in _by_benchmark(cells).items()
    ]
    yield Table.of(["benchmark", "in", "error"], rows, most)


def traceback_sections(result: Result) -> list[Block]:
    sections: list[Block] = []
    for _, cells in suites.failures(result)[:_MOST_TRACEBACKS]:
        if (problem := cells[0].problem) and (problem.last_lines or problem.hint):
            blocks: list[Block] = [Code("\n".join(problem.last_lines))] if problem.last_lines else []
            blocks += [Paragraph(problem.hint, "to try")] if problem.hint else []
            sections.append(Section(suites.cells_text(result, cells) or problem.message, blocks, is_folded=True))
    return sections


def left_out_table(result: Result, most: int) -> Table:
    rows: list[Row] = [
        [code(each.benchmark), f"only in {_sides(result, each.has)}", ""]
        for each in (result.suite.one_sided if result.suite else ())
    ]
    for name, cells in _by_benchmark([known for known in result.cells if known.skipped]).items():
        sides = _sides(result, cells)
        rows.append([code(name), f"skipped in {sides}" if sides else "skipped", cells[0].skipped])
    return Table.of(["benchmark", "is", "reason"], rows, most)
