"""One of the two cells of a comparison, with its host's facts."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fleet_coordinator.analysis.facts.libraries import file_name
from fleet_coordinator.analysis.facts.load import Load, load_of
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_proto.protocol import INTERPRETER
from fleet_proto.schema.agent_pb2 import Recipe
from fleet_proto.schema.evidence_pb2 import Component, HostFacts, Library, ProcessMap, Profile
from fleet_proto.schema.records_pb2 import Package
from fleet_proto.series import FIRST_CALL, MEMORY_GROWTH, PEAK_RSS, SETUP, TIME, SeriesName
from fleet_proto.values import from_table

# The stand-in path for machine code that lies in no file, such as a JIT's output.
GENERATED = "[generated code]"
_SUBJECTS = {SETUP: Profile.SUBJECT_SETUP, PEAK_RSS: Profile.SUBJECT_PEAK, MEMORY_GROWTH: Profile.SUBJECT_GROWTH}


@dataclass(frozen=True)
class Side:
    evidence: CellEvidence
    facts: HostFacts
    name: str
    # The time being diagnosed, for one call. A program is split into its start-up and the rest: `seconds` is the part
    # that holds most of the gap, `other_seconds` is the other part, and `is_startup` says which is which.
    seconds: float = 0
    other_seconds: float = 0
    is_startup: bool = False
    # If not TIME, `seconds` and `profile` are of a workload's set-up or first call, or else in bytes, of memory.
    series: SeriesName = TIME
    # For a gap in one of a workload's phases: its name and its seconds. Only Python's stacks are told apart by phase.
    phase: str = ""
    phase_seconds: float = 0

    @property
    def recipe(self) -> Recipe:
        return self.evidence.cell.recipe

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
        """The samples that belong to the time in `seconds`."""
        if self.series == FIRST_CALL:
            return self.evidence.first_call_profile or Profile()
        if self.series != TIME:
            return self.evidence.other_profiles.get(_SUBJECTS.get(self.series, Profile.SUBJECT_CALLS), Profile())
        whole, part = self.evidence.profile or Profile(), Profile()
        if not self.other_seconds:
            return whole
        part.CopyFrom(whole)
        del part.stacks[:], part.native[:], part.joined_stacks[:]
        part.joined_stacks.extend(stack for stack in whole.joined_stacks if stack.in_startup == self.is_startup)
        part.stacks.extend(stack for stack in whole.stacks if stack.in_startup == self.is_startup)
        part.native.extend(found for found in whole.native if found.in_startup == self.is_startup)
        # The profiled time covers the whole program, so it cannot show whether this part was slow.
        part.seconds_a_call = 0
        part.outside_python = 0 if self.is_startup else whole.outside_python
        return part

    @cached_property
    def packages(self) -> dict[str, Package]:
        return {package.name: package for package in self.evidence.cell.lock.packages}

    @property
    def python(self) -> str:
        return self.recipe.environment.python.version

    @cached_property
    def _libraries(self) -> dict[str, Library]:
        """The loaded libraries, by path and also by file name."""
        libraries = self.process.libraries
        interpreter = next((library for library in libraries if library.identity.role == "interpreter"), None)
        stand_in = Library(path=INTERPRETER, package="python", identity=Component(role="interpreter"))
        known = {file_name(each.path): each for each in reversed(libraries)} | {each.path: each for each in libraries}
        return known | {INTERPRETER: interpreter or stand_in, "": Library(path=GENERATED)}

    def library(self, path: str) -> Library:
        """Looks up a path from a profile, whose trial may have loaded more files, or used another scratch folder."""
        return self._libraries.get(path) or self._libraries.get(file_name(path)) or Library(path=path)

    def version(self, package: str) -> str:
        if package == "python":
            return self.python
        return self.packages[package].version if package in self.packages else ""


def gap_seconds(fast: Side, slow: Side) -> float:
    return slow.seconds + slow.other_seconds - fast.seconds - fast.other_seconds


def side_of(evidence: RunEvidence, cell: CellEvidence, name: str = "") -> Side:
    return Side(cell, evidence.facts_of(cell.cell), name)
