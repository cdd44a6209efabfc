"""Both sides' stacks in bytes, for a gap in peak memory or in its growth."""

from statistics import median

from fleet_coordinator.analysis.facts.side import Side
from fleet_coordinator.analysis.hotspots.frames import Function, Stack, functions_of, moved_functions
from fleet_coordinator.analysis.hotspots.hotspot import totals
from fleet_coordinator.analysis.hotspots.stacks import Stacks, lines_of
from fleet_coordinator.evidence.series import calls_in
from fleet_proto.schema.evidence_pb2 import Profile
from fleet_proto.series import PEAK_RSS

# Every allocation is traced, so there is no sampling error.
_SAMPLES = 10**9


def _profiles(side: Side) -> list[tuple[Profile, float]]:
    """Returns the profiles that add up to the side's figure, each with its weight.

    A workload's peak is traced up to its warm-up, so what its timed calls leave behind is added.
    """
    growth = side.evidence.other_profiles.get(Profile.SUBJECT_GROWTH)
    if side.series != PEAK_RSS or growth is None or not side.evidence.trials:
        return [(side.profile, 1)]
    return [(side.profile, 1), (growth, median(map(calls_in, side.evidence.trials.values())))]


def _bytes(side: Side, renamed: dict[Function, Function], shared: set[Function], is_mapped: bool) -> dict[Stack, float]:
    found = []
    for profile, weight in _profiles(side):
        functions = [renamed.get(function, function) for function in functions_of(profile)]
        records = (record for record in profile.stacks if record.is_mapped == is_mapped)
        found += [(tuple(functions[place] for place in each.functions), weight * each.bytes) for each in records]
    return totals((_from_last(shared, stack), size) for stack, size in found)


def _from_last(modules: set[Function], stack: Stack) -> Stack:
    """What a module allocates as it loads is its own if both sides load it, whoever happens to import it first."""
    return stack[max((at for at, function in enumerate(stack) if function in modules), default=0) :]


def allocated(fast: Side, slow: Side) -> tuple[Stacks, Stacks]:
    """Memory from `mmap` may never be touched, so it counts only for what the rest leaves unexplained."""
    moved = moved_functions(functions_of(fast.profile), functions_of(slow.profile))
    sides: list[tuple[Side, dict[Function, Function]]] = [(fast, moved), (slow, {})]
    both = {*functions_of(fast.profile)} & {*functions_of(slow.profile)}
    shared = {function for function in both if function.name == "<module>"}
    plain, mapped = (
        [_bytes(side, renamed, shared, is_mapped) for side, renamed in sides] for is_mapped in (False, True)
    )
    in_plain, in_mapped = (sum(after.values()) - sum(before.values()) for before, after in (plain, mapped))
    gap = slow.seconds - fast.seconds
    weight = min(1, (gap - in_plain) / in_mapped) if in_plain < gap / 2 and in_mapped > 0 else 0
    before, after = (
        Stacks(
            totals([*own.items(), *((stack, weight * size) for stack, size in maps.items() if weight)]),
            _SAMPLES if side.profile.processes else 0,
            lines={
                function: lines
                for profile, _ in _profiles(side)[::-1]
                for function, lines in lines_of(functions_of(profile), list(profile.stacks)).items()
            },
        )
        for side, own, maps in zip((fast, slow), plain, mapped, strict=True)
    )
    return before, after
