"""What a conda environment adds to a run: warm, and cold beside `micromamba create`."""

import json
import os
import statistics
import time

from benchmarks import Targets, fresh_fleet, timed
from tests.rig import micromamba

ENVIRONMENTS = ["python=3.11", "numpy"], ["python=3.11", "numpy", "scipy", "pandas"]
REPEATS = 3
PLAIN = 'workload = "bench.py"\nmeasure.rounds = 1\nmeasure.profile = false\n'


def run(fleet, spec):
    document, seconds = timed(fleet, "run", fleet.write("spec.toml", spec))
    assert document["status"] == "complete", document
    return seconds


def by_fleet(specs):
    """The seconds that conda adds to a run, with empty caches and then with full ones."""
    with fresh_fleet() as fleet:
        fleet.write("bench.py", "def build():\n    return lambda: sum(range(1000))")
        conda = f"{PLAIN}conda = {json.dumps(specs)}"
        run(fleet, PLAIN)  # This starts the agent, and caches nothing of conda's.
        os.sync()
        cold = run(fleet, conda)
        plain, warm = run(fleet, PLAIN), run(fleet, conda)
        return {"cold": cold - plain, "warm": warm - plain}


def by_micromamba(specs):
    with fresh_fleet() as fleet:
        os.sync()
        began = time.perf_counter()
        micromamba.create(fleet.folder / "root", fleet.folder / "environment", *specs)
        return {"micromamba": time.perf_counter() - began}


micromamba.find()
with Targets() as targets:
    for specs in ENVIRONMENTS:
        repeats = [by_micromamba(specs) | by_fleet(specs) for _ in range(REPEATS)]
        reference, cold, warm = (statistics.median(each[name] for each in repeats) for name in repeats[0])
        name = " ".join(specs)
        targets.check(warm < 1, f"{name}, warm: adds {warm:.2f} s")
        text = f"{name}, cold: adds {cold:.1f} s, {cold / reference:.2f}× micromamba's {reference:.1f} s"
        targets.check(cold <= 1.5 * reference, text)
