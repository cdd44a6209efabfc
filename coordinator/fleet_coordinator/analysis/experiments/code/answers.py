"""Says what the experiments inside a package prove: the changed code, or why the answer stays the package."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from fleet_coordinator.analysis.experiments.code.directions import edits_in
from fleet_coordinator.analysis.experiments.code.search import COMPILED_SHARE, CodeSearch
from fleet_coordinator.analysis.experiments.outcomes import LEAST_PART, Outcome
from fleet_coordinator.analysis.experiments.search import Step
from fleet_coordinator.wording.units import counted
from fleet_proto.schema.records_pb2 import CodeEdit

_MOST_NAMED = 3
# docs/experiments.md says what each means.
CodeStatus = Literal[
    "found",
    "unfinished",
    "no source",
    "elsewhere",
    "compiled",
    "no mixture",
    "spread",
    "not found",
    "gave up",
    "undecided",
]


def edit_name(edit: CodeEdit) -> str:
    if edit.title.startswith("the statement"):
        return f"{edit.title} of {edit.file}"
    return edit.title or edit.name or edit.file


def edits_name(edits: Sequence[CodeEdit]) -> str:
    """Names a few edits, and counts more."""
    if len(edits) <= _MOST_NAMED:
        return ", ".join(edit_name(edit) for edit in edits)
    return counted(len(edits), "changed statement" if any(edit.name for edit in edits) else "changed file")


@dataclass(frozen=True)
class ProvedCode:
    edit: CodeEdit
    # The fraction of the whole gap that is due to this edit.
    recovered: float


@dataclass(frozen=True)
class CodeAnswer:
    package: str
    # None until the package's files have been compared.
    search: CodeSearch | None
    # The fraction of the whole gap that is due to the package.
    share: float

    @property
    def is_finished(self) -> bool:
        return bool(self.search and self.search.is_finished)

    @property
    def experiments(self) -> Mapping[Step, Outcome]:
        return self.search.tried if self.search else {}

    @property
    def recovered(self) -> float:
        """The fraction of the whole gap that the proved code carries together."""
        return self.share * self.search.proof.part if self.search and self.search.proof else 0

    @property
    def has_companions(self) -> bool:
        """Whether other packages differ between the two ends too, since they cannot be installed apart."""
        return bool(self.search and len(self.search.end - self.search.start) > 1)

    @property
    def is_reversed(self) -> bool:
        """Whether the proof put the slow code into the fast version, and so brought the gap back."""
        return bool(self.search and self.search.proof and self.search.proof.direction.is_reversed)

    @cached_property
    def proved(self) -> list[ProvedCode]:
        """The largest part first. Edits that act only together each have the whole of their part."""
        if not (self.search and self.search.proof):
            return []
        lost, edits = self.search.proof.lost, self.search.code.edits
        total = sum(lost.values())
        scale = self.recovered / (total if total < 1 + 2 * LEAST_PART else 1)
        found = [ProvedCode(edits[index], scale * part) for index, part in lost.items()]
        return sorted(found, key=lambda each: (-each.recovered, not each.edit.is_function))

    def edits_of(self, step: Step) -> list[CodeEdit]:
        edits = self.search.code.edits if self.search else []
        return [edits[index] for index in sorted(edits_in(step.changes)[0])]

    @property
    def status(self) -> CodeStatus:
        search = self.search
        if search is None or not search.is_finished:
            return "unfinished"
        if search.proof:
            return "found"
        if search.code.obstacle:
            return "no source"
        if not search.code.edits or (search.part_of_files is not None and search.part_of_files < LEAST_PART):
            return "elsewhere"
        if search.code.compiled_share >= COMPILED_SHARE and search.largest_part < LEAST_PART:
            return "compiled"
        if all(outcome.state == "skipped" for outcome in search.tried.values()):
            return "no mixture"
        if search.lost_its_ends or search.gave_up:
            return "undecided" if search.lost_its_ends else "gave up"
        return "spread" if search.largest_part >= 2 * LEAST_PART else "not found"
