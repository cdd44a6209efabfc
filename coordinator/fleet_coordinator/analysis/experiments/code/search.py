"""Chooses the next mixture of a package's two versions, by replaying the search until an outcome is missing.

A release changes far more than can be tried alone, and many of its mixtures do not run. So edits are added in groups,
the likeliest first, until a group moves the gap. Halving then follows the larger part of that move to one edit.
"""

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from fleet_coordinator.analysis.experiments.code.directions import Direction, Edits
from fleet_coordinator.analysis.experiments.code.suspicion import HOT
from fleet_coordinator.analysis.experiments.outcomes import LEAST_PART, Outcome
from fleet_coordinator.analysis.experiments.search import Keys, Step
from fleet_proto.schema.records_pb2 import PackageCode

# No proof has more edits than this.
MOST_EDITS = 8
# Edits with this part of the gap leave too little for another cause.
ENOUGH = 1 - LEAST_PART
# The search gives up after this many experiments of its own, or sooner while no mixture has moved the gap.
_MOST_EXPERIMENTS, _MOST_IN_VAIN = 30, 12
# The limits for a pair's further gaps, and in vain for a gap that has this share in compiled code that differs.
_MOST_IF_SECONDARY, _MOST_IF_COMPILED, COMPILED_SHARE = 2, 3, 0.6
# Whole files get this many more, if they are known to move the gap.
_MOST_FOR_FILES = 10
# What a mixture counts as if it fails at once, and if it hangs.
_FAILURE_COST, _HANG_COST = 0.35, 3
_SUSPECTS_ALONE = 2
# How often a group that does not run may be mended or split.
_MOST_REPAIRS = 5
# This many edits that act only together can be found.
_MOST_PARTNERS = 3
# Where to split a list, as fractions of it. The later ones are for when a mixture does not run.
_SPLITS = (1 / 2, 1 / 4, 3 / 4)
# An edit is dropped from a proof unless this part of the proof's effect is lost without it.
_LEAST_LOST = 0.1
_NAME_IN_ERROR = re.compile(r"\w+(?=\(\)|')|\b\w+_\w+\b")
_FRAME = re.compile(r'site-packages/(\S+?)", line \d+, in (\S+)')


@dataclass(frozen=True)
class CodeProof:
    """Edits that together carry a part of the package's gap, none of which can be left out."""

    direction: Direction
    part: float
    # For each edit, the fraction of `part` that is lost without it. It is 1 if no mixture runs without it.
    lost: dict[int, float]


class _Halt(Exception):
    """Unwinds the search, when it needs an outcome or a file's statements, or cannot go on."""


class _GaveUp(_Halt):
    """The search has had its experiments."""


def _cost(outcome: Outcome) -> float:
    if outcome.state != "skipped":
        return 1
    return _HANG_COST if "timed out" in outcome.reason else _FAILURE_COST


def _splits(edits: list[int], border: int) -> Iterator[tuple[list[int], list[int]]]:
    """Yields ways to divide edits into a part to try and the rest. Either part may hold an edit that breaks it."""
    for size in dict.fromkeys([border, *(max(1, int(len(edits) * share)) for share in _SPLITS)]):
        if 0 < size < len(edits):
            yield from ((edits[:size], edits[size:]), (edits[size:], edits[:size]))


class CodeSearch:
    def __init__(
        self, code: PackageCode, start: Keys, end: Keys, outcomes: Mapping[Step, Outcome], is_secondary: bool = False
    ) -> None:
        self.code, self.is_secondary, self._outcomes = code, is_secondary, outcomes
        self.start, self.end = start, end
        self._spent, self._is_done_with_statements = 0.0, False
        self._directions = Direction(code, start, end, False), Direction(code, start, end, True)
        # What the search needs next, if anything: an experiment, or the statements of a file.
        self.next_step: Step | None = None
        self.file_to_split = ""
        # What it has found so far.
        self.tried: dict[Step, Outcome] = {}
        self.proof: CodeProof | None = None
        # The part of the gap that all of the package's movable files carry, if that mixture ran.
        self.part_of_files: float | None = None
        # The largest part that any mixture carried.
        self.largest_part = 0.0
        self.gave_up = self.lost_its_ends = False
        with contextlib.suppress(_Halt):
            self._search()

    @property
    def is_finished(self) -> bool:
        return not (self.next_step or self.file_to_split)

    @property
    def _allowance(self) -> int:
        if self.is_secondary:
            return _MOST_IF_SECONDARY
        if self.largest_part >= LEAST_PART:
            return _MOST_EXPERIMENTS
        return _MOST_IF_COMPILED if self.code.compiled_share >= COMPILED_SHARE else _MOST_IN_VAIN

    def _search(self) -> None:
        edits, (forward, reverse) = self.code.edits, self._directions
        first = self._by_suspicion(range(self.code.first_edits))
        statements = [index for index in first if edits[index].name]
        hot = [index for index in statements if edits[index].suspicion >= HOT]
        used = [index for index in statements if 0 < edits[index].suspicion < HOT]
        others = [index for index in statements if not edits[index].suspicion]
        files = [index for index in first if not edits[index].name]
        for suspect in hot[:_SUSPECTS_ALONE]:
            direction = forward if self._part(forward, [suspect]) is not None else reverse
            if (self._part(direction, [suspect]) or 0) >= LEAST_PART:
                self._prove(direction, [*self._proved(direction), suspect])
            if self._is_done():
                return
        # Native code stays as it is, so this shows how much the search can hope to find.
        for direction in self._directions if files else ():
            if self.part_of_files is None:
                self.part_of_files = self._part(direction, files)
        try:
            ran_whole = self._scan_groups([hot, used, others])
        except _GaveUp:
            if self.is_secondary or (self.part_of_files or 0) < LEAST_PART:
                raise
            # The files are known to move the gap, and one of them is a better answer than the package.
            self._spent, ran_whole = self._allowance - _MOST_FOR_FILES, True
        self._is_done_with_statements = ran_whole
        self._scan_groups([files])

    def _scan_groups(self, groups: Sequence[list[int]]) -> bool:
        """Tries a group in reverse too if some of it did not run. Returns whether every group ran whole."""
        # Each direction keeps the edits that ran without moving the gap, since a later one may need them.
        carried: dict[Direction, list[int]] = {direction: [] for direction in self._directions}
        ran = [any(self._scan(each, group, carried[each]) for each in self._directions) for group in groups]
        return all(ran)

    def _by_suspicion(self, indexes: Iterable[int]) -> list[int]:
        """What only one version has comes last, since what uses it has changed too."""
        edits = self.code.edits
        return sorted(indexes, key=lambda i: (-edits[i].suspicion, not (edits[i].in_fast and edits[i].in_slow)))

    def _is_done(self) -> bool:
        most = 1 if self.part_of_files is None else self.part_of_files
        return most - (self.proof.part if self.proof else 0) < LEAST_PART

    def _proved(self, direction: Direction) -> list[int]:
        return list(self.proof.lost) if self.proof and self.proof.direction is direction else []

    def _outcome(self, step: Step) -> Outcome:
        outcome = self._outcomes.get(step)
        if outcome is None or outcome.state == "pending":
            self.next_step = step
            raise _Halt
        if step not in self.tried and not outcome.is_borrowed:
            self._spent += _cost(outcome)
        self.tried[step] = outcome
        return outcome

    def _part(self, direction: Direction, edits: Sequence[int]) -> float | None:
        if not edits:
            return 0
        step = direction.step(edits)
        is_free = step in self.tried or self._outcomes.get(step, Outcome()).is_borrowed
        if self._spent >= self._allowance and not is_free:
            self.gave_up = True
            raise _GaveUp
        outcome = self._outcome(step)
        if outcome.state in ("failed", "no gap") or outcome.ends_are_unresolved:
            self.lost_its_ends = True
            raise _Halt
        part = direction.part(outcome)
        self.largest_part = max(self.largest_part, part or 0)
        return part

    def _scan(self, direction: Direction, whole: list[int], carried: list[int]) -> bool:
        """Adds what runs of a group to `carried`, and proves what moves the gap. Returns whether all of it ran."""
        # Removing code breaks a mixture most often, so that comes last.
        removals = [i for i in whole if not direction.donor_has(i) and self.code.edits[i].suspicion < HOT]
        last = set(removals)
        waiting, repairs = [[index for index in whole if index not in last], removals], 0
        while waiting and not self._is_done():
            proved = self._proved(direction)
            group = [index for index in waiting.pop(0) if index not in proved]
            edits = [*proved, *carried, *group]
            if group and self._part(direction, edits) is None:
                repairs += 1
                if repairs <= _MOST_REPAIRS:
                    waiting[:0] = self._repaired(direction, group, self.tried[direction.step(edits)])
            elif group:
                border = len(carried)
                carried += group
                while not self._is_done() and self._prove_more(direction, carried, border):
                    carried[:], border = [index for index in carried if index not in self._proved(direction)], 0
        return not repairs

    def _repaired(self, direction: Direction, group: list[int], failure: Outcome) -> list[list[int]]:
        """Returns a group that did not run without the edit that its traceback points to, or else its two halves."""
        edits = self.code.edits
        places = [("", name) for name in reversed(_NAME_IN_ERROR.findall(failure.reason))]
        for file, function in [*places, *reversed(_FRAME.findall(failure.output))]:
            in_file = (index for index in direction.closure(group) if file in ("", edits[index].file))
            blamed = [index for index in in_file if edits[index].name.rpartition(".")[2] == function]
            if blamed:
                kept = direction.without(frozenset(group), blamed)
                return [[index for index in group if index in kept]]
        return [group[: len(group) // 2], group[len(group) // 2 :]] if group[1:] else []

    def _prove_more(self, direction: Direction, pool: list[int], border: int) -> bool:
        proved = self._proved(direction)
        found = self._largest_move(direction, proved, pool, border)
        if not found or not self._prove(direction, found):
            return False
        for file in (index for index in found if not self.code.edits[index].name):
            self._enter(direction, file)
        return True

    def _largest_move(self, direction: Direction, proved: list[int], pool: list[int], border: int) -> list[int]:
        """Returns `proved` with the fewest edits of `pool` that add much to it, or nothing if the gain is diffuse.

        `border` is the length of a prefix of `pool` that has been measured.
        """
        level, found = self._part(direction, proved) or 0, proved
        for _ in range(_MOST_PARTNERS):
            pool, moving, gain = self._halve(direction, found, pool, border, level)
            found, border = [*found, *moving], 0
            if gain < LEAST_PART or len(direction.closure(found)) > MOST_EDITS:
                break
            if (self._part(direction, found) or 0) - level >= max(LEAST_PART, gain / 2):
                return found
        return []

    def _halve(
        self, direction: Direction, base: list[int], pool: list[int], border: int, level: float
    ) -> tuple[list[int], list[int], float]:
        """Returns some of `pool`, the few further edits with which the gap moves most, and that move."""
        carried, unsettled = list[int](), pool
        before, after = self._part(direction, base), self._part(direction, [*base, *pool]) or 0
        # If `base` does not run by itself, the search is for the edit that makes it run.
        lacks_partner, before = before is None, level if before is None else before
        while unsettled[1:] and after - before >= LEAST_PART:
            for first, second in _splits(unsettled, border):
                part = self._part(direction, [*base, *carried, *first])
                if part is None and not lacks_partner:
                    continue
                if part is not None and part - before >= after - part:
                    unsettled, after = first, part
                else:
                    carried, unsettled, before = [*carried, *first], second, before if part is None else part
                break
            else:
                break
            border = 0
        return carried, unsettled, after - before

    def _enter(self, direction: Direction, file: int) -> None:
        """Replaces a whole file in the proof by the statements in it that do as much, if there are such."""
        edit, whole = self.code.edits[file], self.proof
        if not (whole and file in whole.lost and edit.in_fast and edit.in_slow):
            return
        if edit.file not in self.code.split_files:
            self.file_to_split = edit.file
            raise _Halt
        pool = self._by_suspicion(i for i, each in enumerate(self.code.edits) if each.file == edit.file and each.name)
        if self._is_done_with_statements and max(pool, default=0) < self.code.first_edits:
            return
        found = [index for index in whole.lost if index != file]
        while pool and (more := self._largest_move(direction, found, pool, 0)):
            found, pool = more, [index for index in pool if index not in more]
            if whole.part - (self._part(direction, found) or 0) < LEAST_PART:
                self.proof = self._checked(direction, direction.closure(found)) or whole
                return

    def _prove(self, direction: Direction, edits: Sequence[int]) -> bool:
        """Keeps the proof that these edits give, if it has much more of the gap than the one so far."""
        least = (self.proof.part if self.proof else 0) + _LEAST_LOST
        closure = direction.closure(edits)
        if len(closure) > MOST_EDITS or (self._part(direction, edits) or 0) < least:
            return False
        proof = self._checked(direction, closure)
        if proof is None or proof.part < least:
            return False
        self.proof = proof
        return True

    def _checked(self, direction: Direction, edits: Edits) -> CodeProof | None:
        """Drops the edits that are not needed. Each is left out of a mixture that is measured against all of them."""
        outcome = self._outcome(direction.step(edits))
        part = direction.part(outcome) or 0
        if part < LEAST_PART or not direction.moved(outcome):
            return None
        lost = dict.fromkeys(self._by_suspicion(sorted(edits)), 1.0)
        for index in reversed(lost):
            if not (rest := direction.without(edits, [index])):
                continue
            without = self._outcome(direction.step(rest, edits))
            if without.state == "skipped":
                continue
            if (kept := direction.part(without)) is None:
                return None
            if 1 - kept < _LEAST_LOST or not direction.falls_short(without):
                return self._checked(direction, rest)
            lost[index] = 1 - kept
        return CodeProof(direction, part, lost)
