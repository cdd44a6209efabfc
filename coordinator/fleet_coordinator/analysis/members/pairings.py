"""Finds slow members in two steps, as DLRover does: run them in pairs, and then pair the slowest with the fastest.

A member is proved slow if all of its pairs are slow, and one of its partners is fast with somebody else.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, harmonic_mean, median
from typing import Literal

from fleet_coordinator.analysis.statistics.verdicts import Judgement, judge_logs
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.members import by_leader
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.evidence.series import samples, summary
from fleet_proto.schema.records_pb2 import Pairing
from fleet_proto.series import SeriesName

# The first step's trials only choose the second step's pairs. The proof has later ones, which all pairs take by turns,
# so that a machine's drift between the steps cannot pass for a slow member.
SORTING_ROUNDS = 3
# Five trials of each pair give the first interval. Pairs that are still in doubt get up to the second figure.
FEWEST_ROUNDS, MOST_ROUNDS = 5, 12
# With fewer, no member has a second partner.
FEWEST_MEMBERS = 3
STEPS = 1, 2

Status = Literal["proved", "alike", "unclear", "failed", "unfinished"]


@dataclass(frozen=True)
class PairRun:
    plans: Sequence[PlanEvidence]
    series: SeriesName

    @property
    def step(self) -> int:
        return self.plans[0].plan.membership.step

    @property
    def members(self) -> list[str]:
        return [plan.plan.membership.member for plan in self.plans]

    @property
    def cell(self) -> CellEvidence:
        return next(iter(self.plans[0].cells.values()))

    @property
    def _sorting_rounds(self) -> int:
        return SORTING_ROUNDS if self.step == 1 else 0

    @property
    def rounds(self) -> int:
        """The number of trials that count for the proof. It is negative while the pair is being sorted."""
        return len(self.cell.trials) - self._sorting_rounds

    @cached_property
    def _all_costs(self) -> list[float]:
        """The logarithm of each trial's mean. A CPU quota stalls only some steps, which a median would hide."""
        return [found.mean for trial in self.cell.trials.values() if (found := summary(trial, self.series))]

    @property
    def sorting_cost(self) -> float:
        return median(self._all_costs[:SORTING_ROUNDS] or [math.inf])

    @property
    def costs(self) -> list[float]:
        return self._all_costs[self._sorting_rounds :]

    @property
    def value(self) -> float | None:
        """The usual figure of the trials that count for the proof, or else of those so far."""
        trials = list(self.cell.trials.values())
        figures = (samples(trial, self.series) for trial in trials[self._sorting_rounds :] or trials)
        mean = harmonic_mean if self.cell.is_rate(self.series) else fmean
        means = [mean(each) for each in figures if each and min(each) >= 0]
        return median(means) if means else None

    @property
    def cost(self) -> float:
        return median(self.costs) if self.costs else math.inf

    def against(self, other: "PairRun") -> Judgement:
        margin = self.plans[0].plan.measure.unpaired_margin
        return judge_logs(other.costs, self.costs, margin) if self.costs and other.costs else Judgement()


@dataclass(frozen=True)
class SlowMember:
    name: str
    # A pair with this member, and the pair in which its partner had another one.
    slow: PairRun
    fast: PairRun

    @property
    def partner(self) -> str:
        return next(member for member in self.slow.members if member != self.name)

    @property
    def replacement(self) -> str:
        return next(member for member in self.fast.members if member != self.partner)

    @property
    def judgement(self) -> Judgement:
        return self.slow.against(self.fast)


@dataclass(frozen=True)
class MemberSearch:
    record: Pairing
    pairs: list[PairRun]

    @property
    def members(self) -> list[str]:
        return [candidate.member for candidate in self.record.candidates]

    @property
    def groups(self) -> list[str]:
        return list(dict.fromkeys(candidate.group_name for candidate in self.record.candidates))

    @property
    def fastest(self) -> PairRun:
        return min(self.pairs, key=lambda pair: pair.cost)

    @property
    def failed_pair(self) -> PairRun | None:
        return next((pair for pair in self.pairs if pair.cell.problem), None)

    def next_pairs(self) -> tuple[int, list[tuple[str, str]]]:
        """Returns the step, and the pairs that it has yet to begin."""
        names, begun = self.members, [set(pair.members) for pair in self.pairs]
        wanted = [(names[place], names[(place + 1) % len(names)]) for place in range(0, len(names), 2)]
        if missing := [pair for pair in wanted if set(pair) not in begun]:
            return 1, missing
        first = [pair for pair in self.pairs if pair.step == 1]
        if self.failed_pair or any(pair.rounds < 0 for pair in first):
            return 1, []
        return 2, [pair for pair in _paired_anew(names, first) if set(pair) not in begun]

    def due(self) -> list[PairRun]:
        """Returns the pairs that need another round."""
        if self.failed_pair or not self.pairs:
            return []
        if unsorted := [pair for pair in self.pairs if pair.rounds < 0]:
            return unsorted
        fewest = min(pair.rounds for pair in self.pairs)
        is_settled = fewest >= FEWEST_ROUNDS and not any(map(self._is_in_doubt, self.pairs))
        if self.next_pairs()[1] or is_settled or fewest >= MOST_ROUNDS:
            return []
        return [pair for pair in self.pairs if pair.rounds == fewest]

    def _is_in_doubt(self, pair: PairRun) -> bool:
        judgement = pair.against(self.fastest)
        is_moot = self.causes and not any(cause.name in pair.members for cause in self.causes)
        # Beside a proved member's gap, one of a quarter of its size is not worth more rounds.
        least = min((cause.judgement.ratio or 1) ** 0.25 for cause in self.causes) - 1 if is_moot else 0
        return judgement.is_in_doubt(max(least, pair.plans[0].plan.measure.unpaired_margin))

    @cached_property
    def causes(self) -> list[SlowMember]:
        if self.failed_pair or self.next_pairs()[1] or any(len(pair.costs) < FEWEST_ROUNDS for pair in self.pairs):
            return []
        return [cause for name in self.members if (cause := self._proof(name))] if self._has_sound_links else []

    @property
    def _has_sound_links(self) -> bool:
        """If all pairs across two groups are slow, the network between the groups may be the reason."""
        across = [pair for pair in self.pairs if len({plan.plan.membership.group_name for plan in pair.plans}) > 1]
        return not across or any(pair.against(self.fastest).verdict != "slower" for pair in across)

    def _proof(self, name: str) -> SlowMember | None:
        own = [pair for pair in self.pairs if name in pair.members]
        if len(own) < len(STEPS) or any(pair.against(self.fastest).verdict != "slower" for pair in own):
            return None
        swaps = (
            SlowMember(name, slow, fast)
            for slow in own
            for fast in self.pairs
            if name not in fast.members and not set(slow.members).isdisjoint(fast.members)
        )
        # The partner's other pair must be faster than all of this member's, or the partner may be the slow one.
        proofs = (swap for swap in swaps if all(pair.against(swap.fast).verdict == "slower" for pair in own))
        return min(proofs, key=lambda swap: swap.judgement.ratio or 1, default=None)

    @property
    def status(self) -> Status:
        if self.failed_pair:
            return "failed"
        if self.due() or self.next_pairs()[1]:
            return "unfinished"
        if self.causes:
            return "proved"
        stands_out = (pair.against(self.fastest).shows_gap or self._is_in_doubt(pair) for pair in self.pairs)
        return "unclear" if any(stands_out) else "alike"


def _paired_anew(names: Sequence[str], first: Sequence[PairRun]) -> list[tuple[str, str]]:
    """Gives each member, the slowest first, the fastest partner that it has not had, and a free one if there is any."""

    def cost(name: str) -> float:
        return min(pair.sorting_cost for pair in first if name in pair.members)

    ordered, met = sorted(names, key=cost), [set(pair.members) for pair in first]
    taken: set[str] = set()
    pairs = []
    for name in (name for name in reversed(ordered) if name not in taken):
        new = [other for other in ordered if other != name and {name, other} not in met]
        if partner := min(new, key=lambda other: other in taken, default=None):
            pairs.append((partner, name))
            taken |= {partner, name}
    return pairs


def searches_of(evidence: RunEvidence) -> list[MemberSearch]:
    """Returns the searches of an explanation's run."""
    teams = [team for team in by_leader(evidence.member_plans) if team[0].plan.membership.step and team[1:]]
    return [
        MemberSearch(
            record,
            [
                PairRun(team, SeriesName.parse(record.series))
                for team in teams
                if team[0].plan.host == record.candidates[0].group_name
            ],
        )
        for record in evidence.run.pairings
    ]
