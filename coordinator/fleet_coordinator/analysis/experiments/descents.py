"""Joins a bisection's legs: from releases to commits, into merges, and on to other steps. It also names the commits."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from fleet_coordinator.analysis.experiments.bisection import Bisection, Status
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_proto.schema import records_pb2
from fleet_proto.schema.agent_pb2 import Commit

Narrowing = records_pb2.Bisection.Narrowing
# The name of the version that is the working tree.
UNCOMMITTED = "working-tree"
# Why a commit is in `passed_over`.
NOTHING_BUILT = "it changes nothing that is built"
_MOST_LEGS = 16
# A later leg shows its parent's change if its own gap is at least this part of that, in logarithms.
_LEAST_PART = 0.25
# A neighbour that is this many times faster or slower than both ends shows that the speed also changed back.
_BEYOND = 1.2


@dataclass(frozen=True)
class Culprit:
    """A change of speed among commits, which the direct comparison of its two sides has confirmed."""

    leg: Bisection
    # The commits that may have made the change, the newest last. There are several if some could not be judged.
    suspects: list[Commit]
    # The cost with the change over the cost without it.
    ratio: float | None
    # The outermost merge that brought the commit in.
    merge: Commit | None = None
    # That merge's own ratio.
    merge_ratio: float | None = None
    # The search inside a merge, if it found no commit.
    failed_search: Bisection | None = None

    @property
    def commit(self) -> Commit | None:
        return self.suspects[0] if len(self.suspects) == 1 else None

    @property
    def neighbours(self) -> tuple[str, str]:
        """The last good version and the first bad one, counting the commits that were passed over."""
        (good, bad), path = self.leg.neighbours, list(self.leg.record.path)
        if self.commit is None:
            return good, bad
        return (path[path.index(bad) - 1], bad) if newer_of(self.leg) == bad else (good, path[path.index(good) + 1])


def newer_of(leg: Bisection) -> str:
    """Returns the neighbour that has the change. A path may go back from the good end before it goes forward."""
    good, bad = leg.neighbours
    path = list(leg.record.path)
    return good if path.index(good) < path.index(leg.record.base) else bad


def is_confirmed(leg: Bisection) -> bool:
    return bool(leg.confirmation and leg.confirmation.verdict == leg.gap.verdict)


def _suspects(leg: Bisection) -> list[Commit]:
    low, high = leg.bounds
    between = [version for version in leg.versions[low + 1 : high] if version != leg.record.base]
    path = list(leg.record.path)
    base = path.index(leg.record.base)
    backward = [leg.versions[low]] if path.index(leg.versions[low]) < base else []
    forward = [leg.versions[high]] if path.index(leg.versions[high]) > base else []
    names = [*backward, *between, *forward]
    return [leg.record.commits[name] for name in (names if forward else names[::-1])]


def _steps_back(leg: Bisection) -> Iterator[tuple[str, str]]:
    """Yields the ranges in which the speed must have changed against the ends' direction."""
    good, bad = leg.neighbours
    for neighbour, span in ((good, (leg.versions[0], good)), (bad, (bad, leg.versions[-1]))):
        if neighbour in leg.outcomes and not 1 / _BEYOND < leg.outcomes[neighbour].beyond < _BEYOND:
            yield span


class Descent:
    def __init__(self, evidence: RunEvidence) -> None:
        self.evidence = evidence
        self.first = Bisection(evidence)
        later = range(1, len(self.first.record.legs) + 1)
        self.legs = [self.first, *(Bisection(evidence, number, self.first.series) for number in later)]

    @property
    def benchmarks(self) -> list[str]:
        """In a suite: the benchmark that is bisected, and those that it stands for."""
        return [self.first.record.benchmark, *(other.benchmark for other in self.first.record.group.others)]

    def below(self, leg: Bisection, *reasons: Narrowing.Reason.ValueType) -> list[Bisection]:
        narrowings = ((each, each.record.narrows) for each in self.legs[1:])
        return [each for each, narrows in narrowings if narrows.leg == leg.number and narrows.reason in reasons]

    def part_shown(self, leg: Bisection) -> float:
        """Returns a later leg's gap as a part of the change that it narrows, in logarithms. 0 if it shows none."""
        parent = self.legs[leg.record.narrows.leg]
        if not leg.gap.shows_gap or (not leg.number or leg.record.narrows.reason == Narrowing.REASON_STEP):
            return float(leg.gap.shows_gap)
        whole = (parent.confirmation or parent.gap).ratio
        if not (whole and leg.gap.ratio and whole != 1):
            return float(leg.gap.verdict == parent.gap.verdict)
        return max(0, math.log(leg.gap.ratio) / math.log(whole))

    def is_worth_searching(self, leg: Bisection) -> bool:
        """Whether a leg's ends show the change that it is to narrow down."""
        return self.part_shown(leg) >= _LEAST_PART

    def is_unfinished(self, leg: Bisection) -> bool:
        if leg.status == "unfinished":
            return not leg.has_compared_ends or self.is_worth_searching(leg)
        return leg.status == "found" and self.is_worth_searching(leg) and leg.confirmation is None

    def has_culprit(self, leg: Bisection) -> bool:
        return bool(leg.record.project) and is_confirmed(leg) and self.is_worth_searching(leg)

    @property
    def next_narrowing(self) -> Narrowing | None:
        begun = [leg.record.narrows for leg in self.legs[1:]]
        wanted = (each for leg in self.legs for each in self._narrowings(leg) if each not in begun)
        return next(wanted, None) if len(self.legs) < _MOST_LEGS else None

    def _narrowings(self, leg: Bisection) -> Iterator[Narrowing]:
        if leg.status != "found" or not self.is_worth_searching(leg) or leg.confirmation is None:
            return
        record, (good, bad) = leg.record, leg.neighbours
        main = Narrowing(leg=leg.number, before=good, after=bad)
        if not record.project:
            if (record.repo or record.finds_repo) and is_confirmed(leg):
                yield _with(main, reason=Narrowing.REASON_RELEASE)
            return
        if is_confirmed(leg) and len(suspects := _suspects(leg)) == 1:
            path = list(record.path)
            on_path = {record.commits[name].hash for name in path}
            if newer_of(leg) in record.passed_over and path.index(bad) > path.index(good) + 1:
                yield _with(main, reason=Narrowing.REASON_PASSED_OVER)
            else:
                others = (parent for parent in suspects[0].parents if parent not in on_path)
                yield from (_with(main, reason=Narrowing.REASON_MERGE, parent=parent) for parent in others)
        steps = [(step.before, step.after) for step in leg.speed_changes if step.before != good]
        for before, after in dict.fromkeys([*steps, *_steps_back(leg)]):
            yield Narrowing(reason=Narrowing.REASON_STEP, leg=leg.number, before=before, after=after)

    @property
    def is_finished(self) -> bool:
        return not (any(map(self.is_unfinished, self.legs)) or self.next_narrowing)

    @property
    def commit_leg(self) -> Bisection | None:
        """The first search among commits."""
        return (
            self.first
            if self.first.record.project
            else next(iter(self.below(self.first, Narrowing.REASON_RELEASE)), None)
        )

    @property
    def failed(self) -> bool:
        return any(leg and leg.status == "failed" for leg in (self.first, self.commit_leg))

    @property
    def status(self) -> Status:
        if self.first.status != "found" or not self.first.record.project:
            return self.first.status
        return "unfinished" if self.first.confirmation is None else "found" if self.culprits else "undecided"

    @cached_property
    def culprits(self) -> list[Culprit]:
        """The change with the largest part of the gap comes first."""
        if self.commit_leg is None:
            return []
        direction = 1 if self.commit_leg.good_is_fast else -1

        def part(culprit: Culprit) -> float:
            return direction * math.log((culprit.leg.confirmation and culprit.leg.confirmation.ratio) or 1)

        return sorted(self._culprits(self.commit_leg), key=part, reverse=True)

    def _culprits(self, leg: Bisection) -> list[Culprit]:
        steps = [culprit for step in self.below(leg, Narrowing.REASON_STEP) for culprit in self._culprits(step)]
        if not self.has_culprit(leg):
            return steps
        assert leg.confirmation
        ratio, suspects = leg.confirmation.ratio, _suspects(leg)
        own = Culprit(leg, suspects, ratio and (ratio if newer_of(leg) == leg.neighbours[1] else 1 / ratio))
        for later in self.below(leg, Narrowing.REASON_PASSED_OVER):
            return [*self._culprits(later), *steps]
        branches = self.below(leg, Narrowing.REASON_MERGE)
        if inner := [culprit for branch in branches for culprit in self._culprits(branch)]:
            return [*(replace(culprit, merge=own.commit, merge_ratio=own.ratio) for culprit in inner), *steps]
        if len(branches) == 1 and len(branches[0].record.path) == 2 and not branches[0].versions:
            # The merge has exactly the files of its one commit, so measuring the merge has measured that commit.
            only = next(each for name, each in branches[0].record.commits.items() if name != branches[0].record.base)
            return [replace(own, suspects=[only], merge=own.commit), *steps]
        return [replace(own, failed_search=next((branch for branch in branches if branch.versions), None)), *steps]

    @property
    def result(self) -> Result:
        """The comparison that is diagnosed: of the commit with its parent, or else of the first leg's neighbours."""
        return (self.culprits[0].leg if self.culprits else self.first).result


def _with(narrowing: Narrowing, reason: Narrowing.Reason.ValueType, parent: str = "") -> Narrowing:
    return Narrowing(leg=narrowing.leg, before=narrowing.before, after=narrowing.after, reason=reason, parent=parent)
