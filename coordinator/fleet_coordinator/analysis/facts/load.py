"""How a cell's timed trials used the machine, from the kernel's counters, which no profiler has disturbed."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

from fleet_coordinator.cpu_lists import cpu_numbers
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_proto.schema.evidence_pb2 import Usage

# A thread counts as busy if it ran, or waited to run, for at least this fraction of the busiest thread's time.
_BUSY = 0.03


@dataclass(frozen=True)
class Load:
    """Times are given per timed second, so `user=2` means two busy CPUs."""

    user: float = 0
    system: float = 0
    # Time that the workload's calling thread waited for a CPU, and time that a cgroup's quota paused the trial.
    queued: float = 0
    throttled: float = 0
    # Time on the trial's CPUs that went to other processes, and to the hypervisor.
    others: float = 0
    stolen: float = 0
    faults_a_second: float = 0
    switches_a_second: float = 0
    # The CPUs that each busy thread may run on.
    threads: tuple[frozenset[int], ...] = ()
    timed_seconds: float = 0

    @property
    def cpu(self) -> float:
        return self.user + self.system

    @property
    def cpus(self) -> frozenset[int]:
        return frozenset().union(*self.threads)

    @property
    def most_crowded(self) -> tuple[int, frozenset[int]]:
        """The CPU set with the most busy threads per CPU, as (threads confined to the set, the set)."""
        confined = ((sum(own <= cpus for own in self.threads), cpus) for cpus in {*self.threads, self.cpus} if cpus)
        return max(confined, key=lambda found: found[0] / len(found[1]), default=(0, frozenset()))

    @property
    def crowding(self) -> float:
        threads, cpus = self.most_crowded
        return threads / max(1, len(cpus))


def _busy_threads(usage: Usage) -> tuple[frozenset[int], ...]:
    wanted = [thread.cpu_seconds + thread.queued_seconds for thread in usage.threads]
    least = _BUSY * max(wanted, default=0)
    masks = {text: frozenset(cpu_numbers(text)) for text in {thread.cpus for thread in usage.threads}}
    return tuple(masks[thread.cpus] for thread, seconds in zip(usage.threads, wanted, strict=True) if seconds > least)


def load_of(cell: CellEvidence) -> Load:
    used = [trial.usage for trial in cell.trials.values() if trial.usage.wall_seconds > 0]
    if not used:
        return Load()
    wall = sum(usage.wall_seconds for usage in used)

    def typical(figure: Callable[[Usage], float]) -> float:
        return median(figure(usage) / usage.wall_seconds for usage in used)

    def overall(figure: Callable[[Usage], float]) -> float:
        """Averages over all trials. The kernel counts these figures in ticks, and a short trial may get no tick."""
        return sum(map(figure, used)) / wall

    # For a program, only one trial records the threads.
    threaded = [usage for usage in used if usage.threads] or used
    waits = (usage.threads[0].queued_seconds / usage.wall_seconds if usage.threads else 0 for usage in threaded)
    cpu = typical(lambda usage: usage.user_seconds + usage.system_seconds)
    all_cpu = overall(lambda usage: usage.user_seconds + usage.system_seconds)
    in_kernel = overall(lambda usage: usage.system_seconds) / all_cpu if all_cpu else 0
    return Load(
        user=cpu * (1 - in_kernel),
        system=cpu * in_kernel,
        queued=min(1.0, median(waits)),
        throttled=overall(lambda usage: usage.throttled_seconds),
        others=max(0.0, overall(lambda usage: usage.busy_seconds) - all_cpu),
        stolen=overall(lambda usage: usage.stolen_seconds),
        faults_a_second=typical(lambda usage: usage.minor_faults + usage.major_faults),
        switches_a_second=typical(lambda usage: usage.voluntary_switches + usage.involuntary_switches),
        threads=sorted(map(_busy_threads, threaded), key=len)[len(threaded) // 2],
        timed_seconds=wall,
    )
