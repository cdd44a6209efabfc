"""Runs the product's own search and judgement against a made-up truth, with no host."""

import collections
import itertools
import random

from fleet_agent.probe.workloads.digest import digest
from fleet_coordinator.analysis.experiments import outcomes
from fleet_coordinator.analysis.experiments.answers import answer
from fleet_coordinator.analysis.experiments.bisection import Bisection
from fleet_coordinator.analysis.experiments.search import Search
from fleet_coordinator.analysis.statistics import stopping
from fleet_coordinator.evidence.runs import HostEvidence, RunEvidence
from fleet_proto.schema.evidence_pb2 import Series, TrialResult, ValueDigest
from fleet_proto.schema.records_pb2 import Change, Experiment, Inquiry, Run
from tests.rig.noise import add_round, new_plan, recorded_trials


def inquiry_of(count, suspects=(), needs=None, kind="env"):
    """Its changes are called "0", "1" and so on, with the suspects first."""
    names = [*suspects, *(str(number) for number in range(count) if str(number) not in suspects)]
    changes = [
        Change(key=name, kind=kind, name=name, suspected=name in suspects, needs=(needs or {}).get(name, ()))
        for name in names
    ]
    return Inquiry(changes=changes, gap=1.5, enters_code=True)


def calm(seed=0):
    dice = random.Random(seed)
    while True:
        yield [dice.uniform(1, 1.01)]


def recorded(dice):
    """From a random place on, in the order of the recording, so that its drift is kept."""
    trials = recorded_trials()
    return itertools.islice(itertools.cycle(trials), dice.randrange(len(trials)), None)


def experiment(seconds, noise, dice=random, least_part=0):
    """`seconds` are the true times of the fast end, the slow end and the hybrid."""
    plan = new_plan("fsh")
    plan.plan.experiment.CopyFrom(
        Experiment(fast="local-f", slow="local-s", hybrid="local-h", expected_gap=max(1.5, seconds[1] / seconds[0]))
    )
    plan.plan.experiment.least_part = least_part
    while outcomes.next_round(plan):
        order = dice.sample(list(zip("fsh", seconds, strict=True)), 3)
        add_round(plan, {name: [sample * time for sample in next(noise)] for name, time in order})
    return outcomes.outcome_of(plan)


def explained(inquiry, truth, noise=None, dice=random):
    """`truth` gives the slow side's time once a set of changes is made, or None if it then crashes."""
    known, noise = {}, noise or calm()
    search, part = Search(inquiry, known), outcomes.LEAST_PART if inquiry.enters_code else 0
    while step := search.next_step():
        seconds = [truth(keys) for keys in (step.end, frozenset(), step.changes)]
        known[step] = outcomes.Outcome("skipped") if None in seconds else experiment(seconds, noise, dice, part)
    return answer(inquiry, known, {})


def trial(seconds, value=None, **series):
    """Of a workload that returns `value`, or what that gives if it is a function. `series` have one sample each."""
    others = [Series(name=name, samples=[sample]) for name, sample in series.items()]
    returned = ValueDigest(**digest(value() if callable(value) else value))
    return TrialResult(series=[Series(name="time", samples=[seconds] * 200), *others], value=returned)


def bisected(truth, count, drift=lambda: 1, series=""):
    """Of the versions "1" to `count`, where the first is the fastest end. `truth(version, pace)` gives a trial.

    The machine's pace is drawn from `drift` for each plan.
    """
    run = Run(hosts=["local"])
    run.bisection.package = "toy"
    run.bisection.versions.extend(str(number + 1) for number in range(count))
    evidence = RunEvidence(run, "complete", 0, 1, {"local": HostEvidence("local")}, [])

    def measure(versions, next_round, experiment=None):
        plan, pace = new_plan(versions), drift()
        plan.plan.pairs[0].series = series
        if experiment:
            plan.plan.experiment.CopyFrom(experiment)
        while next_round(plan):
            add_round(plan, {version: truth(int(version), pace) for version in versions})
        evidence.plans.append(plan)

    ends = ["1", str(count)]
    measure(ends, stopping.unfinished_cells)
    while (state := Bisection(evidence)).status == "unfinished":
        fast, slow, hybrid = (f"local-{version}" for version in (*ends, state.next_version))
        experiment = Experiment(fast=fast, slow=slow, hybrid=hybrid, expected_gap=state.expected_gap)
        experiment.series, experiment.by_means = str(state.series), state.gap.statistic == "mean"
        measure([*ends, state.next_version], outcomes.next_round, experiment)
    if state.status == "found":
        measure(state.neighbours, stopping.unfinished_cells)
    return Bisection(evidence)


def caused_by(name, gap=1.5):
    return lambda moved: 1 if name in moved else gap


def replay_searches(count, seed=0):
    """One cause among 30 differences, of which two innocent ones are suspected. Counts endings, and experiments."""
    dice, endings, experiments = random.Random(seed), collections.Counter(), []
    for _ in range(count):
        cause, *suspects = map(str, dice.sample(range(30), 3))
        found = explained(inquiry_of(30, suspects), caused_by(cause), recorded(dice), dice)
        names = [each.change.name for each in found.causes]
        endings["right" if names == [cause] else "wrong" if names else "undecided"] += 1
        experiments.append(len(found.outcomes))
    return endings, experiments
