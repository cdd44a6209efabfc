"""Wheels, requirements, indexes and Pythons: from the spec to an environment on the host."""

import asyncio
import os
import platform
import shutil
import sys
import tarfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from fleet_agent.environments import venvs
from fleet_agent.host import facts
from fleet_agent.host.folders import Folders
from fleet_agent.host.logins import Login
from fleet_coordinator.packages.indexes import CellIndexes
from fleet_coordinator.packages.resolution.query import Query
from fleet_coordinator.packages.resolution.uv import resolve_with_uv
from fleet_coordinator.packages.targets import Target
from fleet_deploy.indexes.configuration import Indexes
from fleet_proto.errors import FleetError
from fleet_proto.schema.agent_pb2 import Environment, File
from tests.rig.fleet import cell, warning_kinds
from tests.rig.web import Web
from tests.rig.wheels import make_wheel, sha256, write_index
from tests.rig.workloads import ONE_ROUND, SAY, SLEEP, said, unprofiled

ARCH = platform.machine()
OTHER_ARCH = "x86_64" if ARCH == "aarch64" else "aarch64"
# The warnings that a busy machine may add to any run.
OF_LOAD = {"busy-host", "first-call"}
# Only the indexes that a test names.
ALONE = "extra_index_urls = []\nfind_links = []\n"


def run(fleet, settings, status=0, expression="1", **options):
    fleet.write("bench.py", SAY)
    spec = f'workload = "bench.py"\nparams.expression = "{expression}"\n{unprofiled(1)}\n{settings}'
    return fleet.run(spec, status=status, **options)


def transfers(fleet, document):
    return {record["text"] for record in fleet("logs", document["run"], "--json").json["logs"]} & {
        "downloaded",
        "shipped",
    }


def test_a_wheel_by_url_is_fetched_and_shipped_once_and_again_when_it_changes(fresh, web):
    def publish(flavour, age):
        wheel = make_wheel(web.folder, "night", "1.0+cpu", f"FLAVOUR = {flavour!r}")
        os.utime(wheel, (wheel.stat().st_mtime - age,) * 2)

    def measure():
        document = run(
            fresh, f'wheel = "{web.url}/night-1.0%2Bcpu-py3-none-any.whl"', expression="__import__('night').FLAVOUR"
        )
        return said(fresh, document["run"]), transfers(fresh, document)

    publish("monday", age=100)
    assert measure() == (["monday"], {"downloaded", "shipped"})
    assert measure() == (["monday"], set())
    publish("sunday", age=50)
    assert measure() == (["sunday"], {"downloaded", "shipped"})


def test_a_wheel_with_a_hash_is_not_asked_for_again(fleet, web):
    wheel = make_wheel(web.folder, "pinned", "1.0")
    for _ in range(2):
        assert cell(run(fleet, f'wheel = "{web.url}/{wheel.name}#sha256={sha256(wheel)}"'))["packages"] == {
            "pinned": "1.0"
        }
    assert len(web.requests) == 1


def test_two_wheels_of_one_name_get_environments_of_their_own(fleet):
    for flavour in "ab":
        make_wheel(fleet.folder / flavour, "twin", "1.0", f"FLAVOUR = {flavour!r}")
    variants = "".join(f'[variants.{name}]\nwheel = "{name}/twin-1.0-py3-none-any.whl"\n' for name in "ab")
    document = run(fleet, variants, expression="__import__('twin').FLAVOUR")
    assert [said(fleet, document["run"], name) for name in "ab"] == [["a"], ["b"]]
    assert "different-packages" not in warning_kinds(document)
    assert "twin 1.0 (" in fleet("show", document["run"], "--env").out.replace("twin   1.0", "twin 1.0")


def test_the_wheel_whose_tags_fit_best_is_chosen(fleet):
    python = f"cp3{sys.version_info.minor}"
    tags = {
        "1": f"{python}-{python}-manylinux2014_{OTHER_ARCH}",
        "2": f"{python}-{python}-manylinux2014_{ARCH}",
        "3": f"{python}-{python}-manylinux_2_999_{ARCH}",
        "4": "py3-none-any",
    }
    wheels = [make_wheel(fleet.folder, "tagged", version, tag=tag).name for version, tag in tags.items()]
    assert cell(run(fleet, f"wheel = {wheels}"))["packages"] == {"tagged": "2"}


@pytest.fixture
def index(web):
    for version in ("1.0", "2.0", "3.0"):
        make_wheel(web.folder, "base", version)
    make_wheel(web.folder, "app", "1.0", requires=["base<2"])
    make_wheel(web.folder, "app", "2.0", requires=["base"])
    make_wheel(web.folder, "app", "3.0", requires=["base>=3"])
    write_index(web.folder)
    return f'index_url = "{web.url}"\n{ALONE}'


def test_other_cells_keep_the_baselines_versions_and_a_forced_change_is_warned_of(fleet, index):
    variants = "".join(f'[variants.v{n}]\nrequirements = ["app=={n}.0"]\n' for n in (2, 1, 3))
    document = run(fleet, f'baseline = "v1"\n{index}{variants}')
    assert [cell["packages"]["base"] for cell in document["cells"]] == ["1.0", "1.0", "3.0"]
    (warning,) = (warning for warning in document["warnings"] if warning["kind"] == "different-packages")
    assert "between v1 and v3" in warning["summary"]
    assert warning["summary"].endswith(": base 1.0 → 3.0")


def test_an_unpinned_requirement_sees_a_new_release(fleet, index, web):
    assert cell(run(fleet, f'{index}requirements = ["base"]'))["packages"] == {"base": "3.0"}
    make_wheel(web.folder, "base", "4.0")
    write_index(web.folder)
    assert cell(run(fleet, f'{index}requirements = ["base"]'))["packages"] == {"base": "4.0"}


@pytest.mark.parametrize(
    ("source", "expected"), [("app", {"app": "9.0.dev1", "base": "3.0"}), ("base", {"app": "3.0", "base": "9.0"})]
)
def test_a_source_supplies_its_own_project_and_no_other(fresh, index, tmp_path, source, expected):
    nightly = Web(tmp_path / "nightly", credentials="me:hunter2")
    make_wheel(nightly.folder, "app", "9.0.dev1", requires=["base"])
    make_wheel(nightly.folder, "base", "9.0")
    write_index(nightly.folder)
    url = nightly.url.replace("://", "://me:hunter2@")
    document = run(fresh, f'{index}requirements = ["app"]\nsources = {{ {source} = "{url}" }}')
    nightly.stop()
    assert cell(document)["packages"] == expected
    assert not any(b"hunter2" in path.read_bytes() for path in fresh.home.rglob("*") if path.is_file())


def test_pips_configuration_is_followed_and_uvs_outranks_it(fleet, tmp_path):
    for tool, version in (("pip", "1.0"), ("uv", "2.0")):
        make_wheel(tmp_path / tool, "configured", version)
    pip_conf = fleet.write("pip.conf", f"[global]\nno-index = true\n[install]\nfind-links = {tmp_path}/pip /absent")
    variables = {"PIP_CONFIG_FILE": str(pip_conf), "PIP_FIND_LINKS": "", "UV_NO_CONFIG": "1"}
    assert cell(run(fleet, 'requirements = ["configured"]', variables=variables))["packages"] == {"configured": "1.0"}
    variables["UV_CONFIG_FILE"] = str(fleet.write("uv.toml", 'find-links = ["uv"]'))
    assert cell(run(fleet, 'requirements = ["configured"]', variables=variables))["packages"] == {"configured": "2.0"}


def make_sdist(fleet, name, setup=""):
    source = fleet.write(
        f"{name}-1.0/setup.py", f"from setuptools import *\nsetup(name='{name}', version='1.0', {setup})"
    )
    fleet.write(f"{name}-1.0/{name}.py", "")
    fleet.write(f"{name}-1.0/fast.c", "")
    (fleet.folder / "sdists").mkdir(exist_ok=True)
    with tarfile.open(fleet.folder / "sdists" / f"{name}-1.0.tar.gz", "w:gz") as archive:
        archive.add(source.parent, source.parent.name)


def test_an_indexs_sdist_is_built_even_if_it_is_compiled_and_its_listed_hash_is_checked(fleet):
    make_sdist(fleet, "fleettestpure", "py_modules=['fleettestpure']")
    make_sdist(fleet, "fleettestnative", "ext_modules=[Extension('fast', ['fast.c'])]")
    variants = "".join(f'[variants.{kind}]\nrequirements = ["fleettest{kind}==1.0"]\n' for kind in ("pure", "native"))
    for name, listed in (("right", sha256(fleet.folder / "sdists/fleettestpure-1.0.tar.gz")), ("wrong", "0" * 64)):
        variants += f'[variants.{name}]\nrequirements = ["fleettestpure==1.0 --hash=sha256:{listed}"]\n'
    document = run(fleet, f'find_links = ["sdists"]\n{variants}', status=3)
    assert cell(document, "pure")["packages"] == cell(document, "right")["packages"] == {"fleettestpure": "1.0"}
    assert cell(document, "native")["built"][0]["wheel"].endswith(f"linux_{ARCH}.whl")
    assert "wrong hash: the sdist of fleettestpure 1.0" in cell(document, "wrong")["error"]


def test_each_way_to_lack_a_package_has_its_own_message_and_spares_the_other_cells(fleet, index, web):
    (web.folder / "login-1.0-py3-none-any.whl").write_text("<html>Sign in</html>")
    fleet.write("hashed.txt", f"base==1.0 --hash=sha256:{'0' * 64}")
    cases = {
        "version": ('requirements = ["base==9.9"]', "no such version: no index has base==9.9"),
        "package": ('requirements = ["absent"]', "no such package: no index has absent"),
        "conflict": ('requirements = ["app==1.0", "base==2.0"]', "the requirements cannot be met"),
        "gone": (f'wheel = "{web.url}/gone-1.0-py3-none-any.whl"', "404"),
        "hash": (f'wheel = "{web.url}/base-1.0-py3-none-any.whl#sha256={"0" * 64}"', "wrong hash"),
        "hashed": ('requirements = "hashed.txt"', "wrong hash"),
        "page": (f'wheel = "{web.url}/login-1.0-py3-none-any.whl"', "is not a wheel"),
        "python": ('python = "3.19"', "and conda-forge has no Python 3.19 for"),
    }
    variants = "".join(f"[variants.{name}]\n{setting}\n" for name, (setting, _) in cases.items())
    document = run(fleet, f"{index}[variants.fine]\n{variants}", status=3)
    assert {
        name: cell(document, name)["error"]
        for name, (_, text) in cases.items()
        if text not in cell(document, name)["error"]
    } == {}
    assert (document["status"], cell(document, "fine")["status"]) == ("partial", "ok")


def test_a_wheel_for_another_architecture_is_refused_before_anything_runs(fresh, web):
    url = f"{web.url}/alien-1.0-py3-none-manylinux2014_{OTHER_ARCH}.whl"
    error = run(fresh, f'[variants.a]\n[variants.b]\nwheel = "{url}"', status=2)["error"]
    assert f"local: b: alien-1.0-py3-none-manylinux2014_{OTHER_ARCH}.whl is built for {OTHER_ARCH}, and this" in error
    assert f"[variants.b.arch.{ARCH}]" in error
    assert (web.requests, fresh("runs", "--json").json["runs"]) == ([], [])
    assert "leaves nothing to run" in run(fresh, f'only = ["{OTHER_ARCH}"]', status=2)["error"]


def test_the_hash_of_another_wheel_that_is_cached_is_still_wrong(fleet, web):
    first, second = (make_wheel(web.folder / name, "slip", "1.0", f"# {name}") for name in "ab")
    variants = "".join(f'[variants.{n}]\nwheel = "{web.url}/{n}/{second.name}#sha256={sha256(first)}"\n' for n in "ab")
    for _ in range(2):
        assert "wrong hash" in cell(run(fleet, variants, status=3), "b")["error"]


def test_a_project_that_a_variant_asks_for_differently_does_not_keep_the_baselines_version(fleet, index):
    write_index(make_wheel(fleet.folder / "nightly", "base", "9.0").parent)
    variants = """
    variants.old.requirements = ["base==1.0"]
    variants.latest.requirements = ["base"]
    variants.nightly = { requirements = ["base"], extra_index_urls = ["nightly"] }
    variants.again.requirements = ["base<2"]"""
    document = run(fleet, index + variants)
    assert [cell["packages"]["base"] for cell in document["cells"]] == ["1.0", "3.0", "9.0", "1.0"]
    (warning,) = (warning for warning in document["warnings"] if warning["kind"] not in {"few-rounds", *OF_LOAD})
    assert (warning["kind"], "old and again" in warning["summary"]) == ("identical-cells", True)


def test_a_release_that_an_extra_index_has_only_for_another_platform_comes_from_the_main_one(fleet, web):
    write_index(make_wheel(web.folder, "native", "1.0", tag=f"py3-none-manylinux2014_{ARCH}").parent)
    write_index(make_wheel(fleet.folder / "extra", "native", "1.0", tag=f"py3-none-manylinux2014_{OTHER_ARCH}").parent)
    document = run(fleet, f'index_url = "{web.url}"\nextra_index_urls = ["extra"]\nrequirements = ["native==1.0"]')
    assert cell(document)["packages"] == {"native": "1.0"}


def test_a_wheel_in_the_requirements_keeps_its_extras(fleet, index):
    wheel = make_wheel(fleet.folder, "rich_one", "1.0", requires=['base; extra == "fast"'])
    document = run(fleet, f'{index}requirements = ["rich-one[fast] @ {wheel.as_uri()}"]')
    assert cell(document)["packages"] == {"base": "3.0", "rich-one": "1.0"}


def test_a_shipped_module_that_hides_a_dependency_is_warned_of(fleet):
    make_wheel(fleet.folder / "links", "hidden", "1.0")
    wheel = make_wheel(fleet.folder, "user", "1.0", requires=["hidden"])
    fleet.write("hidden.py", "VERSION = 'checkout'")
    settings = f'wheel = "{wheel.name}"\nfind_links = ["links"]\nindex_url = "links"\nfiles = ["hidden.py"]'
    document = run(fleet, settings, expression="__import__('hidden').VERSION")
    assert warning_kinds(document) - OF_LOAD == {"shadowed-package"}


@pytest.mark.parametrize("version", ["3.6", "3.7", "3.13"])
def test_a_cell_runs_on_the_python_that_it_asks_for(fleet, old_python, version):
    old_python(version)
    document = run(fleet, f'python = "{version}"', expression="'%d.%d' % sys.version_info[:2]")
    assert said(fleet, document["run"]) == [version]


def test_the_library_map_has_each_files_path_hash_and_owner(fleet):
    fleet.write("bench.py", "import markupsafe\n" + SLEEP)
    libraries = cell(fleet.run(f'workload = "bench.py"\nrequirements = ["MarkupSafe>=2"]\n{ONE_ROUND}'))["libraries"]
    (speedups,) = (library for library in libraries if "_speedups" in library["path"])
    assert speedups["package"] == "markupsafe"
    assert any("/libc.so" in library["path"] or "/libc-" in library["path"] for library in libraries)
    assert all(library["sha256"] == sha256(Path(library["path"])) for library in libraries)
    assert not any(name in library["path"] for library in libraries for name in ("libcrypto", "libffi", "grpc"))


def test_cells_keep_the_baselines_version_although_an_extra_index_has_it_only_for_another_platform(fleet, web):
    for version in ("1.0", "1.1"):
        make_wheel(web.folder / "main", "pkg", version)
    make_wheel(web.folder / "extra", "pkg", "1.1", tag="cp27-cp27m-win32")
    main, extra = (f"{web.url}/{write_index(web.folder / name).name}" for name in ("main", "extra"))
    settings = f'index_url = "{main}"\nextra_index_urls = ["{extra}"]\nrequirements = ["pkg"]\nvariants.a = {{}}'
    fleet.write("bench.py", "def build():\n    return int")
    document = fleet.run(f'workload = "bench.py"\n{unprofiled(1)}\n{settings}\nvariants.b.threads = 1')
    assert [cell["packages"] for cell in document["cells"]] == [{"pkg": "1.1"}] * 2


@pytest.mark.parametrize(("strategy", "said"), [("first-index", "refused the"), (Indexes.strategy, "that refuses the")])
def test_an_index_that_wants_credentials_is_hinted_at(tmp_path, strategy, said):
    web = Web(tmp_path / "private", credentials="ada:secret")
    target = Target(ARCH, "glibc", "2.28", "3.11.0", "cp311")
    query = Query(("private==1",), CellIndexes(Indexes(web.url, strategy=strategy)), target)
    try:
        with pytest.raises(FleetError, match="no such package") as refusal:
            asyncio.run(resolve_with_uv(query, tmp_path))
    finally:
        web.stop()
    assert f"{said} credentials" in refusal.value.hint


@pytest.mark.parametrize(("macos", "version"), [("12.7.6", "1"), ("13.6", "2"), ("15.1.1", "3"), ("26.0", "3")])
def test_a_lock_for_a_mac_takes_the_newest_release_that_its_macos_runs(tmp_path, monkeypatch, macos, version):
    monkeypatch.setenv("MACOSX_DEPLOYMENT_TARGET", "11.0")
    for release, needs in (("1", 11), ("2", 13), ("3", 14)):
        make_wheel(tmp_path / "wheels", "torch", release, tag=f"cp311-none-macosx_{needs}_0_arm64")
    indexes = Indexes(find_links=((tmp_path / "wheels").as_uri(),), no_index=True)
    query = Query(("torch",), CellIndexes(indexes), Target("aarch64", "macos", macos, "3.11.0", "cp311"))
    (pin,) = asyncio.run(resolve_with_uv(query, tmp_path))
    assert pin.version == version


def test_a_python_built_for_an_old_macos_learns_the_real_version(tmp_path, monkeypatch):
    (tmp_path / "sw_vers").write_text("#!/bin/sh\necho 15.1\n")
    (tmp_path / "sw_vers").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(platform, "mac_ver", lambda: ("10.16", ("", "", ""), "x86_64"))
    assert facts._macos_version() == "15.1"


def test_python_3_6_gets_its_wheels_with_bytecode(tmp_path, old_python):
    folders, wheel = (
        Folders.create(tmp_path / "machine/agents" / "one", Path(find_uv_bin())),
        make_wheel(tmp_path, "old", "1.0"),
    )
    environment = Environment(key="old", wheels=[File(path=wheel.name, sha256=sha256(wheel))])
    environment.python.path, environment.python.version = str(old_python("3.6")), "3.6.15"
    shutil.copy(wheel, folders.files / sha256(wheel))
    with (tmp_path / "lock").open("w") as lock:
        asyncio.run(venvs.build(folders, environment, Login({}, []), lock.fileno()))
    assert list(tmp_path.rglob("old.cpython-36.pyc"))
