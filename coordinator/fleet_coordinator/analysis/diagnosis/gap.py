"""A gap: a fast side and a slow one, with the hotspots that hold the difference in time or memory."""

import math
import re
from dataclasses import replace
from functools import cached_property

from fleet_coordinator.analysis.diagnosis.blame import Blame, Blamer
from fleet_coordinator.analysis.diagnosis.differences import differing_keys
from fleet_coordinator.analysis.facts.conda import build_of, is_conda, is_native, is_same_build
from fleet_coordinator.analysis.facts.libraries import file_name, library_key
from fleet_coordinator.analysis.facts.side import Side, gap_seconds
from fleet_coordinator.analysis.hotspots.hotspot import Hotspot, Level, largest, without_moved
from fleet_coordinator.analysis.hotspots.imports import ImportTrees
from fleet_coordinator.analysis.hotspots.native import NativeProfiles
from fleet_coordinator.analysis.hotspots.ops import op_hotspots
from fleet_coordinator.analysis.hotspots.python import PythonProfiles
from fleet_coordinator.analysis.hotspots.sources import CodeChange, Sources
from fleet_coordinator.analysis.hotspots.system import SystemCost, collecting_hotspots, system_hotspots
from fleet_coordinator.analysis.kernels.cells import kernel_gap
from fleet_coordinator.wording import units
from fleet_proto.protocol import CLIENT, SERVER
from fleet_proto.schema.evidence_pb2 import Library
from fleet_proto.schema.records_pb2 import Package
from fleet_proto.series import TIME

# Only gaps of at least this ratio must show in the profile. A smaller one can vanish in a single process by chance.
_CHECKED_RATIO = 1.5
# If GPU kernels hold this share of the gap, CPU profiles show only where the process waits for the GPU.
_ON_GPU = 0.5
# Parallelism counts as lost if the fast side keeps this many times more CPUs busy.
_MORE_CPUS = 1.2
# Code that holds this share of the gap has its diff shown.
_NOTABLE = 0.1


class Gap:
    def __init__(self, fast: Side, slow: Side, is_of_time: bool = True) -> None:
        """`is_of_time` is false if the native samples and op traces of the timed calls do not cover the gap."""
        self.fast, self.slow, self.is_of_time = fast, slow, is_of_time
        self.sides = fast, slow
        self.is_same_host = fast.evidence.cell.host == slow.evidence.cell.host
        self.is_same_arch = fast.facts.arch == slow.facts.arch
        self.is_of_memory = slow.series.is_memory
        # Whether any stacks cover the gap. Without them it has no hotspots and no findings.
        self.has_stacks = is_of_time or bool(slow.phase) or slow.series != TIME
        # The gap's size, which for memory is in bytes.
        self.seconds = gap_seconds(fast, slow)
        trace = slow.evidence.trace
        # Whether the samples and the op trace are usable: a profile in which the slow side was fast explains nothing.
        self.sampled = self._is_slow(slow.profile.seconds_a_call)
        self.traced = not trace or bool(trace.cut_short) or self._is_slow(trace.seconds / trace.calls)
        self.ops = op_hotspots(fast, slow) if self.traced and is_of_time else []
        usable = self.sampled and self.has_stacks
        self.python = PythonProfiles(fast, slow, usable, set(self.changed_packages) - {"python"})
        self.native = NativeProfiles(fast, slow, self.sampled and is_of_time)
        self.imports = ImportTrees(fast, slow, usable and not slow.phase)
        self.sources = Sources(fast, slow, self.python.slow.lines, self.python.moved)
        self.blamer = Blamer(self.sides, self.python, self.sources, self.changed_packages)
        self.kernels = kernel_gap(fast, slow) if is_of_time else None
        self.is_on_gpu = bool(self.kernels and self.kernels.share >= _ON_GPU)
        # The slow side's libraries that got slower, the largest share first: as hotspots, and as (library, share).
        by_library = [] if self.is_on_gpu else self.native.by_library()
        self._library_hotspots = [hotspot for _, hotspot in by_library]
        self.hot_libraries = [(library, hotspot.share) for library, hotspot in by_library]

    def _is_slow(self, profiled: float) -> bool:
        """Whether the slow side's profiled time is nearer to its own timed figure than to the fast side's."""
        fast, slow = self.fast.seconds, self.slow.seconds
        return not profiled or self.is_of_memory or slow < _CHECKED_RATIO * fast or profiled > math.sqrt(fast * slow)

    @cached_property
    def hotspots(self) -> list[Hotspot]:
        on_gpu = self.kernels.hotspots if self.kernels else []
        if self.is_on_gpu:
            return on_gpu
        kernels, idle = ([found for found in on_gpu if found.level == level] for level in ("kernel", "system"))
        imports = [cost.hotspot for cost in self.imports.costs]
        native = [self._with_caller(hotspot) for hotspot in self.native.hotspots()]
        levels = self.ops, kernels, imports, self.python.hotspots(), native
        found = [hotspot for level in levels for hotspot in largest(without_moved(level, self.seconds))]
        if self.slow.evidence.kind.has_server:
            found = [replace(hotspot, process=CLIENT if hotspot.process == CLIENT else SERVER) for hotspot in found]
        # System costs overlap, so each is limited by itself.
        system = (without_moved([cost], self.seconds)[0] for cost in (*self._system_hotspots(), *idle))
        return [*found, *largest(system)]

    @cached_property
    def library_hotspots(self) -> list[Hotspot]:
        return [*map(self._with_caller, without_moved(self._library_hotspots, self.seconds))]

    def _system_hotspots(self) -> list[Hotspot]:
        if self.is_of_time:
            return system_hotspots(self.fast, self.slow, self.native)
        return collecting_hotspots(self.fast, self.slow) if self.imports.taken else []

    @cached_property
    def blames(self) -> list[Blame]:
        """The code that differs, with the share of the gap that it is charged with, the largest first."""
        blames = [] if self.is_on_gpu else self.blamer.blames()
        total = max(1, sum(blame.share for blame in blames))
        return [replace(blame, share=blame.share / total) for blame in blames]

    def _with_caller(self, hotspot: Hotspot) -> Hotspot:
        """Charges a hotspot in a library that both sides share to the changed code that calls that library."""
        name = hotspot.name.partition(":")[0]
        if self.slow.library(name).identity.role == "interpreter":
            return hotspot
        inside = {
            stack: seconds
            for stack, seconds in self.python.slow.joined.items()
            if stack and file_name(stack[-1].library) == name and not self.blamer.differs(stack[-1])
        }
        for function in (blame.function for blame in self.blames if blame.function):
            if sum(seconds for stack, seconds in inside.items() if function in stack) > sum(inside.values()) / 2:
                return replace(hotspot, caller=function.with_source, package=function.package)
        return hotspot

    @cached_property
    def moved_from(self) -> str:
        """Names the native code that got faster, if some hotspot's time moved from elsewhere."""
        return self.native.most_relieved() if any(hotspot.moved for hotspot in self.hotspots) else ""

    @cached_property
    def code_changes(self) -> list[CodeChange]:
        """The source of each function that differs and holds a notable part of the gap, the likeliest culprit first."""
        notable = [cost for cost in self.imports.costs if cost.kind != "slower" and cost.hotspot.share >= _NOTABLE]
        changes = [self.sources.change(cost.node.site, cost.node.record.site.line) for cost in notable]
        for blame in (blame for blame in self.blames if blame.share >= _NOTABLE and blame.function):
            differing = (f for f in blame.path[max(0, blame.anchor) :] if not f.library and self.blamer.differs(f))
            # Any other function whose hot lines are old has probably changed for other reasons.
            on_the_way = (change for change in map(self.sources.change, differing) if change.has_new_hot_line)
            is_python = blame.function and not blame.function.library and self.blamer.differs(blame.function)
            changes += [*([self.sources.change(blame.function)] if is_python else []), *on_the_way]
        unique: dict[tuple[str, str], CodeChange] = {}
        # A file's top level may be thousands of lines, of which only those near a hot one are of interest.
        for change in (change for change in changes if change.differs and (change.function or change.hottest)):
            unique.setdefault((change.file, change.function), change)
        return list(unique.values())

    @property
    def is_located(self) -> bool:
        """Whether a profile ties the gap to code. System costs do not count, since timed trials alone show those."""
        return any(hotspot.level != "system" for hotspot in self.hotspots) or bool(self.blames or self.code_changes)

    def amount(self, figure: float) -> str:
        """Formats a part of the gap."""
        return units.size(figure) if self.is_of_memory else units.seconds(figure)

    def says_little(self, hotspot: Hotspot) -> bool:
        """Whether a hotspot is only the interpreter at its usual work, while Python's stacks tell what that work is."""
        library, _, symbol = hotspot.name.partition(":")
        is_interpreter = hotspot.level == "native" and self.slow.library(library).identity.role == "interpreter"
        is_usual = not symbol or "EvalFrame" in symbol or symbol == "(no symbol)"
        return is_interpreter and is_usual and "python" not in self.changed_packages and bool(self.at("python"))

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
        blamed = sum(blame.share for blame in self.blames if blame.package == package)
        return max(blamed, under, in_libraries, sum(op.share for op in self.ops if op.package == package))

    @cached_property
    def changed_packages(self) -> list[str]:
        """The slow side's packages, and "python", that the fast side lacks or has in another version or build."""
        fast, slow = self.fast, self.slow
        changed = [
            n for n, own in slow.packages.items() if n not in fast.packages or self.differ(fast.packages[n], own)
        ]
        if all("python" in side.packages for side in self.sides):
            return changed
        is_other_build = fast.recipe.environment.python.identity != slow.recipe.environment.python.identity
        is_other = fast.python != slow.python or (self.is_same_host and is_other_build)
        return [*(name for name in changed if name != "python"), *(["python"] if is_other else [])]

    def differ(self, fast: Package, slow: Package) -> bool:
        """Whether the two sides' packages of one name differ by more than their platforms require."""
        is_same_python = self.fast.python.split(".")[:2] == self.slow.python.split(".")[:2]
        same_platform = self.is_same_arch and (is_same_python or is_native(slow))
        if is_conda(fast) and is_conda(slow):
            return not is_same_build(fast, slow, same_platform)
        if fast.version != slow.version or fast.inherited != slow.inherited or is_conda(fast) != is_conda(slow):
            return True
        if slow.inherited and not (fast.installation.contents and slow.installation.contents):
            return fast.origin != slow.origin
        return same_platform and build_of(fast) != build_of(slow)

    def changed_variables(self, pattern: str) -> list[str]:
        names = differing_keys(self.fast.process.variables, self.slow.process.variables)
        return [name for name in names if re.search(pattern, name)]

    def configured(self, key: str) -> tuple[str, str]:
        return self.fast.process.configuration.get(key, ""), self.slow.process.configuration.get(key, "")

    def twin(self, library: Library) -> Library | None:
        """Returns the fast side's counterpart of one of the slow side's libraries."""
        alike = [other for other in self.fast.process.libraries if library_key(other) == library_key(library)]
        return max(alike, key=lambda other: other.package == library.package, default=None)
