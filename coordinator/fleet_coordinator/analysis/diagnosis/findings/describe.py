"""Writes the lines of evidence that findings share."""

from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.facts.libraries import file_name
from fleet_coordinator.analysis.hotspots.hotspot import Hotspot
from fleet_coordinator.analysis.hotspots.native import library_key
from fleet_coordinator.analysis.hotspots.system import SystemCost
from fleet_coordinator.wording import units
from fleet_proto.schema.evidence_pb2 import Library

# A cost with no more of the gap than this is left out of a finding's evidence.
NOTABLE_SHARE = 0.1


def cost(gap: Gap, what: str, fast: float, slow: float, share: float) -> str:
    return f"{contrast(gap, what, units.seconds(fast), f'{units.seconds(slow)} a call')} ({share:.0%} of the gap)"


def hotspot_cost(gap: Gap, hotspot: Hotspot) -> str:
    what = f"{hotspot.name}, in place of {hotspot.replaces}" if hotspot.replaces else hotspot.name
    if hotspot.through:
        what += f", mostly in {hotspot.through}"
    return cost(gap, what, hotspot.fast.seconds, hotspot.slow.seconds, hotspot.share)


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
