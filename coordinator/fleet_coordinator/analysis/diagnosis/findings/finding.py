"""A finding is a likely cause of a gap, with its evidence and a remedy."""

from dataclasses import dataclass, field
from typing import Literal

from fleet_coordinator.analysis.diagnosis.differences import DifferenceKind
from fleet_coordinator.analysis.diagnosis.findings.remedy import Remedy
from fleet_coordinator.analysis.strengths import DIRECT, FindingKind

# A finding stays suspected until an experiment has tried its remedy.
FindingStatus = Literal["suspected", "confirmed", "refuted"]
# Differences, each given by its kind and name.
Suspects = list[tuple[DifferenceKind, str]]


@dataclass(frozen=True)
class Finding:
    kind: FindingKind
    summary: str
    evidence: list[str]
    remedy: Remedy
    # The share of the gap that the finding claims, and how strongly the evidence points to this mechanism.
    share: float
    strength: float = DIRECT
    # The differences that the finding points to, besides those in its remedy.
    suspects: Suspects = field(default_factory=list)
    status: FindingStatus = "suspected"

    @property
    def likelihood(self) -> float:
        return min(1, self.share) * self.strength
