"""Tells the diagnoses of a run's gaps, and each of them once."""

from collections.abc import Iterator, Sequence

import click

from fleet_cli.render.diagnosis.code import change_title
from fleet_cli.render.diagnosis.differences import change_text
from fleet_cli.render.diagnosis.hotspots import stuck_lines, where_lines
from fleet_cli.render.diagnosis.stories import DiagnosedGap, Story, stories_of
from fleet_cli.render.searches import explanations
from fleet_cli.render.searches.code import code_title
from fleet_cli.render.text import table
from fleet_cli.render.wording.gaps import gap_title, import_rows, moved_sentence, notable_differences, verdict_sentence
from fleet_cli.render.wording.members import late_text
from fleet_cli.reports import gaps
from fleet_cli.reports.answers import severity
from fleet_cli.reports.code_changes import change_diff, unified_diff
from fleet_cli.reports.flames import flames
from fleet_cli.reports.page import Block, Code, Paragraph, Section, filled
from fleet_coordinator.analysis.diagnosis.diagnose import Diagnosis
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.diagnosis.remarks import remarks_of
from fleet_coordinator.analysis.experiments.explanation import Explanation
from fleet_coordinator.wording.names import contrasted, listed
from fleet_coordinator.wording.units import seconds

# This many diagnoses are shown in full. Each further one gets only its first finding and a few hotspots.
_MOST_WHOLE, _MOST_STORIES = 8, 200
# The hotspots of this many gaps are shown besides those of the gaps that stand for them.
_MOST_ALIKE = 8
_MOST_SENTENCES = 30
_MOST_DIFFS, _MOST_REMARKS, _MOST_DIFFERENCES = 5, 10, 6
_LEGEND = "Each level is another view of the same gap, so shares add up only within a level. ×N counts calls."


class Stories:
    """The blocks below a page's answer, and the section of its gaps. What one has said, the next leaves out."""

    def __init__(
        self, run: str, found: Sequence[DiagnosedGap], explanation: Explanation | None, tabulated: list[set[str]]
    ) -> None:
        """`tabulated` has the ids of the cells in each group whose differences the report shows elsewhere."""
        self._explanation, self._tabulated = explanation, tabulated
        self._told: list[Sequence[Block]] = []
        self._named_differences: set[str] = set()
        self._stated: Finding | None = None
        self._alike_left = _MOST_ALIKE
        shown = sorted(found, key=lambda gap: severity(gap[0]))
        stories = [Story(sorted(story.gaps, key=self._is_unproven)) for story in stories_of(shown)]
        self.lead = list(self._lead(stories[0])) if stories else []
        blocks: list[Block] = [self._section(story, place) for place, story in enumerate(stories[:_MOST_STORIES])]
        if len(stories) > _MOST_STORIES:
            blocks.append(Paragraph(f"`fleet show {run} --hotspots` has all {len(shown)} gaps."))
        kinds = dict.fromkeys("memory" if comparison.series.is_memory else "time" for comparison, _ in shown)
        self.section = Section(f"Where the {' and the '.join(sorted(kinds, reverse=True))} went", blocks)

    def _is_unproven(self, gap: DiagnosedGap) -> bool:
        return not (self._explanation and self._explanation.answer_to(gap[0]))

    def _once(self, *blocks: Block) -> Sequence[Block]:
        """Returns the blocks, or none if the page has them already."""
        if blocks in self._told:
            return ()
        self._told.append(blocks)
        return blocks

    def _lead(self, story: Story) -> Iterator[Block]:
        comparison, findings = story.comparison, story.diagnosis.findings
        yield from self._difference_line(story)
        proof = self._explanation.answer_to(comparison) if self._explanation else None
        if proof:
            yield Paragraph(explanations.sentence(comparison, proof), "by experiment")
            fast, slow = contrasted(comparison.fast_and_slow)
            for proved in (proved for code in proof.code for proved in code.proved):
                yield unified_diff(code_title(proved), proved.edit.diff, (fast, slow))
        if proof and (fix := explanations.fix_of(proof)):
            self._once(*gaps.remedy_blocks(fix))
            yield Code(str(fix), "toml")
        elif findings and findings[0].status != "refuted":
            self._stated = findings[0]
            yield from self._finding(findings[0], with_evidence=False)

    def _finding(self, finding: Finding, with_evidence: bool) -> Iterator[Block]:
        statement, *remedy = gaps.finding_blocks(finding, with_evidence)
        yield from self._once(statement)
        yield from self._once(*remedy)

    def _section(self, story: Story, place: int) -> Section:
        is_whole, diagnosis, gap = place < _MOST_WHOLE, story.diagnosis, story.diagnosis.gap
        blocks: list[Block] = [Paragraph(late_text(diagnosis), "on")] if diagnosis.late_member else []
        if story.gaps[1:]:
            sentences = [verdict_sentence(comparison) for comparison, _ in story.gaps[:_MOST_SENTENCES]]
            sentences += [f"and {len(rest)} more"] if (rest := story.gaps[_MOST_SENTENCES:]) else []
            blocks.append(
                Paragraph("These gaps have one diagnosis. The figures are those of the first.", "", sentences)
            )
        for finding in diagnosis.findings[: None if is_whole else 1]:
            blocks += gaps.evidence_blocks(finding) if finding is self._stated else self._finding(finding, is_whole)
        blocks += self._hotspots(diagnosis, 40 if is_whole else 4)
        if is_whole:
            if gap:
                blocks += self._diffs(gap)
                blocks += self._once(*_remarks(gap, diagnosis.findings))
                blocks += self._once(*_import_tree(gap))
            blocks += self._differences(story)
            blocks += [*(flames(gap) if gap else ()), *self._alike(story)]
        return Section(story.title, blocks, is_folded=place > 0)

    def _hotspots(self, diagnosis: Diagnosis, most: int) -> Iterator[Block]:
        gap = diagnosis.gap
        if diagnosis.stuck:
            yield Code(click.unstyle("\n".join(stuck_lines(diagnosis.stuck, whole=True))))
        elif gap and gap.hotspots:
            telling = [hotspot for hotspot in gap.hotspots if not gap.says_little(hotspot)]
            if not (shown := self._once(gaps.hotspot_table(telling, (gap.fast.name, gap.slow.name), most))):
                yield Paragraph("as in an earlier gap", "where")
                return
            yield from shown
            if len({hotspot.level for hotspot in telling}) > 1:
                yield from self._once(Paragraph(_LEGEND))
            if moved := moved_sentence(gap):
                yield Paragraph(moved, "moved")
        else:
            yield Paragraph(" ".join(click.unstyle(" ".join(where_lines(gap))).split()), "where")

    def _diffs(self, gap: Gap) -> Iterator[Block]:
        for change in gap.code_changes[:_MOST_DIFFS]:
            yield from self._once(change_diff(change, (gap.fast.name, gap.slow.name)))
        if rest := gap.code_changes[_MOST_DIFFS:]:
            yield from self._once(Paragraph(listed([*map(change_title, rest)], _MOST_DIFFS), "also changed"))

    def _difference_line(self, story: Story) -> Iterator[Paragraph]:
        """Says what the sides' names stand for: the differences that touch a hotspot, or else the chosen ones."""
        notable = [d for d in story.diagnosis.differences if d.kind not in ("library", "build") or d.is_runtime]
        chosen = [each for each in notable if each.kind in ("package", "setting", "variable", "cpu", "gpu")]
        shown = [each for each in notable if each.touches_hotspot] or chosen
        texts, others = [*map(change_text, shown)], sum(each not in shown for each in chosen)
        if not self._named_differences.issuperset(texts):
            self._named_differences.update(texts)
            text = listed(texts, _MOST_DIFFERENCES) + (f"; the tables below have {others} more" if others else "")
            yield Paragraph(text, "from {} to {}".format(*story.comparison.names))

    def _differences(self, story: Story) -> Iterator[Block]:
        comparison = story.comparison
        if any(cells.issuperset(comparison.cell_ids) for cells in self._tabulated):
            yield from self._difference_line(story)
        else:
            differences = gaps.difference_table(notable_differences(story.diagnosis), comparison.names, 25)
            yield from self._once(*filled(Section("What differs", [differences])))

    def _alike(self, story: Story) -> Iterator[Section]:
        """Yields the hotspots of the story's other gaps. Those of a series that was shown already are a detail."""
        shown = {story.comparison.series}
        for comparison, diagnosis in story.gaps[1:]:
            is_repeat = comparison.series in shown or comparison.series.is_metric
            if diagnosis.gap and diagnosis.gap.hotspots and (self._alike_left > 0 or not is_repeat):
                self._alike_left -= 1
                shown.add(comparison.series)
                names = diagnosis.gap.fast.name, diagnosis.gap.slow.name
                # Details are kept apart from `_once`, since the Markdown leaves them out.
                hotspots = (
                    [gaps.hotspot_table(diagnosis.hotspots, names)] if is_repeat else self._hotspots(diagnosis, 40)
                )
                blocks: list[Block] = [*hotspots, *flames(diagnosis.gap)]
                yield Section(gap_title(comparison), blocks, is_folded=True, is_detail=is_repeat)


def _remarks(gap: Gap, findings: list[Finding]) -> list[Block]:
    evidence = [line for finding in findings for line in finding.evidence]
    untold = [each.text for each in remarks_of(gap) if not any(line.endswith(each.text) for line in evidence)]
    return [Paragraph(f"Only {gap.slow.name} prints:"), Code("\n".join(untold[:_MOST_REMARKS]))] if untold else []


def _import_tree(gap: Gap) -> list[Block]:
    rows = [[f"{'  ' * depth}{name}", seconds(spent), note] for depth, name, spent, note in import_rows(gap)]
    tree = click.unstyle("\n".join(table(rows, right=(1,), header=False)))
    return [Paragraph(f"Who imports what in {gap.slow.name}:"), Code(tree)] if rows else []
