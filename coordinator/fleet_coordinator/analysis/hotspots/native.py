"""Hotspots in native libraries and symbols, across all threads."""

from collections.abc import Callable
from dataclasses import dataclass

from fleet_coordinator.analysis.facts.instructions import without_instruction_set
from fleet_coordinator.analysis.facts.libraries import file_name, library_key
from fleet_coordinator.analysis.facts.side import Side, gap_seconds
from fleet_coordinator.analysis.hotspots.hotspot import Cost, Hotspot, Noise, net_extra, stands_out, totals
from fleet_proto.schema.evidence_pb2 import Library

KERNEL = "[kernel]"
# Code counts as having got faster if the slow side saves half of its time there, and this share of the gap.
_LEAST_RELIEF = 0.2

# A `library_key` and a symbol. It names the same code on both sides.
Key = tuple[str, str]


@dataclass(frozen=True)
class NativeTime:
    # For time in the OS kernel, `library` and `symbol` are the caller, and `kernel_entry` is the system call or fault.
    library: Library
    symbol: str
    kernel_entry: str
    seconds: float
    vector_bits: int = 0
    process: str = ""

    @property
    def key(self) -> Key:
        return (KERNEL, self.kernel_entry) if self.kernel_entry else (library_key(self.library), self.symbol)

    @property
    def name(self) -> str:
        if self.kernel_entry:
            return f"{KERNEL}:{self.kernel_entry}"
        return f"{file_name(self.library.path)}:{self.symbol or '(no symbol)'}"


def native_times(side: Side) -> list[NativeTime]:
    """Converts a side's native samples to seconds of one call. Parallel threads share the call's wall time."""
    profile, load = side.profile, side.load
    total = sum(found.samples for found in profile.native)
    seconds, hidden_kernel = side.seconds, 0.0
    if profile.native_tool == "perf" and load.timed_seconds:
        seconds *= min(1, load.cpu)
        if load.cpu and not (profile.sees_kernel or any(found.kernel_entry for found in profile.native)):
            hidden_kernel = seconds * load.system / load.cpu
    times = [
        NativeTime(
            side.library(found.library),
            found.symbol,
            found.kernel_entry,
            (seconds - hidden_kernel) * found.samples / total,
            found.vector_bits,
            found.process,
        )
        for found in profile.native
    ]
    return [*times, NativeTime(Library(), "", "other", hidden_kernel)] if hidden_kernel else times


class NativeProfiles:
    """Both sides' native samples. `taken` is false unless both sides have usable ones."""

    def __init__(self, fast: Side, slow: Side, usable: bool) -> None:
        self.taken = usable and bool(fast.profile.native_tool and slow.profile.native_tool)
        self.fast, self.slow = (native_times(side) if self.taken else [] for side in (fast, slow))
        self._gap = gap_seconds(fast, slow)
        self._noise = _noise_of(fast, self.fast), _noise_of(slow, self.slow)

    def seconds(self, wanted: Callable[[NativeTime], object]) -> tuple[float, float]:
        """Returns the seconds of the `wanted` samples, on the fast side and on the slow one."""
        before, after = (sum(time.seconds for time in times if wanted(time)) for times in (self.fast, self.slow))
        return before, after

    def share(self, wanted: Callable[[NativeTime], object]) -> float:
        """Returns the share of the gap in the `wanted` samples, or 0 if it is within the sampling error."""
        before, after = self.seconds(wanted)
        return (after - before) / self._gap if stands_out(after - before, before, after, self._noise) else 0

    def by_library(self) -> list[tuple[Library, Hotspot]]:
        """Returns a hotspot for each of the slow side's libraries that got slower, the largest first."""
        before, after = (totals((time.key[0], time.seconds) for time in side) for side in (self.fast, self.slow))
        extra, replaced = net_extra(before, after, [_role])
        libraries = {time.key[0]: time.library for time in reversed(self.slow) if not time.kernel_entry}
        found = []
        for key, library in libraries.items():
            if stands_out(extra[key], before.get(key, 0), after[key], self._noise):
                costs = Cost(before.get(replaced.get(key, key), 0)), Cost(after[key])
                name, share = file_name(library.path), extra[key] / self._gap
                found.append((library, Hotspot("native", name, share, *costs, library.package)))
        return sorted(found, key=lambda pair: -pair[1].share)

    def most_relieved(self) -> str:
        """Names the code in which the slow side saves the most, or its library if the saving is spread out."""
        (before, old), (after, _) = _by_key(self.fast), _by_key(self.slow)
        saved = {key: seconds - after.get(key, 0) for key, seconds in before.items()}
        key = max(saved, key=saved.__getitem__, default=None)
        if key is None:
            return ""
        in_library = sum(seconds for other, seconds in saved.items() if other[0] == key[0])
        if max(in_library, saved[key]) < _LEAST_RELIEF * self._gap or saved[key] < before[key] / 2:
            return ""
        return old[key].name if key[1] and saved[key] > in_library / 2 else old[key].name.partition(":")[0]

    def hotspots(self) -> list[Hotspot]:
        (before, old), (after, new) = _by_key(self.fast), _by_key(self.slow)
        groupings: list[Callable[[Key], object]] = [
            lambda key: without_instruction_set(key[1]) or key[0],
            lambda key: key if key[0] == KERNEL else _role(key[0]),
        ]
        extra, replaced = net_extra(before, after, groupings)
        return [
            Hotspot(
                "native",
                new[key].name,
                extra[key] / self._gap,
                Cost(before.get(replaced.get(key, key), 0)),
                Cost(seconds),
                "" if key[0] == KERNEL else new[key].library.package,
                old[replaced[key]].name if key in replaced else "",
                process=new[key].process,
            )
            for key, seconds in after.items()
            if stands_out(extra[key], before.get(key, 0), seconds, self._noise)
        ]


def _noise_of(side: Side, times: list[NativeTime]) -> Noise:
    return Noise(sum(time.seconds for time in times), sum(found.samples for found in side.profile.native))


def _role(key: str) -> str:
    return key.partition(" ")[0]


def _by_key(times: list[NativeTime]) -> tuple[dict[Key, float], dict[Key, NativeTime]]:
    """Returns each key's total seconds, and the costliest entry with that key."""
    seconds = totals((time.key, time.seconds) for time in times)
    return seconds, {time.key: time for time in sorted(times, key=lambda time: time.seconds)}
