"""`fleet explain` and `fleet bisect` of a suite. `napper.nap` is slowed by release 1.2, and `napper.count` by 1.3."""

import shlex

import pytest

from fleet_coordinator.home import Home
from fleet_coordinator.spec.load import DEFAULT_TIMEOUT_SECONDS
from fleet_coordinator.store.store import open_store
from tests.rig.fleet import Fleet, stop_agents
from tests.rig.projects import Repository
from tests.rig.wheels import make_wheel

NAPPER = """import time
def nap():
    time.sleep({nap} / 1000)
def count():
    return {count}
def waste():
    return {waste}
"""
SUITE = """
import napper
def time_nap(): napper.nap()
class Counts:
    params = [1, 10]
    def setup(self, more):
        if napper.VERSION == "1.1":
            raise NotImplementedError
    def track_count(self, more): return napper.count() + more
def track_waste(): return napper.waste()
def track_steady(): return 7
"""
SPEC = "suite = 'benchmarks'\nfind_links = ['wheels']\nmeasure.profile = false\n"
VARIANTS = "variants.old.requirements = ['napper==1.0']\nvariants.new.requirements = ['napper==1.3']\n"
NAP = "a.time_nap"
LEADER, MEMBER = "a.Counts.track_count(1)", "a.Counts.track_count(10)"


def write_suite(fleet, text, folder="benchmarks"):
    fleet.write(f"{folder}/__init__.py", "")
    fleet.write(f"{folder}/a.py", text)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    fleet = Fleet(tmp_path_factory.mktemp("suite"))
    for minor in range(4):
        costs = {"nap": 2 if minor < 2 else 30, "count": 10 if minor < 3 else 50, "waste": 9 if minor < 3 else 3}
        make_wheel(fleet.folder / "wheels", "napper", f"1.{minor}", NAPPER.format(**costs))
    write_suite(fleet, SUITE)
    yield fleet
    stop_agents(fleet.folder)


@pytest.fixture(scope="module")
def measured(project):
    return project.run(SPEC + VARIANTS)["run"]


def by_benchmark(document):
    return {each["benchmark"]: each for each in document["comparisons"] if each["primary"]}


def bisect(fleet, *arguments, status=0, spec=SPEC, ends=("1.0", "1.3")):
    path, ends = fleet.write("bisect.toml", spec), ("--good", ends[0], "--bad", ends[1])
    return fleet("bisect", path, "--package", "napper", *ends, *arguments, status=status)


def test_explain_takes_each_group_of_regressions_once_and_resumes(project, measured):
    stopped = project("explain", measured, "--budget", "1ms", "--json")
    assert stopped.json["status"] == "interrupted"
    assert f"fleet explain {measured} --select a.track_waste" in stopped.err
    document = project("resume", stopped.json["run"], "--budget", "10m", "--json").json
    gaps = by_benchmark(document)
    assert {name for name, gap in gaps.items() if gap["explanation"]} == {NAP, LEADER}
    for name, function, others in ((NAP, "nap", []), (LEADER, "count", [MEMBER])):
        (cause,) = gaps[name]["causes"]
        assert (cause["name"], [each["function"] for each in cause["code"]]) == ("napper", [function])
        assert gaps[name]["explanation"]["stands_for"] == others
    assert (gaps[MEMBER]["causes"], gaps[MEMBER]["represented_by"]) == ([], LEADER)
    text = " ".join(project("show", document["run"]).out.split())
    assert f"It stands for {MEMBER}, which shares its function but was not put to experiment." in text
    assert text.index(NAP) < text.index(LEADER)


def test_a_selected_improvement_is_explained_down_to_its_release(project, measured):
    # The status is 3 because the wheels name no repository in which to go on.
    gaps = by_benchmark(project("explain", measured, "--select", "track_waste", "--deep", "--json", status=3).json)
    assert [name for name, gap in gaps.items() if gap["explanation"]] == ["a.track_waste"]
    assert "old has 3.00× the figure of new" in gaps["a.track_waste"]["explanation"]["answer"]
    assert gaps["a.track_waste"]["causes"][0]["first_bad"] == "1.2"


def test_explain_says_why_a_selection_gives_it_nothing(project, measured):
    assert "a.track_waste" in project("explain", measured, "--select", "track_wsate", status=2).err
    assert "no selected benchmark shows a gap" in project("explain", measured, "--select", "track_steady").err


def test_another_suite_is_a_cause_of_gaps_in_memory(project):
    text = "def mem_list(): return [0] * {0}000\ndef peakmem_text(): b'x' * {0}0_000_000\n"
    write_suite(project, text.format(1), "small")
    write_suite(project, text.format(9), "large")
    spec = "measure.profile = false\nvariants.a.suite = 'small'\nvariants.b = {suite = 'large', env.IDLE = '1'}"
    gaps = by_benchmark(project.run(spec, "--explain"))
    assert {name: [cause["kind"] for cause in gap["causes"]] for name, gap in gaps.items()} == {
        "a.mem_list": ["suite"],
        "a.peakmem_text": ["suite"],
    }


def test_a_gap_between_hosts_is_explained_once_it_is_measured_in_full(fresh, start_sshd):
    fresh.ssh_config.write_text(start_sshd().entry("other"))
    write_suite(fresh, "import os\ndef track_a(n): return int(os.environ['N'])\ntrack_a.params = [1, 2, 3, 4]", "own")
    spec = "suite = 'own'\nhosts = ['local', 'other']\nmeasure.profile = false\nenv.N = '1'\nhost.other.env.N = '5'"
    advice = fresh("explain", fresh.run(spec)["run"]).err
    assert "only swept" in advice
    command = shlex.split(advice.split("`")[1])
    (gap,) = fresh(*command[1:], "--explain", "--json").json["comparisons"]
    assert [cause["name"] for cause in gap["causes"]] == ["N"]


def test_bisect_takes_each_group_of_regressions_once_and_resumes(project):
    stopped = bisect(project, "--budget", "1ms", "--json", spec=f"{SPEC}pool = ['local']").json
    assert [each["outcome"] for each in stopped["bisections"]] == ["unfinished", "unfinished"]
    text = " ".join(project("resume", stopped["run"], "--budget", "10m").out.split())
    naps, counts = project("show", stopped["run"], "--json").json["bisections"]
    assert (naps["benchmark"], naps["stands_for"], naps["first_bad"]) == (NAP, [], "1.2")
    assert (counts["benchmark"], counts["stands_for"], counts["first_bad"]) == (LEADER, [MEMBER], "1.3")
    assert [each["verdict"] for each in counts["versions"]] == ["good", "skipped", "good", "bad"]
    assert f"{LEADER}: napper 1.3 is 4.64× larger than 1.2. It stands for {MEMBER}" in text
    for form in ("markdown", "html"):
        page = project("report", stopped["run"], "--format", form, "-o", "-").out
        assert "napper 1.3 is 4.64× larger than 1.2" in page
        assert "skipped" in page.rpartition("Bisections")[2]


def test_a_single_benchmark_is_bisected_without_a_survey(project):
    before = len(project("runs", "--json").json["runs"])
    ended = bisect(project, "--select", "track_waste", "--json")
    document = ended.json
    assert "1.3 against 1.0 in a.track_waste: 3.00× smaller" in ended.err
    assert (document["benchmark"], document["first_bad"]) == ("a.track_waste", "1.3")
    assert len(project("runs", "--json").json["runs"]) == before + 1


@pytest.mark.parametrize("selected", [["--select", "track_count"], []], ids=["alone", "after a survey"])
def test_a_bisections_trials_have_their_benchmarks_timeout(project, selected):
    text = "import napper\ndef track_count(): return napper.count()\ntrack_count.timeout = 700\ndef track_b(): return 1"
    write_suite(project, text, "patient")
    document = bisect(project, *selected, "--json", spec=SPEC.replace("benchmarks", "patient")).json
    with open_store(Home(project.home)) as store:
        plans = store.load(document["run"] if selected else document["bisections"][0]["run"]).plans
    assert all(700 <= each.plan.measure.timeout_seconds < DEFAULT_TIMEOUT_SECONDS for each in plans)


def test_bisect_refuses_what_selects_nothing(project):
    assert "the nearest are a.track_waste" in bisect(project, "--select", "track_wsate", status=2).err
    assert "no selected benchmark measures `setup`" in bisect(project, "--metric", "setup", status=2).err
    assert "`select` is for a `suite`" in bisect(project, "--select", "a", spec="command = 'true'", status=2).err


def test_ends_without_a_regression_are_not_bisected(project):
    text = " ".join(bisect(project, "--select", "track_waste", "--select", "track_steady").out.split())
    assert "nothing to bisect. To follow those that are faster, exchange --good and --bad." in text


def test_groups_find_their_own_commits_and_share_builds(project):
    repository = Repository(project.folder / "napper", "napper")
    hashes = [
        repository.commit(f"Step {count} {waste}", {"src/napper.py": NAPPER.format(nap=1, count=count, waste=waste)})
        for count, waste in ((1, 1), (5, 1), (5, 3))
    ]
    text = "import napper\ndef track_count(): return napper.count()\ndef track_waste(): return napper.waste()\n"
    write_suite(project, text, "napper/benchmarks")
    path = project.write("commits.toml", "suite = 'napper/benchmarks'\nproject = 'napper'\nmeasure.profile = false")
    document = project("bisect", path, "--good", hashes[0], "--bad", "main", "--json").json
    found = {each["benchmark"]: each["commit"]["hash"] for each in document["bisections"]}
    assert found == {"a.track_count": hashes[1], "a.track_waste": hashes[2]}
    builds = [project("show", each["run"], "--json").json["builds"] for each in document["bisections"]]
    assert (document["builds"], builds) == (2, [1, 0])

    repository.git("checkout", hashes[2])
    project("run", path, "--select", "track_count")
    write_suite(project, f"{text}# Edited.\n", "napper/benchmarks")
    assert project("run", path, "--select", "track_count", "--json").json["builds"] == 0
