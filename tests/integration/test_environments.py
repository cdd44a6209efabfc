"""Variants from `conda` and from environment files, with real channels and indexes on loopback."""

import hashlib
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.rig.conda import SUBDIR, Channel
from tests.rig.costs import own_environment
from tests.rig.fleet import Fleet, cell, stop_agents, warning_kinds, warnings_of
from tests.rig.locks import pylock
from tests.rig.wheels import make_wheel, write_index
from tests.rig.workloads import ONE_ROUND, SAY, said

TOKEN = "tk-9f8e7d6c-5b4a-3f2e-1d0c-b9a8f7e6d5c4"
PYTHON = platform.python_version()


def fill(channel):
    channel.add_python()
    for version in ("1.0", "2.0"):
        channel.add("libbase", version, build="h1234567_0")
        channel.add("engine", version, depends=["libbase", "python"], noarch_python=True)
    channel.add("strict", "1.0", depends=["libbase <2"])
    channel.add("activated", "1.0", {"etc/conda/activate.d/set.sh": 'export MODE="tuned"'})
    return channel


@pytest.fixture
def channel(fleet):
    return fill(Channel(fleet.folder / "channel"))


def run(fleet, settings, expression="1", **options):
    fleet.write("bench.py", SAY)
    return fleet.run(
        f'workload = "bench.py"\nparams.expression = """{expression}"""\n{settings}\n{ONE_ROUND}', **options
    )


def failure(fleet, settings, **options):
    return cell(run(fleet, settings, status=3, **options))["error"]


def index_of(web):
    return f'index_url = "{web.url}"\nextra_index_urls = []\nfind_links = []\n'


def test_an_environment_file_gives_conda_and_pip_packages_variables_and_activation(fleet, channel, web):
    make_wheel(web.folder, "paint", "1.0", requires=["engine", "brush"])
    make_wheel(web.folder, "brush", "1.0")
    write_index(web.folder)
    text = f"""
        channels: [{channel.url}]
        dependencies:
          - engine=1.0
          - activated
          - pip: [paint]
        variables: {{COLOUR: red}}
        prefix: /home/someone/envs/theirs
    """
    fleet.write("environment.yml", text)
    seen = "[__import__('engine').VERSION, __import__('brush').VERSION, os.environ['MODE'], os.environ['COLOUR']]"
    document = run(fleet, f'environment = "environment.yml"\n{index_of(web)}', seen)
    assert said(fleet, document["run"]) == [["1.0", "1.0", "tuned", "red"]]
    expected = {"activated": "1.0", "brush": "1.0", "engine": "1.0", "libbase": "2.0", "paint": "1.0", "python": PYTHON}
    assert cell(document)["packages"] == expected
    assert {each["name"]: each["build"] for each in cell(document)["conda"]}["libbase"] == "h1234567_0"


def test_a_wheel_goes_on_top_and_layers_merge_by_package(fleet, channel):
    wheel = make_wheel(fleet.folder, "engine", "3.0")
    settings = 'channels = ["./channel"]\nconda = ["engine", "libbase=2"]\n[variants.default]\nconda = ["libbase=1"]\n'
    document = run(fleet, f'{settings}wheel = "{wheel.name}"', "__import__('engine').VERSION")
    assert said(fleet, document["run"]) == ["3.0"]
    assert cell(document)["packages"] == {"engine": "3.0", "libbase": "1.0", "python": PYTHON}


def test_the_baselines_versions_are_held_unless_it_asks_for_them_itself(fleet, channel):
    variants = """
        variants.old.conda = ["engine=1", "strict"]
        variants.new.conda = ["engine"]
        variants.own.conda = ["engine=1", "libbase>=2"]
    """
    document = run(fleet, f'channels = ["{channel.url}"]\n{variants}')
    found = {
        name: [cell(document, name)["packages"][each] for each in ("engine", "libbase")] for name in ("new", "own")
    }
    assert found == {"new": ["2.0", "1.0"], "own": ["1.0", "2.0"]}
    assert "different-packages" not in warning_kinds(document)


def test_a_conflict_is_shown_and_a_missing_package_names_its_line(fleet, channel):
    error = failure(fleet, f'channels = ["{channel.url}"]\nconda = ["strict", "libbase=2"]')
    assert "cannot be solved" in error
    assert "libbase <2" in error
    assert "libbase is asked for as `libbase=2`" in error
    for spec, message in (("engine=7", "the newest versions are 2.0, 1.0"), ("engin", "no package `engin`")):
        fleet.write("theirs.yml", f"channels: [{channel.url}]\ndependencies:\n  - python\n  - {spec}\n")
        error = failure(fleet, 'environment = "theirs.yml"')
        assert "theirs.yml, line 4" in error
        assert message in error


def test_another_platforms_export_gets_the_same_versions_and_flavours_and_says_so(fleet, channel):
    for flavour in ("quick", "plain"):
        channel.add("libcore", "3.0", build=f"5_h1234567_{flavour}", build_number=int(flavour == "quick"))
    lines = [
        f"python={PYTHON}=habcdef0_0_cpython",
        "engine=1.0=0",
        "libcore=3.0=5_habcdef0_plain",
        "libcxx=16=habcdef0_0",
    ]
    fleet.write("mac.txt", "\n".join(["# platform: osx-arm64", *lines]))
    document = run(fleet, f'environment = "mac.txt"\nchannels = ["{channel.url}"]')
    builds = {each["name"]: (each["version"], each["build"]) for each in cell(document)["conda"]}
    assert (builds["engine"][0], builds["libcore"]) == ("1.0", ("3.0", "5_h1234567_plain"))
    assert "mac.txt, line 5: libcxx 16 is left out" in warnings_of(document, "not-reproduced")


def test_an_explicit_list_is_installed_without_an_index_and_its_hashes_are_checked(fleet, web):
    archives = [fill(Channel(web.folder)).add("lonely", "1.0", depends=["absent"]), *web.folder.glob("*/python-*")]
    lines = [f"{web.url}/{SUBDIR}/{each.name}#{hashlib.md5(each.read_bytes()).hexdigest()}" for each in archives]
    fleet.write("explicit.txt", "\n".join(["@EXPLICIT", *lines]))
    assert cell(run(fleet, 'environment = "explicit.txt"'))["packages"] == {"lonely": "1.0", "python": PYTHON}
    assert sorted(web.requests) == sorted(f"/{SUBDIR}/{each.name}" for each in archives)
    fleet.write("explicit.txt", "\n".join(["@EXPLICIT", lines[0][:-32] + "0" * 32, lines[1]]))
    assert "wrong hash: lonely-1.0-0.conda" in failure(fleet, 'environment = "explicit.txt"')


def test_a_venvs_own_build_is_not_left_under_another_python_or_replaced_from_an_index(fleet, channel):
    channel.add_python("0_cp{}{}t".format(*sys.version_info))
    venv = own_environment(fleet, "venv", "paint==1.0")
    (record,) = venv.glob("lib/*/site-packages/paint-*/RECORD")
    (record.parents[1] / "_paint.cpython-3.so").touch()
    record.write_text(record.read_text() + "_paint.cpython-3.so,,\n")
    error = failure(fleet, f'environment = "venv"\nchannels = ["{channel.url}"]\nconda = ["python=*=*t"]')
    assert "paint was compiled for another Python" in error


@pytest.mark.skipif(not os.path.exists("/usr/bin/python3"), reason="needs a second interpreter")
def test_a_rerun_of_a_changed_venv_keeps_its_interpreter(fleet, channel):
    subprocess.run([find_uv_bin(), "venv", "-q", "--python", "/usr/bin/python3", fleet.folder / "venv"], check=True)
    channel.add("python", subprocess.getoutput("/usr/bin/python3 -V").split()[1], build="system")
    first = run(fleet, f'environment = "venv"\nchannels = ["{channel.url}"]\nconda = ["libbase"]')
    assert cell(fleet("rerun", first["run"], "--json").json)["python"] == cell(first)["python"]


def files_with_token(fleet):
    stored = [*fleet.home.glob("*.sqlite"), *filter(Path.is_file, fleet.home.glob("cache/**/*"))]
    return [path for path in stored if TOKEN.encode() in path.read_bytes()]


def test_a_token_in_a_file_also_serves_for_what_goes_on_top(fresh, web):
    channel = fill(Channel(web.folder / "repository" / "t" / TOKEN / "own"))
    python = next(channel.folder.glob("*/python-*")).relative_to(web.folder)
    fresh.write("explicit.txt", f"@EXPLICIT\n{web.url}/{python}\n")
    document = run(fresh, 'environment = "explicit.txt"\nconda = ["engine"]')
    assert cell(document)["packages"]["engine"] == "2.0"
    assert files_with_token(fresh) == []
    fresh("report", document["run"], "-o", "report.md")
    assert "`explicit.txt` | it is an environment" in (fresh.folder / "report.md").read_text()
    assert "python" not in fresh("run", "spec.toml", "--dry-run").out


def test_the_users_mirror_is_followed_and_its_token_is_stored_nowhere(fresh, web):
    channel = fill(Channel(web.folder / "t" / TOKEN / "mirror"))
    condarc = fresh.write("condarc", f"mirrored_channels:\n  conda-forge: ['{web.url}/t/${{TOKEN}}/mirror']")
    variables = {"CONDARC": str(condarc), "TOKEN": TOKEN}
    document = run(fresh, 'conda = ["engine"]', variables=variables)
    assert cell(document)["packages"]["engine"] == "2.0"
    shutil.rmtree(channel.folder / "noarch")
    error = failure(fresh, 'conda = ["engine=1"]', variables=variables)
    assert "mirror" in error
    assert TOKEN not in error
    fresh("export", document["run"], "-o", "run.fleet", variables=variables)
    assert files_with_token(fresh) == []
    assert TOKEN not in fresh("show", document["run"], "--json").out + fresh("logs", document["run"]).out


def test_a_new_build_in_ones_own_channel_is_found_and_a_dead_channel_gives_the_last_one(fleet, web):
    channel, settings = fill(Channel(web.folder)), f'channels = ["{web.url}"]\nconda = ["engine"]'
    assert cell(run(fleet, settings))["packages"]["engine"] == "2.0"
    channel.add("engine", "2.1", noarch_python=True)
    assert cell(run(fleet, settings))["packages"]["engine"] == "2.1"
    web.stop()
    document = run(fleet, settings)
    assert (cell(document)["packages"]["engine"], "unchecked-build" in warning_kinds(document)) == ("2.1", True)


def test_a_conda_variant_is_rerun_from_an_archive_without_its_channel(fleet, channel, tmp_path):
    channel.add("own", "1.0", noarch_python=True, source=f"PLACE = {str(tmp_path)!r}")
    document = run(fleet, f'channels = ["{channel.url}"]\nconda = ["own"]', "__import__('own').PLACE")
    fleet("export", document["run"], "--wheels", "-o", "run.fleet")
    shutil.rmtree(channel.folder)
    other = Fleet(tmp_path / "other")
    try:
        other("import", fleet.folder / "run.fleet")
        again = other("rerun", document["run"], "--yes", "--json").json
        assert said(other, again["run"]) == [str(tmp_path)]
    finally:
        stop_agents(other.folder)


def test_a_locks_exact_files_are_used_and_nothing_is_resolved(fleet, web):
    files = [make_wheel(web.folder, "locked", "1.0", f"PLACE = {web.url!r}", requires=["absent"])]
    fleet.write("pylock.toml", pylock(files, web.url))
    assert cell(run(fleet, f'environment = "pylock.toml"\n{index_of(web)}'))["packages"] == {"locked": "1.0"}
    assert web.requests == [f"/{files[0].name}"]


def test_a_locks_file_that_its_mirror_lacks_comes_from_the_index_only_with_the_same_hash(fresh, web):
    fresh.write("pylock.toml", pylock([make_wheel(web.folder, "locked", "1.0")], f"{web.url}/gone"))
    rebuilt = make_wheel(web.folder / "rebuilt", "locked", "1.0", "OTHER = 1")
    write_index(rebuilt.parent)
    other_index = index_of(web).replace(web.url, f"{web.url}/rebuilt")
    assert "cannot download" in failure(fresh, f'environment = "pylock.toml"\n{other_index}')
    write_index(web.folder)
    assert cell(run(fresh, f'environment = "pylock.toml"\n{index_of(web)}'))["packages"] == {"locked": "1.0"}


def test_a_frozen_list_keeps_its_conflicts_gains_what_it_omits_and_yields_to_the_spec(fleet, web):
    make_wheel(web.folder, "app", "1.0", requires=["lib>=2", "omitted"])
    make_wheel(web.folder, "newer", "1.0", requires=["lib>=2"])
    for name, version in (("lib", "1.0"), ("lib", "2.0"), ("omitted", "1.0")):
        make_wheel(web.folder, name, version)
    write_index(web.folder)
    fleet.write("freeze.txt", "app==1.0\nlib==1.0\n")
    settings = f'environment = "freeze.txt"\n{index_of(web)}'
    document = run(fleet, f'{settings}[variants.default]\n[variants.more]\nrequirements = ["newer"]')
    assert cell(document)["packages"] == {"app": "1.0", "lib": "1.0", "omitted": "1.0"}
    assert "freeze.txt, line 1: app needs omitted" in warnings_of(document, "not-reproduced")
    assert cell(document, "more")["packages"] == {"app": "1.0", "lib": "2.0", "newer": "1.0", "omitted": "1.0"}
    fleet.write("freeze.txt", "app==1.0\nlib==1.5\n")
    assert "freeze.txt, line 2" in failure(fleet, settings)


def test_a_folder_on_this_machine_is_rebuilt_on_another_host(fresh, start_sshd, web):
    fresh.ssh_config.write_text(start_sshd().entry("box"))
    venv = own_environment(fresh, "mine", "engine==1.0")
    document = run(fresh, 'hosts = ["local", "box"]\nenvironment = "mine"', "__import__('engine').__file__")
    assert [cell(document, host=host)["inherited"] for host in ("local", "box")] == [["engine"], []]
    assert cell(document, host="box")["packages"] == {"engine": "1.0"}
    assert sorted(path.startswith(str(venv)) for path in said(fresh, document["run"])) == [False, True]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('environment = "base"', "conda env list"),
        ('environment = "."', "has no bin/python"),
        ('conda = ["environment.yml"]', 'write environment = "environment.yml"'),
        ('conda = ["=1.0"]', "is not a conda spec"),
        ('conda = ["numpy"]\npython = "/usr/bin/python3"', "has a Python of its own"),
        ('environment = "host:env"\npython = "3.12"', "`python` does not apply"),
    ],
)
def test_settings_that_cannot_work_are_refused_at_once(fleet, settings, message):
    fleet.write("bench.py", SAY)
    assert message in fleet("run", fleet.write("spec.toml", f'workload = "bench.py"\n{settings}'), status=2).err


@pytest.mark.parametrize("base", ["", 'channels = ["./channel"]\nconda = ["engine"]'])
def test_environments_share_the_bytecode_of_a_wheel_that_both_have(fleet, channel, base):
    shared = make_wheel(fleet.folder, "common", "1.0", f"PLACE = {str(fleet.folder)!r}")
    own = [make_wheel(fleet.folder, "own", version, f"PLACE = {str(fleet.folder)!r}") for version in ("1", "2")]
    variants = "".join(f'variants.v{n}.wheel = ["{shared.name}", "{each.name}"]\n' for n, each in enumerate(own))
    expression = "[[os.stat(each.__cached__).st_ino, each.VERSION] for each in map(__import__, ['common', 'own'])]"
    document = run(fleet, f"{base}\n{variants}", expression)
    (first,), (second,) = (said(fleet, document["run"], name) for name in ("v0", "v1"))
    assert (first[0], first[1][1], second[1][1]) == (second[0], "1", "2")
