"""Tells each member's work from its waiting, and finds the members for which the others wait.

All members take equally long, since each collective ends only when the last rank has joined. What differs is how they
spend that time. gloo waits asleep, so a member that is mostly ready to run while the others sleep is the late one.
"""

import itertools
import math
from dataclasses import dataclass
from statistics import median

from fleet_coordinator.analysis.members.teams import MemberCell, Team
from fleet_proto.schema.evidence_pb2 import Profile, PythonStack, Usage

# A late member works for this much more of the time than the median member does.
_LEAST_LEAD = 0.2
# That must hold in this share of the trials.
_STEADINESS = 0.75
_FEWEST_TRIALS = 2
# Members do not start at one instant, so a shorter lead says nothing.
_LEAST_LEAD_SECONDS = 0.1
# Stacks come from one trial, so their lead must hold by this many sampling errors.
_FEWEST_SAMPLES, _ERRORS = 20, 2
_COLLECTIVES = "torch/distributed/distributed_c10d.py"
_LAUNCHERS = ("torch/distributed/run.py", "torch/distributed/elastic/agent/")


@dataclass(frozen=True)
class TimeUse:
    """Shares of a trial's time, for the member's busiest main thread."""

    working: float
    # Ready to run, but kept from a CPU by other work or by a quota.
    held_back: float
    # The whole of which these are shares.
    seconds: float

    @property
    def waiting(self) -> float:
        return 1 - self.working - self.held_back


@dataclass(frozen=True)
class Lateness:
    member: MemberCell
    # The share of the time in which this member waits, and the median of the others' shares.
    own: float
    others: float
    # The shares are of stacks inside collectives, and not of sleep.
    is_by_stacks: bool = False


def _time_use(usage: Usage, seconds: float) -> TimeUse:
    # The busiest main thread comes first. OpenMP's workers may spin while it waits, so theirs is no sign of work.
    thread = usage.threads[0]
    working = min(1, thread.cpu_seconds / seconds)
    # Throttling is summed over CPUs and threads, so it stands in only where the kernel counts no time in the queue.
    held_back = (thread.queued_seconds or usage.throttled_seconds) / seconds
    return TimeUse(working, min(1 - working, held_back), seconds)


def _by_round(team: Team) -> list[list[TimeUse]]:
    """A rank that waits for a GPU or in NCCL spins, so its CPU time tells nothing. Its kernel trace does."""
    if any(member.known.uses_gpu for member in team):
        return []
    numbers = set(team[0].known.trials).intersection(*(member.known.trials for member in team))
    rounds = ([member.known.trials[number].usage for member in team] for number in sorted(numbers))
    # A member whose program has ended waits for the rest.
    return [
        [_time_use(usage, max(each.wall_seconds for each in usages)) for usage in usages]
        for usages in rounds
        if all(usage.wall_seconds and usage.threads for usage in usages)
    ]


def time_uses(team: Team) -> dict[str, TimeUse]:
    """Returns each member's usual shares, by its name."""
    found = {}
    for member, uses in zip(team, zip(*_by_round(team), strict=True), strict=False):
        working = median(use.working for use in uses)
        held_back = min(1 - working, median(use.held_back for use in uses))
        found[member.name] = TimeUse(working, held_back, median(use.seconds for use in uses))
    return found


def _is_in_collective(stack: PythonStack, last_file: str) -> bool:
    """DistributedDataParallel waits inside `backward`, which only the native frames show."""
    inner = itertools.dropwhile(lambda frame: not frame.symbol.startswith("c10d::"), stack.native)
    return last_file == _COLLECTIVES or any("wait" in frame.symbol for frame in inner)


def _has_native_stacks(member: MemberCell) -> bool:
    return bool(member.known.profile and member.known.profile.joined_stacks)


def _stack_samples(member: MemberCell) -> tuple[int, int]:
    """Counts the ranks' stacks that are in one of torch's collectives, and all of them."""
    profile = member.known.profile or Profile()
    stacks, total, inside = profile.joined_stacks or profile.stacks, 0, 0
    for stack in (each for each in stacks if each.functions and not (each.other_thread or each.in_startup)):
        files = [profile.functions[index].file for index in stack.functions]
        if not any(file.startswith(_LAUNCHERS) for file in files):
            total += stack.samples
            inside += stack.samples if _is_in_collective(stack, files[-1]) else 0
    return inside, total


def collective_share(member: MemberCell) -> float | None:
    inside, total = _stack_samples(member)
    is_known = total >= _FEWEST_SAMPLES and member.known.runs_torch and not member.known.uses_gpu
    return inside / total if is_known and (inside or _has_native_stacks(member)) else None


def late_members(team: Team) -> list[Lateness]:
    return _by_sleep(team) or _by_stacks(team)


def _below_others(team: Team, waits: list[float], is_by_stacks: bool = False) -> dict[int, Lateness]:
    others = [median(waits[:place] + waits[place + 1 :]) for place in range(len(team))] if team[1:] else []
    found = (Lateness(*each, is_by_stacks) for each in zip(team, waits, others, strict=False))
    return {place: each for place, each in enumerate(found) if each.others - each.own >= _LEAST_LEAD}


def _by_sleep(team: Team) -> list[Lateness]:
    measured = _by_round(team)
    if len(measured) < _FEWEST_TRIALS:
        return []
    rounds, seconds = [[use.waiting for use in uses] for uses in measured], median(uses[0].seconds for uses in measured)
    each_round = [_below_others(team, waits) for waits in rounds]
    overall = _below_others(team, [median(waits) for waits in zip(*rounds, strict=True)])
    steady = (late for at, late in overall.items() if sum(at in e for e in each_round) >= _STEADINESS * len(rounds))
    return [late for late in steady if (late.others - late.own) * seconds >= _LEAST_LEAD_SECONDS]


def _by_stacks(team: Team) -> list[Lateness]:
    """Finds a member that is late because it sleeps elsewhere, as when it waits for its data."""
    shares = [share for member in team if (share := collective_share(member)) is not None]
    if len(shares) < len(team) or len({*map(_has_native_stacks, team)}) > 1:
        return []
    fewest = min(_stack_samples(member)[1] for member in team)

    def is_clear(late: Lateness) -> bool:
        error = math.sqrt((late.own * (1 - late.own) + late.others * (1 - late.others)) / fewest)
        return late.others - late.own - _ERRORS * error >= _LEAST_LEAD

    return list(filter(is_clear, _below_others(team, shares, is_by_stacks=True).values()))
