"""Builds the two pages of a suite's run: one for a browser, and one for a pull request."""

import shlex
from collections.abc import Iterator, Sequence

from fleet_cli.render.wording import suites
from fleet_cli.reports import environment, outliers
from fleet_cli.reports.page import Block, Page, Paragraph, Section, Subpage, filled
from fleet_cli.reports.reproduction import command_blocks, reproduction_section
from fleet_cli.reports.runs import descent_blocks, subtitle, warning_table
from fleet_cli.reports.suites import omissions
from fleet_cli.reports.suites.answers import suite_answer, suite_lead
from fleet_cli.reports.suites.evidence import Evidence, group_title
from fleet_cli.reports.suites.tables import Tables
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.catalogue.loading import AnalysedRun
from fleet_coordinator.home import Home
from fleet_coordinator.wording.units import counted

# This many groups have a table of their own, of this many rows. The other gaps share one.
_MOST_GROUPS, _GROUP_ROWS, _OTHER_ROWS = 15, 10, 50
_LISTED_ROWS = 2000
# For a pull request: the groups whose evidence is given, and the rows of a list.
_MOST_DIAGNOSES, _SHORT_ROWS = 8, 20
_METHOD = (
    "Each benchmark was first timed in processes that served many. A gap counts only once fresh processes have "
    "confirmed it. The other benchmarks' intervals are rougher, and hold 95% of the time."
)


def _group_blocks(result: Result, tables: Tables, evidence: Evidence, of_regressions: bool) -> Iterator[Block]:
    groups = [group for group in result.groups if group.is_regression == of_regressions]
    shared = [group for group in groups if group.members[1:]][:_MOST_GROUPS]
    for group in shared:
        table = tables.brief([found for found, _ in group.members], _GROUP_ROWS)
        yield Section(group_title(group), [*evidence.cause(group), table])
    rest = [found for group in groups if all(group is not each for each in shared) for found, _ in group.members]
    table = tables.brief(rest, _OTHER_ROWS, "hotspot")
    yield Section("The others", [table]) if shared and rest else table


def _gap_sections(result: Result, tables: Tables, evidence: Evidence) -> list[Section]:
    return [
        Section("Slower", [*_group_blocks(result, tables, evidence, of_regressions=True)]),
        Section("Perhaps slower, but not settled", [tables.brief(suites.doubtful(result), _SHORT_ROWS)]),
        Section("Faster", [*_group_blocks(result, tables, evidence, of_regressions=False)]),
    ]


def _page(
    analysed: AnalysedRun, patterns: Sequence[str], sections: Sequence[Section], subpages: Sequence[Subpage] = ()
) -> Page:
    chosen = f" · only {shlex.join(patterns)}" if patterns else ""
    about = f"{subtitle(analysed.evidence)} · {suites.suite_shape(analysed.result)}{chosen}"
    answer, tone = suite_answer(analysed.result)
    lead: list[Block] = [*suite_lead(analysed)]
    if analysed.result.outliers:
        answer = f"{outliers.outlier_answer(analysed.result)[0]} {answer}"
        lead.insert(0, outliers.outlier_table(analysed.result))
    return Page(analysed.evidence.run.name, about, answer, tone, lead, filled(*sections), subpages)


def browser_page(analysed: AnalysedRun, home: Home, patterns: Sequence[str] = ()) -> Page:
    result, evidence = analysed.result, Evidence(analysed)
    tables, notes = Tables(result, evidence.anchors), [Paragraph(_METHOD, "method")] if result.primary else []
    if evidence.left_out:
        notes.append(Paragraph(f"This file has no page for {counted(evidence.left_out, 'gap')}. Use --select."))
    failures = [*omissions.failure_blocks(result, _LISTED_ROWS), *omissions.traceback_sections(result)]
    sections = [
        *_gap_sections(result, tables, evidence),
        Section("All benchmarks", [tables.all_benchmarks(), *notes]),
        outliers.host_section(result),
        Section("Across hosts", [tables.across_hosts()]),
        Section("Failures", failures),
        Section("Skipped or one-sided", [omissions.left_out_table(result, _LISTED_ROWS)]),
        Section("Warnings", [warning_table(analysed)]),
        Section("Bisections", descent_blocks(analysed)),
        environment.environment_section(result.as_whole),
        environment.library_section(result.as_whole),
        reproduction_section(analysed, home),
    ]
    return _page(analysed, patterns, sections, [*evidence.subpages(tables)])


def pull_request_page(analysed: AnalysedRun, patterns: Sequence[str] = ()) -> Page:
    result, evidence, tables = analysed.result, Evidence(analysed), Tables(analysed.result, {})
    leaders = [group.leader for group in result.groups[:_MOST_DIAGNOSES] if group.leader.is_diagnosed]
    diagnoses = [Section(found.benchmark, evidence.diagnosis(found), is_folded=True) for found in leaders]
    left_out, others = omissions.left_out_table(result, _SHORT_ROWS), tables.without_gap(2 * _OTHER_ROWS)
    warnings = warning_table(analysed)
    details: dict[str, Sequence[Block]] = {
        "Evidence for the largest gap of each group": diagnoses,
        "Bisections": descent_blocks(analysed),
        "What the failed benchmarks printed": omissions.traceback_sections(result)[:_MOST_DIAGNOSES],
        f"Skipped or one-sided ({len(left_out.rows) + left_out.left_out:,})": [left_out],
        f"No gap ({len(others.rows) + others.left_out:,})": [others],
        f"Warnings ({len(warnings.rows) + warnings.left_out:,})": [warnings],
        "Environment": environment.environment_section(result.as_whole).blocks,
        "How to reproduce": command_blocks(analysed),
    }
    sections = [
        *_gap_sections(result, tables, evidence),
        Section("Failures", [*omissions.failure_blocks(result, _SHORT_ROWS)]),
        *(Section(title, blocks, is_collapsed=True) for title, blocks in details.items()),
    ]
    return _page(analysed, patterns, sections)
