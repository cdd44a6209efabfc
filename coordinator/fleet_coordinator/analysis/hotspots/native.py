"""Native libraries and symbols, across all threads."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from fleet_coordinator.analysis.facts.instructions import without_instruction_set
from fleet_coordinator.analysis.facts.libraries import file_name, library_name
from fleet_coordinator.analysis.facts.side import Side, gap_seconds
from fleet_coordinator.analysis.hotspots.hotspot import Cost, Hotspot, Noise, net_extra, stands_out
from fleet_proto.schema.evidence_pb2 import Library

KERNEL = "[kernel]"
NO_SYMBOL = "(no symbol)"

# A library, as matched across sides, and a symbol.
Key = tuple[str, str]


@dataclass(frozen=True)
class NativeTime:
    # For time in the kernel, the library and symbol that entered it.
    library: Library
    symbol: str
    kernel_entry: str
    seconds: float
    vector_bits: int = 0

    @property
    def key(self) -> Key:
        return (KERNEL, self.kernel_entry) if self.kernel_entry else (library_key(self.library), self.symbol)

    @property
    def name(self) -> str:
        if self.kernel_entry:
            return f"{KERNEL}:{self.kernel_entry}"
        return f"{file_name(self.library.path)}:{self.symbol or NO_SYMBOL}"


def library_key(library: Library) -> str:
    """By content where that is recognised, and else by name. Compiled caches name their files by hash alone."""
    name = library.identity.implementation or library_name(library.path)
    name = f"{library.identity.role} {name}" if library.identity.role else name
    return "compiled" if re.fullmatch(r"[a-z0-9]{32,}(\.\w+)*", name) else name


def native_times(side: Side) -> list[NativeTime]:
    """Threads that run at once share the call's time, so that both sides add up to the time that a user waits."""
    profile, load = side.profile, side.load
    total = sum(found.samples for found in profile.native)
    seconds, unseen = side.seconds, 0.0
    if profile.native_tool == "perf" and load.timed_seconds:
        seconds *= min(1, load.cpu)
        if load.cpu and not (profile.sees_kernel or any(found.kernel_entry for found in profile.native)):
            unseen = seconds * load.system / load.cpu
    times = [
        NativeTime(
            side.library(found.library),
            found.symbol,
            found.kernel_entry,
            (seconds - unseen) * found.samples / total,
            found.vector_bits,
        )
        for found in profile.native
    ]
    return times + [NativeTime(Library(), "", "other", unseen)] * bool(unseen)


class Native:
    def __init__(self, fast: Side, slow: Side, usable: bool) -> None:
        self.taken = usable and bool(fast.profile.native_tool and slow.profile.native_tool)
        self.fast, self.slow = (native_times(side) if self.taken else [] for side in (fast, slow))
        self._gap = gap_seconds(fast, slow)
        self._noise = self._noise_of(fast, self.fast), self._noise_of(slow, self.slow)

    @staticmethod
    def _noise_of(side: Side, times: list[NativeTime]) -> Noise:
        return Noise(sum(time.seconds for time in times), sum(found.samples for found in side.profile.native))

    def seconds(self, wanted: Callable[[NativeTime], object]) -> tuple[float, float]:
        """On the fast side and on the slow one."""
        before, after = (sum(time.seconds for time in times if wanted(time)) for times in (self.fast, self.slow))
        return before, after

    def share(self, wanted: Callable[[NativeTime], object]) -> float:
        before, after = self.seconds(wanted)
        return (after - before) / self._gap if stands_out(after - before, before, after, self._noise) else 0

    @cached_property
    def _by_library(self) -> list[tuple[Library, Hotspot]]:
        sums: list[dict[str, float]] = [{}, {}]
        for total, times in zip(sums, (self.fast, self.slow), strict=True):
            for time in times:
                total[time.key[0]] = total.get(time.key[0], 0) + time.seconds
        extra, replaced = net_extra(sums[0], sums[1], [_role])
        found = []
        for key, library in {
            time.key[0]: time.library for time in reversed(self.slow) if not time.kernel_entry
        }.items():
            if stands_out(extra[key], sums[0].get(key, 0), sums[1][key], self._noise):
                costs = Cost(sums[0].get(replaced.get(key, key), 0)), Cost(sums[1][key])
                name, share = file_name(library.path), extra[key] / self._gap
                found.append((library, Hotspot("native", name, share, *costs, library.package)))
        return sorted(found, key=lambda pair: -pair[1].share)

    def hot_libraries(self) -> list[tuple[Library, float]]:
        """The slow side's, with their shares, the largest first."""
        return [(library, hotspot.share) for library, hotspot in self._by_library]

    def library_hotspots(self) -> list[Hotspot]:
        return [hotspot for _, hotspot in self._by_library]

    def hotspots(self) -> list[Hotspot]:
        (before, old), (after, new) = _by_key(self.fast), _by_key(self.slow)
        kinships: list[Callable[[Key], object]] = [
            lambda key: without_instruction_set(key[1]) or key[0],
            lambda key: key if key[0] == KERNEL else _role(key[0]),
        ]
        extra, replaced = net_extra(before, after, kinships)
        return [
            Hotspot(
                "native",
                new[key].name,
                extra[key] / self._gap,
                Cost(before.get(replaced.get(key, key), 0)),
                Cost(seconds),
                "" if key[0] == KERNEL else new[key].library.package,
                old[replaced[key]].name if key in replaced else "",
            )
            for key, seconds in after.items()
            if stands_out(extra[key], before.get(key, 0), seconds, self._noise)
        ]


def _role(key: str) -> str:
    return key.partition(" ")[0]


def _by_key(times: list[NativeTime]) -> tuple[dict[Key, float], dict[Key, NativeTime]]:
    """Each key's seconds, and its largest part."""
    seconds: dict[Key, float] = {}
    for time in times:
        seconds[time.key] = seconds.get(time.key, 0) + time.seconds
    return seconds, {time.key: time for time in sorted(times, key=lambda time: time.seconds)}
