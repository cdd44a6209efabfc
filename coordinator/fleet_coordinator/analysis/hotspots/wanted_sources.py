"""Chooses the functions whose source a diagnosis may need."""

from collections import Counter

from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_proto.schema.evidence_pb2 import Profile, SourceFile

# A function is wanted if it, with its callees, holds this share of a profile.
_LEAST_SHARE = 0.015
_MOST_FUNCTIONS = 300
# Of a package that is the same on both sides, only the functions that hold this share are wanted, to quote a line.
_LEAST_SHARE_IF_SHARED = 0.2


def _shares(profile: Profile) -> Counter[int]:
    """Returns each function's share of the profile, by its index. Where an import is asked for counts as its place."""
    total = sum(stack.samples or stack.bytes for stack in profile.stacks if not stack.other_thread) or 1
    shares: Counter[int] = Counter()
    for stack in profile.stacks:
        shares.update(dict.fromkeys(stack.functions, (stack.samples or stack.bytes) / total))
    for found in profile.activity.imports:
        shares[found.site.function] = max(shares[found.site.function], found.seconds / profile.activity.seconds)  # type: ignore[assignment]
    return shares


def _builds(cell: CellEvidence) -> dict[str, tuple[str, ...]]:
    builds = {each.name: (each.version, each.wheel.sha256, each.origin) for each in cell.cell.lock.packages}
    return {**builds, "python": (cell.cell.recipe.environment.python.version,)}


def wanted_sources(evidence: PlanEvidence, cell: CellEvidence) -> list[SourceFile]:
    """Returns the hot functions of the cell and of those that it is compared with. Either may be the slow one."""
    pairs = ((pair.baseline, pair.candidate) for pair in evidence.plan.pairs)
    partners = [evidence.cells[name] for name in {name for pair in pairs if cell.cell.id in pair for name in pair}]
    own, others = _builds(cell), [_builds(partner) for partner in partners]
    shares: dict[tuple[str, str], float] = {}
    for profile in (profile for each in partners or [cell] for profile in each.profiles):
        for place, share in _shares(profile).items():
            function = profile.functions[place]
            may_differ = evidence.plan.among_others or any(
                own.get(function.package) != o.get(function.package) for o in others
            )
            least = _LEAST_SHARE if may_differ or not function.package else _LEAST_SHARE_IF_SHARED
            is_plumbing = function.file.startswith(("<", "importlib/_")) or (
                function.package == "python" and not may_differ
            )
            if share >= least and not is_plumbing:
                key = function.file, _findable(function.name)
                shares[key] = max(shares.get(key, 0), share)
    files: dict[str, list[str]] = {}
    for file, name in sorted(shares, key=lambda key: -shares[key])[:_MOST_FUNCTIONS]:
        files.setdefault(file, []).append(name)
    return [SourceFile(file=file, wanted=names) for file, names in files.items()]


def _findable(name: str) -> str:
    """Returns the innermost part of a qualified name that a `def` has. A lambda at the top level has none."""
    return next((part for part in reversed(name.split(".")) if not part.startswith("<")), "<module>")
