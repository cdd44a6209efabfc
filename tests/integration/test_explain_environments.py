"""`fleet explain` takes existing environments, conda environments and lock files apart."""

import json
import subprocess

import pytest
from uv import find_uv_bin

from tests.rig.conda import MINOR, Channel
from tests.rig.costs import SLOW_ENGINE, causes, explain, moved, own_environment, spec_of, wheels
from tests.rig.locks import pylock
from tests.rig.wheels import make_wheel

# What the flavour of `libcore` writes into the environment.
CORE = "open(__import__('sys').prefix + '/lib/core').read()"


def names(comparison):
    return [(cause["kind"], cause["name"]) for cause in comparison["causes"]]


def files_of(folder):
    return {path: (path.lstat().st_mtime_ns, path.lstat().st_nlink) for path in folder.rglob("*")}


@pytest.mark.parametrize(
    "choice",
    ['environment = "{}"', 'python = "{}/bin/python"\ninherit = true', 'setup = ". {}/bin/activate"\ninherit = true'],
)
def test_one_package_of_two_existing_environments_is_the_cause_and_neither_changes(fleet, choice):
    a, b = own_environment(fleet, "a", "engine==1.0"), own_environment(fleet, "b", "engine==2.0", "paint==1.0")
    before = files_of(a), files_of(b)
    variants = f"[variants.a]\n{choice.format(a)}\n[variants.b]\n{choice.format(b)}\n"
    document = fleet.run(spec_of(fleet, SLOW_ENGINE, variants), "--explain")
    comparison = document["comparisons"][0]
    assert causes(comparison) == [("package", "engine", "1.0", "2.0")]
    first = comparison["explanation"]["experiments"][0]
    assert ([change["kind"] for change in first["changes"]], first["outcome"]) == (["environment"], "slow")
    assert comparison["explanation"]["fix"] == 'requirements = ["engine==1.0"]'
    assert f"uv pip install -p {b}/bin/python engine==1.0" in fleet("show", comparison["explanation"]["run"]).out
    assert (files_of(a), files_of(b)) == before


def test_a_package_of_an_existing_environment_is_moved_into_a_fresh_one(fleet):
    theirs = own_environment(fleet, "theirs", "engine==1.0", "paint==1.0")
    variants = f'[variants.a]\nenvironment = "{theirs}"\n[variants.b]\n{wheels(fleet, "engine==2.0")}'
    assert causes(explain(fleet, SLOW_ENGINE, variants)) == [("package", "engine", "1.0", "2.0")]


def test_an_edited_file_and_an_editable_package_come_along(fleet):
    fleet.write("helper/pyproject.toml", '[project]\nname = "helper"\nversion = "1"')
    fleet.write("helper/helper.py", "")
    a, b = (own_environment(fleet, name, "engine==1.0", "paint==1.0") for name in "ab")
    for venv in (a, b):
        subprocess.run(
            [find_uv_bin(), "pip", "install", "-q", "--python", venv, "-e", fleet.folder / "helper"], check=True
        )
    (edited,) = b.glob("lib/*/site-packages/engine.py")
    edited.unlink()
    edited.write_text("VERSION = '2.0'  # By hand.")
    variants = f'variants.a.environment = "{a}"\nvariants.b.environment = "{b}"\nvariants.b.env.A = 1'
    assert names(explain(fleet, f"__import__('helper') and ({SLOW_ENGINE})", variants)) == [("package", "engine")]


@pytest.mark.parametrize(("marked", "problem"), [("b", "is not as slow"), ("a", "is not as fast")])
def test_environments_whose_copies_behave_otherwise_are_the_cause_as_a_whole(fleet, marked, problem):
    """The cost depends on a file that no copy gets, so the one package that differs must not be blamed."""
    a, b = own_environment(fleet, "a", "engine==1.0"), own_environment(fleet, "b", "engine==2.0")
    (fleet.folder / marked / "mark").touch()
    is_marked = "os.path.exists(os.path.dirname(__import__('engine').__file__) + '/../../../mark')"
    cost = f"4 if {is_marked} == {marked == 'b'} else 1"
    comparison = explain(fleet, cost, f'variants.a.environment = "{a}"\nvariants.b.environment = "{b}"')
    assert causes(comparison) == [("environment", "environment", str(a), str(b))]
    assert moved(comparison["causes"][0])["package", "engine"] == ("1.0", "2.0")
    assert problem in comparison["explanation"]["answer"]
    assert comparison["explanation"]["fix"] == f'environment = "{a}"'


@pytest.fixture
def channel(fleet):
    """`engine` needs `libcore`, which comes in two flavours, each with a wrapper and a library of its own."""
    channel = Channel(fleet.folder / "channel")
    channel.add_python()
    for flavour in ("quick", "plain"):
        build = f"1_h1234567_{flavour}"
        channel.add(f"lib{flavour}", "1.0")
        channel.add(
            "libcore", "3.0", {"lib/core": flavour}, build, [f"lib{flavour}"], constrains=[f"libwrap * {build}"]
        )
        channel.add("libwrap", "3.0", {}, build, [f"libcore 3.0 {build}"])
    for version in ("1.0", "2.0"):
        source = f"def cost():\n    return {4 if version == '2.0' else 1}\n\ndef other():\n    return {version}\n"
        channel.add("engine", version, depends=["libwrap", "python"], noarch_python=True, source=source)
        for number in range(10):
            channel.add(f"harmless{number}", version, depends=["python"], noarch_python=True)
    return channel


def environment_file(fleet, name, channel, *specs):
    fleet.write(name, json.dumps({"channels": [channel.url], "dependencies": ["python", *specs]}, indent=1))
    return f'variants.{name.partition(".")[0]}.environment = "{name}"\n'


def test_one_build_of_a_library_is_the_cause_among_ten_harmless_packages(fleet, channel):
    variants = "".join(
        environment_file(fleet, name, channel, "engine=1.0", core, *(f"harmless{n}={version}" for n in range(10)))
        for name, core, version in (("a.yml", "libcore=*=*quick", 1), ("b.yml", "libcore=*=*plain", 2))
    )
    cost = f"4 if {CORE} == 'plain' else 1"
    comparison = explain(fleet, cost, variants)
    assert causes(comparison) == [
        ("package", "libcore", "3.0 (conda 1_h1234567_quick)", "3.0 (conda 1_h1234567_plain)")
    ]
    assert {name for _, name in moved(comparison["causes"][0])} == {"libwrap", "libquick", "libplain"}
    fix = comparison["explanation"]["fix"]
    assert fix == 'conda = ["libcore=*=*quick"]'
    assert fleet.run(spec_of(fleet, cost, f"{variants}variants.b.{fix}"))["comparisons"][0]["verdict"] == "same"


def test_the_search_goes_on_into_a_conda_packages_code(fleet, channel):
    variants = f'channels = ["{channel.url}"]\nvariants.a.conda = ["engine=1"]\nvariants.b.conda = ["engine=2"]'
    (cause,) = explain(fleet, "__import__('engine').cost()", variants)["causes"]
    assert (cause["name"], [each["function"] for each in cause["code"]]) == ("engine", ["cost"])


def test_the_interpreter_alone_is_the_cause(fleet, channel):
    channel.add_python("1_hdebug_cpython", {"lib/slow": ""})
    variants = f"""
        channels = ["{channel.url}"]
        variants.a.conda = ["python=*=0_cpython", "harmless0=1"]
        variants.b.conda = ["python=*=1_hdebug_cpython", "harmless0=2"]
    """
    comparison = explain(fleet, "4 if os.path.exists(__import__('sys').prefix + '/lib/slow') else 1", variants)
    assert names(comparison) == [("python", "python")]
    assert comparison["explanation"]["fix"].startswith('conda = ["python=')


@pytest.mark.parametrize("conda_is_slow", [True, False])
def test_a_conda_package_pairs_with_pips_by_its_project(fleet, channel, conda_is_slow):
    """Conda calls the project `py-motor`, and has a library that is called `motor`."""
    channel.add("motor", "9.0", {"lib/motor": ""})
    channel.add("py-motor", "1.0", depends=["motor", f"python {MINOR}.*"], project="motor", source="OF_CONDA = True")
    wheel = make_wheel(fleet.folder, "motor", "1.0", "OF_CONDA = False")
    variants = f"""
        variants.pip.wheel = "{wheel.name}"
        variants.conda = {{ channels = ["{channel.url}"], conda = ["py-motor", "harmless0"] }}
    """
    comparison = explain(fleet, f"4 if __import__('motor').OF_CONDA == {conda_is_slow} else 1", variants)
    assert causes(comparison) == [("package", "motor", "1.0", "1.0 (conda py-motor 0)")]
    if not conda_is_slow:
        fix = f'conda = ["{channel.url}::py-motor==1.0"]\n# and take motor out of `wheel`'
        assert comparison["explanation"]["fix"] == fix


def test_one_cause_among_thirty_differences_of_two_large_locks_takes_at_most_ten_experiments(fleet):
    sides = {"a": [], "b": []}
    for number in range(110):
        for name, version in (("a", "1.0"), ("b", "2.0" if number % 3 == 0 and number < 90 else "1.0")):
            sides[name].append(make_wheel(fleet.folder / "wheels", f"part{number}", version))
    for name, files in sides.items():
        fleet.write(f"pylock.{name}.toml", pylock(files))
    variants = 'variants.a.environment = "pylock.a.toml"\nvariants.b.environment = "pylock.b.toml"'
    comparison = explain(fleet, "4 if __import__('part57').VERSION == '2.0' else 1", variants)
    assert causes(comparison) == [("package", "part57", "1.0", "2.0")]
    assert len(comparison["explanation"]["experiments"]) <= 10


def test_a_conda_packages_versions_and_builds_are_bisected(fleet, channel):
    for version, number in [("1.0", 0), ("1.1", 0), ("1.1", 1), ("1.1", 2), ("1.2", 0), ("1.4", 0), ("1.5", 0)]:
        cost = 4 if (version, number) >= ("1.1", 2) else 1
        for flavour, own in (("cpu", cost), ("gpu", 9)):
            build = f"{flavour}_h1234567_{number}"
            channel.add("py-motor", version, build=build, build_number=number, project="motor", source=f"COST = {own}")
    channel.add("py-motor", "1.3", build="cpu_py27_0", depends=["python 2.7.*"], project="motor")
    rest = f'channels = ["{channel.url}"]\nconda = ["py-motor=*=cpu*"]'
    spec = fleet.write("spec.toml", spec_of(fleet, "__import__('motor').COST", rest))

    def bisected(name, good, bad):
        document = fleet("bisect", spec, "--package", name, "--good", good, "--bad", bad, "--json").json
        return document["last_good"], document["first_bad"]

    assert bisected("motor", "1.0", "1.5") == ("1.0", "1.1")
    assert bisected("py-motor", "1.0=cpu*", "1.5") == ("1.1=cpu_h1234567_1", "1.1=cpu_h1234567_2")
    refusal = fleet("bisect", spec, "--package", "motor", "--good", "1.0", "--bad", "1.3", status=2)
    assert "py-motor 1.3 has no build" in refusal.err
