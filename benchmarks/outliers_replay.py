"""How often made-up fleets have a false outlier, how often a slow host is found, and what 200 hosts cost to judge."""

import random
import resource
import time

from benchmarks import Targets
from fleet_cli.render.results.runs import run_lines
from fleet_coordinator.analysis.outliers.scatter import standing_out
from fleet_coordinator.analysis.result import conclude
from fleet_coordinator.catalogue.loading import AnalysedRun
from tests.rig.many_hosts import Planted, made_up_fleet

SIZES = 5, 8, 20, 200
SLOW_RATIO, SCATTERS = 1.3, (0.01, 0.03)

with Targets() as targets:
    dice = random.Random(0)
    for count in SIZES:
        runs = 10_000 if count < 100 else 1000
        alarms = sum(bool(standing_out([dice.gauss(0, 1) for _ in range(count)], 0.01)) for _ in range(runs)) / runs
        targets.check(alarms <= 0.01, f"{count} healthy hosts, with no margin: {alarms:.2%} of {runs} runs (1%)")
    for count in SIZES[:-1]:
        for scatter in SCATTERS:
            fleets = (made_up_fleet(count, {0: Planted(SLOW_RATIO)}, scatter=scatter, seed=seed) for seed in range(50))
            right = sum([each.host for each in fleet.result.outliers] == ["node0"] for fleet in fleets)
            print(f"       {count} hosts {scatter:.0%} apart: one at {SLOW_RATIO}× is the outlier in {right} of 50")
    evidence = made_up_fleet(200, {0: Planted(2)}, {"old": 1, "new": 1.5}).evidence
    for known in evidence.cells:
        known._readings.clear()
    began = time.process_time()
    lines = run_lines(AnalysedRun(evidence, conclude(evidence)), whole=False)
    took, megabytes = time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    text = f"200 hosts × 2 variants × 16 rounds: {len(lines)} lines in {took:.1f} s of CPU (5 s), {megabytes:.0f} MB"
    targets.check(took < 5, text)
