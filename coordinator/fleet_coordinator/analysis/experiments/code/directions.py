"""Expresses a set of a package's edits as an experiment, and reads from its outcome what part of the gap they carry."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from fleet_coordinator.analysis.experiments.outcomes import Outcome
from fleet_coordinator.analysis.experiments.search import Keys, Step
from fleet_proto.schema.records_pb2 import PackageCode

# Indexes into PackageCode.edits.
Edits = frozenset[int]

_KEY = re.compile(r"(reversed )?code \S+ (\d+)")
# A mixture that is this many times slower than the slow end has a fault of its own.
_FAULTY = 2


def edits_in(keys: Iterable[str]) -> tuple[Edits, bool]:
    """Returns the edits among a hybrid's changes, and whether they are reversed."""
    found = [match for key in keys if (match := _KEY.fullmatch(key))]
    return frozenset(int(match[2]) for match in found), any(match[1] for match in found)


def without_edits(keys: Keys) -> Keys:
    return frozenset(key for key in keys if not _KEY.fullmatch(key))


def is_on_code(step: Step) -> bool:
    return any(map(_KEY.fullmatch, step.changes))


@dataclass(frozen=True, eq=False)
class Direction:
    """Forward, the fast version's code goes into the slow one. In reverse, the slow version's goes into the fast."""

    code: PackageCode
    # The changes that make the two ends. They differ by the package, and by what must be installed with it.
    start: Keys
    end: Keys
    is_reversed: bool

    def donor_has(self, index: int) -> bool:
        """Whether the version that gives the code has this statement or file. If not, the edit removes it."""
        edit = self.code.edits[index]
        return edit.in_slow if self.is_reversed else edit.in_fast

    def closure(self, edits: Iterable[int]) -> Edits:
        """Returns the edits with all that they need."""
        found = set(edits)
        for edit in [self.code.edits[index] for index in found]:
            found.update(edit.needs_in_reverse if self.is_reversed else edit.needs)
        return frozenset(found)

    def without(self, edits: Edits, dropped: Collection[int]) -> Edits:
        """Returns the edits less the `dropped` ones, and less all that need those."""
        return frozenset(index for index in edits if self.closure([index]).isdisjoint(dropped))

    def _keys(self, edits: Iterable[int]) -> Keys:
        prefix, base = ("reversed ", self.end) if self.is_reversed else ("", self.start)
        return base | {f"{prefix}code {self.code.package} {index}" for index in self.closure(edits)}

    def step(self, edits: Iterable[int], whole: Edits = frozenset()) -> Step:
        """With `whole`, the mixture of those edits takes the place of the other version as an end."""
        start = self._keys(whole) if whole and self.is_reversed else self.start
        return Step(self._keys(edits), self._keys(whole) if whole and not self.is_reversed else self.end, start)

    def part(self, outcome: Outcome) -> float | None:
        """Returns the part of the gap that a mixture wins, or in reverse brings back. None if it is no evidence."""
        recovered = outcome.recovered()
        is_placed = outcome.has_gap or (outcome.state == "undecided" and not outcome.ends_are_unresolved)
        if recovered is None or not is_placed or outcome.beyond > _FAULTY:
            return None
        return min(1, max(0, 1 - recovered if self.is_reversed else recovered))

    def moved(self, outcome: Outcome) -> bool:
        """Whether the mixture certainly differs from the version that it was made from."""
        return outcome.is_above_fast if self.is_reversed else outcome.is_below_slow

    def falls_short(self, outcome: Outcome) -> bool:
        """Whether the mixture certainly differs from the other end."""
        return outcome.is_below_slow if self.is_reversed else outcome.is_above_fast
