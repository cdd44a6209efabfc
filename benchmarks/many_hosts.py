"""The coordinator's memory and CPU time in a run of two rounds, on few lab hosts and on many, each with its own agent.

The figures are those of the `fleet` process and of the programs that it waited for, such as uv. The hosts' are apart.
"""

import argparse
import json
import os
import time

from benchmarks import Targets, fresh_fleet
from tests.rig.lab import Lab


def measure(fleet, *arguments):
    """The command's JSON document, its peak in MB, and its CPU seconds."""
    out, err, began = fleet.folder / "out", fleet.folder / "err", time.perf_counter()
    with out.open("w") as stdout, err.open("w") as stderr:
        process = fleet.start(*arguments, "--json", stdout=stdout, stderr=stderr)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, err.read_text()[-4000:]
    megabytes, cpu = usage.ru_maxrss * 1024 / 1e6, usage.ru_utime + usage.ru_stime
    took = time.perf_counter() - began
    print(f"       {arguments[0]}: {took:.1f} s, {cpu:.1f} s of CPU, and a peak of {megabytes:.0f} MB", flush=True)
    return json.loads(out.read_text()), megabytes, cpu


def deploy_and_run(count):
    """The run's peak in MB, and its CPU seconds for each host."""
    names = [f"host{number}" for number in range(count)]
    print(f"       {count} hosts", flush=True)
    with fresh_fleet() as fleet, Lab(fleet.folder) as lab:
        lab.add_many(names)
        fleet.variables["FLEET_SSH_CONFIG"] = str(lab.ssh_config)
        fleet.write("bench.py", "def build(): return lambda: sum(range(1000))")
        fleet.write(
            "spec.toml",
            f'workload = "bench.py"\nhosts = {json.dumps(names)}\nmeasure.profile = false\nmeasure.rounds = 2',
        )
        measure(fleet, "deploy", *names)
        document, megabytes, cpu = measure(fleet, "run", "spec.toml")
        assert sorted(cell["host"] for cell in document["cells"]) == sorted(names)
    return megabytes, cpu / count


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("few", type=int, nargs="?", default=20)
parser.add_argument("many", type=int, nargs="?", default=200)
sizes = parser.parse_args()

with Targets() as targets:
    _, few = deploy_and_run(sizes.few)
    peak, many = deploy_and_run(sizes.many)
    targets.check(peak < 500, f"on {sizes.many} hosts the coordinator peaked at {peak:.0f} MB (under 500 MB)")
    targets.check(
        many <= 1.5 * few,
        f"a host cost {few * 1e3:.0f} ms of CPU among {sizes.few}, and {many * 1e3:.0f} ms among {sizes.many}"
        f" (at most {1.5 * few * 1e3:.0f} ms)",
    )
