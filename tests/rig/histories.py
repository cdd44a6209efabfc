"""Histories of nightly runs, replayed from the recorded noise or made up."""

import functools
import math
import random

from fleet_coordinator.analysis.history.readings import Readings, own_reading, paired_reading
from fleet_coordinator.analysis.history.steps import find_shifts
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_coordinator.analysis.statistics.verdicts import Judgement
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.evidence.runs import HostEvidence, RunEvidence
from fleet_coordinator.evidence.series import Summary
from fleet_proto.schema.agent_pb2 import File, Welcome
from fleet_proto.schema.evidence_pb2 import HostFacts, Series, TrialResult
from fleet_proto.schema.records_pb2 import Cell, Measure, Package, Plan, Run
from tests.rig.noise import recorded_trials

MARGIN = 0.03
# The recording's load rises as it goes on. These are its first processes.
CALM = 600


@functools.cache
def _summaries():
    return [Summary.of(trial) for trial in recorded_trials()]


def _replayed_run(trials, start, rounds, factor, is_paired, dice):
    """A run takes processes in a row, as a real one does. In each round, a coin decides which is the baseline."""
    width = 2 if is_paired else 1
    taken = [trials[(start + step) % len(trials)] for step in range(width * rounds)]
    pairs = [dice.sample(taken[step : step + width], width) for step in range(0, len(taken), width)]
    own = [Summary(*(log + math.log(factor) for log in pair[-1])) for pair in pairs]
    paired = paired_reading([(pair[0], trial) for pair, trial in zip(pairs, own, strict=True)]) if is_paired else None
    return Readings(own_reading(own), paired, "steady")


def replay_histories(count, rounds, is_paired, runs=100, processes=None, in_order=False, factor=1.1, seed=0):
    """Returns the share of histories whose only step is within one run of the truth, and of flat ones with a step.

    Each run starts at a random process, or with `in_order` where the run before it ended.
    """
    trials, dice = _summaries()[:processes], random.Random(seed)

    def steps(place):
        first, length = dice.randrange(len(trials)), rounds * (2 if is_paired else 1)
        starts = [first + n * length if in_order else dice.randrange(len(trials)) for n in range(runs)]
        history = [
            _replayed_run(trials, start, rounds, factor if n >= place else 1, is_paired, dice)
            for n, start in enumerate(starts)
        ]
        return [shift.place - place for shift in find_shifts(history, MARGIN)]

    edge = max(runs // 10, 3)
    placed = sum(steps(dice.randint(edge, runs - edge)) in ([-1], [0], [1]) for _ in range(count))
    return placed / count, sum(bool(steps(runs)) for _ in range(count)) / count


def _described(host, variant, version):
    cell = Cell(id=f"{host} {variant}", host=host, variant=variant)
    cell.recipe.environment.python.version = "3.11.7"
    cell.lock.packages.append(Package(name="pkg", version=version, request="pkg", wheel=File(sha256=version)))
    return CellEvidence(cell)


def night(number, seconds, versions=None, hosts=("local",), noise=0.01, **run):
    """The result of a suite's run. `seconds` has each variant's time for each benchmark, or None where that failed.

    The first variant is the baseline. With several hosts, they are a pool.
    """
    dice, cells, comparisons = random.Random(number), {}, []
    described = {
        (host, variant): _described(host, variant, (versions or {}).get(variant, "1.0"))
        for host in hosts
        for variant in seconds
    }
    for variant, times in seconds.items():
        for place, (name, time) in enumerate(times.items()):
            host = hosts[(number + place) % len(hosts)]
            cell = Cell(id=f"{variant} {name}", host=host, variant=variant, benchmark=name)
            known = cells[variant, name] = CellEvidence(cell, suite_cell=described[host, variant])
            for trial in range(4 if time else 0):
                samples = [time * dice.lognormvariate(0, noise) for _ in range(3)]
                known.trials[trial] = TrialResult(series=[Series(name="time", samples=samples)])
            if (baseline := cells[next(iter(seconds)), name]) is not known:
                comparisons.append(Comparison("variant", baseline, known, Judgement(), 4, primary=True))
    evidence = RunEvidence(
        Run(id=f"{number:08x}", name="nightly", hosts=hosts, is_pool=len(hosts) > 1, **run),
        "complete",
        1.78e9 + 86400 * number,
        None,
        {host: HostEvidence(host, Welcome(facts=HostFacts(hostname=host))) for host in hosts},
        [PlanEvidence.empty(Plan(host=host, measure=Measure(margin=MARGIN, unpaired_margin=0.1))) for host in hosts],
    )
    return Result(evidence, list(cells.values()), comparisons)


def suite_nights(benchmarks, runs, first_name="io.Csv.time_read(0)"):
    """Half way, a release makes the last six benchmarks slower. Later the first gets faster, and the second fails."""
    names = [first_name, *(f"io.Csv.time_read({number})" for number in range(1, benchmarks))]
    for number in range(runs):
        base = {name: 0.001 * (1 + place % 7) for place, name in enumerate(names)}
        own, is_late = dict(base), number >= runs // 2
        if is_late:
            own |= {name: base[name] * (1.2 + place / 10) for place, name in enumerate(names[-6:])}
        if number >= runs * 3 // 4:
            own |= {names[0]: base[names[0]] / 2, names[1]: None}
        yield night(number, {"release": base, "main": own}, {"main": "2.1" if is_late else "2.0"})
