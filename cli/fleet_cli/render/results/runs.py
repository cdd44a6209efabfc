"""A run of any kind, for the terminal."""

from collections.abc import Sequence

from fleet_cli.render import units
from fleet_cli.render.diagnosis.gaps import gap_lines
from fleet_cli.render.results import summary
from fleet_cli.render.searches.bisections import bisection_lines, bisection_warnings
from fleet_cli.render.searches.explanations import answer_lines, explanation_title
from fleet_cli.render.text import dim, heading, joined
from fleet_coordinator.catalogue.loading import AnalysedRun

Blocks = list[Sequence[str]]


def run_lines(analysed: AnalysedRun, whole_errors: bool) -> list[str]:
    run, result = analysed.evidence.run, analysed.result
    if analysed.bisection:
        blocks: Blocks = [
            [_title(analysed, f"run {run.id} · {run.hosts[0]}")],
            list(bisection_lines(analysed.bisection)),
            *(gap_lines(result, None) if any(cell.profile for cell in result.cells) else []),
            summary.warning_lines([*bisection_warnings(analysed.bisection), *result.warnings]),
            list(summary.error_lines_of(result.evidence, result.cells, whole_errors)),
            [dim(f"to go on: fleet resume {run.id}")] * (analysed.evidence.status == "interrupted"),
        ]
    elif run.explains and analysed.explanation:
        blocks = [
            [_title(analysed, explanation_title(analysed.explanation))],
            *_answers(analysed),
            list(summary.error_lines_of(analysed.evidence, [], whole_errors)),
        ]
    else:
        blocks = summary.summary_blocks(result, analysed.explanation, whole_errors)
    return [line for block in blocks if block for line in ("", *block)][1:]


def _title(analysed: AnalysedRun, text: str) -> str:
    evidence = analysed.evidence
    duration = f" · {units.duration(evidence.ended - evidence.started)}" if evidence.ended else ""
    return joined(heading(evidence.run.name), f" · {text}{duration}", summary.status_mark(evidence))


def _answers(analysed: AnalysedRun) -> Blocks:
    explanation = analysed.explanation
    assert explanation
    answered = ((comparison, explanation.answer_to(comparison)) for comparison in analysed.result.comparisons)
    of_spec = not analysed.result.evidence.run.HasField("bisection")
    return [list(answer_lines(comparison, answer, explanation, of_spec)) for comparison, answer in answered if answer]
