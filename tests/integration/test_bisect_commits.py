"""`fleet bisect` over the commits of real repositories, and from a release to its commit."""

import pytest

from tests.rig.fleet import Fleet, stop_agents
from tests.rig.projects import Repository
from tests.rig.wheels import make_wheel, write_index

NAP = "import time\ndef nap():\n    time.sleep({} / 1000)\ndef cost():\n    return {}\n"
BENCH = "import napper\nprint('cost', napper.cost())\ndef build():\n    return napper.nap"
# The printed cost is exact, so these searches take few rounds, whatever the machine's load.
SCRIPT = "script = 'bench.py'\nmetrics.cost = 'cost (.+)'\nmeasure.profile = false\n"
PROJECT = "project = 'napper'\n"


def costing(milliseconds):
    return {"src/napper.py": NAP.format(milliseconds, milliseconds)}


def start(fleet, cost=3):
    fleet.write("bench.py", BENCH)
    repository = Repository(fleet.folder / "napper", "napper")
    return repository, repository.commit("Start", costing(cost))


def harmless(repository, name):
    return repository.commit(f"Add {name}", {f"src/{name}.py": ""})


def bisect(fleet, good, bad, *arguments, spec=SCRIPT + PROJECT, status=0):
    path = fleet.write("spec.toml", spec)
    return fleet("bisect", path, "--good", good, "--bad", bad, "--json", *arguments, status=status).json


def verdicts(document):
    return {row["version"]: row["verdict"] for leg in (document, *document["legs"]) for row in leg["versions"]}


@pytest.fixture(scope="module")
def merged(tmp_path_factory):
    """The culprit lies in a merged branch, after a change to the docs. Another commit does not build."""
    fleet = Fleet(tmp_path_factory.mktemp("merged"))
    repository, first = start(fleet)
    named = {"first": first}
    repository.git("checkout", "-b", "feature")
    named["before"] = harmless(repository, "a")
    named["docs"] = repository.commit("Explain", {"docs/index.md": "words"})
    named["culprit"] = repository.commit("Nap for longer", costing(15) | {"src/b.py": "cold = 1\n"})
    repository.git("checkout", "main")
    harmless(repository, "c")
    named["merge"] = repository.merge("feature")
    named["broken"] = repository.commit("Break the build", {"broken": ""})
    repository.commit("Mend the build", {"broken": None})
    harmless(repository, "d")
    harmless(repository, "e")
    stopped = bisect(fleet, first[:8], "main", "--budget", "1ms", spec=f"workload = 'bench.py'\n{PROJECT}")
    yield fleet, named, stopped, fleet("resume", stopped["run"], "--budget", "10m", "--json").json
    stop_agents(fleet.folder)


def test_a_commit_is_found_inside_a_merge_after_a_resume(merged):
    _, named, stopped, document = merged
    assert (stopped["status"], stopped["commit"]) == ("interrupted", None)
    assert (document["status"], document["outcome"]) == ("complete", "found")
    assert (document["last_good"], document["first_bad"]) == (named["docs"], named["culprit"])
    assert (document["commit"]["hash"], document["commit"]["subject"]) == (named["culprit"], "Nap for longer")
    assert (document["merge"]["hash"], [leg["kind"] for leg in document["legs"]]) == (named["merge"], ["merge"])


def test_it_skips_what_does_not_build_and_builds_no_change_to_the_docs(merged):
    fleet, named, _, document = merged
    assert (verdicts(document)[named["broken"]], verdicts(document)[named["docs"]]) == ("skipped", "skipped")
    logs = fleet("logs", document["run"], "--json").json["logs"]
    built = {record["variant"] for record in logs if record["source"] == "build"}
    assert named["broken"][:7] in built
    assert named["docs"][:7] not in built


def test_it_ends_with_the_subject_the_diagnosis_and_the_hot_part_of_the_diff(merged):
    fleet, named, _, document = merged
    assert "napper.py:nap" in [hotspot["name"] for hotspot in document["comparisons"][0]["hotspots"]]
    (hunk,) = document["hot_diff"]
    assert [line["text"].strip() for line in hunk["lines"] if line["hot"]] == ["time.sleep(15 / 1000)"]
    for text in (fleet("show", "last").out, fleet("report", "last", "--format", "markdown").out):
        assert "Nap for longer" in text
        assert "The hot part of the diff" in text
    assert f"to {named['culprit'][:7]}" in fleet("runs").out


def test_ends_that_do_not_differ_name_no_commit_and_are_not_built_again(merged):
    fleet, named, *_ = merged
    document = bisect(fleet, named["merge"], "HEAD")
    assert (document["outcome"], document["commit"], document["first_bad"]) == ("no gap", None, None)
    assert document["builds"] == 0


@pytest.mark.parametrize(
    ("good", "arguments", "message"),
    [
        ("mian", [], "has no commit, branch or tag `mian`"),
        ("HEAD", [], "are the same commit"),
        ("main~1", ["--repo", "nowhere"], "nowhere does not exist"),
        ("main~1", ["--repo", ""], "the value is empty"),
        ("main~1", ["--repo", "."], "is not in git"),
        ("main~1", ["--repo", "ftp://me:passw0rd@localhost/a"], "cannot build ftp://<secret:"),
        ("main~1", ["--repo", "https://me:passw0rd@localhost/a.zip"], "--repo: https://<secret:"),
        (".", ["--repo", "napper/.git"], "is the working tree, and"),
        ("main~1", ["--library", "pypi:a#b", "--repo", "napper"], "--library goes with neither"),
    ],
)
def test_bad_input_is_refused_and_leaves_no_run(merged, good, arguments, message):
    fleet = merged[0]
    before = fleet("runs", "--json").json
    assert message in bisect(fleet, good, "main", *arguments, status=2)["error"]
    assert fleet("runs", "--json").json == before


def test_each_of_two_steps_is_named_even_in_the_working_tree_of_a_hosts_repository(fleet):
    repository, first = start(fleet, 10)
    harmless(repository, "a")
    step = repository.commit("Double the cost", costing(20))
    head = harmless(repository, "b")
    repository.write(costing(60))
    document = bisect(fleet, first, ".", spec=f"{SCRIPT}project = 'host:{repository.folder}'")
    assert (document["last_good"], document["first_bad"]) == (head, "working-tree")
    assert [(each["to"], round(each["ratio"])) for each in document["steps"]] == [(step, 2), ("working-tree", 3)]
    assert "came in several steps" in document["answer"]


def test_a_merge_of_one_commit_gives_that_commit_without_building_it_and_good_may_be_the_newer(fleet):
    repository, first = start(fleet, 15)
    repository.git("checkout", "-b", "fix")
    fix = repository.commit("Nap less", costing(3))
    repository.git("checkout", "main")
    merge = repository.merge("fix")
    document = bisect(fleet, "main", first)
    assert (document["last_good"], document["first_bad"], document["builds"]) == (fix, first, 2)
    assert (document["commit"]["hash"], document["merge"]["hash"]) == (fix, merge)
    assert document["answer"].startswith(f"napper became 5.00× faster with commit {fix[:7]}")


def test_a_change_beside_a_commit_that_does_not_build_names_no_single_commit(fleet):
    repository, first = start(fleet)
    broken = repository.commit("Break the build", {"broken": ""})
    last = repository.commit("Mend it", {"broken": None} | costing(15))
    document = bisect(fleet, first, last)
    assert (document["commit"], document["steps"][0]["between"]) == (None, [broken])
    assert f"one of {broken[:7]}" in document["answer"]


def test_the_largest_step_comes_first_and_a_step_back_is_named_too(fleet):
    repository, first = start(fleet, 10)
    small, large, back = (repository.commit(f"Cost {cost}", costing(cost)) for cost in (30, 150, 50))
    document = bisect(fleet, first, back)
    assert [each["to"] for each in document["steps"]] == [small, large, back]
    assert document["commit"]["hash"] == large


def test_a_merge_that_costs_more_than_its_commit_says_so_and_so_does_a_commit_of_the_good_branch(fleet):
    repository, _ = start(fleet)
    source = "import own, other\ndef cost():\n    return 10 * own.A * own.A ** (2 * other.B)"
    first = repository.commit("Use both", {"src/napper.py": source, "src/own.py": "A = 1", "src/other.py": "B = 0"})
    repository.git("checkout", "-b", "feature")
    culprit = repository.commit("Double", {"src/own.py": "A = 2"})
    repository.git("checkout", "main")
    other = repository.commit("Prepare", {"src/other.py": "B = 1"})
    merge = repository.merge("feature")
    document = bisect(fleet, other, merge)
    assert (document["last_good"], document["first_bad"]) == (first, culprit)
    assert f"The merge {merge[:7]} as a whole made it 8.00× slower" in document["answer"]
    assert f"No profile says what is hot in the diff of {culprit[:7]}" in fleet("show", "last").out
    assert bisect(fleet, culprit, other)["answer"].endswith('("Double"), which the bad end\'s branch lacks.')


def test_every_commit_of_another_clone_is_built_with_the_specs_settings(fleet):
    repository, _ = start(fleet)
    source = "from built_with import *\ndef cost():\n    return {} * int(SETTINGS.get('checks', 1))"
    first = repository.commit("Check", {"src/napper.py": source.format(3)})
    culprit = repository.commit("Cost more", {"src/napper.py": source.format(9)})
    harmless(repository, "a")
    spec = f"{SCRIPT}{PROJECT}build.config_settings.checks = 3"
    document = bisect(fleet, first, "main", "--repo", f"git+{repository.folder.as_uri()}", spec=spec)
    assert (document["commit"]["hash"], document["builds"]) == (culprit, 3)


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """2.0 is slower by its source, and 3.0 only by its wheel. 4.0 has 3.0's commit. No wheel names a repository."""
    fleet = Fleet(tmp_path_factory.mktemp("released"))
    repository, _ = start(fleet)
    repository.git("tag", "v1.0")
    culprit = repository.commit("Nap for longer", costing(15))
    harmless(repository, "a")
    repository.git("tag", "--annotate", "--message=2.0", "napper-2.0")
    recorded = {"napper_/_version.py": f"git_revision = '{harmless(repository, 'b')}'"}
    for version, cost in (("1.0", 3), ("2.0", 15), ("3.0", 75), ("4.0", 300)):
        files = recorded if version >= "3.0" else {}
        make_wheel(fleet.folder / "index", "napper", version, NAP.format(cost, cost), files=files)
    index = f"index_url = '{write_index(fleet.folder / 'index').as_uri()}'\nextra_index_urls = []\nfind_links = []\n"
    yield fleet, SCRIPT + index, culprit
    stop_agents(fleet.folder)


def test_a_gap_between_wheels_that_their_commits_lack_is_put_down_to_the_builds(released):
    fleet, spec, _ = released
    document = bisect(fleet, "2.0", "3.0", "--package", "napper", "--repo", "napper", spec=spec)
    assert (document["first_bad"], document["commit"], document["legs"][0]["outcome"]) == ("3.0", None, "no gap")
    assert document["answer"].endswith("so the builds differ and the source does not.")


def test_two_wheels_of_one_commit_differ_by_their_builds(released):
    fleet, spec, _ = released
    document = bisect(fleet, "3.0", "4.0", "--package", "napper", "--repo", "napper", spec=spec)
    assert (document["status"], document["first_bad"], document["builds"]) == ("complete", "4.0", 0)
    assert document["answer"].endswith("so the builds differ and the source does not.")

    own = "variants.own = { project = 'napper', ref = 'main' }\nvariants.published.requirements = ['napper==3.0']"
    assert "Both wheels come from the commit" in fleet("explain", fleet.run(spec + own)["run"], "--deep").out
    for run in fleet("runs", "--json").json["runs"][:2]:
        assert "Both wheels come from the commit" in fleet("show", run["run"], "--json").out
        assert "Both wheels come from the commit" in fleet("report", run["run"], "--format", "markdown").out


def test_explain_goes_from_two_requirements_to_the_commit_and_the_function(released):
    fleet, spec, culprit = released
    run = fleet.run(f"{spec}variants.a.requirements = ['napper==1.0']\nvariants.b.requirements = ['napper==2.0']")[
        "run"
    ]
    assert "has no package `naper`" in fleet("explain", run, "--deep", "--repo", "naper=napper", status=2).err
    url = f"git+{(fleet.folder / 'napper').as_uri()}"
    document = fleet("explain", run, "--deep", "--repo", f"napper={url}", "--json").json
    (cause,) = document["comparisons"][0]["causes"]
    assert (cause["first_bad"], cause["commit"]["hash"]) == ("2.0", culprit)
    assert [each["function"] for each in cause["code"]] == ["cost"]
    assert f'commit {culprit[:7]} ("Nap for longer")' in fleet("show", run).out

    fleet("export", run, "-o", "deep.fleet")
    other = Fleet(fleet.folder, fleet.folder / "other")
    other("import", "deep.fleet")
    assert other("show", run, "--json").json["comparisons"][0]["causes"][0]["commit"]["hash"] == culprit
