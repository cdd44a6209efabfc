"""Specs whose cost is an expression, for the tests of `fleet explain`.

A workload sleeps for its cost, so that its time holds on a busy machine. A script only prints it, which is quicker.
"""

import json
import subprocess
import sys

from uv import find_uv_bin

from tests.rig.wheels import make_wheel

# `cost` is an expression for the milliseconds that a call takes.
BENCH = """
import os, sys, time

def version(name):
    names = (entry[: -len(".dist-info")] for folder in sys.path[-1:] for entry in os.listdir(folder))
    return next((found.partition("-")[2] for found in names if found.startswith(name + "-")), None)

def evaluate(cost, **params):
    return eval(cost, {"env": os.environ.get, "version": version, "os": os, **params})

def build(cost, **params):
    seconds = evaluate(cost, **params) / 1000
    return lambda: time.sleep(seconds)

if __name__ == "__main__":
    print("cost", evaluate(sys.argv[1]))
"""


def spec_of(fleet, cost, rest, sleeps=False):
    fleet.write("bench.py", BENCH)
    workload = f'workload = "bench.py"\nparams.cost = {json.dumps(cost)}'
    script = f"script = 'bench.py'\nargs = [{json.dumps(cost)}]\nmetrics.cost = '^cost (.+)'"
    return f"{workload if sleeps else script}\nmeasure.profile = false\n{rest}"


def explain(fleet, cost, rest, **options):
    """The first comparison."""
    return fleet.run(spec_of(fleet, cost, rest, **options), "--explain")["comparisons"][0]


def causes(comparison):
    return sorted((cause["kind"], cause["name"], cause["from"], cause["to"]) for cause in comparison["causes"])


def wheels(fleet, *specs, **options):
    made = (make_wheel(fleet.folder, *spec.split("=="), **options).name for spec in specs)
    return f"wheel = {json.dumps(list(made))}"


def own_environment(fleet, name, *packages):
    """A venv of the user's own."""
    venv, made = fleet.folder / name, [make_wheel(fleet.folder / "built", *each.split("==")) for each in packages]
    subprocess.run([find_uv_bin(), "venv", "-q", "--python", sys.executable, venv], check=True)
    subprocess.run([find_uv_bin(), "pip", "install", "-q", "--no-cache", "--python", venv, *made], check=True)
    return venv


def moved(cause):
    return {(each["kind"], each["name"]): (each["from"], each["to"]) for each in cause["moved"]}


SLOW_ENGINE = "4 if __import__('engine').VERSION == '2.0' else 1"
