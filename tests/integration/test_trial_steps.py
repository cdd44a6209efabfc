"""The steps of a trial, taken one by one on real processes."""

import asyncio
import contextlib
import os
import sys
from pathlib import Path

import pytest

from fleet_agent.environments.variables import Places, Variables
from fleet_agent.host.logins import Login
from fleet_agent.probe.messages import Turn
from fleet_agent.running_job import RunningJob
from fleet_agent.trials.context import TrialContext
from fleet_agent.trials.kinds import create_trial
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.agent_pb2 import Job, Program, Recipe, Trial, Workload
from fleet_proto.schema.evidence_pb2 import PURPOSE_TIMING
from fleet_proto.series import TIME
from tests.rig.fleet import is_alive

# Logs its set-up and each call to a file that the trials share, under the name of its folder.
BENCH = """
import os, time
def log(what):
    with open("../log", "a") as file:
        print(os.path.basename(os.getcwd()), what, os.getpid(), file=file)
def build():
    log("setup")
    def call():
        log("call")
        time.sleep(0.01)
        assert not os.path.exists("poison")
    return call
if __name__ == "__main__":
    log("run")
"""
WORKLOAD = Workload(path="bench.py", function="build")
THREE_SAMPLES = Turn(seconds=0, fewest_samples=3)


@pytest.fixture
def live_trial(tmp_path):
    def create(name, **recipe):
        folder, scratch = tmp_path / name, tmp_path / name / "scratch"
        scratch.mkdir(parents=True)
        (folder / "bench.py").write_text(BENCH)
        context = TrialContext(
            job=RunningJob(Job(), folders=None, lock=lock.fileno(), emit=lambda event: None),
            trial=Trial(id=name, cell=name, purpose=PURPOSE_TIMING, recipe=Recipe(**recipe), timeout_seconds=60),
            login=Login({}, []),
            secrets=Secrets("salt"),
            places=Places(Path(sys.prefix), scratch, scratch),
            variables=Variables({"PATH": os.defpath}),
            cpus=[],
            memory_limit=0,
            workspace=folder,
            folder=folder,
        )
        return contextlib.aclosing(create_trial(context))

    with (tmp_path / "lock").open("w") as lock:
        yield create


def take_log(folder):
    """Returns the (trial, what, PID) of each line that was logged since the last call."""
    log = folder / "log"
    lines = [tuple(line.split()) for line in log.read_text().splitlines()]
    log.write_text("")
    return lines


@pytest.mark.parametrize("wrap", [[], ["env"]], ids=["descriptors", "named pipes"])
def test_two_live_workloads_take_turns_and_each_waits_in_between(live_trial, tmp_path, wrap):
    async def alternate():
        async with live_trial("a", workload=WORKLOAD, wrap=wrap) as a, live_trial("b", workload=WORKLOAD) as b:
            trials = {"a": a, "b": b}
            await asyncio.gather(a.start(), b.start())
            await asyncio.gather(a.ready(), b.ready())
            set_up = take_log(tmp_path)
            assert sorted(line[:2] for line in set_up) == [("a", "call"), ("a", "setup"), ("b", "call"), ("b", "setup")]
            pids = {name: pid for name, _, pid in set_up}

            # Only a trial's first turn has a warm-up, which takes three calls.
            for name, calls in [("a", 6), ("b", 6), ("a", 3), ("b", 3), ("b", 3), ("a", 3)]:
                samples = await trials[name].take_turn(THREE_SAMPLES)
                assert len(samples[TIME]) == 3
                assert min(samples[TIME]) >= 0.01
                assert take_log(tmp_path) == [(name, "call", pids[name])] * calls

            for name, trial in trials.items():
                assert is_alive(int(pids[name]))
                outcome = await trial.stop()
                assert (outcome.ended_well, outcome.execution.exit_report.status) == (True, 0)
                assert outcome.report.usage["calls"] == 9
                assert not is_alive(int(pids[name]))
            assert take_log(tmp_path) == []

    asyncio.run(alternate())


def test_a_workload_that_raises_in_its_turn_fails_alone(live_trial, tmp_path):
    async def alternate():
        async with live_trial("a", workload=WORKLOAD) as a, live_trial("b", workload=WORKLOAD) as b:
            for trial in (a, b):
                await trial.start()
                await trial.ready()
                await trial.take_turn(THREE_SAMPLES)
            (tmp_path / "a" / "poison").touch()
            assert [await a.take_turn(THREE_SAMPLES) for _ in range(2)] == [{}, {}]
            assert len((await b.take_turn(THREE_SAMPLES))[TIME]) == 3
            return await a.stop(), await b.stop()

    failed, fine = asyncio.run(alternate())
    assert (failed.ended_well, fine.ended_well) == (False, True)
    assert failed.wording.exit_cause.message == "the workload raised AssertionError while it was timed"


def test_closing_a_trial_that_was_never_stopped_leaves_no_process(live_trial, tmp_path):
    async def abandon():
        async with live_trial("a", workload=WORKLOAD) as trial:
            await trial.start()
            await trial.ready()

    asyncio.run(abandon())
    assert not is_alive(int(take_log(tmp_path)[0][2]))


def test_each_turn_of_a_program_runs_it_once(live_trial, tmp_path):
    async def take_two_turns():
        async with live_trial("a", program=Program(script="bench.py")) as trial:
            await trial.start()
            await trial.ready()
            assert not (tmp_path / "log").exists()
            return [await trial.take_turn(THREE_SAMPLES) for _ in range(2)], await trial.stop()

    turns, outcome = asyncio.run(take_two_turns())
    assert len({pid for _, _, pid in take_log(tmp_path)}) == 2
    assert outcome.ended_well
    assert outcome.report.usage["wall_seconds"] == pytest.approx(
        sum(seconds for turn in turns for seconds in turn[TIME])
    )
