"""Renders two kernel traces side by side, for the terminal and as JSON."""

from collections.abc import Iterator
from dataclasses import asdict

from fleet_cli.render.documents.encoding import Document
from fleet_cli.render.text import dim, heading, table
from fleet_cli.render.units import signed_seconds
from fleet_coordinator.analysis.kernels.cells import timeline_of
from fleet_coordinator.analysis.kernels.gap import match_name
from fleet_coordinator.analysis.kernels.matches import Match, MatchSide, find_matches, shapes_text
from fleet_coordinator.analysis.kernels.timeline import Figure, Timeline, communication_seconds, figure_of
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.traces.kernel_names import Kernel
from fleet_coordinator.wording.names import contrasted, full_name
from fleet_coordinator.wording.units import count, seconds


def kernel_fields(kernel: Kernel | None) -> Document | None:
    return asdict(kernel) if kernel else None


def trace_fields(side: Timeline) -> Document:
    def figure(name: str, found: Figure) -> Document:
        return {f"{name}_seconds": found.value, f"{name}_spread": found.spread}

    trace, has_kernels = side.trace, side.trace.device == "GPU"
    return {
        "source": trace.source,
        "gpu": trace.gpu or None,
        "facts": trace.facts,
        "kernels": trace.kernels if has_kernels else 0,
        "kernel_seconds": trace.kernel_seconds if has_kernels else 0.0,
        "steps": trace.steps,
        "steps_from": trace.step_source,
        "kernels_a_step": side.launches if has_kernels else 0,
        "left_out_seconds": side.left_out,
        **figure("computing", side.computing),
        **figure("step", side.wall),
        **figure("busy", side.busy),
        **figure("idle", side.idle),
        "ranks": [
            {
                "name": rank.name,
                "step_seconds": figure_of(rank.wall).value,
                "busy_seconds": figure_of(rank.busy).value,
                "communication_seconds": figure_of(communication_seconds(rank)).value,
            }
            for rank in trace.ranks
        ],
    }


def _part_fields(part: MatchSide) -> Document | None:
    if not part.work:
        return None
    return {
        **asdict(part.cost),
        "shapes": shapes_text(part.shapes) or None,
        "spread": part.seconds.spread,
        "total_seconds": part.total_seconds,
        "total_launches": part.total_launches,
        "decoded": None if part.work[0].is_op else kernel_fields(next(iter(part.kernels))),
    }


def match_fields(match: Match) -> Document:
    sides = {"baseline": _part_fields(match.first), "candidate": _part_fields(match.second)}
    return {"op": match.op or None, "family": match.family, **sides}


def cell_trace_fields(side: Timeline | None) -> Document | None:
    if side is None:
        return None
    work = [{"op": match.op or None, **(_part_fields(match.first) or {})} for match in _own_work(side)]
    return {**trace_fields(side), "work": work}


def _own_work(side: Timeline) -> list[Match]:
    return sorted(find_matches(side, side), key=lambda match: -match.first.seconds.value)


def _match_rows(matches: list[Match], names: tuple[str, str]) -> list[list[str]]:
    def figures(part: MatchSide) -> list[str]:
        return [seconds(part.seconds.value), dim(f"×{count(part.calls)}")] if part.work else ["–", ""]

    rows = [["", names[0], "calls", names[1], "calls", "change", "", ""]]
    for match in matches:
        change = signed_seconds(match.extra)
        instead = f"in place of {match.swap[0].name[:60]}" if match.swap else ""
        shapes = shapes_text(match.second.shapes or match.first.shapes)[:60]
        rows.append(
            [match_name(match)[:90], *figures(match.first), *figures(match.second), change, dim(shapes), dim(instead)]
        )
    return rows


def match_lines(matches: list[Match], names: tuple[str, str]) -> list[str]:
    return table(_match_rows(matches, names), right=(1, 3, 5), indent=2)


def traced_pairs(result: Result) -> Iterator[tuple[str, Timeline, Timeline]]:
    """Yields a title and two timelines for each comparison. A cell that is in none is paired with itself."""
    seen: set[tuple[str, str]] = set()
    for comparison in (each for each in result.comparisons if each.kind != "interaction"):
        cells = comparison.baseline, comparison.candidate
        first, second = map(timeline_of, cells, contrasted(cell.cell for cell in cells))
        if first and second and (ends := (cells[0].cell.id, cells[1].cell.id)) not in seen:
            seen.add(ends)
            yield f"{full_name(cells[1].cell)} against {full_name(cells[0].cell)}", first, second
    for cell in (cell for cell in result.cells if not any(cell.cell.id in ends for ends in seen)):
        if alone := timeline_of(cell, full_name(cell.cell)):
            yield alone.name, alone, alone


def kernel_lines(result: Result) -> Iterator[str]:
    pairs = list(traced_pairs(result))
    for title, first, second in pairs:
        yield from ("", heading(f"Kernels of {title}"), dim("  in one call, from one trial under a profiler"))
        if first is second:
            rows = [[row[0], *row[1:3], row[6]] for row in _match_rows(_own_work(first), (first.name, ""))]
            yield from table(rows, right=(1,), indent=2)
        else:
            matches = sorted(find_matches(first, second), key=lambda match: -abs(match.extra))
            yield from match_lines(matches, (first.name, second.name))
    if not pairs:
        yield from ("", "No kernels: they are traced for cells that use a GPU, unless measure.profile is false.")
