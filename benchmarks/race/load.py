"""Seeded bursts of other work: a process for each CPU, which computes and rests in turns of about a second."""

import contextlib
import os
import subprocess
import sys

BURSTS = """
import os, random, sys, time
dice, parent = random.Random(sys.argv[1]), os.getppid()
while os.getppid() == parent:
    time.sleep(dice.expovariate(1))
    until = time.monotonic() + dice.expovariate(1)
    while time.monotonic() < until:
        sum(bytes(1 << 20))
"""


@contextlib.contextmanager
def bursts(seed):
    processes = [subprocess.Popen([sys.executable, "-c", BURSTS, f"{seed} {cpu}"]) for cpu in os.sched_getaffinity(0)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()
