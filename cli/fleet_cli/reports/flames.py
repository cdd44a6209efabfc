"""Builds the flame graphs of a gap."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from fleet_cli.reports.page import Flame, Section
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.facts.libraries import library_name
from fleet_coordinator.analysis.hotspots.frames import Function, Stack
from fleet_coordinator.analysis.hotspots.hotspot import totals
from fleet_coordinator.analysis.hotspots.native import NativeTime
from fleet_coordinator.analysis.kernels.gap import match_name
from fleet_coordinator.analysis.kernels.matches import Match

Names = tuple[str, str]
Stacks = dict[tuple[str, ...], float]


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


def _labels(*sides: Mapping[Stack, float]) -> dict[Function, str]:
    """Gives each function one label for all sides, with its line in the largest stack of the first side that has it."""
    labels: dict[Function, str] = {}
    for side in sides:
        for stack in sorted(side, key=side.__getitem__, reverse=True):
            for function in (function for function in stack if function not in labels):
                labels[function] = replace(function, library=library_name(function.library)).with_source
    return labels


def _stack_flame(gap: Gap, names: Names) -> Section:
    sides = gap.python.fast.joined, gap.python.slow.joined
    labels = _labels(*reversed(sides))
    fast, slow = (
        totals((tuple(labels[function] for function in stack), amount) for stack, amount in side.items())
        for side in sides
    )
    has_native = any(function.library for function in labels)
    subject = "allocations" if gap.is_of_memory else "Python and native stacks" if has_native else "Python's stacks"
    return Section(f"Flame graph of {subject}", [Flame(names, fast, slow, gap.is_of_memory)], is_detail=True)


def _by_symbol(times: list[NativeTime]) -> Stacks:
    return totals(
        (("[kernel]" if t.kernel_entry else library_name(t.library.path), t.key[1] or "(no symbol)"), t.seconds)
        for t in times
    )


def flames(gap: Gap) -> list[Section]:
    names = gap.fast.name, gap.slow.name
    sections = [kernel_flame(gap.kernels.matches, gap.kernels.idle, names)] if gap.kernels else []
    if gap.is_on_gpu:
        return sections
    if gap.python.taken:
        sections.append(_stack_flame(gap, names))
    if gap.native.taken:
        flame = Flame(names, _by_symbol(gap.native.fast), _by_symbol(gap.native.slow))
        sections.append(Section("Flame graph of libraries and symbols", [flame], is_detail=True))
    return sections
