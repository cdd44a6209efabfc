"""Builds the page of a run."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import click

from fleet_cli.render.diagnosis.stories import diagnosed_gaps
from fleet_cli.render.results.members import pair_rows
from fleet_cli.render.searches import bisections, descents, explanations
from fleet_cli.render.wording.members import search_sentence
from fleet_cli.render.wording.methods import method_sentences
from fleet_cli.render.wording.results import named_problems, origin_text
from fleet_cli.render.wording.warnings import told_once
from fleet_cli.reports import cells, environment, outliers
from fleet_cli.reports.answers import answer_of
from fleet_cli.reports.code_changes import change_diff
from fleet_cli.reports.latencies import latency_plots
from fleet_cli.reports.page import Block, Code, Page, Paragraph, Section, Table, filled
from fleet_cli.reports.reproduction import reproduction_section
from fleet_cli.reports.stories import Stories
from fleet_coordinator.analysis.experiments.descents import Descent
from fleet_coordinator.analysis.experiments.hot_diffs import hot_hunks
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.catalogue.loading import AnalysedRun
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.home import Home
from fleet_coordinator.wording.names import contrasted
from fleet_coordinator.wording.units import counted

_MOST_WARNINGS = 300
_MOST_HUNKS = 10
# A longer table of other comparisons is folded away.
_MOST_UNFOLDED = 12


def _method(result: Result) -> Iterator[Paragraph]:
    """Says how to read the results, for a reader who does not know fleet."""
    if rounds := sorted({len(cell.trials) for cell in result.cells if cell.trials}):
        trials = counted(rounds[0], "trial") if len(rounds) == 1 else f"{rounds[0]} to {rounds[-1]} trials"
        is_of_calls = all(cell.kind.times_calls for cell in result.cells)
        sentences = [f"Each figure comes from {trials}, and each trial runs in a new process."]
        sentences += ["Times are for one call."] if is_of_calls else []
        sentences += ["Brackets hold a ratio's 99% confidence interval."] if result.comparisons else []
        yield Paragraph(" ".join(sentences))
    yield from (Paragraph(sentence, "method") for sentence in method_sentences(result.evidence.plans))


def experiments(analysed: AnalysedRun, lead: Sequence[Block]) -> Iterator[Block]:
    for search in analysed.explanation.member_searches if analysed.explanation else ():
        yield Paragraph(search_sentence(search))
        pairs = [[click.unstyle(text) for text in row] for row in pair_rows(search)]
        yield Table.of(["step", "members", "median", "against the fastest", "interval"], pairs)
    for comparison in analysed.result.comparisons:
        if analysed.explanation and (answer := analysed.explanation.answer_to(comparison)):
            fast, slow = contrasted(comparison.fast_and_slow)
            styled_rows = explanations.experiment_rows(answer, fast, slow, comparison.benchmark)
            header, *rows = ([click.unstyle(text) for text in row] for row in styled_rows)
            sentence = explanations.sentence(comparison, answer)
            is_told = any(isinstance(block, Paragraph) and block.text == sentence for block in lead)
            yield Paragraph("For the answer above:" if is_told else sentence, points=list(answer.inquiry.immovable))
            yield Table.of([header[0], "rounds", "speed-up", "interval", "recovers", "outcome"], rows)


def _descents(analysed: AnalysedRun) -> list[Descent]:
    return (
        [analysed.bisection]
        if analysed.bisection
        else [*(analysed.explanation.descents if analysed.explanation else ())]
    )


def _bisections(analysed: AnalysedRun) -> Iterator[Block]:
    for leg in (leg for descent in _descents(analysed) for leg in descents.measured_legs(descent)):
        if leg.number:
            yield Paragraph(f"{descents.leg_title(leg).capitalize()}:")
        header, *rows = bisections.version_rows(leg)
        yield Table.of(header, rows)


def _hot_diffs(analysed: AnalysedRun) -> Iterator[Block]:
    for culprit in (culprit for descent in _descents(analysed) for culprit in descent.culprits):
        if culprit.commit and (hunks := hot_hunks(culprit)):
            yield Paragraph(f"In {descents.commit_name(culprit.commit)}:")
            yield from (change_diff(hunk, ("its parent", "the commit")) for hunk in hunks[:_MOST_HUNKS])


def _problems(analysed: AnalysedRun) -> Iterator[Block]:
    for where, problem in named_problems(analysed.result.evidence, analysed.result.cells):
        yield Paragraph(f"{where}: {problem.message}", "error", [problem.hint] if problem.hint else [])
        if problem.last_lines:
            yield Code("\n".join(problem.last_lines))
    yield warning_table(analysed)


def warning_table(analysed: AnalysedRun) -> Table:
    warnings = descents.run_warnings(analysed.result, analysed.bisection)
    kinds, hosts = dict.fromkeys(each.kind for each in warnings), list(analysed.result.evidence.hosts)
    rows = [[kind, text] for kind in kinds for text in told_once([w for w in warnings if w.kind == kind], hosts)]
    return Table.of(["warning", "summary"], rows, _MOST_WARNINGS)


def descent_blocks(analysed: AnalysedRun) -> list[Block]:
    blocks = [*_bisections(analysed), *_hot_diffs(analysed)]
    for descent in analysed.leaders_of_result:
        own = AnalysedRun(descent.evidence, analysed.result, bisection=descent)
        blocks.append(Section(descent.first.record.benchmark, descent_blocks(own)))
    return blocks


def subtitle(evidence: RunEvidence) -> str:
    started = f"{datetime.fromtimestamp(evidence.started, UTC):%Y-%m-%d %H:%M} UTC"
    version = f"fleet {evidence.run.fleet_version}"
    return " · ".join(
        filter(None, [f"run {evidence.run.id}", origin_text(evidence), started, evidence.status, version])
    )


def run_page(analysed: AnalysedRun, home: Home) -> Page:
    result, evidence = analysed.result, analysed.evidence
    gaps = outliers.with_own_differences(result, diagnosed_gaps(result, analysed.explanation))
    stories = Stories(evidence.run.id, gaps, analysed.explanation, environment.tabulated_cells(result))
    sentence, tone = answer_of(analysed)
    table = cells.other_comparisons(result)
    is_aside = bool(result.primary) and len(table.rows) > _MOST_UNFOLDED
    others: Block = Section("Other comparisons", [table], is_folded=True) if is_aside else table
    sections = filled(
        outliers.host_section(result),
        Section("Results", [cells.results_table(result), *_method(result), others]),
        Section("Warnings and errors" if result.failed else "Warnings", list(_problems(analysed))),
        Section("Trials", list(cells.plots(result)), is_detail=True),
        Section("Latencies", list(latency_plots(result)), is_detail=True),
        stories.section,
        cells.op_section(result),
        cells.kernel_section(result),
        Section("The hot part of the diff", list(_hot_diffs(analysed))),
        Section("Experiments", [*experiments(analysed, stories.lead), *_bisections(analysed)]),
        environment.environment_section(result),
        environment.library_section(result),
        reproduction_section(analysed, home),
    )
    lead = [*([outliers.outlier_table(result)] if result.outliers else []), *stories.lead]
    return Page(evidence.run.name, subtitle(evidence), sentence, tone, lead, sections)
