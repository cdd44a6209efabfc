"""Projects from source, from the spec to the stored run. tests/rig/projects.py has their back end."""

import json
import re
import signal
import sys
import zipfile

import pytest

from tests.rig.builds import (
    GitServer,
    answers,
    built_wheel,
    contents_of,
    project_files,
    run,
    spec_of,
    write_files,
    write_script,
    write_sdist,
)
from tests.rig.credentials import all_that_is_shown, leaks, members
from tests.rig.fleet import Fleet, cell, is_alive, wait_for, warnings_of
from tests.rig.projects import BACKEND, PYPROJECT, Repository
from tests.rig.wheels import make_wheel, sha256

WORD = "__import__('lib').WORD"
OFFLINE = 'index_url = "links"\nfind_links = ["links"]\nextra_index_urls = []\n'


def lib(word, version="1.0"):
    return project_files("lib", version, f"WORD = {word!r}")


def two_commits(folder):
    repository = Repository(folder)
    repository.commit("First", lib("old"))
    repository.git("tag", "v1")
    repository.commit("Second", lib("new"))
    return repository


def test_each_tree_is_built_once_for_its_settings_and_only_new_files_are_shipped(fleet):
    repository = two_commits(fleet.folder / "lib")
    repository.write({"src/lib.py": "WORD = 'mine'"})
    compiler, before = write_script(fleet.folder / "tools/gcc-9", ""), contents_of(repository.folder)
    spec = f"""project = "lib"
    variants.old.ref = "v1"
    variants.mine = {{}}
    variants.flags.build = {{ env.CFLAGS = "-O1", config_settings.debug = true }}
    variants.compiler.setup = "export CC={compiler}" """
    expression = f"[{WORD}, *__import__('built_with').FLAGS, *__import__('built_with').SETTINGS.values()]"
    first = run(fleet, spec, expression)
    assert answers(fleet, first) == {
        "old": ["old"],
        "mine": ["mine"],
        "flags": ["mine", "-O1", "true"],
        "compiler": ["mine"],
    }
    (old,), (modified,) = cell(first, "old")["built"], cell(first, "mine")["built"]
    assert (old["commit"]["subject"], old["modified"], modified["modified"]) == ("First", False, True)
    assert (first["builds"], run(fleet, spec, expression)["builds"]) == (4, 0)
    assert contents_of(repository.folder) == before

    write_script(compiler, "# Upgraded")
    later = run(fleet, f'project = "lib"\nvariants.main.ref = "main"\n{spec.splitlines()[-1]}', WORD)
    assert (answers(fleet, later), later["builds"]) == ({"main": "new", "compiler": "mine"}, 2)
    assert "files=1 of=4" in fleet("logs", later["run"]).out


def test_requirements_may_be_sources_of_every_kind(fleet, web):
    two_commits(fleet.folder / "lib")
    write_files(fleet.folder / "plain", lib("folder"))
    needy = BACKEND.replace("Version: {version}", "Version: {version}\\nRequires-Dist: dep; extra == 'fast'")
    write_files(fleet.folder / "needy", lib("extras") | {"backend.py": needy})
    make_wheel(fleet.folder / "links", "dep", "1.0")
    sdist = write_sdist(web.folder / "lib-1.0.tar.gz", lib("sdist"))
    Repository(fleet.folder / "mono").commit("Add", {f"py/{name}": text for name, text in lib("inner").items()})
    cases = {
        "folder": ("./plain", "folder"),
        "editable": ("-e plain", "folder"),
        "git": (f"lib @ git+file://{fleet.folder}/lib@v1", "old"),
        "inner": (f"git+file://{fleet.folder}/mono#subdirectory=py", "inner"),
        "path": (f"served/{sdist.name}", "sdist"),
        "url": (f"lib @ {web.url}/{sdist.name} --hash=sha256:{sha256(sdist)}", "sdist"),
        "extras": ("./needy[fast]", "extras"),
    }
    variants = "".join(f'variants.{name}.requirements = ["{line}"]\n' for name, (line, _) in cases.items())
    document = run(fleet, OFFLINE + variants, WORD)
    assert answers(fleet, document) == {name: word for name, (_, word) in cases.items()}
    assert cell(document, "extras")["packages"] == {"dep": "1.0", "lib": "1.0"}


def test_a_dependency_by_its_git_url_is_built_only_if_the_spec_names_it(fleet):
    Repository(fleet.folder / "dep").commit("Begin", project_files("dep"))
    line = f"dep @ git+file://{fleet.folder}/dep"
    wheel = make_wheel(fleet.folder / "links", "user", "1.0", requires=[f"{line} ; os_name == 'posix'"])
    spec = f'{OFFLINE}wheel = "{wheel}"\nvariants.alone = {{}}\nvariants.named.requirements = ["{line}"]'
    document = run(fleet, spec, status=3)
    assert "add `dep @ URL` to `requirements`" in cell(document, "alone")["error"]
    assert cell(document, "named")["packages"] == {"dep": "1.0", "user": "1.0"}


def test_the_later_layer_decides_between_the_project_and_another_request_for_it(fleet):
    two_commits(fleet.folder / "lib")
    write_files(fleet.folder / "fork", lib("fork"))
    wheel = make_wheel(fleet.folder / "links", "lib", "0.9", "WORD = 'released'")
    spec = f"""{OFFLINE}project = "lib"
    requirements = ["lib"]
    variants.same_layer = {{}}
    variants.pinned.requirements = ["lib==0.9"]
    variants.wheel.wheel = "{wheel}"
    variants.fork.requirements = ["./fork"]
    variants.without.project = false
    variants.again = {{ requirements = ["lib==0.9"], host.local.ref = "v1" }}"""
    released = dict.fromkeys(("pinned", "wheel", "without"), "released")
    assert answers(fleet, run(fleet, spec, WORD)) == released | {"same_layer": "new", "fork": "fork", "again": "old"}


def test_a_project_may_lie_on_the_host(fleet):
    repository = two_commits(fleet.folder / "lib")
    repository.write({"src/lib.py": "WORD = 'mine'"})
    sdist, before = write_sdist(fleet.folder / "lib-1.0.tar.gz", lib("sdist")), contents_of(repository.folder)
    spec = f"""project = "host:{repository.folder}"
    variants.mine = {{}}
    variants.old.ref = "v1"
    variants.sdist.project = "host:{sdist}"
    variants.unknown.ref = "v2"
    variants.absent.project = "host:{fleet.folder}/absent" """
    document = run(fleet, spec, WORD, status=3)
    assert answers(fleet, document) == {"mine": "mine", "old": "old", "sdist": "sdist"}
    assert "unknown ref" in cell(document, "unknown")["error"]
    assert "does not exist" in cell(document, "absent")["error"]
    assert contents_of(repository.folder) == before


def test_the_sides_get_the_same_build_requirements_or_else_a_warning(fleet):
    for name, version in ((name, version) for name in ("tool", "late") for version in ("1", "2", "3")):
        make_wheel(fleet.folder / "links", name, version)
    repository = Repository(fleet.folder / "lib")
    backend = f"import tool\n{BACKEND}\nget_requires_for_build_wheel = lambda settings: ['late']"
    for tag, requirement in (("open", "tool"), ("capped", "tool<3"), ("newest", "tool>=3")):
        pyproject = PYPROJECT.replace("[]", f'["{requirement}"]')
        repository.commit(tag, lib(tag) | {"pyproject.toml": pyproject, "backend.py": backend})
        repository.git("tag", tag)

    def tools(*variants):
        lines = (f"variants.{name} = {{ {table} }}" for name, table in zip("abc", variants, strict=False))
        document = run(fleet, "\n".join([f'{OFFLINE}project = "lib"', *lines]))
        used = [each["built"][0]["requirements"] for each in document["cells"]]
        return [each["tool"] + each["late"] for each in used], warnings_of(document, "different-packages")

    assert tools('ref = "open"', 'ref = "capped"', 'ref = "open", build.requires = ["tool==1"]') == (
        ["23", "23", "13"],
        "",
    )
    versions, warning = tools('ref = "capped"', 'ref = "newest"')
    assert versions == ["23", "33"]
    assert "tool 2 → 3 (for building lib)" in warning


def test_a_build_sees_the_packages_that_its_cell_inherits(fleet):
    pyproject = PYPROJECT.replace("[]", '["pytest"]')
    write_files(
        fleet.folder / "lib", lib("") | {"pyproject.toml": pyproject, "backend.py": f"import pytest\n{BACKEND}"}
    )
    (fleet.folder / "links").mkdir()
    document = run(fleet, f'{OFFLINE}project = "lib"\npython = "{sys.executable}"\ninherit = true')
    assert cell(document)["built"][0]["requirements"] == {"pytest": pytest.__version__}


def test_each_way_for_a_build_to_fail_has_its_cause_and_spares_the_other_cells(fleet):
    write_files(fleet.folder / "lib", lib("") | {"a.c": "#include <absent.h>"})
    write_files(fleet.folder / "broken", lib("") | {"broken": ""})
    write_files(fleet.folder / "toml", lib("") | {"pyproject.toml": "[build-system"})
    write_files(fleet.folder / "backend", {"pyproject.toml": PYPROJECT})
    write_files(fleet.folder / "links", {"page.tar.gz": "<html>Sign in</html>"})
    cases = {
        "fails": ('project = "broken"', "the build failed with status 1", "this commit does not build"),
        "toml": ('project = "toml"', "the pyproject.toml of toml cannot be read", "line 1|end of document"),
        "backend": ('project = "backend"', "its back end backend cannot be used", "cannot be imported"),
        "sdist": ('project = "links/page.tar.gz"', "page.tar.gz is not an sdist", "login form"),
        "header": ('build.command = "gcc -c a.c"', "the header absent.h is missing", "#include <absent.h>"),
        "compiler": ('build.command = "gcc-0 -c a.c"', "this host lacks the program gcc-0", "not found"),
        "hangs": ('build = { command = "echo waiting; sleep 600", timeout = 3 }', "timed out", "build.timeout"),
        "nothing": ('build.command = "true"', "left no wheel", "exactly one"),
        "garbage": ('build.command = "touch $WHEEL_DIR/lib-1-py3-none-any.whl"', "is not a wheel", "METADATA"),
        "needs": ('build.requires = ["absent"]', "lacks its requirements", "no index has absent"),
        "variable": ('build.env.A = "${ABSENT}"', "does not set", "setup"),
        "name": ('requirements = ["other @ ./lib"]', "builds lib, and not other", "correct the name"),
        "url": (f'project = "git+file://{fleet.folder}/absent"', "git cannot fetch", "git repository"),
    }
    variants = "".join(f"[variants.{name}]\n{setting}\n" for name, (setting, *_) in cases.items())
    document = run(fleet, f'{OFFLINE}project = "lib"\n[variants.fine]\n{variants}', status=3)
    errors = {name: cell(document, name)["error"] for name in cases}
    assert {
        name: text for name, text in errors.items() if not all(re.search(each, text) for each in cases[name][1:])
    } == {}
    assert cell(document, "fine")["status"] == "ok"
    assert "#include <absent.h>" in fleet("logs", document["run"], "--variant", "header").out


def test_an_unknown_ref_is_refused_before_anything_is_built(fleet):
    two_commits(fleet.folder / "lib")
    error = run(fleet, 'project = "lib"\nvariants = { a = {}, b.ref = "v2" }', status=2)["error"]
    assert "has no commit, branch or tag `v2`" in error


def test_ctrl_c_ends_a_build_and_resume_builds_again(fleet):
    waits = f"""
import os, subprocess, time
if not os.path.exists("{fleet.folder}/go"):
    child = subprocess.Popen(["sleep", "600"], start_new_session=True)
    open(f"{fleet.folder}/waiting-{{os.getpid()}}-{{child.pid}}", "w").close()
    time.sleep(600)
"""
    write_files(fleet.folder / "lib", lib("resumed") | {"backend.py": waits + BACKEND})
    process = fleet.start("run", fleet.write("spec.toml", spec_of(fleet, 'project = "lib"', WORD)), "--json")
    (note,) = wait_for(lambda: list(fleet.folder.glob("waiting-*")))
    process.send_signal(signal.SIGINT)
    interrupted = fleet.finish(process, 130).json
    wait_for(lambda: not any(map(is_alive, note.name.split("-")[1:])))
    (fleet.folder / "go").touch()
    assert answers(fleet, fleet("resume", interrupted["run"], "--json").json) == {"default": "resumed"}


def test_a_built_wheel_stays_with_its_run_and_its_sources_go_nowhere(fresh, tmp_path):
    repository = two_commits(fresh.folder / "lib")
    repository.write({"src/lib.py": "WORD = 'mine'"})
    document = run(fresh, 'project = "lib"\nvariants = { old.ref = "v1", mine = {} }', WORD)
    run_id, expected = document["run"], {"old": "old", "mine": "mine"}
    wheels = {built_wheel(fresh, document, name).read_bytes() for name in expected}
    for name, options, count in (("plain.fleet", [], 0), ("whole.fleet", ["--wheels"], 2)):
        fresh("export", run_id, "-o", name, *options)
        packed = members(fresh.folder / name).values()
        assert sum(data.startswith(b"PK") for data in packed) == len(wheels.intersection(packed)) == count
        assert not any(b"def build_wheel" in data for data in packed)

    repository.write({"src/lib.py": "WORD = 'later'"})
    fresh("gc", "local")
    assert [*fresh.home.glob("agent/shared/sources/*"), *fresh.home.glob("agent/shared/builds/*")] == []
    assert {path.read_bytes() for path in (fresh.home / "files").iterdir() if zipfile.is_zipfile(path)} == wheels
    again = fresh("rerun", run_id, "--json").json
    assert (answers(fresh, again), again["builds"]) == (expected, 0)

    other = Fleet(tmp_path / "other")
    other("import", fresh.folder / "plain.fleet")
    assert "made with --wheels" in cell(other("rerun", run_id, "--yes", "--json", status=3).json, "old")["error"]
    other("import", fresh.folder / "whole.fleet")
    assert answers(other, other("rerun", run_id, "--yes", "--json").json) == expected

    fresh("gc", "--wheels")
    rebuilt = fresh("rerun", run_id, "--json", status=3).json
    assert answers(fresh, rebuilt) == {"old": "old"}
    assert "has changed since" in cell(rebuilt, "mine")["error"]


def test_an_agent_on_python_3_7_builds_and_undeploy_leaves_nothing(fresh, start_sshd, old_python):
    sshd = start_sshd(variables={"PATH": f"{old_python('3.7').parent}:/usr/bin:/bin"})
    fresh.ssh_config.write_text(sshd.entry("kylin"))
    repository = two_commits(fresh.folder / "lib")
    spec = f"""hosts = ["kylin"]
    python = "3.7"
    variants.shipped.project = "lib"
    variants.there = {{ project = "host:{repository.folder}", ref = "v1" }}"""
    repository.write({"src/lib.py": "WORD = 'mine'"})
    assert answers(fresh, run(fresh, spec, WORD)) == {"shipped": "mine", "there": "old"}
    assert list(sshd.home.glob(".fleet-agent/shared/sources/*/*"))
    fresh("undeploy", "kylin")
    assert not (sshd.home / ".fleet-agent").exists()


def test_the_spec_the_workload_and_fleets_own_output_are_no_part_of_the_project(fleet):
    write_files(fleet.folder, lib("", "7.0"))
    for number, builds in enumerate((1, 0)):
        fleet.write("spec.toml", spec_of(fleet, 'project = "."', str(number)))
        fleet.write("bench.py", f"def build(expression):\n    return lambda: {number}")
        with (fleet.folder / "progress.log").open("a") as log:
            output, _ = fleet.start("run", "spec.toml", "--json", stderr=log).communicate()
        assert json.loads(output)["builds"] == builds


def test_credentials_reach_neither_the_store_nor_the_output_and_gits_not_the_host(fresh, tmp_path):
    planted = {
        "git": "Zq81/hT@x3LmP0aa",
        "env": "Vb72kkQpz01MnsY4",
        "command": "Lr55xWq9Tz2HhB7c",
        "setting": "Kd03nBv8Xs6Qe1Zu",
    }
    web = GitServer(tmp_path / "served", f"ada:{planted['git']}")
    inner, outer = Repository(tmp_path / "inner"), Repository(tmp_path / "outer")
    inner.commit("Begin", {"word.txt": "guarded"})
    outer.git("-c", "protocol.file.allow=always", "submodule", "add", "../inner", "src/inner")
    tells = BACKEND.replace(
        "    assert not", "    print(os.environ, settings, os.popen('git config -l').read())\n    assert not"
    )
    outer.commit("Begin", lib("") | {"backend.py": tells.replace("{settings or {}}", "0")})
    for repository in (inner, outer):
        web.publish(repository)
    url = web.url.replace("://", f"://ada:{planted['git']}@")
    fresh.variables["GIT_CONFIG_GLOBAL"] = str(
        fresh.write("gitconfig", f"[credential]\nhelper = store --file {tmp_path}/saved")
    )
    spec = f"""project = "git+{url}/outer@main"
    build.env.API_TOKEN = "{planted["env"]}"
    variants.good.build.config_settings.password = "{planted["setting"]}"
    variants.fails.build.command = "echo --token {planted["command"]} $API_TOKEN; false"
    variants.absent.project = "{url}/absent"
    variants.sdist.project = "{url}/{write_sdist(web.folder / "lib-1.0.tar.gz", lib("") | {"broken": ""}).name}"
    variants.unknown.ref = "absent" """
    expression = "open(os.path.dirname(__import__('lib').__file__) + '/inner/word.txt').read()"
    outcome = fresh("run", fresh.write("spec.toml", spec_of(fresh, spec, expression)), "--json", status=3)
    web.stop()
    assert answers(fresh, outcome.json) == {"good": "guarded"}, outcome.err
    outputs = {
        "run": outcome.out + outcome.err,
        **all_that_is_shown(fresh, outcome.json["run"]),
        **contents_of(fresh.home),
    }
    assert "API_TOKEN" in outputs[f"logs {outcome.json['run']}"]
    assert leaks(planted, outputs) == []
    assert not (tmp_path / "saved").exists()
