"""Shows where a gap's time went: its top hotspots for the summary, all of them, and its imports."""

from fleet_cli.render.text import dim, joined, table
from fleet_cli.render.wording.gaps import (
    cost_text,
    hotspot_note,
    hotspot_origin,
    import_rows,
    moved_sentence,
    shortened,
)
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.diagnosis.stuck import Stuck
from fleet_coordinator.analysis.hotspots.hotspot import LEVELS, Cost, Hotspot, Level
from fleet_coordinator.analysis.hotspots.system import asleep
from fleet_coordinator.wording.names import listed
from fleet_coordinator.wording.units import count, seconds

# The summary shows this many hotspots of each level, and only those with at least this share of the gap.
_MOST_PER_LEVEL, _LEAST_SHARE = 2, 0.1
_MOSTLY = 0.5
_MOST_FRAMES = 6


def _times(hotspot: Hotspot) -> str:
    return f"{cost_text(hotspot.slow)} against {cost_text(hotspot.fast) if hotspot.fast.amount else 'none'}"


def hotspot_rows(hotspots: list[Hotspot]) -> list[list[str]]:
    def calls(found: Hotspot) -> str:
        if found.from_calls is None:
            return hotspot_origin(found)
        if found.from_calls < 0.2:
            return "slower calls"
        ours, theirs = count(found.slow.calls or 0), count(found.fast.calls or 0)
        return f"{'more' if found.from_calls > 0.8 else 'more and slower'} calls: {ours} against {theirs}"

    return [
        [f"{found.share:.0%}", dim(found.level), shortened(found.name), dim(_times(found)), dim(calls(found))]
        for found in hotspots
    ]


def _top_hotspots(gap: Gap, level: Level) -> list[Hotspot]:
    """Returns a level's hotspots for the summary. If the time is spread over many symbols, return their library."""
    most = _MOST_PER_LEVEL + 1 if level == "kernel" else _MOST_PER_LEVEL
    found = [hotspot for hotspot in gap.at(level)[:most] if hotspot.share >= _LEAST_SHARE]
    libraries = gap.library_hotspots[:1] if level == "native" else []
    is_spread = libraries and libraries[0].share > max(_LEAST_SHARE, 2 * sum(hotspot.share for hotspot in found))
    return libraries if is_spread else found


def shown_hotspots(gap: Gap) -> list[Hotspot]:
    shown = [found for level in LEVELS for found in _top_hotspots(gap, level) if not gap.says_little(found)]
    # Leave out the workload's own function if it holds the whole gap, since that says nothing.
    if gap.slow.evidence.kind.times_calls:
        shown = [found for found in shown if found.package or found.level != "python" or found.share < 0.95] or shown
    # Which code a new import runs matters little beside the import itself.
    if sum(cost.hotspot.share for cost in gap.imports.costs if cost.kind == "new") > _MOSTLY:
        shown = [
            found for found in shown if found.level != "native" and (found.level != "python" or found.share > _MOSTLY)
        ]
    return shown or gap.hotspots[:1]


def where_lines(gap: Gap | None) -> list[str]:
    if gap is None:
        return ["not known: the gap has no ratio, since one side timed out or its figure is zero"]
    if not gap.has_stacks:
        return ["not known: a profile is of the whole process, whose time does not follow this figure"]
    rows = hotspot_rows(shown_hotspots(gap))
    if moved := moved_sentence(gap):
        rows.append([dim(moved)])
    before, after = (sum(asleep(side).values()) for side in gap.sides)
    placed = sum(found.share for found in gap.hotspots if found.level == "python" or found.name in ("io", "lock wait"))
    if gap.is_of_time and not gap.is_on_gpu and (after - before) / gap.seconds - placed > 3 * _LEAST_SHARE:
        times = dim(f"{seconds(after)} against {seconds(before)}")
        rows.append([f"{(after - before) / gap.seconds:.0%}", dim("asleep"), "outside any Python function", times])
    profiled = any(side.profile.stacks or side.profile.native or side.evidence.trace for side in gap.sides)
    return table(rows, right=(0,), header=False) or [
        "not known: nothing stands out of the profiles' noise" if profiled else "not known: no profile was taken"
    ]


def stuck_lines(stuck: Stuck, whole: bool = False) -> list[str]:
    """Shows the most frequent stack, or with `whole` every stack, each from its innermost function outwards."""
    lines: list[str] = [dim("in the last second before its timeout:")]
    for stack, share in stuck.stacks if whole else stuck.stacks[:1]:
        frames = [*map(str, reversed(stack))]
        shown = frames if whole or len(frames) <= _MOST_FRAMES + 2 else [*frames[:_MOST_FRAMES], "…", frames[-1]]
        lines.append(joined(f"{share:4.0%}  ", dim("python  "), shown[0]))
        lines += [dim(f"{'':14}from {frame}") for frame in shown[1:]]
    native = [found for found in stuck.hotspots if found.level == "native" and (whole or found.share >= _LEAST_SHARE)]
    lines += [joined(f"{found.share:4.0%}  ", dim("native  "), found.name) for found in native]
    return [*lines, f"processes  {listed(stuck.processes)}"] if whole or not stuck.stacks else lines


def _detail(cost: Cost) -> str:
    calls = [] if cost.calls is None or not cost.seconds + cost.calls else [f"×{count(cost.calls)}"]
    return " ".join([*calls, *cost.dtypes[:2], *(kernel[:60] for kernel in cost.kernels[:1])])


def _line(hotspot: Hotspot) -> str:
    return f", line {hotspot.line}" if hotspot.line and hotspot.level != "import" else ""


def hotspot_table(gap: Gap) -> list[str]:
    rows = [["of the gap", "level", "", "package", gap.fast.name, "", gap.slow.name, "", ""]]
    for found in gap.hotspots:
        costs = (text for cost in (found.fast, found.slow) for text in (cost_text(cost), dim(_detail(cost))))
        rows.append(
            [
                f"{found.share:.0%}",
                found.level,
                shortened(found.name) + _line(found),
                found.package,
                *costs,
                dim(hotspot_note(found)),
            ]
        )
    if len(rows) == 1:
        return [f"  {where_lines(gap)[0]}"]
    lines = table(rows, right=(0, 4, 6), indent=2)
    lines += [dim(f"  {moved}") for moved in [moved_sentence(gap)] if moved]
    libraries = [f"{found.share:.0%} {found.name}" for found in gap.library_hotspots if found.share >= 0.05]
    return [*lines, dim(f"  by library: {', '.join(libraries)}")] if libraries else lines


def import_tree(gap: Gap) -> list[str]:
    """Shows who imports what on the slow side, if imports hold some of the gap."""
    rows = [[f"{'  ' * depth}{name}", seconds(spent), dim(note)] for depth, name, spent, note in import_rows(gap)]
    return ["", *table([[f"imports of {gap.slow.name}", "", ""], *rows], right=(1,), indent=2)] if rows else []
