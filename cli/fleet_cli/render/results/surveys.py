"""What `fleet bisect` found in a suite: how the two ends differ, and an answer for each group of regressions."""

from collections.abc import Iterator, Sequence

from fleet_cli.render.errors import error_lines
from fleet_cli.render.results.suites import suite_blocks
from fleet_cli.render.results.summary import problem_lines, title_line
from fleet_cli.render.searches.descents import headline
from fleet_cli.render.searches.groups import stands_for_sentence
from fleet_cli.render.text import dim, heading, joined
from fleet_cli.render.wording import suites
from fleet_cli.render.wording.gaps import shortened
from fleet_coordinator.analysis.experiments.bisection import subject_name
from fleet_coordinator.analysis.experiments.descents import Descent
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.catalogue.loading import AnalysedRun
from fleet_coordinator.wording.names import listed
from fleet_coordinator.wording.units import counted

_MOST_ANSWERS, _MOST_ERRORS = 6, 3


def survey_blocks(analysed: AnalysedRun, whole: bool) -> Iterator[Sequence[str]]:
    result, run = analysed.result, analysed.evidence.run
    leaders = analysed.leaders_of_result
    if whole:
        yield from suite_blocks(result, analysed.explanation, whole)
        yield from map(_answer_lines, leaders)
    else:
        yield [title_line(analysed.evidence, f"run {run.id} · {suites.suite_shape(result)}")]
        if result.primary:
            ends = f"{subject_name(run.survey)} {suites.sides_text(result, result.primary[0])}: "
            yield [joined(heading(ends), suites.verdict_counts(result.primary))]
        yield from map(_answer_lines, leaders[:_MOST_ANSWERS])
        rest = len(leaders[_MOST_ANSWERS:])
        yield [dim(f"and {counted(rest, 'more bisection')}: fleet show {run.id}")] if rest else []
        yield _errors(result)
    yield [*_unbisected(result, leaders), *([] if whole else map(dim, suites.left_out_sentences(result)))]
    yield _next_step(analysed, whole)


def _answer_lines(descent: Descent) -> list[str]:
    record = descent.first.record
    notes = stands_for_sentence(record.group, "bisected"), f"fleet show {descent.evidence.run.id}"
    return [heading(f"{shortened(record.benchmark)}: {headline(descent)}"), dim(f"  {'  '.join(filter(None, notes))}")]


def _errors(result: Result) -> list[str]:
    lines = problem_lines(result.evidence, [], False)
    for _, cells in suites.failures(result)[:_MOST_ERRORS]:
        assert cells[0].problem
        lines += error_lines(cells[0].problem, suites.cells_text(result, cells), False)
    rest = len(suites.failures(result)[_MOST_ERRORS:])
    return [*lines, *([dim(f"and {counted(rest, 'more error')}")] if rest else [])]


def _unbisected(result: Result, leaders: Sequence[Descent]) -> Iterator[str]:
    covered = {name for each in leaders for name in each.benchmarks}
    slower = [each for each in result.primary if each.judgement.verdict == "slower"]
    if left := [shortened(each.benchmark) for each in slower if each.benchmark not in covered]:
        yield f"Slower, but not bisected: {listed(left, 3)}. To bisect one, name it alone with --select."
    if not slower and any(each.is_judged for each in result.primary):
        has_faster = any(each.shows_gap for each in result.primary)
        advice = " To follow those that are faster, exchange --good and --bad." if has_faster else ""
        yield f"No benchmark was found to be slower, so there is nothing to bisect.{advice}"
    if doubtful := [shortened(each.benchmark) for each in suites.doubtful(result)]:
        yield dim(f"perhaps slower, but not settled: {listed(doubtful, 3)}")


def _next_step(analysed: AnalysedRun, whole: bool) -> list[str]:
    run = analysed.evidence.run
    statuses = {analysed.evidence.status, *(each.evidence.status for each in analysed.leaders)}
    if ("interrupted" in statuses or analysed.result.lacks_budget) and not run.is_imported:
        return [dim(f"to continue: fleet resume {run.id}")]
    return [] if whole else [dim(f"more: fleet show {run.id}")]
