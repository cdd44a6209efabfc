"""A gap: a fast side and a slow one, with the hotspots that hold the difference in time."""

import math
import re
from functools import cached_property

from fleet_coordinator.analysis.diagnosis.differences import differing_keys
from fleet_coordinator.analysis.facts.side import Side, gap_seconds
from fleet_coordinator.analysis.hotspots.hotspot import Hotspot, Level, largest
from fleet_coordinator.analysis.hotspots.native import NativeProfiles, library_key
from fleet_coordinator.analysis.hotspots.ops import op_hotspots
from fleet_coordinator.analysis.hotspots.python import PythonProfiles
from fleet_coordinator.analysis.hotspots.system import SystemCost, system_hotspots
from fleet_coordinator.analysis.kernels.cells import kernel_gap
from fleet_proto.schema.evidence_pb2 import Library

# Only gaps of at least this ratio must show in the profile. A smaller one can vanish in a single process by chance.
_CHECKED_RATIO = 1.5
# If GPU kernels hold this share of the gap, CPU profiles show only where the process waits for the GPU.
_ON_GPU = 0.5
# Parallelism counts as lost if the fast side keeps this many times more CPUs busy.
_MORE_CPUS = 1.2


class Gap:
    def __init__(self, fast: Side, slow: Side, is_of_time: bool = True) -> None:
        """`is_of_time` is false if the timed calls' profiles do not cover the gap, which then gets no findings."""
        self.fast, self.slow, self.is_of_time = fast, slow, is_of_time
        self.sides = fast, slow
        self.is_same_host = fast.evidence.cell.host == slow.evidence.cell.host
        self.is_same_arch = fast.facts.arch == slow.facts.arch
        self.is_of_first_call = slow.is_first_call
        self.seconds = gap_seconds(fast, slow)
        trace = slow.evidence.trace
        # Whether the samples and the op trace are usable: a profile in which the slow side was fast explains nothing.
        self.sampled = self._is_slow(slow.profile.seconds_a_call)
        self.traced = not trace or bool(trace.cut_short) or self._is_slow(trace.seconds / trace.calls)
        self.ops = op_hotspots(fast, slow) if self.traced and is_of_time else []
        self.python = PythonProfiles(fast, slow, self.sampled, set(self.changed_packages) - {"python"})
        self.native = NativeProfiles(fast, slow, self.sampled)
        self.kernels = kernel_gap(fast, slow) if is_of_time else None
        self.is_on_gpu = bool(self.kernels and self.kernels.share >= _ON_GPU)
        # The slow side's libraries that got slower, the largest share first: as hotspots, and as (library, share).
        by_library = [] if self.is_on_gpu else self.native.by_library()
        self.library_hotspots = [hotspot for _, hotspot in by_library]
        self.hot_libraries = [(library, hotspot.share) for library, hotspot in by_library]

    def _is_slow(self, profiled: float) -> bool:
        """Whether the slow side's profiled time is nearer to its own timed figure than to the fast side's."""
        fast, slow = self.fast.seconds, self.slow.seconds
        return not profiled or slow < _CHECKED_RATIO * fast or profiled > math.sqrt(fast * slow)

    @cached_property
    def hotspots(self) -> list[Hotspot]:
        if self.is_of_first_call:
            return largest(self.python.hotspots())
        on_gpu = self.kernels.hotspots if self.kernels else []
        if self.is_on_gpu:
            return on_gpu
        kernels, idle = ([found for found in on_gpu if found.level == level] for level in ("kernel", "system"))
        system = [*system_hotspots(self.fast, self.slow, self.native), *idle]
        levels = self.ops, kernels, self.python.hotspots(), self.native.hotspots(), system
        return [hotspot for level in levels if self.is_of_time for hotspot in largest(level)]

    def at(self, level: Level) -> list[Hotspot]:
        return [hotspot for hotspot in self.hotspots if hotspot.level == level]

    def system(self, *names: SystemCost) -> float:
        """Returns the share of the gap in these system costs."""
        return sum(hotspot.share for hotspot in self.at("system") if hotspot.name in names)

    @property
    def contention(self) -> float:
        """The share of the gap in which threads block one another. Spinning and waiting overlap, so take the larger."""
        return max(self.system("spinning", "lock wait"), self.system("cpu wait", "throttling"))

    @property
    def lost_parallelism(self) -> float:
        """The share of the gap that would vanish if the slow side kept as many CPUs busy as the fast one."""
        fast, slow = self.fast.load.cpu, self.slow.load.cpu
        return self.slow.seconds * (1 - max(1, slow) / fast) / self.seconds if fast > _MORE_CPUS * max(1, slow) else 0

    def share_of_package(self, package: str) -> float:
        """Returns the package's share of the gap by Python stacks, native samples or ops, whichever is largest."""
        in_libraries = sum(share for library, share in self.hot_libraries if library.package == package)
        under = 0 if package == "python" else self.python.share(lambda function: function.package == package)
        return max(under, in_libraries, sum(op.share for op in self.ops if op.package == package))

    @cached_property
    def changed_packages(self) -> list[str]:
        """The slow side's packages, and "python", that the fast side lacks or has in another version or build."""
        fast, slow = self.fast, self.slow
        same_platform = self.is_same_arch and fast.python.split(".")[:2] == slow.python.split(".")[:2]
        changed = [
            name
            for name, package in slow.packages.items()
            if fast.version(name) != package.version
            or (same_platform and fast.packages[name].wheel.sha256 != package.wheel.sha256)
            or fast.packages[name].inherited != package.inherited
            or (package.inherited and fast.packages[name].origin != package.origin)
        ]
        is_other_build = fast.recipe.environment.python.identity != slow.recipe.environment.python.identity
        return [*changed, "python"] if fast.python != slow.python or (self.is_same_host and is_other_build) else changed

    def changed_variables(self, pattern: str) -> list[str]:
        names = differing_keys(self.fast.process.variables, self.slow.process.variables)
        return [name for name in names if re.search(pattern, name)]

    def configured(self, key: str) -> tuple[str, str]:
        return self.fast.process.configuration.get(key, ""), self.slow.process.configuration.get(key, "")

    def twin(self, library: Library) -> Library | None:
        """Returns the fast side's counterpart of one of the slow side's libraries."""
        alike = [other for other in self.fast.process.libraries if library_key(other) == library_key(library)]
        return max(alike, key=lambda other: other.package == library.package, default=None)
