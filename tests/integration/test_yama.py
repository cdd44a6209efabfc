"""The real py-spy under Yama's default, which a stand-in enforces."""

import contextlib

import pytest

from fleet_coordinator.home import Home
from fleet_coordinator.store.store import Store
from tests.rig.fleet import warnings_of
from tests.rig.kernel_rules import Yama

JOB = """
import multiprocessing, os, subprocess, sys, time

def in_worker():
    # py-spy takes a while to attach under the stand-in, and only the sampled trial need wait for that.
    is_sampled = os.environ.get("FLEET_SAMPLER", "").endswith("now")
    time.sleep(float(os.environ.get("NAP", 5 if is_sampled else 0)))

def build():
    pool = multiprocessing.get_context("spawn").Pool(1)
    return lambda: pool.apply(in_worker)

if __name__ == "__main__":
    if sys.argv[1:] == ["fork"]:
        worker = multiprocessing.get_context("fork").Process(target=in_worker)
        worker.start()
        worker.join()
    elif sys.argv[1:] == ["isolated"]:
        subprocess.run([sys.executable, "-I", __file__])
    else:
        in_worker()
"""
STUCK = 'variants.a.env.NAP = 0\nvariants.b.env.NAP = 600\nmeasure.profile = false\nmeasure.timeout = "4s"'


def run(fleet, spec, status=0):
    """The functions in the last cell's samples, and the run's warnings of missing evidence."""
    fleet.write("job.py", JOB)
    fleet.write("run.sh", 'python job.py "$@"\necho done\n')
    spec += '\nfiles = ["job.py", "run.sh"]\nmeasure.rounds = 1'
    document = Yama()(lambda: fleet.run(spec, status=status))
    with contextlib.closing(Store(Home(fleet.home))) as store:
        *_, cell = store.load(document["run"]).plans[0].cells.values()
    profile = cell.stuck or cell.profile
    sampled = {profile.functions[number].name for stack in profile.stacks for number in stack.functions}
    return sampled, warnings_of(document, "missing-evidence")


@pytest.mark.parametrize(
    "spec", ['command = "bash run.sh fork"', 'workload = "job.py"\nenv.NAP = 0.001'], ids=["shell", "workload"]
)
def test_python_under_a_shell_and_its_workers_have_stacks(fresh, spec):
    sampled, warnings = run(fresh, spec)
    assert ("in_worker" in sampled, "may not read" in warnings) == (True, False)


def test_a_process_that_cannot_let_the_sampler_in_is_named(fresh):
    sampled, warnings = run(fresh, 'command = "bash run.sh isolated"')
    assert ("<module>" in sampled, "in_worker" in sampled) == (True, False)
    assert "some Python stacks are missing, since py-spy may not read 1 of its processes (python job.py;" in warnings


@pytest.mark.parametrize("mode", ["fork", "isolated"])
def test_a_stuck_worker_has_its_stack_or_a_warning(fresh, mode):
    sampled, warnings = run(fresh, f'command = "bash run.sh {mode}"\n{STUCK}', status=3)
    assert ("in_worker" in sampled, "may not read" in warnings) == (mode == "fork", mode == "isolated")
