"""Made-up runs on many hosts."""

import math
import random
from dataclasses import dataclass, field

from fleet_coordinator.analysis.result import conclude
from fleet_coordinator.catalogue.loading import AnalysedRun
from fleet_coordinator.evidence.runs import HostEvidence, RunEvidence
from fleet_proto.schema.agent_pb2 import Welcome
from fleet_proto.schema.records_pb2 import Run
from tests.rig import noise
from tests.rig.evidence import library, side

SECONDS = 0.01
FACTS = {"system": "Linux", "kernel": "6.1", "governors": ["performance"], "cpuinfo": {"model name": "Big Chip"}}


@dataclass
class Planted:
    # Its time over a healthy host's: one figure, or one for each variant.
    ratio: float | dict = 1
    facts: dict = field(default_factory=dict)
    variables: dict = field(default_factory=dict)
    libraries: tuple = ()
    rounds: int | None = None
    # Makes each trial's samples from its time a call.
    samples: object = None


def made_up_fleet(count, planted=None, variants=None, scatter=0.01, jitter=0.01, rounds=16, seed=0):
    """`planted` goes from a host's number to what is odd about it, and `variants` from a name to its ratio.

    Hosts differ by `scatter` and trials by `jitter`, both as deviations of logarithms. Every host has its own NODE.
    """
    dice, hosts, plans, variants = random.Random(seed), {}, [], variants or {"default": 1}
    for number in range(count):
        name, odd = f"node{number}", (planted or {}).get(number, Planted())
        plan, speed, seconds = noise.new_plan([*variants], name), math.exp(dice.gauss(0, scatter)), {}
        for known, (variant, ratio) in zip(plan.cells.values(), variants.items(), strict=True):
            own = odd.ratio.get(variant, 1) if isinstance(odd.ratio, dict) else odd.ratio
            seconds[variant], usual = SECONDS * speed * ratio * own, min(1, 1 / (ratio * own)) / 2
            stacks = {"bench.py:run;pkg/core.py:load": usual, "bench.py:run;pkg/core.py:work": 1 - usual}
            variables = {"NODE": name} | odd.variables
            made = side(seconds[variant], python=stacks, variables=variables, host=FACTS | odd.facts)
            known.cell.lock.CopyFrom(made.evidence.cell.lock)
            known.cell.recipe.CopyFrom(made.recipe)
            known.cell.recipe.workload.path = "bench.py"
            known.process, known.profile = made.evidence.process, made.evidence.profile
            known.process.libraries.extend([library("libc.so.6", ""), *odd.libraries])
        samples = odd.samples or (lambda each: [each] * 5)
        for _ in range(odd.rounds or rounds):
            noise.add_round(plan, {v: samples(each * math.exp(dice.gauss(0, jitter))) for v, each in seconds.items()})
        hosts[name] = HostEvidence(name, Welcome(facts=made.facts))
        plans.append(plan)
    run = Run(id="7f3a9c1e", name="made-up", hosts=hosts, baseline=next(iter(variants)))
    run.spec_text = 'workload = "bench.py"'
    evidence = RunEvidence(run, "complete", 0, 1, hosts, plans)
    return AnalysedRun(evidence, conclude(evidence))
