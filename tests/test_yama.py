"""The real py-spy under Yama's default, which a stand-in enforces."""

import pytest

from tests.rig.fleet import cell, hotspots, warnings_of
from tests.rig.kernel_rules import Yama

JOB = """
import multiprocessing, os, subprocess, sys, time

def added():
    time.sleep(float(os.environ["NAP"]))

def build():
    pool = multiprocessing.get_context("spawn").Pool(1)
    return lambda: pool.apply(added)

if __name__ == "__main__":
    if sys.argv[1:] == ["fork"]:
        worker = multiprocessing.get_context("fork").Process(target=added)
        worker.start()
        worker.join()
    elif sys.argv[1:] == ["isolated"]:
        subprocess.run([sys.executable, "-I", __file__, "lingering"])
    elif sys.argv[1:] == ["lingering"]:
        added()
        # py-spy takes a while to give up, and only the sampled trial need wait for that.
        time.sleep(2 if os.environ["FLEET_SAMPLER"].endswith("now") else 0)
    else:
        added()
"""


def run(fleet, what, nap, rest="measure.rounds = 8", status=0):
    fleet.write("job.py", JOB)
    fleet.write("run.sh", 'python job.py "$@"\necho done\n')
    spec = f'{what}\nfiles = ["job.py", "run.sh"]\nvariants.a.env.NAP = 0.005\nvariants.b.env.NAP = {nap}\n{rest}'
    return Yama()(lambda: fleet.run(spec, status=status))


@pytest.mark.parametrize(
    ("what", "nap"), [('command = "bash run.sh fork"', 0.4), ('workload = "job.py"', 0.05)], ids=["shell", "workload"]
)
def test_python_under_a_shell_and_its_workers_have_stacks(fresh, what, nap):
    document = run(fresh, what, nap)
    assert hotspots(document["comparisons"][0], "python")[0]["name"] == "job.py:added"
    assert "may not read" not in warnings_of(document, "missing-evidence")


def test_a_process_that_cannot_let_the_sampler_in_is_named(fresh):
    document = run(fresh, 'command = "python job.py isolated"', 0.2)
    warnings = warnings_of(document, "missing-evidence")
    assert "some Python stacks are missing, since py-spy may not read 1 of its processes (python job.py;" in warnings


@pytest.mark.parametrize("mode", ["fork", "isolated"])
def test_a_stuck_worker_has_its_stack_or_a_warning(fresh, mode):
    rest = 'measure = { rounds = 1, profile = false, timeout = "2s" }'
    document = run(fresh, f'command = "bash run.sh {mode}"', 600, rest, status=3)
    has_stack = "job.py:added" in [each["stack"][-1] for each in cell(document, "b")["stuck"]]
    is_warned = "py-spy may not read" in warnings_of(document, "missing-evidence")
    assert (has_stack, is_warned) == (mode == "fork", mode == "isolated")
