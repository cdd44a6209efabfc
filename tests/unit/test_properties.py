"""What must hold for any input. The examples are seeded, so a failure repeats."""

import contextlib
import io
import random
from pathlib import Path

import pytest
import tomli_w
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as some

from fleet_coordinator.analysis.statistics import verdicts
from fleet_coordinator.analysis.statistics.intervals import Confidence
from fleet_coordinator.evidence.series import Summary
from fleet_coordinator.home import Home
from fleet_coordinator.sharing.export import export_run
from fleet_coordinator.sharing.importing import import_archive
from fleet_coordinator.spec.load import load_spec
from fleet_coordinator.store.store import Store
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.agent_pb2 import Event, Finished
from fleet_proto.schema.evidence_pb2 import PURPOSE_TIMING, Output, Series, TrialResult
from fleet_proto.schema.records_pb2 import JobRecord, Run
from tests.fuzz.targets import TARGETS, seeds
from tests.rig.noise import new_plan
from tests.rig.paths import DATA

seeded = settings(
    max_examples=60, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
TIMES = some.lists(some.floats(1e-6, 1e3), min_size=1, max_size=4)
ROUNDS = some.lists(some.tuples(TIMES, TIMES), min_size=1, max_size=20)
# Mostly near the margin, where the rules meet.
NEAR = some.builds(
    lambda ratio, noise: [([1.0], [ratio * each]) for each in noise],
    some.floats(0.9, 1.1),
    some.lists(some.floats(0.98, 1.02), min_size=8, max_size=40),
)
LAYER = some.fixed_dictionaries(
    {},
    optional={
        "env": some.dictionaries(some.sampled_from("ABC"), some.text("xyz", min_size=1, max_size=2)),
        "requirements": some.lists(some.sampled_from(["a-b==1", "A_B==2", "c==3"]), max_size=1),
        "cpus": some.sampled_from(["0", "1-2"]),
    },
)


@seeded
@given(layers=some.lists(LAYER, min_size=6, max_size=6), stray=LAYER, last=some.none() | some.just("set"))
def test_the_last_layer_that_speaks_of_a_thing_decides_it(tmp_path, layers, stray, last):
    def section(own, of_arch, of_host):
        return own | {"arch": {"arm64": of_arch, "x86_64": stray}, "host": {"here": of_host, "there": stray}}

    variants = {"other": stray, "mine": section(*layers[3:])}
    document = section(*layers[:3]) | {"command": "true", "hosts": ["here", "there"], "variants": variants}
    (tmp_path / "spec.toml").write_text(tomli_w.dumps(document))
    found = (
        load_spec(tmp_path / "spec.toml", Secrets(""), [f"env.A={last}"] if last else [])
        .cells("here", "aarch64")[1]
        .settings
    )
    assert found.env == {name: text for layer in layers for name, text in layer.get("env", {}).items()} | (
        {"A": last} if last else {}
    )
    assert found.cpus == [None, *(layer["cpus"] for layer in layers if "cpus" in layer)][-1]
    pins = {text[0].lower(): text[-1] for layer in layers for text in layer.get("requirements", [])}
    assert {name[0]: request.requirements[0][-1] for name, request in found.requests.items()} == pins


def judge(rounds):
    baseline, candidate = ([Summary.of(costs) for costs in side] for side in zip(*rounds, strict=True))
    return verdicts.judge_paired(baseline, candidate, 0.03, Confidence(verdicts.ERROR))


@seeded
@given(ROUNDS | NEAR)
def test_swapping_the_sides_mirrors_the_verdict(rounds):
    one, other = judge(rounds), judge([(after, before) for before, after in rounds])
    assert other.verdict == {"slower": "faster", "faster": "slower"}.get(one.verdict, one.verdict)
    assert one.ratio * other.ratio == pytest.approx(1)
    assert one.interval is None or one.interval[0] <= one.ratio * (1 + 1e-9) <= one.interval[1] * (1 + 2e-9)


@seeded
@given(NEAR, some.randoms(use_true_random=False))
def test_neither_the_order_of_rounds_nor_what_befalls_a_whole_round_matters(rounds, dice):
    drifted = [
        [[sample * 2.0**power for sample in trial] for trial in sides]
        for sides in rounds
        for power in [dice.randint(-4, 4)]
    ]
    dice.shuffle(drifted)
    assert judge(drifted).interval == pytest.approx(judge(rounds).interval)


@seeded
@given(NEAR, some.floats(1, 3))
def test_a_slower_candidate_never_gets_a_kinder_verdict(rounds, factor):
    before, after = judge(rounds), judge([(ours, [factor * each for each in theirs]) for ours, theirs in rounds])
    assert after.ratio == pytest.approx(before.ratio * factor)
    assert before.verdict != "slower" or after.verdict == "slower"
    assert after.verdict != "faster" or before.verdict == "faster"


def record(store, name, rounds, deliver=lambda events: events):
    """Each round has its two trials and whether it was completed. Returns the run, and its plan as it was seen live."""
    live, recorder = new_plan(), store.begin_run(Run(name=name, hosts=["local"], spec_text=name))
    recorder.plan(live.plan)
    for count, (trials, is_whole) in enumerate(rounds, 1):
        job = JobRecord(id=f"0.{count}", purpose=PURPOSE_TIMING, round=live.rounds + 1, cells=list(live.cells))
        recorder.job(job)
        live.add_job(job)
        events = [Event(output=Output(cell="local-a", text=name))]
        events += [
            Event(result=TrialResult(cell=cell, series=[Series(name="time", samples=t)]))
            for cell, t in zip(live.cells, trials, strict=True)
        ]
        events.append(
            Event(finished=Finished(outcome=Finished.OUTCOME_COMPLETE if is_whole else Finished.OUTCOME_LOST))
        )
        for number, event in enumerate(events, 1):
            event.number = number
        for event in deliver(events):
            if recorder.event(job.id, event):
                live.add(job, event)
    recorder.end("complete")
    return recorder.run, live


HISTORIES = some.lists(some.tuples(some.tuples(TIMES, TIMES), some.booleans()), max_size=6)


@seeded
@given(rounds=HISTORIES, dice=some.randoms(use_true_random=False))
def test_a_stream_that_is_cut_and_repeated_counts_each_whole_round_once(tmp_path, rounds, dice):
    def with_cuts(events):
        place = 0
        for _ in range(3):
            yield from events[place : (cut := dice.randint(place, len(events)))]
            place = dice.randint(0, cut)
        yield from events[place:]

    with contextlib.closing(Store(Home(tmp_path), in_memory=True)) as store:
        run, live = record(store, "run", rounds, with_cuts)
        for plan in (live, store.load(run).plans[0]):
            kept = [list(trial.series[0].samples) for trial in plan.cells["local-b"].trials.values()]
            assert kept == [trials[1] for trials, is_whole in rounds if is_whole]


@seeded
@given(name=some.text(min_size=1), rounds=HISTORIES)
def test_an_archive_carries_every_row_and_a_second_import_adds_none(tmp_path, name, rounds):
    with (
        contextlib.closing(Store(Home(tmp_path), True)) as ours,
        contextlib.closing(Store(Home(tmp_path), True)) as theirs,
    ):
        run, _ = record(ours, name, rounds)
        export_run(ours, run, data := io.BytesIO(), with_wheels=False, anonymous=False)
        (tmp_path / "run.fleet").write_bytes(data.getvalue())
        assert [import_archive(theirs, tmp_path / "run.fleet").new_runs for _ in range(2)] == [[run], []]
        taken = theirs.whole_run(run)
        taken.run.salt, taken.run.is_imported = "", False
        assert taken == ours.whole_run(run)


@pytest.mark.parametrize("name", TARGETS)
def test_a_parser_refuses_damaged_input_without_crashing(tmp_path, name):
    dice, inputs = random.Random(0), seeds(name, tmp_path)
    crashes = sorted((DATA / "crashes").glob(f"{name}-*"))
    for data in (*inputs[:3], *map(Path.read_bytes, crashes)):
        TARGETS[name](data, tmp_path)
    for data in (bytearray(dice.choice(inputs)) for _ in range(40)):
        start = dice.randrange(len(data))
        data[start : start + dice.choice([0, 1, 8, 10**6])] = dice.choice(
            [b"", b"0", b"-1e999", b'"', b"\xff", b"[[", b"\n"]
        )
        TARGETS[name](bytes(data), tmp_path)
