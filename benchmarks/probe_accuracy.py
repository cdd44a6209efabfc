"""The probe's figure against timeit's, in alternating fresh processes of one interpreter."""

import statistics
import subprocess
import sys
import timeit

from benchmarks import Targets, fresh_fleet
from tests.rig.fleet import cell

WORKLOAD = """
from itertools import repeat

def build(count):
    return lambda: sum(repeat(1, count))
"""
TIMEIT = """
import statistics, sys, timeit, bench
count, number = map(int, sys.argv[1:])
print(statistics.median(timeit.repeat(bench.build(count), number=number, repeat=20)) / number)
"""
# Processes of the same code can lie several percent apart, so a median within 3% takes many pairs.
PAIRS = 31


def count_for(seconds):
    namespace = {}
    exec(WORKLOAD, namespace)
    count = 1000
    for _ in range(4):
        number = max(1, 200_000 // count)
        count = max(1, round(count * seconds * number / min(timeit.repeat(namespace["build"](count), number=number))))
    return count


with Targets() as targets, fresh_fleet() as fleet:
    fleet.write("bench.py", WORKLOAD)
    for label, seconds in (("1 µs", 1e-6), ("1 ms", 1e-3), ("100 ms", 0.1)):
        count, pairs = count_for(seconds), []
        command = [sys.executable, "-c", TIMEIT, str(count), str(max(1, round(0.01 / seconds)))]
        for _ in range(PAIRS):
            ours = cell(
                fleet.run(f'workload = "bench.py"\nparams.count = {count}\nmeasure.profile = false\nmeasure.rounds = 1')
            )["seconds"]
            pairs.append((ours, float(subprocess.check_output(command, cwd=fleet.folder))))
        ratio = statistics.median(ours / theirs for ours, theirs in pairs)
        ours, theirs = map(statistics.median, zip(*pairs, strict=True))
        targets.check(
            abs(ratio - 1) <= 0.03, f"{label}: probe {ours:.4g} s, timeit {theirs:.4g} s, ratio {ratio:.3f} (within 3%)"
        )
