"""Replays recorded timing noise through the product's own plan evidence and stopping rule.

data/noise.csv.gz holds 1,202 processes of 20 samples of one 5 ms workload, taken on a busy 2-core machine.
"""

import collections
import csv
import functools
import gzip
import random
import statistics

from fleet_coordinator.analysis.statistics import brevity, pairs, stopping
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_proto.schema.agent_pb2 import Event, Finished
from fleet_proto.schema.evidence_pb2 import PURPOSE_TIMING, Series, TrialResult
from fleet_proto.schema.records_pb2 import Cell, JobRecord, Measure, Pair, Plan
from fleet_proto.series import TIME
from tests.rig.paths import DATA


@functools.cache
def recorded_trials():
    trials = collections.defaultdict(list)
    with gzip.open(DATA / "noise.csv.gz", "rt") as file:
        for row in csv.DictReader(file):
            trials[row["proc"]].append(int(row["wall_ns"]) / 1e9)
    return list(trials.values())


def new_plan(cells="ab", host="local", **measure):
    """Each cell after the first is compared with it."""
    measure = {"budget_seconds": 300, "margin": 0.03, "unpaired_margin": 0.10, **measure}
    return PlanEvidence.empty(
        Plan(
            host=host,
            cells=[Cell(id=f"{host}-{name}", host=host, variant=name) for name in cells],
            pairs=[
                Pair(kind="variant", primary=True, baseline=f"{host}-{cells[0]}", candidate=f"{host}-{name}")
                for name in cells[1:]
            ],
            measure=Measure(**measure),
        )
    )


def add_round(plan, trials, outcome=Finished.OUTCOME_COMPLETE, seconds=0, fallbacks=()):
    """`trials` gives each variant its samples, or a whole TrialResult."""
    job = JobRecord(id="job", purpose=PURPOSE_TIMING, round=plan.rounds + 1, is_sequential=not plan.plan.measure.rounds)
    job.fallbacks.extend(fallbacks)
    plan.add_job(job)
    for name, trial in trials.items():
        result = trial if isinstance(trial, TrialResult) else TrialResult(series=[Series(name="time", samples=trial)])
        result.cell = f"{plan.plan.host}-{name}"
        plan.add(job, Event(result=result))
    plan.add(job, Event(finished=Finished(outcome=outcome, seconds=seconds)))


def replay(change, count, seed=0):
    """The share of each verdict, and the median number of rounds, when the candidate's samples are changed."""
    trials, dice, outcomes = recorded_trials(), random.Random(seed), []
    for _ in range(count):
        plan, place = new_plan(), dice.randrange(len(trials))
        is_long = False
        while stopping.next_round(plan):
            # Asking is slow, and a pair that has left its long trials never goes back to them.
            is_long = (is_long or plan.rounds < 2) and any(brevity.long_seconds(plan, cell) for cell in plan.cells)
            # A long trial is ten recorded processes in a row, which makes it noisier than a real one.
            taken, length = {}, 10 if is_long else 1
            for name in dice.sample("ab", 2):
                taken[name] = [sample for step in range(length) for sample in trials[(place + step) % len(trials)]]
                place += length
            add_round(plan, {"a": taken["a"], "b": change(taken["b"])})
        (pair,) = pairs.judged_pairs(plan)
        outcomes.append((pair.judge(TIME).verdict, pair.rounds(TIME)))
    counts = collections.Counter(verdict for verdict, _ in outcomes)
    shares = {verdict: counts[verdict] / count for verdict in ("slower", "faster", "same", "inconclusive")}
    return shares, statistics.median(rounds for _, rounds in outcomes)


def scaled(factor):
    return lambda samples: [sample * factor for sample in samples]


def stalling(samples):
    """One call in five takes six times as long."""
    return [sample * (6 if number % 5 == 0 else 1) for number, sample in enumerate(samples)]


def stalling_rarely(samples):
    """One call in fifty takes fifty times as long."""
    return [sample * (50 if number % 50 == 0 else 1) for number, sample in enumerate(samples, 1)]
