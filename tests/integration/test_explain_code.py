"""`fleet explain` inside a package, with real wheels in which 500 functions have changed."""

import pytest

from tests.rig.fleet import Fleet, stop_agents
from tests.rig.wheels import make_wheel

MODULES, FUNCTIONS = 5, 100
MAIN = f"""
from steps import {", ".join(f"part{number}" for number in range(MODULES))}
PARTS = {", ".join(f"part{number}" for number in range(MODULES))}
def work():
    return sum(getattr(part, f"step{{n}}")(1) for part in PARTS for n in range({FUNCTIONS}))
"""
HOT = {
    "1.0": "def step61(x):\n    return x",
    "2.0": "def step61(x):\n    password = 'hunter2-hunter2'\n    time.sleep(0.008)\n    return x",
}
# The time is spent in code that did not change. The function that lost the cache is called once, at import.
LOAD = """
@remember
def load():
    global COST
    COST += 1
    return 1
def step61(x):
    return load()
"""
COLD = {
    "1.0": f"import functools\ndef remember(function):\n    return functools.lru_cache(None)(function)\n{LOAD}",
    "2.0": f"def remember(function):\n    return function\n{LOAD}",
}


def spec_of(fleet, measured, guilty):
    for version, body in (("1.0", "x + 0"), ("2.0", "0 + x")):
        steps = "".join(f"def step{number}(x):\n    return {body}\n" for number in range(FUNCTIONS))
        files = {f"steps/part{number}.py": f"import time\nCOST = 0\n{steps}" for number in range(MODULES)}
        files["steps/part3.py"] = files["steps/part3.py"].replace(f"def step61(x):\n    return {body}", guilty[version])
        make_wheel(fleet.folder, "engine", version, MAIN, files={"steps/__init__.py": "", **files})
    wheels = (f"variants.{name}.wheel = 'engine-{v}-py3-none-any.whl'" for name, v in (("old", 1.0), ("new", 2.0)))
    return "\n".join([measured, *wheels])


def code_of(document):
    (cause,) = document["comparisons"][0]["causes"]
    return cause["code"], cause["code_search"]


@pytest.fixture(scope="module")
def hot(tmp_path_factory):
    fleet = Fleet(tmp_path_factory.mktemp("hot"))
    fleet.write("bench.py", "import engine, time\ndef build():\n    return lambda: time.sleep(0.002) or engine.work()")
    yield fleet, fleet.run(spec_of(fleet, "workload = 'bench.py'", HOT), "--explain")
    stop_agents(fleet.folder)


def test_a_function_on_the_hot_stack_is_proved_at_once(hot):
    (code,), search = code_of(hot[1])
    assert (code["file"], code["function"], search["outcome"]) == ("steps/part3.py", "step61", "found")
    assert "+    time.sleep(0.008)" in code["diff"].splitlines()
    assert code["recovered"] > 0.7
    assert len(search["experiments"]) <= 2


def test_the_diff_is_masked_and_travels_without_the_wheels(hot, tmp_path):
    fleet, document = hot
    assert "password = '<secret:" in code_of(document)[0][0]["diff"]
    assert b"hunter2" not in (fleet.home / "fleet.sqlite").read_bytes()
    notes = fleet("export", document["run"], "--anonymous", "-o", tmp_path / "run.fleet", "--json").json["notes"]
    assert "the archive quotes hot or changed functions from engine" in notes
    other = Fleet(tmp_path / "other")
    other("import", tmp_path / "run.fleet")
    (code,), search = code_of(other("show", document["explains"], "--json").json)
    assert (code["function"], search) == ("step61", code_of(document)[1])
    text = other("show", document["run"]).out
    assert "Inside engine, undoing the change to step61 recovers" in text
    assert "+     time.sleep(0.008)" in text


def test_a_lost_cache_off_the_stack_is_found_without_a_profile_and_across_a_resume(fleet):
    fleet.write("bench.py", "import engine\nfor _ in range(5):\n    engine.work()\nprint('cost', engine.part3.COST)")
    run = fleet.run(spec_of(fleet, "script = 'bench.py'\nmetrics.cost = 'cost (.+)'\nmeasure.profile = false", COLD))
    stopped = fleet("explain", run["run"], "--budget", "1s", "--json").json
    assert stopped["status"] == "interrupted"
    resumed = fleet("resume", stopped["run"], "--budget", "10m", "--json").json
    (code,), search = code_of(resumed)
    assert (resumed["status"], code["file"], code["function"]) == ("complete", "steps/part3.py", "remember")
    assert len(search["experiments"]) <= 12
