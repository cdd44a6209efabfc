"""Prints a run of any kind: a measurement, an explanation or a bisection."""

from collections.abc import Iterator, Sequence

from fleet_cli.render.diagnosis.gaps import gap_lines
from fleet_cli.render.errors import warning_line
from fleet_cli.render.results.members import search_blocks
from fleet_cli.render.results.suites import suite_blocks
from fleet_cli.render.results.summary import method_lines, problem_lines, summary_blocks, title_line
from fleet_cli.render.results.surveys import survey_blocks
from fleet_cli.render.searches.descents import descent_lines, diff_blocks, next_step, run_warnings
from fleet_cli.render.searches.explanations import answer_blocks, explanation_title
from fleet_cli.render.text import paragraphs
from fleet_coordinator.catalogue.loading import AnalysedRun


def run_lines(analysed: AnalysedRun, whole: bool) -> list[str]:
    return paragraphs(_blocks(analysed, whole))


def _blocks(analysed: AnalysedRun, whole: bool) -> Iterator[Sequence[str]]:
    evidence, run, result, explanation = analysed.evidence, analysed.evidence.run, analysed.result, analysed.explanation
    if analysed.bisection:
        yield [title_line(evidence, f"run {run.id} · {run.hosts[0]}")]
        yield [*descent_lines(analysed.bisection), *(f"  {line}" for line in method_lines(evidence))]
        if any(cell.profile for cell in result.cells):
            yield from gap_lines(result, None)
        yield from diff_blocks(analysed.bisection)
        yield [warning_line(warning.summary) for warning in run_warnings(result, analysed.bisection)]
        later = analysed.bisection.commit_leg
        failed = later.result.cells if later and later.number and later.status == "failed" else []
        yield problem_lines(result.evidence, [*result.cells, *failed], whole)
        yield next_step(analysed.bisection)
    elif run.explains and explanation:
        yield [title_line(evidence, explanation_title(explanation))]
        yield from search_blocks(result, explanation)
        yield from answer_blocks(result, explanation)
        yield problem_lines(evidence, [], whole)
    elif run.HasField("survey"):
        yield from survey_blocks(analysed, whole)
    elif result.suite:
        yield from suite_blocks(result, explanation, whole)
    else:
        yield from summary_blocks(result, explanation, whole)
