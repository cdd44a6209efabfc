"""`preload` and `replace_libraries`. Each library answers with a number of its own, which the workload checks."""

import contextlib
import json
import platform
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from fleet_coordinator.home import Home
from fleet_coordinator.store.store import Store
from fleet_proto.library_names import matches
from tests.rig.conda import Channel, Link
from tests.rig.fleet import Fleet, cell, stop_agents
from tests.rig.libraries import compile_library
from tests.rig.marks import needs_gcc
from tests.rig.web import Web
from tests.rig.wheels import make_wheel, sha256, write_index

pytestmark = needs_gcc

ARCH = platform.machine()
BUNDLED = "libanswer-a34b3233.so.1.0.0"
CALLER = "int answer(void); int ask(void) { return answer(); }"
MODULE = """
import ctypes, os
ask = ctypes.CDLL(os.path.join(os.path.dirname(__file__), __name__ + ".libs", "libcaller_" + __name__ + ".so")).ask
"""
WORKLOAD = """
import importlib

def build(expect, module="bundler", also=None):
    ask = importlib.import_module(module).ask
    if also:
        importlib.import_module(also)
    assert ask() == expect, f"the answer was {ask()}"
    return ask
"""


def answering(path, number, **options):
    return compile_library(path, f"int answer(void) {{ return {number}; }}", **options)


def with_helper(path, helper, number):
    """Its answer comes from a second library."""
    compile_library(helper, f"int help(void) {{ return {number}; }}")
    return compile_library(path, "int help(void); int answer(void) { return help(); }", needs=[helper])


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Libraries in a folder, on an index and in a conda channel."""
    folder = tmp_path_factory.mktemp("libraries")
    web = Web(folder / "index")

    def wheel(name, *libraries, source=CALLER, needs=(), requires=()):
        caller = compile_library(folder / name / f"libcaller_{name}.so", source, needs=needs)
        files = {f"{name}.libs/{path.name}": path for path in (caller, *libraries)}
        return make_wheel(web.folder, name, "1.0", MODULE, f"py3-none-linux_{ARCH}", requires, files)

    original = answering(folder / "original" / BUNDLED, 1)
    unused = [answering(folder / "original" / name, 0) for name in ("libidle.so.3", "libanswerless.so")]
    bundler = wheel("bundler", original, *unused, needs=[original])
    wheel("borrower", needs=[answering(folder / "system" / "libanswer.so.1", 1)])
    helper = folder / "other" / "libhelp-0cf96a72.so.5"
    other = with_helper(folder / "other" / "libother-b8e5bcfb.so", helper, 4)
    wheel("donor", other, helper, needs=[other], requires=["absent-dependency"])
    own_helper = compile_library(folder / "own" / "libhelp.so.5", "int help(void) { return 0; }")
    wheel("helped", own_helper, source="int ask(void) { return 0; }", needs=[own_helper])
    part = folder / "set" / "libanswerLt.so.1"
    whole = with_helper(folder / "set" / "libanswer.so.1", part, 1)
    wheel("paired", whole, part, needs=[part, whole])
    write_index(web.folder)

    answering(folder / "two" / "libtwo.so", 2)
    with_helper(folder / "three" / "libthree.so", folder / "three" / "libhelp.so.5", 3)
    with_helper(folder / "newer" / "libanswer.so.1", folder / "newer" / "libanswerLt.so.1", 6)

    channel = Channel(folder / "channel")
    helper = compile_library(folder / "conda" / "libhelp.so.5", "int help(void) { return 5; }")
    runtime = compile_library(folder / "conda" / "libgcc_s.so.1", "")
    five = compile_library(
        folder / "conda" / "libfive.so.1.2",
        "int help(void); int answer(void) { return help(); }",
        needs=[helper, runtime],
        soname="libfive.so.1",
    )
    channel.add("runtime", "1", {"lib/libhelp.so.5": helper, "lib/libgcc_s.so.1": runtime})
    channel.add("libfive", "1.2", {"lib/libfive.so.1.2": five, "lib/libfive.so": Link(five.name)}, depends=["runtime"])
    channel.add("five", "1.2", {"share/five": helper}, depends=["libfive"])
    yield SimpleNamespace(folder=folder, web=web, original=original, bundler=bundler, channel=channel.folder)
    web.stop()


def run(fleet, shop, variants, *arguments, status=0):
    fleet.write("bench.py", WORKLOAD)
    top = f"""
        workload = "bench.py"
        requirements = ["bundler==1.0"]
        index_url = "{shop.web.url}"
        extra_index_urls = []
        params.expect = 1
        measure = {{ rounds = 1, profile = false }}
    """
    spec = top + variants.replace("SHOP", str(shop.folder))
    return fleet.run(spec, *arguments, status=status, variables={"FLEET_CONDA_CHANNEL": shop.channel.as_uri()})


def stored(fleet, document):
    """Each variant's evidence."""
    with contextlib.closing(Store(Home(fleet.home))) as store:
        return {known.cell.variant: known for known in store.load(document["run"]).plans[0].cells.values()}


def mapped(document, variant="default"):
    return {library["path"].rpartition("/")[2]: library for library in cell(document, variant)["libraries"]}


def failures(fleet, document):
    problems = {name: known.problem for name, known in stored(fleet, document).items() if known.problem}
    return {name: f"{problem.message}\n{problem.hint}" for name, problem in problems.items()}


def assert_failures(fleet, document, expected):
    found = failures(fleet, document)
    assert found.keys() == expected.keys(), found
    for variant, words in expected.items():
        assert all(word in found[variant] for word in words), found[variant]


@pytest.mark.parametrize("pattern", ["libgomp*", "libgomp", "libgomp.so", "libgomp.so.1", "libgomp-*.so.1", "*gomp*"])
def test_a_pattern_may_leave_out_the_hash_and_the_version(pattern):
    assert matches(pattern, "libgomp-a34b3233.so.1.0.0")


@pytest.mark.parametrize("pattern", ["libgom", "libomp*", "libgomp.so.2", "libgomp-b8e5bcfb.so.1", "gomp"])
def test_a_pattern_matches_no_other_library(pattern):
    assert not matches(pattern, "libgomp-a34b3233.so.1.0.0")


def test_each_source_replaces_a_bundled_library_and_nothing_else_changes(fresh, shop):
    variants = """
        [variants.plain]
        [variants.path]
        replace_libraries = { "libanswer*" = "SHOP/two/libtwo.so" }
        params.expect = 2
        [variants.host]
        replace_libraries.libanswer.so.1 = "host:SHOP/three/libthree.so"
        params.expect = 3
        [variants.pypi]
        replace_libraries.libanswer = "pypi:donor==1.0#libother"
        params.expect = 4
        [variants.conda]
        replace_libraries.libanswer = "conda:five=1.2#libfive.so"
        params.expect = 5
    """
    document = run(fresh, shop, variants)
    assert mapped(document, "path")[BUNDLED]["sha256"] == sha256(shop.folder / "two" / "libtwo.so")
    assert "donor" not in cell(document, "pypi")["packages"]
    evidence = stored(fresh, document)
    (swap,) = evidence["conda"].cell.recipe.environment.swaps
    assert (swap.library.path, [file.path for file in swap.companions]) == ("libfive.so.1.2", ["libhelp.so.5"])

    (machine,) = fresh.home.glob("agent/*/envs/..")
    (plain,) = machine.glob(f"envs/{evidence['plain'].cell.recipe.environment.key}-*")
    untouched = [next(plain.rglob(BUNDLED)), *(machine / "uv").rglob(BUNDLED)]
    assert len(untouched) > 1
    assert {sha256(path) for path in untouched} == {sha256(shop.original)}
    assert (machine / "files" / swap.library.sha256).stat().st_nlink == 1

    # A warm run downloads no wheel, does without the channel, and gets the same environments.
    shop.web.requests.clear()
    hidden = shop.channel.rename(shop.channel.with_name("hidden"))
    try:
        again = stored(fresh, run(fresh, shop, variants))
    finally:
        hidden.rename(shop.channel)
    assert [path for path in shop.web.requests if not path.endswith("/")] == []
    assert [known.cell.id for known in again.values()] == [known.cell.id for known in evidence.values()]

    fresh("gc")
    assert {file.sha256 for file in (swap.library, *swap.companions)} <= {p.name for p in fresh.home.glob("files/*")}


def test_a_library_of_the_host_is_replaced_by_one_of_another_soname(fleet, shop):
    variants = """
        env.LD_LIBRARY_PATH = "SHOP/system"
        replace_libraries = { "libanswer*" = "SHOP/two/libtwo.so" }
        [variants.default]
        requirements = ["borrower"]
        params = { module = "borrower", expect = 2 }
    """
    document = run(fleet, shop, variants)
    variables = stored(fleet, document)["default"].process.variables
    assert variables["LD_LIBRARY_PATH"] == f"<venv>/fleet-swaps/lib:{shop.folder}/system"


def test_an_inherited_library_is_replaced_and_left_as_it_was(fleet, shop, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "own"], check=True)
    (site_packages,) = tmp_path.glob("own/lib/python*/site-packages")
    shutil.unpack_archive(shop.bundler, site_packages, "zip")
    (site_packages / "opener.py").write_text(f"import ctypes; ctypes.CDLL('{site_packages}/bundler.libs/{BUNDLED}')")
    (site_packages / "bundler.libs" / "libanswer.so").symlink_to(BUNDLED)
    before = {path: sha256(path) for path in site_packages.rglob("*") if path.is_file()}
    variants = f"""
        python = "{tmp_path}/own/bin/python"
        inherit = true
        [variants.linked]
        replace_libraries.libanswer = "SHOP/two/libtwo.so"
        params.expect = 2
        [variants.opened]
        replace_libraries.libanswer = "SHOP/two/libtwo.so"
        params = {{ expect = 2, also = "opener" }}
        [variants.idle]
        replace_libraries.libidle = "SHOP/two/libtwo.so"
    """
    expected = {
        "opened": ["`libanswer` was not replaced", f"still loaded {site_packages}", "changes no file outside"],
        "idle": ["libidle.so.3 is inherited, but no library of the workload links to it"],
    }
    assert_failures(fleet, run(fleet, shop, variants, status=3), expected)
    assert {path: sha256(path) for path in site_packages.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize("spaced", [False, True])
def test_preloads_go_in_front_of_those_in_env(fleet, tmp_path, shop, spaced):
    fleet = Fleet(tmp_path, tmp_path / "my home") if spaced else fleet
    spec = 'preload = ["SHOP/three/libthree.so"]\nenv.LD_PRELOAD = "SHOP/two/libtwo.so"'
    try:
        document = run(fleet, shop, spec, "--set", "params.expect=3")
    finally:
        stop_agents(tmp_path)
    variables = stored(fleet, document)["default"].process.variables
    assert variables["LD_PRELOAD"].endswith(f":{shop.folder}/two/libtwo.so")
    assert str(fleet.home) not in json.dumps(dict(variables))


def test_a_companion_changes_no_other_library_unless_it_is_part_of_the_one_replaced(fleet, shop):
    variants = """
        [variants.part]
        requirements = ["paired"]
        replace_libraries.libanswer.so.1 = "SHOP/newer/libanswer.so.1"
        params = { module = "paired", expect = 6 }
        [variants.shared]
        requirements = ["helped"]
        replace_libraries.libanswer = "SHOP/three/libthree.so"
        params = { expect = 3, also = "helped" }
        [variants.named]
        requirements = ["helped"]
        replace_libraries = { libanswer = "SHOP/three/libthree.so", libhelp = "SHOP/three/libhelp.so.5" }
        params = { expect = 3, also = "helped" }
    """
    expected = {"shared": ["its own libhelp.so.5", "libcaller_helped.so", "an entry of its own"]}
    assert_failures(fleet, run(fleet, shop, variants, status=3), expected)


def test_a_swap_without_effect_fails_its_cell_and_leaves_no_map(fleet, shop):
    # For another operating system's ABI, which the loader passes over with a warning.
    data = bytearray((shop.folder / "two" / "libtwo.so").read_bytes())
    data[7] = 9
    (fleet.folder / "libforeign.so").write_bytes(data)
    variants = """
        [variants.plain]
        [variants.misspelt]
        replace_libraries.libanwser = "SHOP/two/libtwo.so"
        [variants.idle]
        replace_libraries.libidle = "SHOP/two/libtwo.so"
        [variants.ignored]
        preload = "libforeign.so"
    """
    document = run(fleet, shop, variants, status=3)
    expected = {
        "misspelt": ["`libanwser`", "matches no loaded library", f"nearest loaded names are {BUNDLED}"],
        "idle": ["libidle.so.3 is in the venv, but the workload never loaded it"],
        "ignored": ["libforeign.so was not preloaded"],
    }
    assert_failures(fleet, document, expected)
    assert [name for name, known in stored(fleet, document).items() if known.process or known.trials] == ["plain"]


def test_what_cannot_be_swapped_is_refused_by_name(fleet, shop):
    data = (shop.folder / "two" / "libtwo.so").read_bytes()
    machine, other = (183, "aarch64") if ARCH == "x86_64" else (62, "x86_64")
    (fleet.folder / "libalien.so").write_bytes(data[:18] + bytes([machine, 0]) + data[20:])
    (fleet.folder / "libshort.so").write_bytes(data[:2000])
    fleet.write("libscript.so", "GROUP ( libtwo.so )")
    subprocess.run(["gcc", "-o", fleet.folder / "tool", "-x", "c", "-"], input=b"int main(){}", check=True)
    two = "SHOP/two/libtwo.so"
    cases = {
        "alien": ('preload = "libalien.so"', f"libalien.so is built for {other}, and this host is {ARCH}"),
        "short": ('preload = "libshort.so"', "libshort.so is not a shared library", "truncated"),
        "script": ('preload = "libscript.so"', "libscript.so is not a shared library", "not an ELF file"),
        "program": ('preload = "tool"', "tool is not a shared library: it is a program"),
        "host": ('preload = "host:SHOP/libabsent.so"', "cannot read", "libabsent.so on this host"),
        "project": ('preload = "pypi:absent#libx.so"', "no index has absent"),
        "member": ('preload = "pypi:donor#libx.so"', "has no file `libx.so`", "libother-b8e5bcfb.so"),
        "members": ('preload = "pypi:donor#lib*"', "matches several files", "donor.libs/libhelp-0cf96a72.so.5"),
        "version": ('preload = "conda:five=9#libfive.so"', "conda-forge has no five=9"),
        "file": ('preload = "conda:libfive#libx.so"', "libfive 1.2 0 has no file `libx.so`", "libfive.so.1.2"),
        "wide": (f'replace_libraries."liba*" = "{two}"', "matches different libraries", BUNDLED, "libanswerless.so"),
        "twice": (
            f'replace_libraries = {{ libanswer = "{two}", "libanswer*" = "SHOP/three/libthree.so" }}',
            f"both `libanswer` and `libanswer*` in `replace_libraries` match {BUNDLED}",
        ),
    }
    variants = "".join(f"[variants.{name}]\n{case[0]}\n" for name, case in cases.items())
    assert_failures(fleet, run(fleet, shop, variants, status=3), {name: case[1:] for name, case in cases.items()})


def test_a_wheels_address_is_a_source_whose_credentials_are_not_stored(fleet, shop):
    web = Web(shop.web.folder, "reader:hunter2secret")
    address = f"{web.url}/donor-1.0-py3-none-linux_{ARCH}.whl".replace("://", "://reader:hunter2secret@")
    try:
        sets = ["--set", f"replace_libraries.libanswer*=pypi:donor @ {address}#libother*", "--set", "params.expect=4"]
        document = run(fleet, shop, "", *sets)
    finally:
        web.stop()
    assert "libhelp-0cf96a72.so.5" in mapped(document)
    assert not [path for path in fleet.home.rglob("*") if path.is_file() and b"hunter2secret" in path.read_bytes()]
