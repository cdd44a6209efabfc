"""Chooses which cells of a round alternate, and the length and number of their turns."""

import math
from collections.abc import Sequence
from statistics import median
from typing import Literal

from fleet_coordinator.analysis.statistics import brevity, pairs, verdicts
from fleet_coordinator.analysis.statistics.distortions import TURN_SECONDS
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.evidence.series import series_of
from fleet_proto.schema.agent_pb2 import Alternation, Fallback
from fleet_proto.series import FIRST_CALL, P50, SETUP, TIME

# What rules turns out from the start: `alternate = false`, figures by the measured code's own clock or of no time
# at all, a workload against a program, an experiment on stalls, a server's fixed rate or client program, or a group.
Bar = Literal["", "setting", "own clock", "no time", "unlike kinds", "stalls", "fixed rate", "own client", "group"]

# A plain gap needs no precision, so one turn takes a few samples.
_PLAIN_TURN_SECONDS = 0.04
# A program gets about this many turns, within these lengths.
_PROGRAM_TURNS, _PROGRAM_TURN_SECONDS = 40, (0.008, 0.1)
# A server's turn lasts this long, and at least this many times its median latency.
_LOAD_TURN_SECONDS, _LATENCIES_A_TURN = 0.125, 10
# A server whose client is a workload is timed for as long as a whole trial.
_CLIENT_SECONDS = 1
# Six cycles that agree are a 97% interval. A spec that fixes its rounds gets as many samples as a whole trial has.
_BRIEF_CYCLES, _FEWEST_CYCLES, _DOUBTFUL_CYCLES, _FULL_CYCLES = 3, 6, 12, 20
# A round's interval need be no narrower than this share of the margin, or than the spread of this many earlier rounds.
_PRECISION, _SPREAD_ROUNDS = 0.7, 4
# A trial's samples cover at most a second, or half as long as its process took to get ready, counted up to this.
_LONGEST_SECONDS = 30
# Set-ups that take this long run side by side, once this many rounds have shown them to be within this ratio.
_DEAR_SETUP_SECONDS, _SETUP_ROUNDS, _ALIKE_SETUPS = 0.5, 3, 1.1


def bar(evidence: PlanEvidence, cells: Sequence[CellEvidence]) -> Bar:
    if evidence.plan.HasField("membership"):
        return "group"
    if evidence.plan.measure.whole_trials:
        return "setting"
    if any(cell.cell.recipe.load.rate for cell in cells):
        return "fixed rate"
    if any(cell.kind.has_server and cell.kind.has_command_line for cell in cells):
        return "own client"
    if any(cell.cell.recipe.metrics and not cell.kind.has_load for cell in cells):
        return "own clock"
    if any(cell.kind.reports_figure for cell in cells):
        return "no time"
    if evidence.plan.experiment.by_means:
        return "stalls"
    return "unlike kinds" if len({cell.kind for cell in cells}) > 1 else ""


def groups(evidence: PlanEvidence) -> list[list[CellEvidence]]:
    """Returns each cell that others are judged against, followed by those others."""
    plan = evidence.plan
    members: dict[str, list[str]] = {}
    if plan.HasField("experiment"):
        members[plan.experiment.hybrid] = [plan.experiment.fast, plan.experiment.slow]
    for pair in (pair for pair in plan.pairs if pair.primary):
        members.setdefault(pair.baseline, []).append(pair.candidate)
    return [[evidence.cells[cell] for cell in dict.fromkeys([first, *rest])] for first, rest in members.items()]


def alternating(evidence: PlanEvidence, due: Sequence[str]) -> list[list[CellEvidence]]:
    """Returns the groups that can alternate among the `due` cells."""
    found, free = [], set(due)
    for first, *rest in groups(evidence):
        able = [cell for cell in rest if cell.cell.id in free and not bar(evidence, [first, cell])]
        group = [first, *able]
        is_whole = any(cell.fallback and not cell.fallback.turn_seconds for cell in group)
        if able and first.cell.id in free and not is_whole:
            found.append(group)
            free -= {cell.cell.id for cell in group}
    return found


def fallbacks(evidence: PlanEvidence) -> list[Fallback]:
    """Returns a change of method for each group in which turns are proved to distort a pair."""
    found = []
    for first, *rest in groups(evidence):
        proved = filter(None, (pairs.between(evidence, first, cell).fallback for cell in rest))
        if fallback := max(proved, key=lambda each: each.turn_seconds or math.inf, default=None):
            fallback.cells.extend(cell.cell.id for cell in (first, *rest))
            found.append(fallback)
    return found


def turn_seconds(group: list[CellEvidence], usual: float) -> float:
    """Returns the usual length of a turn, unless a fallback has asked for a longer one."""
    return max([usual, *(cell.fallback.turn_seconds for cell in group if cell.fallback)])


def timing(evidence: PlanEvidence, group: list[CellEvidence]) -> Alternation:
    """Returns how a group alternates in its next round of timing."""
    plan, (first, *rest) = evidence.plan, group
    if first.kind.has_server:
        return _under_load(group)
    checks = [pairs.between(evidence, first, cell).checks for cell in rest]
    alternation = Alternation(cells=[cell.cell.id for cell in group])
    alternation.times_alone = any(each.needs_times_alone for each in checks)
    alternation.shares_layout = _can_share_layout(group)
    calls = [cell.typical(TIME) or 0 for cell in group]
    if not first.kind.times_calls:
        shortest, longest = _PROGRAM_TURN_SECONDS
        alternation.turn_seconds = min(max(shortest, min(calls) / _PROGRAM_TURNS), longest)
        return alternation

    alternation.turn_seconds = turn_seconds(group, TURN_SECONDS)
    alternation.sets_up_together = _sets_up_together(evidence, group)
    # The dearer a process is, the more it should yield.
    ready = min(_LONGEST_SECONDS, max(_seconds_to_get_ready(cell) for cell in group))
    alternation.most_seconds = max(1, ready / 2)
    gap = math.log(max(1, plan.experiment.expected_gap))
    is_plain = all(brevity.is_plain(evidence, cell.cell.id) for cell in group)
    if is_plain:
        alternation.turn_seconds = max(alternation.turn_seconds, _PLAIN_TURN_SECONDS)
    if any(each.needs_more_cycles for each in checks):
        alternation.fewest_cycles = _DOUBTFUL_CYCLES
    elif is_plain:
        is_enough = (
            call < _PLAIN_TURN_SECONDS / 3 or brevity.is_steady(cell) for cell, call in zip(group, calls, strict=True)
        )
        alternation.fewest_cycles = 1 if all(is_enough) else _BRIEF_CYCLES
        return alternation
    else:
        useful = ready / 8 / max(alternation.turn_seconds, *calls) if gap < math.log(verdicts.OBVIOUS_RATIO) else 0
        alternation.fewest_cycles = max(_FEWEST_CYCLES, round(useful))
    if plan.measure.rounds or plan.among_others:
        alternation.fewest_cycles = max(alternation.fewest_cycles, _FULL_CYCLES)
    # Precision is of no use to rounds that are too few for an interval.
    if not 0 < plan.measure.rounds < pairs.confidence_of(evidence).fewest_rounds:
        # An experiment asks which end a hybrid is like, so its margin grows with their gap. A bisection's version,
        # which has no changes, need only be placed on one side of the middle.
        alternation.margin = max(math.log1p(plan.measure.margin), gap / (4 if plan.experiment.changes else 2))
        alternation.precision = max(_PRECISION * alternation.margin, 2 * _spread(evidence, first))
    return alternation


def _under_load(group: list[CellEvidence]) -> Alternation:
    """Servers share out their `duration` into turns that are long beside a request."""
    seconds = max(cell.cell.recipe.load.seconds for cell in group) or _CLIENT_SECONDS
    turn = max(_LOAD_TURN_SECONDS, *(_LATENCIES_A_TURN * (cell.typical(P50) or 0) for cell in group))
    cycles, cells = max(1, round(seconds / turn)), [cell.cell.id for cell in group]
    return Alternation(cells=cells, turn_seconds=seconds / cycles, fewest_cycles=cycles, most_seconds=seconds)


def _spread(evidence: PlanEvidence, first: CellEvidence) -> float:
    """Estimates the least standard deviation of the rounds' log ratios, among the cell's pairs.

    Where processes differ by that much, a round gains little from being much more precise.
    """
    spreads = []
    for pair in (pair for pair in pairs.pairs_with(evidence, first.cell.id) if pair.record.primary):
        logs = pair.log_ratios(TIME)
        middle = median(logs or [0])
        spreads.append(1.48 * median(abs(log - middle) for log in logs) if len(logs) >= _SPREAD_ROUNDS else 0)
    return min(spreads, default=0)


def _can_share_layout(group: list[CellEvidence]) -> bool:
    """Whether each trial is one process of one interpreter.

    A seed moves only the first process's libraries, mappings and stack. Anything else would lie at one address in all
    rounds, and if it differed between the sides, its good or bad luck would pass for a gap.
    """
    recipes = [cell.cell.recipe for cell in group]
    is_direct = all(not recipe.wrap and (recipe.workload.path or recipe.program.script) for recipe in recipes)
    has_children = any(trial.turns.has_children for cell in group for trial in cell.trials.values())
    return is_direct and not has_children and len({recipe.environment.python.identity for recipe in recipes}) == 1


def _seconds_to_get_ready(cell: CellEvidence) -> float:
    return sum(cell.typical(series) or 0 for series in (SETUP, FIRST_CALL))


def _sets_up_together(evidence: PlanEvidence, group: list[CellEvidence]) -> bool:
    """Whether nothing needs the set-ups' times any longer. A first round has shown that the set-ups get along."""
    plan = evidence.plan
    if not all(cell.trials for cell in group):
        return False
    if plan.HasField("experiment"):
        return series_of(plan.experiment) != SETUP and not plan.experiment.times_setup
    if not group[0].kind.has_side_series:
        return True
    is_compared = "setup" in plan.measure.gates or plan.measure.rounds or plan.among_others
    if is_compared or min(cell.typical(SETUP) or 0 for cell in group) < _DEAR_SETUP_SECONDS:
        return False

    def is_known(pair: pairs.JudgedPair) -> bool:
        ratio, rounds = pair.judge(SETUP).ratio or 1, pair.rounds(SETUP)
        are_alike = rounds >= _SETUP_ROUNDS and max(ratio, 1 / ratio) < _ALIKE_SETUPS
        return SETUP not in pair.large_in_doubt and (are_alike or bool(pair.judge(SETUP).interval))

    return all(is_known(pair) for pair in pairs.pairs_with(evidence, group[0].cell.id) if pair.record.primary)
