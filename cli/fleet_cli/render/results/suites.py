"""Prints the run of a suite so that it fits a screen: regressions by their hotspots, improvements, and counts."""

import itertools
import math
import shlex
from collections.abc import Iterator, Sequence
from statistics import fmean

from fleet_cli.render import units
from fleet_cli.render.diagnosis.differences import difference_lines
from fleet_cli.render.diagnosis.gaps import gap_lines
from fleet_cli.render.errors import error_lines, warning_line
from fleet_cli.render.results.outliers import outlier_blocks
from fleet_cli.render.results.summary import figure_column, title_line
from fleet_cli.render.searches.explanations import sentence
from fleet_cli.render.text import dim, heading, joined, table
from fleet_cli.render.wording import suites
from fleet_cli.render.wording.gaps import shortened
from fleet_cli.render.wording.verdicts import interval_text
from fleet_cli.render.wording.warnings import told_once
from fleet_coordinator.analysis.experiments.explanation import Explanation, is_explainable
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.analysis.statistics.clearing import FEW_BENCHMARKS
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_coordinator.analysis.statistics.verdicts import Judgement
from fleet_coordinator.analysis.suites.groups import Group
from fleet_coordinator.wording.names import listed
from fleet_coordinator.wording.units import counted, factor

# The rows that the summary has for regressions, improvements and one group, and for each other list.
_REGRESSION_ROWS, _IMPROVEMENT_ROWS, _GROUP_ROWS, _OTHER_ROWS = 14, 4, 3, 3
_ALL = 10**9


def suite_blocks(result: Result, explanation: Explanation | None, whole: bool) -> Iterator[Sequence[str]]:
    run, most = result.evidence.run, _ALL if whole else _OTHER_ROWS
    repeats = f" · repeats {run.repeats}" if run.repeats else ""
    if not result.evidence.other_runs:
        yield [title_line(result.evidence, f"run {run.id} · {suites.suite_shape(result)}{repeats}")]
    yield from outlier_blocks(result, explanation, whole)
    by_sides: dict[str, list[Comparison]] = {}
    for found in suites.main_comparisons(result):
        by_sides.setdefault(suites.sides_text(result, found), []).append(found)
    yield [joined(heading(f"{sides}: "), suites.verdict_counts(own)) for sides, own in suites.folded(result, by_sides)]
    has_sides = len(by_sides) > 1
    for title, wanted, rows in (("Slower", True, _REGRESSION_ROWS), ("Faster", False, _IMPROVEMENT_ROWS)):
        groups = [group for group in result.groups if group.is_regression == wanted]
        yield _group_lines(result, title, groups, explanation, _ALL if whole else rows, has_sides)
    yield _listing(result, "Perhaps slower, but not settled", suites.doubtful(result), most, has_sides)
    if result.suite and len(result.suite.names) <= FEW_BENCHMARKS:
        told = set(map(id, suites.doubtful(result)))
        for title, verdict in (("Not settled", "inconclusive"), ("Same", "same")):
            own = [each for each in result.primary if each.judgement.verdict == verdict and id(each) not in told]
            yield _listing(result, title, own, _ALL, has_sides)
        yield from gap_lines(result, explanation)
    else:
        yield _differences(result, has_sides)
    yield [] if by_sides else _times(result, _ALL if whole else _REGRESSION_ROWS)
    yield _across_hosts(result)
    yield [dim(text) for text in suites.left_out_sentences(result)]
    warnings = told_once(result.warnings, list(result.evidence.hosts))
    yield [*map(warning_line, warnings[:most]), *_more(result, len(warnings) - most, "warning")]
    yield _errors(result, whole)
    yield _next_commands(result, explanation)


def _more(result: Result, count: int, noun: str) -> list[str]:
    where = "--json has all" if result.evidence.other_runs else f"fleet show {result.evidence.run.id}"
    return [dim(f"  and {counted(count, f'more {noun}')}: {where}")] if count > 0 else []


def _row(result: Result, found: Comparison, has_sides: bool) -> list[str]:
    before, after = (figure_column(side, found.series, result.figure(side, found.series)) for side in found.sides)
    # The bound that a timeout gives would only widen the table.
    shown = found.as_shown if found.as_shown.ratio else Judgement(found.judgement.verdict)
    verdict = units.verdict(shown, found.is_of_size)
    sides = dim(suites.sides_text(result, found) if has_sides else "")
    return [verdict, dim(interval_text(found.as_shown)), before, "→", after, sides, shortened(found.benchmark)]


def _group_lines(
    result: Result, title: str, groups: list[Group], explanation: Explanation | None, most: int, has_sides: bool
) -> list[str]:
    rows: list[list[str]] = []
    # Lines to put before the row of that number.
    notes: dict[int, list[str]] = {}
    left = sum(len(group.members) for group in groups)
    for group in groups:
        if len(rows) + sum(map(len, notes.values())) >= most:
            break
        shown = group.members if most == _ALL or len(group.members) <= _GROUP_ROWS + 1 else group.members[:_GROUP_ROWS]
        rows += [_row(result, found, has_sides) for found, _ in shown]
        after = []
        if rest := group.members[len(shown) :]:
            least = rest[-1][0].judgement.ratio or 1
            after.append(f"and {len(rest)} more, down to {factor(max(least, 1 / least))}×")
        after = (
            [dim(f"    {'; '.join(parts)}")] if (parts := [*after, *filter(None, [suites.group_place(group)])]) else []
        )
        for found, _ in group.members:
            if explanation and (answer := explanation.answer_to(found)):
                label = f"proof, for {shortened(found.benchmark)}: " if group.members[1:] else "proof: "
                after.append(joined("    ", dim(label), sentence(found, answer)))
        notes[len(rows)], left = after, left - len(group.members)
    lines = table(rows, right=(2, 4), indent=2, header=False)
    lines = [line for number, row in enumerate(lines, 1) for line in (row, *notes.get(number, ()))]
    return [heading(title), *lines, *_more(result, left, "benchmark")] if rows else []


def _listing(result: Result, title: str, found: list[Comparison], most: int, has_sides: bool) -> list[str]:
    rows = [_row(result, each, has_sides) for each in found[:most] if each.is_judged]
    lines = table(rows, right=(2, 4), indent=2, header=False)
    return [heading(title), *lines, *_more(result, len(found) - most, "benchmark")] if rows else []


def _differences(result: Result, has_sides: bool) -> list[str]:
    """All benchmarks of two sides have the same differences, so the largest gap's stand for them."""
    by_sides = {suites.sides_text(result, group.leader): group for group in reversed(result.groups)}
    return [
        joined(dim(f"differs, in {sides}: " if has_sides else "differs: "), line)
        for sides, group in [*reversed(by_sides.items())][:_OTHER_ROWS]
        for line in itertools.islice(difference_lines(group.members[0][1].differences), 1)
        if group.leader.is_diagnosed
    ]


def _times(result: Result, most: int) -> list[str]:
    """For a suite that is compared with nothing, lists its figures."""
    timed = [known for known in result.cells if known.trials]
    rows = [
        [figure_column(known, known.main_series, known.typical(known.main_series)), shortened(known.cell.benchmark)]
        for known in timed[:most]
    ]
    return [*table(rows, right=(0,), indent=2, header=False), *_more(result, len(timed) - most, "benchmark")]


def _across_hosts(result: Result) -> list[str]:
    by_sides: dict[str, list[Comparison]] = {}
    for found in (found for found in result.comparisons if found.kind == "host" and not result.is_main(found)):
        by_sides.setdefault(suites.sides_text(result, found), []).append(found)
    lines = []
    for sides, own in suites.folded(result, by_sides):
        logs = [math.log(each.judgement.ratio) for each in own if each.judgement.ratio and not each.is_of_size]
        mean = f"{factor(math.exp(fmean(logs)))}× the time, as a geometric mean; " if logs else ""
        lines.append(f"  {sides}: {mean}{suites.verdict_counts(own)}")
    return [heading("Across hosts"), *lines] if lines else []


def _errors(result: Result, whole: bool) -> list[str]:
    lost = {name: host.problem for name, host in result.evidence.hosts.items() if host.problem}
    lines = [line for name, problem in lost.items() for line in error_lines(problem, name, whole)]
    if lost and result.evidence.run.is_pool and result.suite and result.suite.names and not result.suite.unfinished:
        lines.append(dim(f"the pool's other hosts did the work of {listed(list(lost), 3)}"))
    failures, most = suites.failures(result), _ALL if whole else 2 * _OTHER_ROWS
    for _, cells in failures[:most]:
        assert cells[0].problem
        lines += error_lines(cells[0].problem, suites.cells_text(result, cells), whole)
    return [*lines, *_more(result, len(failures) - most, "error")]


def _next_commands(result: Result, explanation: Explanation | None) -> list[str]:
    run = result.evidence.run
    if not result.suite:
        return []
    leader = result.groups[0].leader if result.groups else None
    commands = {
        f"explain {run.id}": not (explanation or run.is_imported) and any(map(is_explainable, result.primary)),
        f"rerun {run.id}": run.is_imported,
        f"show {run.id} --select {shlex.quote(leader.benchmark if leader else '')}": len(result.suite.names)
        > FEW_BENCHMARKS
        and leader is not None,
        f"report {run.id}": bool(result.suite.names),
        f"resume {run.id}": not run.is_imported and (bool(result.suite.unfinished) or not result.suite.names),
    }
    useful = [f"fleet {command}" for command, is_useful in commands.items() if is_useful]
    return [dim(f"more: {', '.join(useful)}")] if useful else []
