"""A finding, and the words that many share."""

from dataclasses import dataclass, field
from typing import Literal

from fleet_coordinator.analysis.diagnosis.findings.remedy import Remedy
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.facts.libraries import file_name
from fleet_coordinator.analysis.hotspots.hotspot import Hotspot
from fleet_coordinator.analysis.hotspots.native import library_key
from fleet_coordinator.analysis.strengths import DIRECT
from fleet_coordinator.wording import units
from fleet_proto.schema.evidence_pb2 import Library


@dataclass(frozen=True)
class Finding:
    kind: str
    summary: str
    evidence: list[str]
    remedy: Remedy
    share: float
    strength: float = DIRECT
    # The differences that it points to besides those in its remedy, each as a kind and a name.
    suspects: list[tuple[str, str]] = field(default_factory=list)
    status: Literal["suspected", "confirmed", "refuted"] = "suspected"

    @property
    def likelihood(self) -> float:
        return min(1, self.share) * self.strength


def cost(gap: Gap, what: str, fast: float, slow: float, share: float) -> str:
    return (
        f"{what}: {units.seconds(slow)} a call in {gap.slow.name}, {units.seconds(fast)} in {gap.fast.name} "
        f"({share:.0%} of the gap)"
    )


def hotspot_cost(gap: Gap, hotspot: Hotspot) -> str:
    what = f"{hotspot.name}, in place of {hotspot.replaces}" if hotspot.replaces else hotspot.name
    what += f", mostly in {hotspot.through}" * bool(hotspot.through)
    return cost(gap, what, hotspot.fast.seconds, hotspot.slow.seconds, hotspot.share)


def system_costs(gap: Gap, *names: str) -> list[str]:
    return [hotspot_cost(gap, hotspot) for hotspot in gap.at("system") if hotspot.name in names and hotspot.share > 0.1]


def contention_costs(gap: Gap) -> list[str]:
    return system_costs(gap, "spinning", "lock wait", "cpu wait", "throttling")


def contrast(gap: Gap, what: str, fast: object, slow: object) -> str:
    return f"{what}: {slow} in {gap.slow.name}, {fast} in {gap.fast.name}"


def variable_contrasts(gap: Gap, names: list[str]) -> list[str]:
    fast, slow = gap.fast.process.variables, gap.slow.process.variables
    return [contrast(gap, name, fast.get(name, "unset"), slow.get(name, "unset")) for name in names]


def owned(library: Library) -> str:
    return f"{library.package}'s {file_name(library.path)}" if library.package else file_name(library.path)


def library_cost(gap: Gap, library: Library, share: float) -> str:
    return cost(
        gap, file_name(library.path), *gap.native.seconds(lambda time: time.key[0] == library_key(library)), share
    )
