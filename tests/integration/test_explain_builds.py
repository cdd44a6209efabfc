"""`fleet explain` between builds. The project's cost is whatever its source and its build's settings make it."""

import pytest

from tests.rig.projects import Repository

SOURCE = "from built_with import *\nCOST = {} * (3 if '-O0' in FLAGS else 1) * int(SETTINGS.get('checks', 1))\n"
SPEC = "script = 'bench.py'\nmetrics.cost = 'cost (.+)'\nmeasure.profile = false\nproject = 'lib'\n"


@pytest.fixture
def repository(fleet):
    fleet.write("bench.py", "import lib\nprint('cost', lib.COST)")
    repository = Repository(fleet.folder / "lib", "lib")
    repository.commit("Start", {"src/lib.py": SOURCE.format(10)})
    return repository


def test_one_flag_is_proved_among_other_flags_a_setting_and_uncommitted_changes(fleet, repository):
    repository.write({"src/other.py": "first = 1"})
    run = fleet.run(
        f"""{SPEC}
        variants.fast = {{ ref = "main", build.env.CFLAGS = "-O2 -g -Wall" }}
        variants.slow.build = {{ env.CFLAGS = "-O0 -g -pipe", config_settings.colour = "red" }}
        """
    )["run"]
    # Experiments must still build the working tree as the run saw it.
    repository.write({"src/other.py": "second = 2", "src/lib.py": SOURCE.format(1000)})
    comparison = fleet("explain", run, "--json").json["comparisons"][0]
    (cause,) = comparison["causes"]
    assert [cause[key] for key in ("kind", "name", "from", "to")] == ["build", "-O in build.env.CFLAGS", "-O2", "-O0"]
    assert "because it is built with -O0 and not -O2 in CFLAGS" in comparison["explanation"]["answer"]
    assert comparison["explanation"]["fix"] == 'build.env.CFLAGS = "-O2 -g -Wall"'
    assert "skipped" not in [each["outcome"] for each in comparison["explanation"]["experiments"]]


def test_between_two_commits_the_source_is_the_cause_and_deep_names_the_commit(fleet, repository):
    repository.git("tag", "before")
    culprit = repository.commit("Cost more", {"src/lib.py": SOURCE.format(40)})
    repository.commit("Add a module", {"src/other.py": ""})
    variants = "variants.fast.ref = 'before'\nvariants.slow = { ref = 'main', build.config_settings.colour = 'red' }"
    comparison = fleet("explain", fleet.run(SPEC + variants)["run"], "--deep", "--json").json["comparisons"][0]
    (cause,) = comparison["causes"]
    assert (cause["kind"], cause["name"], cause["first_bad"], cause["commit"]["hash"]) == (
        "package",
        "lib",
        None,
        culprit,
    )
    assert comparison["explanation"]["fix"] == 'ref = "before"'
