"""Writes the lines of evidence that findings share."""

from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.facts.libraries import file_name, library_key
from fleet_coordinator.analysis.hotspots.frames import Stack
from fleet_coordinator.analysis.hotspots.hotspot import Hotspot
from fleet_coordinator.analysis.hotspots.system import SystemCost
from fleet_proto.schema.evidence_pb2 import Library
from fleet_proto.series import MEMORY_GROWTH, TIME

# A cost with no more of the gap than this is left out of a finding's evidence.
NOTABLE_SHARE = 0.1
_MOVED_SHARE = 1.3
_MOST_FRAMES = 9


def cost(gap: Gap, what: str, fast: float, slow: float, share: float) -> str:
    each = " a call" if gap.is_of_time or gap.slow.series == MEMORY_GROWTH else ""
    part = f"{share:.0%} of the gap" if share <= 1 else "the whole gap"
    if share > _MOVED_SHARE and not gap.is_of_memory:
        part += f", and {gap.amount((share - 1) * gap.seconds)} that moved here"
    return f"{contrast(gap, what, gap.amount(fast), gap.amount(slow) + each)} ({part})"


def hotspot_cost(gap: Gap, hotspot: Hotspot) -> str:
    what = f"importing {hotspot.name}" if hotspot.level == "import" else hotspot.name
    what += f" in {hotspot.process}" if hotspot.process else ""
    what += f", in place of {hotspot.replaces}" if hotspot.replaces else ""
    what += f", mostly in {hotspot.through}" if hotspot.through else ""
    what += f", called from {hotspot.caller}" if hotspot.caller and hotspot.level == "native" else ""
    return cost(gap, what, hotspot.fast.amount, hotspot.slow.amount, hotspot.share)


def per_call(gap: Gap) -> str:
    """Says what a count is for."""
    return "in each call" if gap.slow.evidence.kind.times_calls and gap.slow.series == TIME else "in all"


def call_path(path: Stack) -> str:
    """Writes functions from the outermost to the innermost. A file is named once, and the middle may be left out."""
    path = path[:-1] if path[1:] and not path[-1].name else path
    shown = [*path] if len(path) <= _MOST_FRAMES else [*path[: _MOST_FRAMES - 3], None, *path[-2:]]
    names = [
        "…" if f is None else f.name if before and before.file == f.file and f.name else f.with_source
        for before, f in zip([None, *shown], shown, strict=False)
    ]
    return " → ".join(names)


def system_costs(gap: Gap, *names: SystemCost) -> list[str]:
    return [hotspot_cost(gap, each) for each in gap.at("system") if each.name in names and each.share > NOTABLE_SHARE]


def contention_costs(gap: Gap) -> list[str]:
    return system_costs(gap, "spinning", "lock wait", "cpu wait", "throttling")


def contrast(gap: Gap, what: str, fast: object, slow: object) -> str:
    return f"{what}: {slow} in {gap.slow.name}, {fast} in {gap.fast.name}"


def busy_cpus(gap: Gap) -> str:
    return contrast(gap, "CPUs kept busy", f"{gap.fast.load.cpu:.1f}", f"{gap.slow.load.cpu:.1f}")


def variable_contrasts(gap: Gap, names: list[str]) -> list[str]:
    fast, slow = gap.fast.process.variables, gap.slow.process.variables
    return [contrast(gap, name, fast.get(name, "unset"), slow.get(name, "unset")) for name in names]


def owned(library: Library) -> str:
    """Returns a library's file name, preceded by the package that owns it, if any."""
    return f"{library.package}'s {file_name(library.path)}" if library.package else file_name(library.path)


def library_cost(gap: Gap, library: Library, share: float) -> str:
    fast, slow = gap.native.seconds(lambda time: time.key[0] == library_key(library))
    return cost(gap, file_name(library.path), fast, slow, share)
