"""`fleet history` over real runs. The program prints its cost, so the steps hold whatever the machine's load."""

import shlex
import zipfile

import pytest

from tests.rig.fleet import Fleet, stop_agents
from tests.rig.projects import Repository
from tests.rig.wheels import make_wheel, write_index

SPEC = """
name = "nightly"
script = "bench.py"
metrics.cost = "cost (.+)"
measure = { profile = false, rounds = 2 }
"""
BENCH = "import napper\nprint('cost', napper.COST)"


def only_step(fleet):
    (cell,) = fleet("history", "nightly", "--json").json["cells"]
    (step,) = cell["steps"]
    return step


def follow(fleet, step):
    return fleet(*shlex.split(step["command"])[1:], "--json").json


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    """Four runs of a project whose repository also holds the spec. Two commits lie between the second and third."""
    fleet = Fleet(tmp_path_factory.mktemp("nights"))
    repository = fleet.repository = Repository(fleet.folder / "my napper", "napper")
    fleet.spec = repository.folder / "spec.toml"
    repository.commit("Start", {"spec.toml": SPEC + "project = '.'", "bench.py": BENCH, "src/napper.py": "COST = 3"})
    fleet.runs = [fleet("run", fleet.spec, "--json").json for _ in range(2)]
    fleet.culprit = repository.commit("Cost more", {"src/napper.py": "COST = 6"})
    fleet.head = repository.commit("Add a secret plan", {"src/plan.py": ""})
    fleet.runs += [fleet("run", fleet.spec, "--json").json for _ in range(2)]
    yield fleet
    stop_agents(fleet.folder)


def test_a_step_names_its_commits_and_its_command_finds_the_culprit(nights):
    step = only_step(nights)
    assert (step["before"], step["after"]) == (nights.runs[1]["run"], nights.runs[2]["run"])
    assert step["ratio"] == pytest.approx(2)
    assert (step["changes"][0]["kind"], step["changes"][0]["candidate"]) == ("commit", nights.head[:7])
    assert step["command"] in nights("history", "nightly").out
    assert follow(nights, step)["first_bad"] == nights.culprit
    assert only_step(nights) == step


def test_a_run_records_the_commit_of_its_spec(nights):
    assert (nights.runs[-1]["spec_commit"]["hash"], nights.runs[-1]["spec_modified"]) == (nights.head, False)
    repository = Repository(nights.folder / "other")
    repository.write({"spec.toml": "name = 'other'\ncommand = 'true'\nmeasure = { profile = false, rounds = 1 }\n"})
    assert nights("run", "other/spec.toml", "--json").json["spec_commit"] is None
    head = repository.commit("A private subject", {"notes": ""})
    repository.write({"notes": "changed"})
    run = nights("run", "other/spec.toml", "--json").json
    assert (run["spec_commit"]["hash"], run["spec_modified"]) == (head, True)
    assert f"{head[:7]} (modified)" in nights("history", "other").out
    nights("export", run["run"], "--anonymous", "-o", "run.fleet")
    with zipfile.ZipFile(nights.folder / "run.fleet") as archive:
        contents = b"".join(map(archive.read, archive.namelist()))
    assert b"private subject" not in contents
    assert head.encode() not in contents


def test_the_page_is_written_and_bad_options_are_refused(nights):
    assert nights("history", "nightly", "-o", "page.html").out.strip() == "page.html: 1 step in 1 of 1 cell"
    assert (nights.folder / "page.html").read_text() == nights("history", "nightly", "-o", "-").out
    assert "cannot write" in nights("history", "nightly", "-o", "absent/page.html", status=2).err
    assert "those runs have none" in nights("history", "nightly", "--select", "a*", status=2).err
    assert "have no host `far`" in nights("history", "nightly", "--host", "far", status=2).err


def test_an_improving_release_is_bisected_or_compared_if_the_spec_is_gone(fleet, web):
    spec = f'{SPEC}index_url = "{web.url}"\nextra_index_urls = []\nfind_links = []\nrequirements = ["napper"]'
    fleet.write("bench.py", BENCH)
    for releases in ({"1.0": 6}, {"1.1": 3, "1.2": 3}):
        for version, cost in releases.items():
            make_wheel(web.folder, "napper", version, f"COST = {cost}")
        write_index(web.folder)
        for _ in range(2):
            fleet.run(spec, "--set", "env.NIGHTLY=1")
    found = follow(fleet, only_step(fleet))
    assert (found["last_good"], found["first_bad"]) == ("1.1", "1.0")
    (fleet.folder / "spec.toml").unlink()
    assert follow(fleet, only_step(fleet))["comparisons"][0]["ratio"] == pytest.approx(0.5)


def test_a_suites_step_is_that_of_one_benchmark(fleet):
    suite = "import os\ndef track_cost(name):\n    return int(os.environ['COST']) if name == 'a b' else 3\n"
    fleet.write("benchmarks/__init__.py", "")
    fleet.write("benchmarks/costs.py", suite + "track_cost.params = ['a b', 'c', 'd']")
    for cost in (3, 3, 6, 6):
        variants = f"variants.base.env.COST = '3'\nvariants.own.env.COST = '{cost}'"
        fleet.run(f"name = 'nightly-suite'\nsuite = 'benchmarks'\nmeasure.profile = false\n{variants}")
    cells = fleet("history", "nightly-suite", "--json").json["cells"]
    ((name, step),) = ((cell["benchmark"], step) for cell in cells for step in cell["steps"])
    assert (len(cells), name, step["paired"]) == (6, "costs.track_cost('a b')", True)
    assert [change["name"] for change in step["changes"]] == ["COST"]
    assert [each["ratio"] for each in follow(fleet, step)["comparisons"]] == [pytest.approx(2)]
    assert "█" not in fleet("history", "nightly-suite").out
    assert "█" in fleet("history", "nightly-suite", "--select", name).out
    assert "the nearest are" in fleet("history", "nightly-suite", "--select", "track_cots", status=2).err
