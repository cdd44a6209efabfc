"""The time goes to a library or an interpreter that was compiled with less optimisation."""

import re

from fleet_coordinator.analysis.diagnosis.findings import describe
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding
from fleet_coordinator.analysis.diagnosis.findings.remedy import Remedy, same_package, same_swaps
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.facts.libraries import library_name
from fleet_coordinator.analysis.strengths import DIRECT, SYMPTOM
from fleet_proto.schema.evidence_pb2 import Library

# Ranks the values of -O from the slowest code to the fastest.
_LEVELS = {"0": 0, "g": 1, "": 2, "1": 2, "s": 3, "z": 3, "2": 4, "3": 5, "fast": 5}


def _level(flags: str) -> str | None:
    """Returns the value of the last -O flag, which is the one that the compiler obeys."""
    found = re.findall(r"(?<!\S)-O(\d|[gsz]|fast|)(?!\S)", flags)
    return found[-1] if found and found[-1] in _LEVELS else None


def _how(gap: Gap, library: Library) -> tuple[str, float] | None:
    """Returns how a library is less optimised than the fast side's counterpart, and the strength of that evidence."""
    twin = gap.twin(library)
    if twin is None or twin.sha256 == library.sha256:
        return (library.unoptimised, SYMPTOM) if twin is None and library.unoptimised else None
    if library.unoptimised and not twin.unoptimised:
        return library.unoptimised, DIRECT
    fast, slow = _level(twin.flags), _level(library.flags)
    if fast is not None and slow is not None and _LEVELS[slow] < _LEVELS[fast]:
        return f"built with -O{slow}, against -O{fast}", SYMPTOM
    debug_key = {"torch": "torch.BUILD_TYPE", "python": "python.debug"}.get(library.package, "")
    if [value in ("Debug", "true") for value in gap.configured(debug_key)] == [False, True]:
        return "a debug build", DIRECT
    # This is weak evidence, since some builds use profile-guided optimisation without reporting it.
    fast_has_pgo, slow_has_pgo = ("PGO" in text for text in gap.configured("python.optimizations"))
    if library.identity.role == "interpreter" and fast_has_pgo and not slow_has_pgo:
        return f"it states no profile-guided optimisation, and that of {gap.fast.name} does", SYMPTOM
    return None


def find(gap: Gap) -> Finding | None:
    found = [(library, share, how) for library, share in gap.hot_libraries[:5] if (how := _how(gap, library))]
    if not found:
        return None
    library, _, (reason, strength) = found[0]
    return Finding(
        "unoptimised",
        f"{describe.owned(library)} is less optimised in {gap.slow.name}: {reason}",
        [describe.library_cost(gap, each, share) for each, share, _ in found[:3]],
        same_swaps(gap)
        or same_package(gap, library.package) + Remedy(advice="or build it again as a release, with -O2 or -O3"),
        sum(share for _, share, _ in found),
        strength,
        [("library", library_name(library.path)), ("build", library_name(library.path))],
    )
