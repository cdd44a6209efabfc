"""For each gap that a run shows: where the time went, the findings, and what differs."""

from collections.abc import Iterator
from dataclasses import replace

from fleet_cli.render.diagnosis.code import change_lines
from fleet_cli.render.diagnosis.differences import difference_lines, difference_table
from fleet_cli.render.diagnosis.hotspots import hotspot_table, import_tree, shown_hotspots, stuck_lines, where_lines
from fleet_cli.render.diagnosis.stories import Story, diagnosed_gaps, stories_of
from fleet_cli.render.searches.descents import headline
from fleet_cli.render.searches.explanations import fix_of, sentence
from fleet_cli.render.text import dim, heading, joined, styled
from fleet_cli.render.wording.gaps import (
    finding_label,
    gap_title,
    notable_differences,
)
from fleet_cli.render.wording.members import late_text
from fleet_coordinator.analysis.diagnosis.diagnose import Diagnosis
from fleet_coordinator.analysis.diagnosis.findings import describe
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.diagnosis.remarks import remarks_of
from fleet_coordinator.analysis.experiments.explanation import Explanation
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.wording.units import counted

_MOST_STORIES = 3
# The summary shows this many diffs of this many lines. `--hotspots` shows all, with more lines.
_MOST_DIFFS, _DIFF_LINES, _ALL_DIFF_LINES = 1, 8, 40


def gap_lines(result: Result, explanation: Explanation | None) -> list[list[str]]:
    """Tells each diagnosis once, and only the first in full, so that the answer fits a screen."""
    # The outliers among hosts have blocks of their own.
    gaps = [gap for gap in diagnosed_gaps(result, explanation) if not gap[0].standing]
    # Matrix points mostly differ by design, so their gaps are shown only if they are the run's main comparisons.
    stories = stories_of([gap for gap in gaps if gap[0].primary or gap[0].kind != "matrix"])
    shown = sorted(stories, key=lambda story: not any(found.primary for found, _ in story.gaps))[:_MOST_STORIES]
    blocks = [_block(story, explanation, is_brief=story is not shown[0]) for story in shown]
    if untold := len(gaps) - sum(len(story.gaps) for story in shown):
        command = "add" if result.evidence.other_runs else f"fleet show {result.evidence.run.id}"
        blocks.append([dim(f"{counted(untold, 'more gap')}: {command} --hotspots")])
    return blocks


def hotspot_lines(result: Result, explanation: Explanation | None) -> Iterator[str]:
    """Yields every gap, with all of its hotspots, findings and differences."""
    gaps = diagnosed_gaps(result, explanation)
    for comparison, diagnosis in gaps:
        yield from ("", heading(gap_title(comparison)), *labelled(_member_rows(diagnosis)))
        if diagnosis.gap:
            yield from hotspot_table(diagnosis.gap)
        elif diagnosis.stuck:
            yield from (f"  {line}" for line in stuck_lines(diagnosis.stuck, whole=True))
        for finding in diagnosis.findings:
            yield from ("", *labelled(list(finding_rows(finding))))
        for change in diagnosis.gap.code_changes if diagnosis.gap else ():
            yield from ("", *labelled([("change", line) for line in change_lines(change, _ALL_DIFF_LINES)]))
        if diagnosis.gap:
            yield from labelled(_remark_rows(diagnosis.gap, [], most=None))
            yield from import_tree(diagnosis.gap)
        yield from difference_table(notable_differences(diagnosis), comparison.names)
    if not gaps:
        yield from ("", "No hotspots: they are shares of a gap, and this run shows none.")


def labelled(rows: list[tuple[str, str]]) -> list[str]:
    labels = [label if not place or label != rows[place - 1][0] else "" for place, (label, _) in enumerate(rows)]
    return [joined("  ", dim(label.ljust(8)), " ", text) for label, (_, text) in zip(labels, rows, strict=True)]


def _block(story: Story, explanation: Explanation | None, is_brief: bool) -> list[str]:
    comparison, diagnosis = story.gaps[0]
    lines = stuck_lines(diagnosis.stuck) if diagnosis.stuck else where_lines(diagnosis.gap)
    rows = [("where", line) for line in lines]
    if is_brief and diagnosis.findings:
        rows = list(finding_rows(replace(diagnosis.findings[0], evidence=[])))
    elif not is_brief or comparison.primary:
        rows += _cause_rows(diagnosis.gap, diagnosis.findings) if diagnosis.gap else []
        rows += [("memory", summary) for summary in _memory_summaries(story)]
        rows += [("differs", line) for line in difference_lines(diagnosis.differences)]
    if explanation and (answer := explanation.answer_to(comparison)):
        rows += [
            ("proof", text) for text in (sentence(comparison, answer), *map(headline, explanation.descents_of(answer)))
        ]
        rows += [("proof", dim(f"fleet show {explanation.evidence.run.id}"))]
        if diagnosis.findings and diagnosis.findings[0].status == "refuted":
            rows += [("fix", line) for line in str(fix_of(answer) or "").splitlines()]
    return [heading(story.title), *labelled([*_member_rows(diagnosis), *rows])]


def _member_rows(diagnosis: Diagnosis) -> list[tuple[str, str]]:
    return [("on", late_text(diagnosis))] if diagnosis.late_member else []


def _memory_summaries(story: Story) -> list[str]:
    """Returns what was found of the story's gap in memory, if a gap in time stands for the story."""
    found = (each.findings[0].summary for gap, each in story.gaps if gap.series.is_memory and each.findings)
    return [] if story.comparison.series.is_memory else [summary.partition("; ")[0] for summary in found][:1]


def _cause_rows(gap: Gap, findings: list[Finding]) -> Iterator[tuple[str, str]]:
    """Yields the findings, the diff and the remarks. Evidence that is shown elsewhere is left out."""
    changes = gap.code_changes[:_MOST_DIFFS]
    plain = (hotspot for hotspot in shown_hotspots(gap) if not (hotspot.through or hotspot.replaces))
    repeated = [describe.hotspot_cost(gap, hotspot) for hotspot in plain]
    repeated += [f"{each.file}:{line.number}: " for each in changes for line in each.excerpt(_DIFF_LINES) if line.heat]
    for finding in findings[:1]:
        evidence = [line for line in finding.evidence if not line.startswith(tuple(repeated))]
        yield from finding_rows(replace(finding, evidence=evidence))
    yield from (("also", joined(other.summary, dim(f"  [{finding_label(other)}]"))) for other in findings[1:3])
    yield from (("change", line) for change in changes for line in change_lines(change, _DIFF_LINES))
    yield from _remark_rows(gap, findings[0].evidence if findings else [], most=1)


def _remark_rows(gap: Gap, evidence: list[str], most: int | None) -> list[tuple[str, str]]:
    untold = [each.text for each in remarks_of(gap) if not any(line.endswith(each.text) for line in evidence)]
    return [("says", f"only {gap.slow.name} prints: {text}") for text in untold[:most]]


def finding_rows(finding: Finding) -> Iterator[tuple[str, str]]:
    yield "what", joined(styled(finding.summary, bold=True), dim(f"  [{finding_label(finding)}]"))
    yield from (("what", dim(f"· {line}")) for line in finding.evidence)
    if finding.status != "refuted":
        yield from (("try", line) for line in str(finding.remedy).splitlines())
