"""Chooses the order of the turns in each cycle, and the last cycle, as the coordinator's Alternation asks."""

from __future__ import annotations

import math
import random
from typing import Iterator

from fleet_agent.trials.alternation.sides import Side
from fleet_proto.schema.agent_pb2 import Alternation

# Under 1, so that two sides of about one speed each make a single call in a turn.
_PART_OF_SLOWEST, _LONGEST_MATCHING_SECONDS = 0.7, 0.04


def orders(sides: list[Side], alternation: Alternation) -> Iterator[list[Side]]:
    """Yields the sides of each cycle. The first of `sides` is the one that the others are compared with.

    Every other cycle is the one before it in reverse. That cancels a steady drift, and gives one side two turns in a
    row, from which the coordinator learns what a change of sides costs.
    """
    order: list[Side] = []
    count, has_enough = 0, False
    while True:
        live = [side for side in sides if side.is_live]
        has_enough = has_enough or not live or _has_enough(sides[0], live, count, alternation)
        due = [side for side in live if side.lacks_calls or not has_enough]
        if not due:
            return
        order = [side for side in reversed(order) if side in due] if count % 2 else random.sample(due, len(due))
        yield order
        count += 1


def turn_seconds(sides: list[Side], alternation: Alternation) -> float:
    """A side that waits through another's long call finds its caches cold, so it gets nearly as long a turn."""
    if sides[0].trial.can_run_whole:
        return alternation.turn_seconds
    calls = (side.seconds / side.calls if side.calls else side.trial.turns.alone_seconds for side in sides)
    return max(alternation.turn_seconds, min(_PART_OF_SLOWEST * max(calls), _LONGEST_MATCHING_SECONDS))


def _has_enough(reference: Side, live: list[Side], count: int, alternation: Alternation) -> bool:
    # A program gives its one sample as it ends, so programs go on until none is live.
    if not (count and all(side.calls for side in live)):
        return False
    # The reference may have taken turns with an earlier batch.
    spent = max(side.seconds * count / len(side.figures) for side in live)
    call = max(side.seconds / side.calls for side in live)
    affordable = 5 if call < 1 else 3 if call < 10 else 1
    if spent >= alternation.most_seconds and count >= min(alternation.fewest_cycles, affordable):
        return True
    if count < alternation.fewest_cycles:
        return False
    others = [side for side in live if side is not reference] if reference in live and alternation.margin else []
    return all(_is_clear(reference, side, alternation) for side in others)


def _is_clear(reference: Side, side: Side, alternation: Alternation) -> bool:
    """Whether a rough 95% interval for the median log ratio is narrow, or lies wholly inside or outside the margin."""
    pairs = ((reference.figures.get(cycle), figure) for cycle, figure in side.figures.items())
    ratios = sorted(math.log(theirs / ours) for ours, theirs in pairs if ours and theirs)
    if not ratios:
        return True
    skipped = max(0, math.floor((len(ratios) - 1) / 2 - math.sqrt(len(ratios))))
    low, high = ratios[skipped], ratios[-1 - skipped]
    margin = alternation.margin
    return high - low < alternation.precision or not (low <= margin <= high or low <= -margin <= high)
