"""Compares two traces on their own, with no timings from a run: the verdict, hotspots, findings and warnings."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from fleet_coordinator.analysis.diagnosis.differences import Difference
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding
from fleet_coordinator.analysis.diagnosis.findings.gpu import as_finding
from fleet_coordinator.analysis.hotspots.hotspot import Hotspot, largest
from fleet_coordinator.analysis.kernels import rules
from fleet_coordinator.analysis.kernels.gap import KernelGap, kernel_hotspot
from fleet_coordinator.analysis.kernels.matches import Match, MatchSide, find_matches
from fleet_coordinator.analysis.kernels.rules.stragglers import straggler_of
from fleet_coordinator.analysis.kernels.timeline import HOST_FLOORS, KERNEL_FLOORS, Timeline
from fleet_coordinator.analysis.warnings import Warning
from fleet_coordinator.diff.truncated import common_calls, lacks_steps
from fleet_coordinator.wording import units

# One side's steps are scaled only if ops with this fraction of the time agree on the ratio of their calls.
_AGREEING = 0.9
# Call counts explain the totals if they predict the extra time with less than this relative error,
_MOST_ERROR = 0.3
# and if the number of launches grows by at least this fraction of the time's growth.
_LEAST_FOLLOWING = 0.25
# A warning is given if more than this fraction of a trace is left out of its steps.
_MUCH_LEFT_OUT = 0.2


@dataclass(frozen=True)
class Totals:
    """The candidate's extra seconds in the whole trace, without collectives, which mostly wait."""

    extra: float
    # The extra seconds that the candidate's number of calls would cost at the baseline's speed.
    from_calls: float
    # Whether the totals differ notably. Always false if a trace is truncated, since its total then means nothing.
    differ: bool
    # Whether the total number of launches changes in step with the total time.
    launches_follow: bool

    @property
    def is_explained_by_calls(self) -> bool:
        is_near = abs(self.extra - self.from_calls) < _MOST_ERROR * abs(self.extra)
        return self.differ and self.launches_follow and is_near


@dataclass(frozen=True)
class TraceDiff:
    baseline: Timeline
    candidate: Timeline

    @classmethod
    def of(cls, baseline: Timeline, candidate: Timeline) -> "TraceDiff":
        """Scales one side if its steps hold a multiple of the other's calls, as when a layer was taken for a step."""
        plain, sources = cls(baseline, candidate), {baseline.trace.step_source, candidate.trace.step_source}
        shared = [match for match in plain.matches if match.first.calls and match.second.calls]
        repeats = {side.trace.ranks[0].repeats for side in (baseline, candidate)}
        if (sources in ({"marks"}, {"whole"}) and len(repeats) == 1) or not shared:
            return plain
        ratios = [(match.second.calls / match.first.calls, match.first.seconds.value) for match in shared]
        ratio = max(ratios, key=lambda each: each[1])[0]
        agreeing = sum(seconds for other, seconds in ratios if abs(math.log(other / ratio)) < 0.1)
        # Two whole loops may differ by just a few iterations, whereas a layer and a step differ by a large factor.
        is_near = ratio == 1 if all(repeats) else 0.75 < ratio < 1.33
        if is_near or agreeing < _AGREEING * sum(seconds for _, seconds in ratios):
            return plain
        if ratio > 1:
            return cls(replace(baseline, scale=ratio), candidate)
        return cls(baseline, replace(candidate, scale=1 / ratio))

    @cached_property
    def matches(self) -> list[Match]:
        """The matches, with the largest difference first."""
        return sorted(find_matches(self.baseline, self.candidate), key=lambda match: -abs(match.extra))

    @property
    def stepless(self) -> list[Timeline]:
        """The sides that were truncated too early for their steps to be compared."""
        sides = self.baseline, self.candidate
        return [side for side, other in (sides, sides[::-1]) if lacks_steps(side, other)]

    @cached_property
    def _compared(self) -> tuple[Timeline, Timeline]:
        sides = self.baseline, self.candidate
        return common_calls(*sides, self.matches) if self.stepless else sides

    @cached_property
    def gap(self) -> KernelGap | None:
        """The gap in the steps' length or, if that varies too much, in their kernels' time; None if neither differs."""
        for figure, floors in (("wall", HOST_FLOORS), ("computing", KERNEL_FLOORS)):
            for fast, slow in (self._compared, self._compared[::-1]):
                if getattr(slow, figure).exceeds(getattr(fast, figure), floors):
                    extra = slow.computing.value - fast.computing.value
                    seconds = max(extra, slow.wall.value - fast.wall.value) if figure == "wall" else extra
                    return KernelGap(fast, slow, seconds)
        return None

    @property
    def verdict(self) -> Literal["slower", "faster", "inconclusive"]:
        """The verdict is never `same`, since one trace a side cannot show that."""
        if self.gap is None or self.is_offset:
            return "inconclusive"
        return "slower" if self.gap.slow is self._compared[1] else "faster"

    @property
    def is_offset(self) -> bool:
        """Whether the side whose kernels take longer has the shorter step all the same."""
        return self.gap is not None and self.gap.slow.wall.value < self.gap.fast.wall.value

    @property
    def is_of_whole_steps(self) -> bool:
        """Whether the verdict is that of the steps' length, as opposed to their kernels' time."""
        return self.gap is None or self.is_offset or self.gap.slow.wall.exceeds(self.gap.fast.wall, HOST_FLOORS)

    @property
    def ratio(self) -> float | None:
        before, after = ((side.wall if self.is_of_whole_steps else side.computing).value for side in self._compared)
        return after / before if before and after else None

    @cached_property
    def totals(self) -> Totals:
        computing = [match for match in self.matches if not match.is_communication]
        before = sum(match.first.total_seconds for match in computing)
        after = sum(match.second.total_seconds for match in computing)
        ours, theirs = self.baseline.trace, self.candidate.trace
        is_truncated = ours.is_truncated or theirs.is_truncated
        differ = abs(after - before) > KERNEL_FLOORS[0] * max(before, after) and not is_truncated
        growth = after / before - 1 if before else 0
        follow = growth != 0 and (theirs.kernels / ours.kernels - 1) / growth > _LEAST_FOLLOWING
        return Totals(after - before, sum(map(_total_from_calls, computing)), differ, follow)

    @cached_property
    def hotspots(self) -> list[Hotspot]:
        """The gap's hotspots. Without a gap, those of the whole traces' totals, if call counts explain these."""
        if self.gap or not self.totals.is_explained_by_calls:
            return self.gap.hotspots if self.gap else []
        turned = self.matches if self.totals.extra > 0 else [match.turned() for match in self.matches]
        return largest(_total_hotspot(match, abs(self.totals.extra)) for match in turned if not match.is_communication)

    @property
    def candidate_is_larger(self) -> bool:
        """Whether the candidate is the slow side in the hotspots."""
        return self.gap.slow is self._compared[1] if self.gap else self.totals.extra > 0

    @cached_property
    def findings(self) -> list[Finding]:
        return [as_finding(suspicion) for suspicion in rules.suspicions(self.gap)] if self.gap else []

    @cached_property
    def differences(self) -> list[Difference]:
        ours, theirs = (
            {"GPU": side.trace.gpu, "ranks": str(len(side.trace.ranks)), **side.trace.facts}
            for side in (self.baseline, self.candidate)
        )
        known = (name for name in ours if ours[name] and theirs.get(name))
        return [Difference("gpu", name, ours[name], theirs[name]) for name in known if ours[name] != theirs[name]]

    @cached_property
    def warnings(self) -> list[Warning]:
        summary = "each trace is one observation, under a profiler: runs may vary more than the steps of one trace do"
        return [Warning("one-observation", summary), *self._warnings_for_both(), *self._warnings_for_each()]

    def _warnings_for_each(self) -> Iterator[Warning]:
        for side, other in ((self.baseline, self.candidate), (self.candidate, self.baseline)):
            for flaw in side.trace.flaws:
                yield Warning("truncated" if "truncated" in flaw else "damaged", flaw)
            if side.trace.steps == 1 and not self.stepless:
                yield Warning(
                    "one-step", f"{side.name} has one step or none, and so no spread: only a large difference counts"
                )
            if side.scale != 1 and not self.stepless:
                summary = f"a step of {other.name} has {units.count(side.scale)} times the calls of one of {side.name}"
                yield Warning(
                    "unlike-steps", f"{summary}, so the figures of {side.name} are for that many of its steps"
                )
            if not side.trace.is_truncated and side.left_out > _MUCH_LEFT_OUT * side.extent:
                yield Warning("left-out", _left_out_words(side))
            is_found = self.gap and side is self.gap.slow and any(each.kind == "straggler" for each in self.findings)
            if side.trace.device == "GPU" and (late := straggler_of(side)) and not is_found:
                yield Warning("straggler", late.words(side.name))

    def _warnings_for_both(self) -> Iterator[Warning]:
        ours, theirs = self.baseline, self.candidate
        if ours.trace.source != theirs.trace.source:
            kinds = f"{ours.name} is from {ours.trace.source}, and {theirs.name} from {theirs.trace.source}"
            yield Warning(
                "unlike-kinds",
                f"the traces are of different kinds: {kinds}. Each profiler slows the host by its own amount",
            )
        if len(ours.trace.ranks) != len(theirs.trace.ranks):
            yield Warning(
                "unlike-ranks", "the traces have different numbers of ranks; each figure is that of an average rank"
            )
        shared = [match for match in self.matches if match.first.work and match.second.work]
        is_little_of_ours = 2 * sum(match.first.total_seconds for match in shared) < ours.trace.kernel_seconds
        is_little_of_theirs = 2 * sum(match.second.total_seconds for match in shared) < theirs.trace.kernel_seconds
        if is_little_of_ours and is_little_of_theirs and not self.stepless:
            yield Warning("unlike-work", "the traces have little in common, and may be of different programs")
        if self.gap and (slowness := rules.unexplained_slowness(self.gap)):
            yield Warning("gpu-slower", slowness)


def _left_out_words(side: Timeline) -> str:
    words = (
        f"{units.seconds(side.left_out)} of the {units.seconds(side.extent)} that {side.name} covers "
        "lie outside its steps, or in unusually long ones, and are not compared"
    )
    seconds, call = max(rank.longest_pause for rank in side.trace.ranks)
    if seconds < _MUCH_LEFT_OUT * side.left_out:
        return words
    return f"{words}; its longest pause takes {units.seconds(seconds)}" + (f", in {call}" if call else "")


def _total_from_calls(match: Match) -> float:
    first, second = match.first, match.second
    if not (first.total_launches and second.total_launches):
        return second.total_seconds - first.total_seconds
    return first.total_seconds * (_total_calls(second) / _total_calls(first) - 1)


def _total_calls(part: MatchSide) -> float:
    return part.total_launches * (part.calls / part.launches if part.launches else 1)


def _total_hotspot(match: Match, gap: float) -> Hotspot:
    extra = match.second.total_seconds - match.first.total_seconds
    found = kernel_hotspot(match, extra / gap)
    return replace(
        found,
        fast=replace(found.fast, seconds=match.first.total_seconds, calls=_total_calls(match.first)),
        slow=replace(found.slow, seconds=match.second.total_seconds, calls=_total_calls(match.second)),
        from_calls=min(1, max(0, _total_from_calls(match) / extra)) if extra else None,
    )
