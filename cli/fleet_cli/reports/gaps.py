"""Builds the blocks of a page that describe one gap, whether in a run or between two traces."""

from collections.abc import Iterator, Sequence

from fleet_cli.render.units import signed_seconds
from fleet_cli.render.wording.gaps import finding_label, hotspot_note
from fleet_cli.reports.page import Block, Code, Flame, Paragraph, Row, Section, Table, Text, code
from fleet_coordinator.analysis.diagnosis.differences import Difference
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.facts.libraries import library_name
from fleet_coordinator.analysis.hotspots.hotspot import Cost, Hotspot, totals
from fleet_coordinator.analysis.hotspots.native import NativeTime
from fleet_coordinator.analysis.kernels.gap import match_name
from fleet_coordinator.analysis.kernels.matches import Match, shapes_text
from fleet_coordinator.wording.units import count, seconds

Names = tuple[str, str]
Stacks = dict[tuple[str, ...], float]
_MOST_ROWS = 100


def cost_text(cost: Cost | None) -> Text:
    if cost is None or not (cost.seconds or cost.calls):
        return Text("–", 0, "dim")
    return Text(seconds(cost.seconds), cost.seconds, note="" if cost.calls is None else f"×{count(cost.calls)}")


def change_text(extra: float) -> Text:
    return Text(signed_seconds(extra) if extra else "0", extra)


def hotspot_table(hotspots: Sequence[Hotspot], names: Names, most: int = _MOST_ROWS) -> Table:
    shown = sorted(hotspots, key=lambda found: -found.share)[:most]
    rows: list[Row] = [
        [
            Text(f"{found.share:.0%}", found.share, bar=found.share),
            found.level,
            Text(found.name, note=hotspot_note(found), is_code=True),
            found.package,
            cost_text(found.fast),
            cost_text(found.slow),
        ]
        for found in hotspots
        if found in shown
    ]
    return Table.of(["of the gap", "level", "hotspot", "package", *names], rows)


def finding_blocks(finding: Finding, with_evidence: bool = True) -> Iterator[Block]:
    yield Paragraph(finding.summary, finding_label(finding), finding.evidence if with_evidence else ())
    if finding.remedy:
        yield Code(str(finding.remedy), "toml")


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


def kernel_flame(matches: Sequence[Match], idle: tuple[float, float], names: Names, device: str = "GPU") -> Section:
    """Builds the flame graph of two kernel traces. In each match, `first` must be the fast side."""

    def stack(match: Match) -> tuple[str, ...]:
        work, kernel = match.work, match_name(match).removeprefix(f"{match.op}: ")
        outer = work.within.removeprefix("autograd::engine::evaluate_function: ")
        return tuple(dict.fromkeys(filter(None, [outer, match.op, kernel] if match.by_op else [match.family, kernel])))

    rest = ("GPU idle" if device == "GPU" else "outside ops",)
    fast = totals([*((stack(match), match.first.seconds.value) for match in matches), (rest, idle[0])])
    slow = totals([*((stack(match), match.second.seconds.value) for match in matches), (rest, idle[1])])
    return Section(f"Flame graph of the {device}", [Flame(names, fast, slow)], is_detail=True)


def flames(gap: Gap) -> list[Section]:
    def native(times: list[NativeTime]) -> Stacks:
        return totals(
            (("[kernel]" if t.kernel_entry else library_name(t.library.path), t.key[1] or "(no symbol)"), t.seconds)
            for t in times
        )

    names = gap.fast.name, gap.slow.name
    sections = [kernel_flame(gap.kernels.matches, gap.kernels.idle, names)] if gap.kernels else []
    if gap.is_on_gpu or not gap.is_of_time:
        return sections
    sides = gap.python.fast, gap.python.slow
    python = [totals((tuple(map(str, stack)), spent) for stack, spent in side.seconds.items()) for side in sides]
    if gap.python.taken:
        sections.append(Section("Flame graph of Python's stacks", [Flame(names, *python)], is_detail=True))
    if gap.native.taken:
        flame = Flame(names, native(gap.native.fast), native(gap.native.slow))
        sections.append(Section("Flame graph of libraries and symbols", [flame], is_detail=True))
    return sections
