"""Tells each member's work from its waiting, and finds the members for which the others wait.

All members take equally long, since each collective ends only when the last rank has joined. What differs is how they
spend that time. gloo waits asleep, so a member that is mostly ready to run while the others sleep is the late one.
"""

from dataclasses import dataclass
from statistics import median

from fleet_coordinator.analysis.members.teams import MemberCell, Team
from fleet_proto.schema.evidence_pb2 import Profile, Usage

# A late member works for this much more of the time than the median member does.
_LEAST_LEAD = 0.2
# That must hold in this share of the trials.
_STEADINESS = 0.75
_FEWEST_SAMPLES = 20
_COLLECTIVES = "torch/distributed/distributed_c10d.py"
_LAUNCHERS = ("torch/distributed/run.py", "torch/distributed/elastic/agent/")


@dataclass(frozen=True)
class TimeUse:
    """Shares of a trial's time, for the member's busiest thread."""

    working: float
    # Ready to run, but kept from a CPU by other work or by a quota.
    held_back: float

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


def _time_use(usage: Usage) -> TimeUse | None:
    if not (usage.wall_seconds and usage.threads):
        return None
    thread = max(usage.threads, key=lambda each: each.cpu_seconds + each.queued_seconds)
    working = min(1, thread.cpu_seconds / usage.wall_seconds)
    # Throttling is summed over CPUs and threads, so it stands in only where the kernel counts no time in the queue.
    held_back = (thread.queued_seconds or usage.throttled_seconds) / usage.wall_seconds
    return TimeUse(working, min(1 - working, held_back))


def _by_round(member: MemberCell) -> dict[int, TimeUse]:
    """A rank that waits for a GPU or in NCCL spins, so its CPU time tells nothing. Its kernel trace does."""
    trials = {} if member.known.uses_gpu else member.known.trials
    return {number: use for number, trial in trials.items() if (use := _time_use(trial.usage))}


def time_use(member: MemberCell) -> TimeUse | None:
    if not (uses := _by_round(member).values()):
        return None
    working = median(use.working for use in uses)
    return TimeUse(working, min(1 - working, median(use.held_back for use in uses)))


def collective_share(member: MemberCell) -> float | None:
    """Returns the share of the ranks' Python stacks that end in one of torch's collectives."""
    profile = member.known.profile or Profile()
    total = inside = 0
    for stack in (each for each in profile.stacks if each.functions and not (each.other_thread or each.in_startup)):
        files = [profile.functions[index].file for index in stack.functions]
        if not any(file.startswith(_LAUNCHERS) for file in files):
            total += stack.samples
            inside += stack.samples if files[-1] == _COLLECTIVES else 0
    return (
        inside / total if total >= _FEWEST_SAMPLES and member.known.runs_torch and not member.known.uses_gpu else None
    )


def late_members(team: Team) -> list[Lateness]:
    return _by_sleep(team) or _by_stacks(team)


def _below_others(team: Team, waits: list[float], is_by_stacks: bool = False) -> dict[int, Lateness]:
    others = [median(waits[:place] + waits[place + 1 :]) for place in range(len(team))] if team[1:] else []
    found = (Lateness(*each, is_by_stacks) for each in zip(team, waits, others, strict=False))
    return {place: each for place, each in enumerate(found) if each.others - each.own >= _LEAST_LEAD}


def _by_sleep(team: Team) -> list[Lateness]:
    uses = [_by_round(member) for member in team]
    if not (rounds := set(uses[0]).intersection(*uses)):
        return []
    each_round = [_below_others(team, [use[number].waiting for use in uses]) for number in rounds]
    overall = _below_others(team, [median(use[number].waiting for number in rounds) for use in uses])
    return [late for place, late in overall.items() if sum(place in e for e in each_round) >= _STEADINESS * len(rounds)]


def _by_stacks(team: Team) -> list[Lateness]:
    """Finds a member that is late because it sleeps elsewhere, as when it waits for its data."""
    shares = [share for member in team if (share := collective_share(member)) is not None]
    return list(_below_others(team, shares, is_by_stacks=True).values()) if len(shares) == len(team) else []
