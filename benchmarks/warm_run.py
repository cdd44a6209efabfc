"""A warm run's wall time against the time of its trials.

The reference is what the workload itself saw: from the kernel's start of each trial's process to its last call. So the
warden, the probe's report and all else that fleet does count as overhead.
"""

import statistics
import struct
import time

from benchmarks import Targets, fresh_fleet
from tests.rig.sshd import Sshd

WORKLOAD = """
import mmap, os, struct, time
import numpy as np

def build(folder):
    # A process's entry in /proc dates its start only to a hundredth of a second, which evens out over the trials.
    started = int(open("/proc/self/stat").read().rpartition(")")[2].split()[19]) / os.sysconf("SC_CLK_TCK") + 0.005
    with open(f"{folder}/{os.getpid()}", "w+b") as file:
        file.truncate(8)
        note = mmap.mmap(file.fileno(), 8)
    numbers = np.random.default_rng(0).random(400_000)
    def call():
        np.cumsum(np.sin(numbers))
        struct.pack_into("d", note, 0, time.clock_gettime(time.CLOCK_BOOTTIME) - started)
    return call
"""
SPEC = """
workload = "bench.py"
params.folder = "{folder}"
threads = 1
variants.a.requirements = ["numpy==2.2.6"]
variants.b.requirements = ["numpy==2.3.0"]
"""


def warm_run(fleet, notes, host, rounds):
    for note in notes.iterdir():
        note.unlink()
    began = time.perf_counter()
    fleet("run", "spec.toml", "--host", host, "--set", f"measure.rounds={rounds}")
    return time.perf_counter() - began, sum(struct.unpack("d", note.read_bytes())[0] for note in notes.iterdir())


with Targets() as targets, fresh_fleet() as fleet:
    notes = fleet.folder / "notes"
    notes.mkdir()
    fleet.write("bench.py", WORKLOAD)
    fleet.write("spec.toml", SPEC.format(folder=notes))
    sshd = Sshd(fleet.folder / "host")
    fleet.ssh_config.write_text(sshd.entry("ssh"))
    try:
        for host, rounds in (("local", 8), ("local", 32), ("ssh", 8)):
            warm_run(fleet, notes, host, 1)
            wall, trials = map(
                statistics.median, zip(*(warm_run(fleet, notes, host, rounds) for _ in range(3)), strict=True)
            )
            limit = 1.15 * trials + 1
            targets.check(
                wall <= limit,
                f"{host}, {rounds} rounds: {wall:.2f} s for {trials:.2f} s of trials (at most {limit:.2f} s)",
            )
    finally:
        sshd.stop()
