"""Workloads that several tests use. They sleep, so that their times hold on a busy machine.

A busy machine can delay any sample by 0.1 s or more, and a verdict from under eight fixed rounds needs every sample of
one side to be twice every sample of the other. So a test that needs a gap should leave `measure.rounds` unset: medians
then decide, and a disturbed round only costs further rounds. If it must have few rounds, its fast side should do
nothing at all. Such calls are timed in batches of thousands, which share any delay.

With one or two rounds, a delay can also feign a gap between the first calls, which adds a warning and profiled trials.
"""

import json

SLEEP = """
import time

def build(seconds=0.001, **_):
    return lambda: time.sleep(seconds) if seconds else None
"""

ONE_ROUND = """
[measure]
rounds = 1
profile = false
"""

PROFILED = """
[measure]
rounds = 1
"""

# Its first call prints something for the test to read in the log.
SAY = """
import json, os, sys

def build(expression):
    print("SAID", json.dumps(eval(expression)))
    return lambda: None
"""


def unprofiled(rounds):
    return f"measure.rounds = {rounds}\nmeasure.profile = false"


def _still_counted(cells, records):
    """A busy machine can make turns look distorted, which voids the rounds so far."""

    def place(each):
        return each["host"], each["variant"], str(each["matrix"])

    trials = {place(cell): cell["trials"] for cell in cells}
    for record in records:
        rounds = sorted({each["round"] for each in records if place(each) == place(record)})
        if record["round"] in rounds[-trials.get(place(record), 0) :]:
            yield record


def said(fleet, run, variant="default"):
    """What each timed trial of a SAY workload said. On a busy machine, a slow first call may be profiled too."""
    records = fleet("logs", run, "--variant", variant, "--json").json["logs"]
    timed = [record for record in records if record["source"] == "trial" and record["round"]]
    if any(record["round"] > 1 for record in timed):
        timed = list(_still_counted(fleet("show", run, "--json").json["cells"], timed))
    lines = [line for record in timed for line in record["text"].splitlines()]
    return [json.loads(line.removeprefix("SAID ")) for line in lines if line.startswith("SAID ")]


OPS = """
import torch

def build(sorts, fragile=False):
    x = torch.arange(100_000.0).flip(0)
    torch.cumsum(x, 0)
    def call():
        assert not (fragile and torch.autograd._profiler_enabled())
        for _ in range(sorts):
            torch.sort(x)
        return x * sorts
    return call
"""


def spec_for(hosts, rest=ONE_ROUND):
    return f'hosts = {list(hosts)}\nworkload = "bench.py"\n{rest}'
