"""Builds the evidence for each of a suite's gaps."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median

from fleet_cli.render.diagnosis.stories import DiagnosedGap
from fleet_cli.render.searches import explanations
from fleet_cli.render.wording import suites
from fleet_cli.render.wording.methods import method_sentences
from fleet_cli.render.wording.results import figure_text
from fleet_cli.render.wording.verdicts import interval_text, verdict_notes, verdict_words
from fleet_cli.reports import cells
from fleet_cli.reports.page import Block, Flame, Paragraph, Plot, Row, Section, Strip, Subpage, Table, Text, filled
from fleet_cli.reports.runs import experiments
from fleet_cli.reports.stories import Stories
from fleet_cli.reports.suites.tables import Ends, Tables
from fleet_coordinator.analysis.experiments.explanation import diagnosed
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_coordinator.analysis.suites.groups import Group
from fleet_coordinator.catalogue.listings import series_title
from fleet_coordinator.catalogue.loading import AnalysedRun
from fleet_coordinator.wording.units import counted

# These keep the file small when a whole suite has become slower. The gaps that lead their groups are served first.
_MOST_SUBPAGES, _MOST_WITH_FLAMES, _MOST_FRAMES = 1000, 60, 150
_MOST_SIBLINGS = 10


class Evidence:
    def __init__(self, analysed: AnalysedRun) -> None:
        self._analysed, self._result = analysed, analysed.result
        result = analysed.result
        self._gaps: dict[Ends, list[DiagnosedGap]] = {}
        for found, diagnosis in diagnosed(result, analysed.explanation):
            if found.shows_gap and (result.is_main(found) or found.is_large):
                self._gaps.setdefault(found.cell_ids, []).append((found, diagnosis))
        self._groups = {found.cell_ids: group for group in result.groups for found, _ in group.members}
        in_order = [*dict.fromkeys([*self._groups, *self._gaps])]
        ranked = [*dict.fromkeys([*(group.leader.cell_ids for group in result.groups), *in_order])]
        self._with_flames, kept = set(ranked[:_MOST_WITH_FLAMES]), set(ranked[:_MOST_SUBPAGES])
        self.anchors = {ends: f"gap-{n}" for n, ends in enumerate((each for each in in_order if each in kept), 1)}
        self.left_out = len(in_order) - len(kept)

    def cause(self, group: Group) -> list[Block]:
        """Gives what experiments proved of a group, or else its leader's likeliest finding."""
        if proof := self._proof(group):
            return [proof]
        findings = self._gaps[group.leader.cell_ids][0][1].findings[:1]
        return [Paragraph(each.summary, "likely cause") for each in findings if each.status != "refuted"]

    def diagnosis(self, comparison: Comparison) -> list[Block]:
        stories = self._stories(comparison.cell_ids)
        return [*stories.lead, *_unwrapped(stories.section)]

    def subpages(self, tables: Tables) -> Iterator[Subpage]:
        for ends, anchor in self.anchors.items():
            found, stories = self._gaps[ends][0][0], self._stories(ends)
            own = Result(self._result.evidence, list(found.sides), [each for each, _ in self._gaps[ends]])
            diagnosis = [*_with_flames(_unwrapped(stories.section), _MOST_FRAMES if ends in self._with_flames else 0)]
            proofs = [*experiments(replace(self._analysed, result=own), stories.lead)]
            sections = filled(
                Section("Rounds", [*map(self._plot, own.comparisons), *self._method(found), _rounds(found)]),
                Section(stories.section.title, diagnosis),
                cells.op_section(own),
                cells.kernel_section(own),
                Section("Experiments", proofs),
                Section("Its group", [*self._siblings(ends, tables, is_proved=bool(proofs))]),
            )
            answer = " ".join(map(self._sentence, own.comparisons))
            yield Subpage(anchor, found.benchmark, answer, found.judgement.verdict, stories.lead, sections)

    def _stories(self, ends: Ends) -> Stories:
        found = [gap for gap in self._gaps[ends] if gap[0].is_diagnosed]
        return Stories(self._result.evidence.run.id, found, self._analysed.explanation, [set(ends)])

    def _proof(self, group: Group) -> Paragraph | None:
        explanation = self._analysed.explanation
        for found, _ in group.members:
            if explanation and (answer := explanation.answer_to(found)):
                return Paragraph(explanations.sentence(found, answer), "by experiment")
        return None

    def _sentence(self, found: Comparison) -> str:
        before, after = (suites.side_name(self._result, side) for side in found.sides)
        words = verdict_words(found.as_shown, found.is_of_size)
        is_aside = found.series != found.candidate.main_series
        part = f", in {series_title(found.baseline, found.series)}" if is_aside else ""
        interval = f" {interval_text(found.as_shown)}".rstrip()
        return f"{after} is {words} than {before}{part}{verdict_notes(found.judgement)}{interval}."

    def _plot(self, found: Comparison) -> Plot:
        series, strips = found.series, []
        for side in found.sides:
            trials = [(number, median(values)) for number, values in side.samples_by_round(series).items()]
            figure = figure_text(side, series, self._result.figure(side, series))
            strips.append(Strip(suites.side_name(self._result, side), figure, trials))
        unit = found.baseline.unit(series) if series.is_metric else "B" if series.is_memory else "s"
        return Plot(f"{found.candidate.cell.host} · {series_title(found.baseline, series)}", strips, unit)

    def _method(self, found: Comparison) -> list[Paragraph]:
        plans = (plan for plan in self._result.evidence.plans if found.candidate.cell.id in plan.cells)
        return [Paragraph(sentence, "method") for sentence in method_sentences(plans if found.paired else ())]

    def _siblings(self, ends: Ends, tables: Tables, is_proved: bool) -> Iterator[Block]:
        group = self._groups.get(ends)
        if group and group.members[1:]:
            yield Paragraph(f"{group_title(group)}.")
            if not is_proved and (proof := self._proof(group)):
                yield replace(proof, label="by experiment, for the group")
            yield tables.brief([found for found, _ in group.members], _MOST_SIBLINGS)


def group_title(group: Group) -> str:
    place = suites.group_place(group) or f"these {len(group.members)} are one benchmark, with different parameters"
    return place[0].upper() + place[1:]


def _rounds(found: Comparison) -> Section:
    """Lists the median of each side in each round that both have."""
    before, after = (side.samples_by_round(found.series) for side in found.sides)
    rows: list[Row] = []
    for number in sorted(before.keys() & after.keys()) if found.paired else ():
        figures = median(before[number]), median(after[number])
        texts = (Text(figure_text(s, found.series, f), f) for s, f in zip(found.sides, figures, strict=True))
        ratio = Text(f"{figures[1] / figures[0]:.3f}", figures[1] / figures[0]) if figures[0] else Text("")
        rows.append([Text(str(number), number), *texts, ratio])
    table = Table.of(["round", *found.names, "ratio"], rows, 64)
    return Section(f"The medians of {counted(len(rows), 'round')}", [table] if rows else [], is_folded=True)


def _unwrapped(section: Section) -> Sequence[Block]:
    """A single diagnosis needs no title of its own."""
    only = section.blocks[0] if len(section.blocks) == 1 else None
    return only.blocks if isinstance(only, Section) else section.blocks


def _with_flames(blocks: Sequence[Block], most_frames: int) -> Iterator[Block]:
    """Limits the flame graphs among the blocks, or with 0 replaces them by a hint."""
    for block in blocks:
        if isinstance(block, Section):
            yield replace(block, blocks=[*_with_flames(block.blocks, most_frames)])
        elif isinstance(block, Flame) and not most_frames:
            yield Paragraph("Left out, to keep this file small. A report with --select has it.")
        else:
            yield replace(block, most_frames=most_frames) if isinstance(block, Flame) else block
