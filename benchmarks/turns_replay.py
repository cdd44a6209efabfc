"""False alarms between sides that alternate, in replays of fresh recordings of unlike workloads.

With --home, the recordings are kept, and a second call only replays them.
"""

import argparse
import collections
import contextlib
import itertools
import random
import time
from pathlib import Path
from statistics import median

from benchmarks import Targets, fresh_fleet
from benchmarks.race.load import bursts
from fleet_coordinator.analysis.statistics import brevity, methods, pairs, stopping
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.home import Home
from fleet_coordinator.store.store import Store
from fleet_proto.schema.agent_pb2 import Event, Finished
from fleet_proto.schema.evidence_pb2 import PURPOSE_TIMING
from fleet_proto.schema.records_pb2 import JobRecord
from fleet_proto.series import TIME

BENCH = """
import json, os

# The sides differ in ways that move their memory, and nothing else.
BALLAST = [str(number) for number in range(int(os.environ["BALLAST"]))]

def loop():
    return lambda: sum(number ^ 5 for number in range(80_000))

def documents():
    data = [{"id": number, "name": f"item {number}", "tags": ["a", "b"], "price": number / 7} for number in range(2000)]
    return lambda: len(json.loads(json.dumps(data)))

def product():
    import numpy
    matrix = numpy.random.default_rng(1).random((500, 500))
    return lambda: (matrix @ matrix).shape

def gather():
    import numpy
    table, places = numpy.arange(2 << 20), numpy.random.default_rng(1).integers(0, 2 << 20, 500_000)
    return lambda: table[places].size

if __name__ == "__main__":
    call = documents()
    for _ in range(15):
        call()
"""
SPECS = {
    "a Python loop": 'workload = "bench.py:loop"',
    "JSON there and back": 'workload = "bench.py:documents"',
    "a matrix product on two threads": 'workload = "bench.py:product"\nrequirements = ["numpy==2.2.6"]\nthreads = 2',
    "a gather from 16 MB": 'workload = "bench.py:gather"\nrequirements = ["numpy==2.2.6"]',
    "a script": 'script = "bench.py"',
}
SIDES = f"""
measure = {{ profile = false, budget = "40s" }}
variants.a.env = {{ BALLAST = "100" }}
variants.b.env = {{ BALLAST = "300", PADDING = "{"x" * 777}" }}
"""
# A replay takes this many rounds in a row from one place in the recording, which keeps the machine's moods.
BLOCK = 4
DEFAULT_BUDGET = 300


def record(fleet, name, seconds):
    """Makes ordinary runs for about that long, every other one under load."""
    fleet.write("bench.py", BENCH)
    deadline = time.monotonic() + seconds
    for number in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count()):
        with bursts(f"{name} {number}") if number % 2 else contextlib.nullcontext():
            fleet.run(f'name = "{name}"\n{SPECS[name]}{SIDES}')


def recorded_plans(home):
    store, plans = Store(Home(home)), collections.defaultdict(list)
    with contextlib.closing(store):
        for evidence in map(store.load, store.run_ids()):
            plans[evidence.run.name] += evidence.plans
    return plans


def blocks(rounds, dice):
    while True:
        first = dice.randrange(len(rounds))
        yield from (rounds[(first + step) % len(rounds)] for step in range(BLOCK))


def replay(plans, dice):
    """Returns the verdict and the rounds of one run. The sides are never swapped, so any bias between them stays."""
    plan, pools = PlanEvidence.empty(plans[0].plan), {False: [], True: []}
    for recorded in plans:
        first, second = recorded.cells.values()
        for number in first.trials.keys() & second.trials.keys():
            pools[number in first.long_trials].append((first.trials[number], second.trials[number]))
    plan.plan.measure.budget_seconds = DEFAULT_BUDGET
    sources = {is_long: blocks(rounds or pools[not is_long], dice) for is_long, rounds in pools.items()}
    while stopping.next_round(plan):
        if methods.fallbacks(plan):
            return "another method", plan.rounds
        job = JobRecord(id="job", purpose=PURPOSE_TIMING, round=plan.rounds + 1, is_sequential=True)
        plan.add_job(job)
        for trial in next(sources[any(brevity.long_seconds(plan, cell) for cell in plan.cells)]):
            plan.add(job, Event(result=trial))
        plan.add(job, Event(finished=Finished(outcome=Finished.OUTCOME_COMPLETE, seconds=trial.seconds)))
    return pairs.judged_pairs(plan)[0].judge(TIME).verdict, plan.rounds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--home", type=Path)
    parser.add_argument("--seconds", type=float, default=75, help="of recording, for each workload")
    parser.add_argument("--replays", type=int, default=1000)
    options = parser.parse_args()
    with fresh_fleet(options.home) as fleet, Targets() as targets:
        for name in SPECS.keys() - recorded_plans(fleet.home).keys():
            record(fleet, name, options.seconds)
        for name, plans in recorded_plans(fleet.home).items():
            dice, live = random.Random(0), [pairs.judged_pairs(plan)[0] for plan in plans]
            outcomes = [replay(plans, dice) for _ in range(options.replays)]
            counts = collections.Counter(verdict for verdict, _ in outcomes)
            alarms = (counts["slower"] + counts["faster"]) / options.replays
            logs = [log for pair in live for log in pair.log_ratios(TIME)]
            spread = 1.48 * median(abs(log - median(logs)) for log in logs) if logs else 0
            targets.check(
                alarms <= 0.01,
                f"{name}: {alarms:.1%} false alarms (at most 1%); {dict(counts)}, "
                f"in a median of {median(rounds for _, rounds in outcomes):g} rounds\n"
                f"       recorded: {len(logs)} rounds, median {median(logs):+.2%}, spread {spread:.1%}; "
                f"{dict(collections.Counter(pair.judge(TIME).verdict for pair in live))}, "
                f"{sum(bool(pair.candidate.fallback) for pair in live)} with another method",
            )


main()
