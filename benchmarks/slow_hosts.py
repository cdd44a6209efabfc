"""Whether two of 20 lab hosts with a planted difference are the only outliers, each with that difference first.

One host has a CPU quota, and another's login sets a variable. All have a name of their own, and some a harmless note.
"""

import argparse
import contextlib
import json
import os
import time
from pathlib import Path

from benchmarks import Targets, fresh_fleet
from tests.rig.lab import Lab

WORKLOAD = "def build(): return lambda: sorted(str(number) for number in range(30_000))"
QUOTA_MICROSECONDS, PERIOD_MICROSECONDS = 2000, 10_000


@contextlib.contextmanager
def limited_cgroup():
    """A cgroup with a CPU quota. With cgroup v1 it lies below this process's own."""
    root, name = Path("/sys/fs/cgroup"), f"fleet-slow-hosts-{os.getpid()}"
    groups = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    own = next((path for _, controllers, path in groups if "cpu" in controllers.split(",")), None)
    folder = root / name if own is None else root / "cpu" / own.lstrip("/") / name
    folder.mkdir()
    try:
        if own is None:
            (folder / "cpu.max").write_text(f"{QUOTA_MICROSECONDS} {PERIOD_MICROSECONDS}")
        else:
            (folder / "cpu.cfs_period_us").write_text(str(PERIOD_MICROSECONDS))
            (folder / "cpu.cfs_quota_us").write_text(str(QUOTA_MICROSECONDS))
        yield folder
    finally:
        folder.rmdir()


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("hosts", type=int, nargs="?", default=20)
parser.add_argument("--report", type=Path, help="where to write the HTML report")
options = parser.parse_args()
names = [f"node{number:02}" for number in range(1, options.hosts + 1)]
# The first host is one of them, since every other would look fast beside it.
throttled, tracing = names[0], names[len(names) // 2]

with Targets() as targets, limited_cgroup() as cgroup, fresh_fleet() as fleet, Lab(fleet.folder) as lab:
    for number, name in enumerate(names):
        variables = f"NODE={name} NOTE={int(number % 3 == 0)} PYTHONTRACEMALLOC={int(name == tracing)}"
        lab.add(name, sshd_options=[f"SetEnv {variables}"])
    (cgroup / "cgroup.procs").write_text(str(lab.hosts[throttled].pid))
    fleet.variables["FLEET_SSH_CONFIG"] = str(lab.ssh_config)
    fleet.write("bench.py", WORKLOAD)
    passed = 'pass_env = ["NODE", "NOTE", "PYTHONTRACEMALLOC"]'
    fleet.write("spec.toml", f'name = "rack"\nworkload = "bench.py"\nhosts = {json.dumps(names)}\n{passed}')
    began, load = time.perf_counter(), os.getloadavg()[0]
    print(fleet("run", "spec.toml", timeout=3600).out)
    took = time.perf_counter() - began
    print(f"       {took:.0f} s, with a load of {load:.1f} before and {os.getloadavg()[0]:.1f} after", flush=True)
    if options.report:
        fleet("report", "last", "-o", options.report.resolve())
    document = fleet("show", "last", "--json").json
    found = {each["host"]: [difference["name"] for difference in each["differences"]] for each in document["outliers"]}
    targets.check(found.keys() == {throttled, tracing}, f"the outliers are {sorted(found)} ({throttled} and {tracing})")
    for host, planted in ((throttled, "cgroup CPUs"), (tracing, "PYTHONTRACEMALLOC")):
        targets.check(found.get(host, [])[:1] == [planted], f"only {host} has {found.get(host)} ({planted} first)")
    kinds = {warning["kind"] for warning in document["warnings"]}
    targets.check("shared-machine" not in kinds, "no two hosts measured at once")
