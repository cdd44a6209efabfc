"""The time goes to allocating and freeing memory, or to the page faults that follow."""

import math
import re

from fleet_coordinator.analysis.diagnosis.findings import describe
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding, Suspects
from fleet_coordinator.analysis.diagnosis.findings.remedy import Remedy, same_swaps, same_variables
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.facts.libraries import components, providers
from fleet_coordinator.analysis.facts.side import Side
from fleet_coordinator.analysis.hotspots.native import NativeTime
from fleet_coordinator.analysis.strengths import DIRECT, HINT, SYMPTOM
from fleet_coordinator.wording import units
from fleet_proto.series import PEAK_RSS

_TUNING = r"MALLOC|^(GLIBC_TUNABLES|THP_MEM_ALLOC_ENABLE|NUMPY_MADVISE_HUGEPAGE|ARROW_DEFAULT_MEMORY_POOL)$"
_SYSTEM_CALLS = ("mmap", "mmap_pgoff", "munmap", "mremap", "brk", "madvise", "mprotect")
_SYMBOLS = re.compile(
    r"_*(libc_|int_|GI___libc_)?(malloc|calloc|realloc|c?free|memalign)|malloc_consolidate|unlink_chunk|tracemalloc|_PyMem_Debug"
)
_MORE_MEMORY = 1.5
# Make glibc keep freed memory: its largest allowed mmap threshold, and a trim threshold too high to be reached.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": "33554432", "MALLOC_TRIM_THRESHOLD_": "4294967296"}


def _is_allocating(time: NativeTime) -> bool:
    if time.kernel_entry:
        return time.kernel_entry in _SYSTEM_CALLS
    return time.library.identity.role == "allocator" or bool(_SYMBOLS.match(time.symbol))


def _allocator(side: Side) -> str:
    bound = providers(side.process, "allocator")
    library = side.library(max(bound, key=lambda path: len(bound[path]), default=""))
    return next((component.implementation for component in components(library, "allocator")), "glibc")


def find(gap: Gap) -> Finding | None:
    faults, calls = gap.system("page faults"), gap.native.share(_is_allocating)
    variables, allocators = gap.changed_variables(_TUNING), [_allocator(side) for side in gap.sides]
    pages = [f"{side.facts.page_bytes >> 10} KiB, huge pages {side.facts.transparent_huge_pages}" for side in gap.sides]
    evidence = describe.system_costs(gap, "page faults")
    if faults > describe.NOTABLE_SHARE:
        counts = (units.count(side.load.faults_a_second * side.seconds) for side in gap.sides)
        evidence.append(describe.contrast(gap, "page faults a call", *counts))
    if calls > describe.NOTABLE_SHARE:
        evidence.append(describe.cost(gap, "allocating and freeing", *gap.native.seconds(_is_allocating), calls))
    evidence += describe.variable_contrasts(gap, variables)
    doing = "faulting in fresh pages" if faults >= calls else "allocating and freeing memory"
    can_tune_glibc = faults >= calls and allocators[1] == "glibc"
    remedy = Remedy({"env": _KEEP_MEMORY} if can_tune_glibc else {"preload": ["conda:jemalloc#libjemalloc.so"]})
    if variables:
        reason, strength, remedy = f", under {', '.join(variables)}", DIRECT, same_variables(gap, variables)
    elif allocators[0] != allocators[1]:
        reason, strength = f", with {allocators[1]}'s malloc where {gap.fast.name} has {allocators[0]}'s", DIRECT
        remedy = same_swaps(gap) or same_variables(gap, gap.changed_variables("^LD_PRELOAD$")) or remedy
    elif pages[0] != pages[1] and faults >= calls:
        reason, strength = f", with pages of {pages[1]} where {gap.fast.name} has {pages[0]}", SYMPTOM
    elif (gap.slow.evidence.typical(PEAK_RSS) or 0) > _MORE_MEMORY * (gap.fast.evidence.typical(PEAK_RSS) or math.inf):
        return None  # Fresh pages are only the price of holding more memory, which no allocator's setting mends.
    else:
        reason, strength = "", HINT  # Only a hint: code that just uses more memory has the same symptoms.
    suspects: Suspects = [("binding", "allocator"), ("host", "page size"), ("host", "huge pages")]
    summary = f"{gap.slow.name} spends the time {doing}{reason}"
    return Finding("allocator", summary, evidence, remedy, faults + calls, strength, suspects)
