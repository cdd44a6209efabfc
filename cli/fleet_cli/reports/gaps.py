"""Builds the blocks of a page that describe one gap, whether in a run or between two traces."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fleet_cli.render.units import signed_seconds
from fleet_cli.render.wording import gaps as wording
from fleet_cli.reports.page import Block, Code, Paragraph, Row, Table, Text, code
from fleet_coordinator.analysis.diagnosis.differences import Difference
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding
from fleet_coordinator.analysis.diagnosis.findings.remedy import Remedy
from fleet_coordinator.analysis.hotspots.hotspot import Cost, Hotspot
from fleet_coordinator.analysis.kernels.matches import Match, shapes_text
from fleet_coordinator.wording.units import count

Names = tuple[str, str]
_MOST_ROWS = 100


def cost_text(cost: Cost | None) -> Text:
    if cost is None or not (cost.amount or cost.calls):
        return Text("–", 0, "dim")
    return Text(wording.cost_text(cost), cost.amount, note="" if cost.calls is None else f"×{count(cost.calls)}")


def change_text(extra: float) -> Text:
    return Text(signed_seconds(extra) if extra else "0", extra)


def _hotspot_name(hotspot: Hotspot) -> Text:
    # An import's line is in the module that asks for it, and the process has a column of its own.
    line = f"line {hotspot.line}" if hotspot.line and hotspot.level != "import" else ""
    note = "; ".join(filter(None, [line, wording.hotspot_note(replace(hotspot, process=""))]))
    return Text(hotspot.name, note=note, is_code=True)


def hotspot_table(hotspots: Sequence[Hotspot], names: Names, most: int = _MOST_ROWS) -> Table:
    shown = sorted(hotspots, key=lambda found: -found.share)[:most]
    rows: list[Row] = [
        [
            Text(f"{found.share:.0%}", found.share, bar=found.share),
            found.level,
            _hotspot_name(found),
            found.package,
            found.process,
            cost_text(found.fast),
            cost_text(found.slow),
        ]
        for found in hotspots
        if found in shown
    ]
    return Table.of(["of the gap", "level", "hotspot", "package", "process", *names], rows)


def remedy_blocks(remedy: Remedy) -> list[Block]:
    if remedy.settings:
        return [Paragraph("these settings on the slow side", "to try"), Code(str(remedy), "toml")]
    return [Paragraph(remedy.advice, "to try")] if remedy.advice else []


def finding_blocks(finding: Finding, with_evidence: bool = True) -> Iterator[Block]:
    yield Paragraph(finding.summary, wording.finding_label(finding), finding.evidence if with_evidence else ())
    if finding.status != "refuted":
        yield from remedy_blocks(finding.remedy)


def evidence_blocks(finding: Finding) -> list[Block]:
    """Returns the rest of a finding that the page's answer has stated."""
    return [Paragraph("for the cause that is named above", "evidence", finding.evidence)] if finding.evidence else []


def difference_table(differences: Sequence[Difference], names: Sequence[str], most: int = _MOST_ROWS) -> Table:
    rows: list[Row] = [
        [each.kind, code(each.name), code(each.baseline), code(each.candidate), "yes" if each.touches_hotspot else ""]
        for each in differences
    ]
    return Table.of(["kind", "name", *names, "touches a hotspot"], rows, most)


def kernel_table(matches: Sequence[Match], names: Names) -> Table:
    def row(match: Match) -> Row:
        old, new = (
            Text(kernel.name, note=kernel.traits, is_code=True) if kernel else code(None) for kernel in match.kernels
        )
        if match.work.is_op:
            old = new = Text("")
        costs = (cost_text(part.cost if part.work else None) for part in (match.first, match.second))
        shapes = dict.fromkeys(shapes_text(part.shapes[:3]) for part in (match.first, match.second) if part.shapes)
        op = Text(match.op or match.family, note=" → ".join(shapes) if match.by_op else "", is_code=True)
        return [op, *costs, change_text(match.extra), old, new]

    ordered = sorted(matches, key=lambda match: -abs(match.extra))
    header = ["op", *names, "change", *(f"kernel of {name}" for name in names)]
    return Table.of(header, [row(match) for match in ordered], _MOST_ROWS)
