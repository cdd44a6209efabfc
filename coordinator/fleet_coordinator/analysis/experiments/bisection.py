"""The state of a bisection and the next version to measure, worked out from its stored plans alone."""

import copy
import itertools
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from packaging.version import Version

from fleet_coordinator.analysis.diagnosis.differences import differing_keys
from fleet_coordinator.analysis.experiments.outcomes import Outcome, outcome_of
from fleet_coordinator.analysis.result import Result, conclude
from fleet_coordinator.analysis.statistics import stopping
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_coordinator.analysis.statistics.pairs import judged_pairs
from fleet_coordinator.analysis.statistics.verdicts import Judgement
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.evidence.series import series_of
from fleet_proto.schema import records_pb2
from fleet_proto.series import FIRST_CALL, TIME, SeriesName

Status = Literal["found", "unfinished", "undecided", "no gap", "failed"]

# A version this many times faster or slower than both ends may be one broken release, and does not steer the search.
_OUTLYING = 1.5
# With this many outlying versions, the speed really was outside the ends for a while, and they do count.
_PLATEAU = 4


def subject_name(record: records_pb2.Bisection) -> str:
    last = record.project.partition("#")[0].rstrip("/").rpartition("/")[2]
    return record.package or record.library.package or last.removesuffix(".git")


@dataclass(frozen=True)
class SpeedChange:
    """A change of speed between two measured versions, of which `before` is nearer to the good end."""

    before: str
    after: str
    # The time of `after` over that of `before`, or None if either figure is zero.
    ratio: float | None
    # The versions between the two that were not, or could not be, measured.
    between: list[str]


class Bisection:
    """One search between two ends. `descents.py` joins the searches of a run, which are its legs."""

    def __init__(self, evidence: RunEvidence, number: int = 0, series: SeriesName | None = None) -> None:
        """A later leg follows the `series` of the first."""
        self.evidence = evidence = replace(evidence, plans=[plan for plan in evidence.plans if plan.plan.leg == number])
        self.number, self._series = number, series
        self.record = evidence.run.bisection.legs[number - 1] if number else evidence.run.bisection
        # Ordered from the good end to the bad one.
        self.versions = list(self.record.versions)
        # The plan that compares the two ends.
        self.ends = evidence.plans[0] if evidence.plans else None
        self.experiments = {
            plan.cells[plan.plan.experiment.hybrid].cell.variant: plan
            for plan in evidence.plans
            if plan.plan.HasField("experiment")
        }
        self.outcomes = {version: outcome_of(plan) for version, plan in self.experiments.items()}
        self._skip_outliers()

    def _skip_outliers(self) -> None:
        """Skips versions far outside the ends, unless the other versions narrow the change down to them."""
        outliers = {
            version: outcome
            for version, outcome in self.outcomes.items()
            if outcome.has_gap and not 1 / _OUTLYING < outcome.beyond < _OUTLYING
        }
        for version, outcome in outliers.items():
            reason = f"it is {'slower' if outcome.beyond > 1 else 'faster'} than both ends"
            self.outcomes[version] = replace(outcome, state="skipped", reason=reason)
        if len(outliers) >= _PLATEAU or self.next_version is None:
            low, high = self.bounds
            self.outcomes |= {version: outliers[version] for version in self.versions[low:high] if version in outliers}

    def pair_plan(self, before: str, after: str) -> PlanEvidence | None:
        """Returns the latest plan that compares just these two versions."""
        plans = (plan for plan in reversed(self.evidence.plans) if not plan.plan.HasField("experiment"))
        return next((plan for plan in plans if [cell.variant for cell in plan.plan.cells] == [before, after]), None)

    @cached_property
    def series(self) -> SeriesName:
        """The series that the search follows. That is the first call if the ends' real gap lies there."""
        if self._series or self.record.series:
            return self._series or SeriesName.parse(self.record.series)
        if begun := next(iter(self.experiments.values()), None):
            return series_of(begun.plan.experiment)
        if self.ends is None:
            return TIME
        pair = judged_pairs(self.ends)[0]
        discrepancy = pair.first_call_discrepancy
        if discrepancy == "work" or (discrepancy == "imports" and not pair.judge(pair.series).shows_gap):
            return FIRST_CALL
        return pair.series

    @cached_property
    def gap(self) -> Judgement:
        """The judgement of the bad end against the good one."""
        return judged_pairs(self.ends)[0].judge(self.series) if self.ends else Judgement()

    @property
    def expected_gap(self) -> float:
        """The slow end's cost over the fast end's, or 1 if either is zero."""
        ratio = self.gap.ratio or 1
        return max(ratio, 1 / ratio)

    @property
    def good_is_fast(self) -> bool:
        return self.gap.verdict == "slower"

    def is_good(self, outcome: Outcome) -> bool | None:
        """Whether a version is like the good end, or None if unknown. A midway version goes with the nearer end."""
        if not (outcome.has_gap and outcome.speedup and outcome.gap):
            return None
        is_fast = outcome.speedup**2 > outcome.gap if outcome.state == "between" else outcome.state == "fast"
        return is_fast == self.good_is_fast

    @property
    def bounds(self) -> tuple[int, int]:
        """The indexes of the last version known to be good and of the first known to be bad."""
        sides = [self.is_good(self.outcomes.get(version, Outcome())) for version in self.versions]
        high = next((place for place, good in enumerate(sides) if good is False), len(sides) - 1)
        return max((place for place, good in enumerate(sides[:high]) if good), default=0), high

    @property
    def neighbours(self) -> tuple[str, str]:
        return self.versions[self.bounds[0]], self.versions[self.bounds[1]]

    @property
    def next_version(self) -> str | None:
        low, high = self.bounds
        untried = [v for v in self.versions[low + 1 : high] if self.outcomes.get(v, Outcome()).state == "pending"]
        if self.record.project and untried:
            # Commits that do not build come in stretches, so keep away from those that are known.
            stretches = itertools.groupby(self.versions[low + 1 : high], set(untried).__contains__)
            untried = max((list(stretch) for is_untried, stretch in stretches if is_untried), key=len)
            begun = [version for version, outcome in self.outcomes.items() if outcome.state == "pending"]
            untried = [version for version in begun if version in self.versions[low:high]] or untried
        return untried[(len(untried) - 1) // 2] if untried else None

    @property
    def has_compared_ends(self) -> bool:
        """Any experiment counts, since older stored runs searched on although the ends lacked rounds."""
        return bool(self.experiments or (self.ends and not stopping.unfinished_cells(self.ends)))

    @property
    def is_of_one_commit(self) -> bool:
        """Whether the ends are wheels of one commit, which is then `base`. Such a leg has no versions."""
        return bool(self.record.base and not self.record.path)

    @cached_property
    def status(self) -> Status:
        if self.is_of_one_commit:
            return "no gap"
        if self.ends is None:
            has_failed = self.record.obstacle or any(host.problem for host in self.evidence.hosts.values())
            return "failed" if has_failed else "unfinished"
        states = {outcome.state for outcome in self.outcomes.values()}
        if "failed" in states or len(self.ends.alive()) < 2:
            return "failed"
        if not self.has_compared_ends:
            return "unfinished"
        if self.gap.verdict == "inconclusive" or any(outcome.ends_are_unresolved for outcome in self.outcomes.values()):
            return "undecided"
        if self.gap.verdict == "same" or "no gap" in states:
            return "no gap"
        return "unfinished" if self.next_version else "found"

    @cached_property
    def result(self) -> Result:
        """The result of comparing the two neighbours, or the two ends until the neighbours have been measured."""
        last = self.pair_plan(*self.neighbours) if self.status == "found" else None
        shown = last if last and last.rounds else self.ends
        run = copy.deepcopy(self.evidence.run)
        run.baseline = shown.plan.cells[0].variant if shown else ""
        return conclude(replace(self.evidence, run=run, plans=[shown] if shown else []))

    def _paired_ratio(self, version: str) -> float | None:
        if version in (self.versions[0], self.versions[-1]):
            return 1 if version == self.versions[0] else self.gap.ratio
        outcome = self.outcomes.get(version, Outcome())
        if not (outcome.speedup and outcome.left and self.gap.ratio):
            return None
        return outcome.left if self.good_is_fast else 1 / outcome.speedup

    @cached_property
    def confirmation(self) -> Judgement | None:
        """The judgement of the two neighbours against each other, once their rounds are over."""
        plan = self.pair_plan(*self.neighbours) if self.status == "found" else None
        if plan is None or (len(plan.alive()) == 2 and stopping.unfinished_cells(plan)):
            return None
        return judged_pairs(plan)[0].judge(self.series)

    def _direct_ratio(self, before: str, after: str) -> float | None:
        plan = self.pair_plan(before, after)
        return judged_pairs(plan)[0].judge(self.series).ratio if plan else None

    def ratio_to_good(self, version: str) -> float | None:
        """Returns a version's cost over the good end's. The neighbours' ratios match their direct comparison."""
        good, bad = self.neighbours
        direct = self._direct_ratio(good, bad) if self.status == "found" else None
        if direct and version == bad != self.versions[-1] and (ratio := self._paired_ratio(good)):
            return ratio * direct
        if direct and version == good != self.versions[0] and bad == self.versions[-1] and self.gap.ratio:
            return self.gap.ratio / direct
        return self._paired_ratio(version)

    def figure(self, version: str) -> float | None:
        """Returns the good end's figure times the version's ratio. The version's own median would include drift."""
        if self.ends is None:
            return None
        good, bad = judged_pairs(self.ends)[0].sides
        ends = Comparison("variant", good, bad, self.gap, self.ends.rounds, self.series)
        base, ratio = ends.own_figure(good), self.ratio_to_good(version)
        if base and ratio:
            return base / ratio if good.is_rate(self.series) else base * ratio
        own = self.cell_of(version)
        return ends.own_figure(own) if own else None

    def cell_of(self, version: str) -> CellEvidence | None:
        plan = self.ends if version in (self.versions[0], self.versions[-1]) else self.experiments.get(version)
        return next((known for known in plan.cells.values() if known.cell.variant == version), None) if plan else None

    @property
    def speed_changes(self) -> list[SpeedChange]:
        """The change of speed between the neighbours, and any other before or after them."""
        if self.status != "found":
            return []
        low, high = self.bounds
        measured = [place for place, v in enumerate(self.versions) if self.outcomes.get(v, Outcome()).has_gap]

        def stands_apart(place: int, from_good: bool) -> bool:
            outcome = self.outcomes[self.versions[place]]
            return outcome.slower_than_fast if from_good == self.good_is_fast else outcome.faster_than_slow

        early = [place for place in measured if place <= low]
        late = [place for place in measured if place >= high]
        like_good = max([0, *itertools.takewhile(lambda place: not stands_apart(place, True), early)])
        like_bad = min([len(self.versions) - 1, *itertools.takewhile(lambda p: not stands_apart(p, False), late[::-1])])
        spans = [(low, high)]
        spans += [(like_good, low)] if low in measured and stands_apart(low, True) else []
        spans += [(high, like_bad)] if high in measured and stands_apart(high, False) else []
        return [self._speed_change(*span) for span in sorted(spans)]

    def _speed_change(self, first: int, last: int) -> SpeedChange:
        before, after = self.versions[first], self.versions[last]
        ratio = self._direct_ratio(before, after)
        earlier, later = self.ratio_to_good(before), self.ratio_to_good(after)
        if ratio is None and earlier and later:
            ratio = later / earlier
        every = self.versions if self.record.project else self.whole_range
        return SpeedChange(before, after, ratio, every[every.index(before) + 1 : every.index(after)])

    @property
    def whole_range(self) -> list[str]:
        """All versions, even those passed over. Of releases, only those on an index are, so PEP 440's order applies."""
        if self.record.path or not self.record.passed_over:
            return list(self.record.path) or self.versions
        return sorted([*self.versions, *self.record.passed_over], key=Version, reverse=self.record.is_newest_first)

    def moved_packages(self, before: str, after: str) -> list[str]:
        """Describes the other packages that differ between two versions' environments."""
        cells = {
            cell.variant: cell for plan in self.evidence.plans for cell in plan.plan.cells if cell.HasField("recipe")
        }
        if before not in cells or after not in cells:
            return []
        old, new = ({p.name: p.version for p in cells[version].lock.packages} for version in (before, after))
        moved = (name for name in differing_keys(old, new) if name != self.record.package)
        return [f"{name} {old.get(name, 'absent')} → {new.get(name, 'absent')}" for name in moved]
