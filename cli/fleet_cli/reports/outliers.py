"""Builds what a page says of many hosts of one kind: the outliers, and a plot and a table of all hosts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fleet_cli.render.diagnosis.stories import DiagnosedGap
from fleet_cli.render.wording import outliers
from fleet_cli.render.wording.gaps import shortened
from fleet_cli.render.wording.results import figure_text
from fleet_cli.render.wording.verdicts import interval_text, verdict_text
from fleet_cli.reports.page import Block, HostDot, HostPlot, Paragraph, Row, Section, Table, Text, Tone
from fleet_coordinator.analysis.outliers.survey import Outlier, Ranking, subject
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_coordinator.evidence.cells import CellEvidence

_MOST_PLOTS, _MOST_SENTENCES = 12, 1


def outlier_answer(result: Result) -> tuple[str, Tone]:
    groups = outliers.alike_outliers(result)
    sentences = [outliers.outlier_count(result), *map(outliers.outlier_sentence, groups[:_MOST_SENTENCES])]
    tone: Tone = groups[0][0].comparison.judgement.verdict if groups else ""
    return " ".join(f"{sentence}." for sentence in sentences), tone


def with_own_differences(result: Result, gaps: Sequence[DiagnosedGap]) -> list[DiagnosedGap]:
    """Leaves out of an outlier's diagnosis the differences that usual hosts have too."""
    narrowed = {id(found): diagnosis for each in result.outliers for found, diagnosis in each.gaps}
    kept = []
    for found, diagnosis in gaps:
        own = narrowed.get(id(found), diagnosis)
        # Only the findings in `gaps` have their status from the experiments.
        findings = [each for each in diagnosis.findings if any(each.kind == other.kind for other in own.findings)]
        kept.append((found, replace(own, findings=findings)))
    return kept


def _verdict(comparison: Comparison) -> Text:
    judgement = comparison.judgement
    return Text(verdict_text(judgement), judgement.ratio or 1, judgement.verdict, interval_text(judgement))


def outlier_table(result: Result) -> Table:
    def row(outlier: Outlier) -> Row:
        comparison, diagnosis = outlier.gaps[0]
        named = (each for each in diagnosis.hotspots if diagnosis.gap and not diagnosis.gap.says_little(each))
        hottest = max(named, key=lambda each: each.share, default=None)
        where = Text(shortened(hottest.name), note=f"{hottest.share:.0%}", is_code=True) if hottest else Text("")
        (first, *rest), others = outliers.own_differences(outlier), outliers.other_gaps(outlier)
        scope = Text(subject(comparison), note=f"(also {others})" if others else "")
        only = Text(first, note="; ".join(rest), is_code=bool(outlier.differences))
        return [outlier.host, _verdict(comparison), scope, only, where, comparison.baseline.cell.host]

    header = ["outlier", "ratio", "for", "only it has", "where the time goes", "median host"]
    return Table.of(header, [*map(row, result.outliers)])


def _plot(ranking: Ranking, kind: str, margin: float) -> HostPlot:
    median = ranking.median
    dots = [HostDot(median.cell.host, 1.0, None, "", "the median host")]
    for found in ranking.comparisons:
        judgement = found.judgement
        low, high = judgement.interval or (0, None)
        tone: Tone = "" if found.standing == "usual" else judgement.verdict
        detail = f"{verdict_text(judgement)} {interval_text(judgement)}".strip()
        if judgement.ratio:
            interval = (low, high) if low and high else None
            dots.append(HostDot(found.candidate.cell.host, judgement.ratio, interval, tone, detail))
    figure = figure_text(median, ranking.series, median.typical(ranking.series))
    parts = [kind, ranking.subject, f"{len(dots)} hosts against {median.cell.host}, at {figure}"]
    return HostPlot(" · ".join(filter(None, parts)), sorted(dots, key=lambda dot: dot.ratio), margin)


def _host_rows(ranking: Ranking) -> Iterator[Row]:
    def row(cell: CellEvidence, verdict: Text) -> Row:
        figure = cell.typical(ranking.series)
        return [cell.cell.host, ranking.subject, Text(figure_text(cell, ranking.series, figure), figure), verdict]

    yield from (row(found.candidate, _verdict(found)) for found in reversed(ranking.comparisons))
    yield row(ranking.median, Text("the median host", 1, "dim"))


def host_section(result: Result) -> Section:
    """Only the HTML has this section. The plots with outliers come first."""
    names = {host: kind.name for kind in result.host_kinds for host in kind.hosts}
    rankings = sorted(result.rankings, key=lambda each: all(x.standing != "outlier" for x in each.comparisons))
    shown = rankings[:_MOST_PLOTS]
    margin = max((plan.plan.measure.unpaired_margin for plan in result.evidence.plans), default=0)
    blocks: list[Block] = [_plot(each, names[each.median.cell.host], margin) for each in shown]
    if rankings[_MOST_PLOTS:]:
        blocks.append(Paragraph(f"These are {_MOST_PLOTS} of {len(rankings)} figures. The JSON has them all."))
    if shown:
        rows = [row for each in shown for row in _host_rows(each)]
        table = replace(Table.of(["host", "for", "median", "against the median host"], rows), has_filter=True)
        blocks.append(Section("Every host", [table], is_folded=True))
    return Section("Hosts", blocks, is_detail=True)
