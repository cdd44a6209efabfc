"""Prints the outliers among hosts of one kind: how much slower, where the time goes, and what only they have."""

from collections.abc import Iterator

from fleet_cli.render.diagnosis.gaps import labelled
from fleet_cli.render.diagnosis.hotspots import where_lines
from fleet_cli.render.searches.explanations import sentence
from fleet_cli.render.text import dim, heading, joined, styled
from fleet_cli.render.wording import outliers
from fleet_cli.render.wording.gaps import finding_label
from fleet_cli.render.wording.verdicts import interval_text
from fleet_coordinator.analysis.experiments.explanation import Explanation
from fleet_coordinator.analysis.experiments.refutation import status_of
from fleet_coordinator.analysis.outliers.survey import Outlier
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.wording.units import counted

# This many groups of outliers are told in full, and up to the second figure get a line each.
_MOST_IN_FULL, _MOST_GROUPS = 3, 8
_MOST_HOTSPOTS = 2


def outlier_blocks(result: Result, explanation: Explanation | None, whole: bool) -> Iterator[list[str]]:
    if not result.host_kinds:
        return
    groups = outliers.alike_outliers(result)
    yield [styled(outliers.outlier_count(result), bold=True, fg="red" if groups else None)]
    in_full = len(groups) if whole else _MOST_IN_FULL
    for group in groups[:in_full]:
        interval = "" if group[1:] else interval_text(group[0].comparison.judgement)
        title = joined(heading(outliers.outlier_sentence(group)), dim(f"  {interval}".rstrip()))
        yield [title, *labelled(list(_rows(group, explanation)))]
    brief = groups[in_full:_MOST_GROUPS]
    lines = [f"{outliers.outlier_sentence(group)}: {outliers.own_differences(group[0])[0]}" for group in brief]
    if rest := sum(map(len, groups[max(in_full, _MOST_GROUPS) :])):
        lines.append(dim(f"{counted(rest, 'more outlier')}: fleet show {result.evidence.run.id}"))
    yield lines


def _rows(group: list[Outlier], explanation: Explanation | None) -> Iterator[tuple[str, str]]:
    """The worst host stands for its group."""
    outlier = group[0]
    comparison, diagnosis = outlier.gaps[0]
    answer = explanation.answer_to(comparison) if explanation else None
    yield from (("only", text) for text in outliers.own_differences(outlier))
    if diagnosis.gap:
        yield from (("where", line) for line in where_lines(diagnosis.gap)[:_MOST_HOTSPOTS])
    for finding in diagnosis.findings[:1]:
        label = f"{finding.kind}, {status_of(finding, answer)}" if answer else finding_label(finding)
        yield "what", joined(finding.summary, dim(f"  [{label}]"))
    if others := outliers.other_gaps(outlier):
        yield "also", others
    if answer:
        yield "proof", sentence(comparison, answer)
    own = f"; these lines are of {outlier.host}" if group[1:] else ""
    yield "against", dim(comparison.baseline.cell.host + own)
