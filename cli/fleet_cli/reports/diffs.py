"""Builds the page of `fleet diff`."""

import click

from fleet_cli.render.diagnosis.diffs import answer, trace_rows
from fleet_cli.reports import flames, gaps
from fleet_cli.reports.page import Block, Page, Paragraph, Plot, Section, Strip, Table, filled
from fleet_coordinator import __version__
from fleet_coordinator.analysis.kernels.timeline import figure_of
from fleet_coordinator.diff.environments import EnvironmentDiff
from fleet_coordinator.diff.inputs import Diff
from fleet_coordinator.diff.traces import TraceDiff
from fleet_coordinator.wording.units import seconds


def diff_page(found: Diff) -> Page:
    names = (found.baseline.name, found.candidate.name) if isinstance(found, TraceDiff) else found.names
    title, sentence = f"{names[1]} against {names[0]}", answer(found).replace("\n", " ")
    shown = found.shown if isinstance(found, EnvironmentDiff) else found.differences
    differences = Section("Differences", [gaps.difference_table(shown, names, 1000)])
    warnings = Section("Warnings", [Paragraph(each.summary, each.kind) for each in found.warnings])
    if not isinstance(found, TraceDiff):
        subtitle = (
            f"two {'environments' if isinstance(found, EnvironmentDiff) else 'collect_env dumps'} · fleet {__version__}"
        )
        return Page(title, subtitle, sentence, "", [], filled(differences, warnings))

    header, *rows = ([click.unstyle(text) for text in row] for row in trace_rows(found))
    device = found.baseline.trace.device
    strips = [
        Strip(
            f"{side.name}, {rank.name}" if len(side.trace.ranks) > 1 else side.name,
            seconds(side.scale * figure_of(rank.wall).value),
            [(step, side.scale * wall) for step, wall in enumerate(rank.wall, 1)],
        )
        for side in (found.baseline, found.candidate)
        for rank in side.trace.ranks
    ]
    fast_and_slow = names if found.candidate_is_larger else names[::-1]
    why: list[Block] = [gaps.hotspot_table(found.hotspots, fast_and_slow)]
    why += gaps.evidence_blocks(found.findings[0]) if found.findings else []
    why += [block for finding in found.findings[1:] for block in gaps.finding_blocks(finding)]
    why += [flames.kernel_flame(found.gap.matches, found.gap.idle, fast_and_slow, device)] if found.gap else []
    lead = [block for finding in found.findings[:1] for block in gaps.finding_blocks(finding, with_evidence=False)]
    sections = filled(
        Section("Traces", [Table.of(header, rows)]),
        Section("Steps", [Plot("the length of each step", strips, "s")], is_detail=True),
        Section("Where the time went" if found.gap else "Where the totals differ", why),
        Section("Kernels" if device == "GPU" else "Ops", [gaps.kernel_table(found.matches, names)], is_detail=True),
        differences,
        warnings,
    )
    return Page(title, f"two {device} traces · fleet {__version__}", sentence, found.verdict, lead, sections)
