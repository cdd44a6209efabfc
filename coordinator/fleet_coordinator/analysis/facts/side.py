"""One end of a comparison, with all that is known of it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fleet_coordinator.analysis.facts.libraries import file_name
from fleet_coordinator.analysis.facts.load import Load, load_of
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_proto.protocol import INTERPRETER
from fleet_proto.schema.evidence_pb2 import Component, HostFacts, Library, ProcessMap, Profile
from fleet_proto.schema.records_pb2 import Package
from fleet_proto.values import from_table

GENERATED = "[generated code]"


@dataclass
class Side:
    evidence: CellEvidence
    facts: HostFacts
    name: str
    # Of one timed call. A program's start-up and the rest of it are diagnosed apart, and these are of one of the two.
    seconds: float = 0
    other_seconds: float = 0
    is_startup: bool = False
    # Its `seconds` and its profile are of a workload's first call.
    is_first_call: bool = False

    @cached_property
    def load(self) -> Load:
        return load_of(self.evidence)

    @cached_property
    def settings(self) -> dict[str, Any]:
        return from_table(self.evidence.cell.settings)

    @cached_property
    def process(self) -> ProcessMap:
        return self.evidence.process or ProcessMap()

    @cached_property
    def profile(self) -> Profile:
        if self.is_first_call:
            return self.evidence.first_call_profile or Profile()
        whole, part = self.evidence.profile or Profile(), Profile()
        if not self.other_seconds:
            return whole
        part.CopyFrom(whole)
        del part.stacks[:], part.native[:]
        part.stacks.extend(stack for stack in whole.stacks if stack.in_startup == self.is_startup)
        part.native.extend(found for found in whole.native if found.in_startup == self.is_startup)
        # It is of the whole, in which a gap in one part may not show.
        part.seconds_a_call = 0
        part.outside_python *= not self.is_startup
        return part

    @property
    def startup_seconds(self) -> float:
        return self.seconds if self.is_startup else self.other_seconds

    @cached_property
    def packages(self) -> dict[str, Package]:
        return {package.name: package for package in self.evidence.cell.lock.packages}

    @property
    def python(self) -> str:
        return self.evidence.cell.recipe.environment.python.version

    @cached_property
    def _libraries(self) -> dict[str, Library]:
        known = {library.path: library for library in self.process.libraries}
        interpreter = next((library for library in known.values() if library.identity.role == "interpreter"), None)
        stand_in = Library(path=INTERPRETER, package="python", identity=Component(role="interpreter"))
        return known | {INTERPRETER: interpreter or stand_in, "": Library(path=GENERATED)}

    def library(self, path: str) -> Library:
        """A sampled trial may load a file that the mapped one did not, or load it from another scratch folder."""
        if path not in self._libraries:
            alike = (library for library in self.process.libraries if file_name(library.path) == file_name(path))
            self._libraries[path] = next(alike, Library(path=path))
        return self._libraries[path]

    def version(self, package: str) -> str:
        if package == "python":
            return self.python
        return self.packages[package].version if package in self.packages else ""


def gap_seconds(fast: Side, slow: Side) -> float:
    return slow.seconds + slow.other_seconds - fast.seconds - fast.other_seconds


def side_of(evidence: RunEvidence, cell: CellEvidence, name: str = "") -> Side:
    return Side(cell, evidence.facts_of(cell.cell), name)
