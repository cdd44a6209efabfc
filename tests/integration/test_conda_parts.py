"""Environments that an agent builds from conda archives."""

import errno
import json
import os
import subprocess
import zipfile

import pytest

from fleet_agent.environments.parts.prefixes import Prefix
from fleet_agent.environments.pythons import own_python
from fleet_proto.errors import FleetError
from fleet_proto.schema import agent_pb2 as pb
from fleet_proto.schema.records_pb2 import SavedHost
from tests.rig.agents import RUN, Agent
from tests.rig.conda import MINOR, MTIME, PLACEHOLDER, SITE, Channel, Link
from tests.rig.fleet import is_alive, stop_agents
from tests.rig.libraries import compile_library
from tests.rig.marks import needs_gcc
from tests.rig.wheels import make_wheel


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    agent = Agent(folder / "with space" / "agent", folder / "bundles")
    yield agent
    agent.close()
    stop_agents(folder)


@pytest.fixture
def channel(tmp_path):
    return Channel(tmp_path / "channel")


def stored(agent, environment, number):
    return agent.shared / "parts" / environment.parts[number].archive.sha256[:16]


def output_of(program, venv):
    return subprocess.check_output([program], text=True, env={"PATH": f"{venv}/bin:/usr/bin:/bin"}).strip()


@pytest.mark.parametrize("has_python", [True, False], ids=["prefix", "venv"])
@pytest.mark.parametrize(("suffix", "has_paths_json"), [(".conda", True), (".tar.bz2", False)])
def test_files_are_installed_as_conda_installs_them(agent, channel, has_python, suffix, has_paths_json):
    files = {
        "share/plain": "plain",
        "share/own": "own",
        "share/link": Link("plain"),
        "share/text": f"at {PLACEHOLDER}/lib",
        "share/binary": f"\0{PLACEHOLDER}/a:{PLACEHOLDER}/b\0end".encode(),
        "bin/tool": f"#!{PLACEHOLDER}/bin/python{MINOR}\nimport sys; print(sys.prefix)",
    }
    tool = channel.add("tool", "1", files, no_link=["share/own"], suffix=suffix, has_paths_json=has_paths_json)
    environment = agent.build([channel.add_python(), tool] if has_python else [tool])
    venv = agent.folder_of(environment)
    assert (venv / "share/link").samefile(stored(agent, environment, -1) / "files/share/plain")
    assert (venv / "share/own").stat().st_nlink == 1
    assert (venv / "share/text").read_text() == f"at {venv}/lib"
    padded = f"\0{venv}/a:{venv}/b".encode().ljust(len(files["share/binary"]) - 3, b"\0")
    assert (venv / "share/binary").read_bytes() == padded + b"end"
    assert output_of(venv / "bin/tool", venv) == agent.says(environment, "print(sys.prefix)") == str(venv)
    assert json.loads((venv / "conda-meta/tool-1-0.json").read_text())["files"] == list(files)


def test_a_noarch_package_gets_its_commands_and_is_compiled_once(agent, channel):
    files, source = {"python-scripts/old": "#!/bin/sh\necho old"}, "def main(): print('ran')"
    pure = channel.add("pure", "1", files, noarch_python=True, source=source, entry_points=["new = pure:main"])
    first, second = (agent.folder_of(agent.build(parts)) for parts in ([channel.add_python(), pure], [pure]))
    assert [output_of(first / "bin" / name, first) for name in ("old", "new")] == ["old", "ran"]
    (bytecode,) = (first / SITE / "__pycache__").glob("pure.*")
    subprocess.run([first / "bin/python", "-c", "import pure"], check=True, env={})
    assert bytecode.samefile(second / bytecode.relative_to(first))


def test_wheels_overlays_and_scripts_replace_files_without_changing_the_store(agent, channel, tmp_path):
    old = channel.add("old", "1", {f"{SITE}/shared.py": "WHO = 'conda'", "etc/list": "a"}, project="old")
    other = channel.add("other", "1", project="other")
    script = 'printf " $PKG_NAME-$PKG_VERSION" >>"$PREFIX/etc/list"'
    linker = channel.add("linker", "2", {"bin/.linker-post-link.sh": script})
    wheel = make_wheel(tmp_path, "old", "2", files={"shared.py": "WHO = 'wheel'"})
    with zipfile.ZipFile(tmp_path / "overlay.zip", "w") as archive:
        archive.writestr("other.py", "VERSION = '3'")
    overlay = pb.Environment.Overlay(archive=agent.put(tmp_path / "overlay.zip"))
    parts = [channel.add_python(), old, other]
    ask = """
    import importlib.metadata, old, other, shared
    listed = open(sys.prefix + "/etc/list").read()
    print(importlib.metadata.version("old"), old.VERSION, other.VERSION, shared.WHO, listed)
    """
    assert agent.says(agent.build(parts, [wheel], overlay=overlay), ask) == "2 2 3 wheel a"
    assert agent.says(agent.build([*parts, linker]), ask) == "1 1 1 conda a linker-2"
    assert agent.says(agent.build(parts), ask) == "1 1 1 conda a"


def test_the_later_of_two_parts_wins(agent, channel):
    parts = [channel.add(name, "1", {f"{SITE}/same.py": f"WHO = {name!r}"}) for name in ("aa", "bb")]
    assert agent.says(agent.build(parts), "import same; print(same.WHO)") == "bb"
    assert agent.says(agent.build(parts[::-1]), "import same; print(same.WHO)") == "aa"


def test_a_part_that_cannot_be_installed_is_named(agent, channel, tmp_path, monkeypatch):
    failing = channel.add("failing", "1", {"bin/.failing-post-link.sh": "echo no network; exit 3"})
    with pytest.raises(FleetError, match=r"post-link script of failing-1-0\.conda failed with status 3") as caught:
        agent.build([failing])
    assert caught.value.last_lines == ["no network"]

    os.truncate(failing, 200)
    with pytest.raises(FleetError, match=r"failing-1-0\.conda is damaged"):
        agent.build([failing])

    parts = [channel.add("door", "1", {"out": Link(str(tmp_path))}), channel.add("walker", "1", {"out/file": ""})]
    with pytest.raises(FleetError, match="walker cannot install out/file"):
        agent.build(parts)
    assert not (tmp_path / "file").exists()

    monkeypatch.setattr("tests.rig.conda.PLACEHOLDER", "/short")
    with pytest.raises(FleetError, match="cramped's lib/x has room for a prefix of 6 characters"):
        agent.build([channel.add("cramped", "1", {"lib/x": b"/short\0"})])
    assert not list(agent.shared.glob("parts/*partial*"))


def test_gc_keeps_reserved_parts_and_an_environment_outlives_the_others(agent, channel):
    environment = agent.build([channel.add_python(), channel.add("kept", "1", noarch_python=True)])
    agent.collect()
    assert stored(agent, environment, 1).exists()
    agent.call("Release", pb.RunName(run=RUN))
    agent.call("Reserve", pb.Needs(run=RUN, environments=[environment.key]))
    agent.collect()
    assert not list(agent.shared.glob("parts/*"))
    assert agent.says(environment, "import kept; print(kept.VERSION)") == "1"


def test_activation_runs_once_and_the_spec_wins(agent, channel, tmp_path):
    script = f"""
    echo >>{tmp_path}/count
    export FROM_SCRIPT="$DECLARED at $CONDA_PREFIX" OMP_NUM_THREADS=7 MINE=script GONE=1 API_TOKEN=hunter2hunter2
    sleep 1000 & echo $! >{tmp_path}/pid
    false
    """
    files = {"etc/conda/activate.d/a.sh": script, "etc/conda/env_vars.d/a.json": '{"DECLARED": "declared"}'}
    environment = agent.build([channel.add_python(), channel.add("active", "1", files)])
    ask = "print(*map(os.environ.get, ['FROM_SCRIPT', 'OMP_NUM_THREADS', 'MINE', 'GONE']))"
    venv = agent.folder_of(environment)
    assert agent.says(environment, f"assert os.environ['FROM_SCRIPT'] == 'declared at {venv}'") == ""
    tried = agent.run(environment, ask, threads="2", env={"MINE": "${MINE}+spec"}, unset=["GONE"])
    assert tried.said.endswith(" 2 script+spec None")
    assert tried.process.variables["CONDA_PREFIX"] == "<venv>"
    assert "hunter2" not in str(tried.process)
    assert (tmp_path / "count").read_text() == "\n"
    assert not is_alive(int((tmp_path / "pid").read_text()))


@pytest.mark.parametrize(("end", "outcome"), [("exit 0", "ended the shell"), ("sleep 1000", "timed out after 3 s")])
def test_an_activation_script_that_does_not_return_fails_its_cell(agent, channel, end, outcome):
    script = f"export API_TOKEN=hunter2hunter2; echo trying $API_TOKEN; {end}"
    files = {"etc/conda/activate.d/a.sh": "true", "etc/conda/activate.d/b.sh": script}
    environment = agent.build([channel.add("bad", "1", files)], setup=pb.Setup(timeout_seconds=3))
    problem = agent.run(environment, "pass").result.failure.problem
    assert f"etc/conda/activate.d/b.sh {outcome}" in problem.message
    assert problem.last_lines[0].startswith("trying ")
    assert "hunter2" not in str(problem)


@needs_gcc
@pytest.mark.parametrize(
    ("pattern", "answers"),
    [(None, "1 1"), ("libreal*", "2 2"), ("libreal.so.0", "2 2"), ("libface.so.3", "2 1"), ("", "2 2")],
)
def test_libraries_behind_links_have_owners_and_can_be_swapped(agent, channel, tmp_path, pattern, answers):
    real = compile_library(tmp_path / "libreal-r1.so", "int answer(void) { return 1; }", soname="libreal.so.0")
    new = compile_library(tmp_path / "libnew.so", "int answer(void) { return 2; }")
    users = {}
    for name in ("face", "other"):
        stub = compile_library(tmp_path / f"lib{name}.so.3", "int answer(void) { return 0; }")
        source = "int answer(void); int ask(void) { return answer(); }"
        users[f"lib/{name}.so"] = compile_library(tmp_path / f"{name}.so", source, needs=[stub])
    parts = [
        channel.add_python(),
        channel.add("libreal", "1", {"lib/libreal-r1.so": real, "lib/libreal.so.0": Link(real.name)}),
        channel.add("libface", "1", {"lib/libface.so.3": Link("libreal.so.0"), "lib/libother.so.3": Link(real.name)}),
        channel.add("user", "1", users),
    ]
    swaps = [] if pattern is None else [pb.Swap(pattern=pattern, library=agent.put(new), source="new")]
    environment = agent.build(parts, swaps=swaps)
    ask = "import ctypes; print(*(ctypes.CDLL(f'{sys.prefix}/lib/{n}.so').ask() for n in ('face', 'other')))"
    tried = agent.run(environment, ask)
    assert (tried.said, tried.result.failure.problem.message) == (answers, "")
    assert tried.owners()["face.so"] == "user"
    assert "1" not in answers or tried.owners()[real.name] == "libreal"
    assert (stored(agent, environment, 1) / "files/lib" / real.name).read_bytes() == real.read_bytes()


def test_an_agent_on_python_37_builds_and_activates_a_prefix(
    tmp_path, channel, shared_home, monkeypatch, start_sshd, old_python
):
    sshd = start_sshd(variables={"PATH": f"{old_python('3.7').parent}:/usr/bin:/bin"})
    (tmp_path / "ssh_config").write_text(sshd.entry("kylin"))
    monkeypatch.setenv("FLEET_SSH_CONFIG", str(tmp_path / "ssh_config"))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    host = SavedHost(name="kylin", ssh="kylin", folder=str(tmp_path / "agent"))
    agent = Agent(tmp_path / "agent", shared_home.parent / "bundles", host)
    try:
        assert agent.welcome.python.version.startswith("3.7.")
        pure = channel.add("pure", "1", {"etc/conda/activate.d/a.sh": "export TZ=UTC"}, noarch_python=True)
        python = agent.find(version=MINOR).python
        environment = agent.build([channel.add_python(suffix=".tar.bz2"), pure], python=python)
        found = agent.find(prefix=str(agent.folder_of(environment)))
        copy = agent.build(found.packages, python=python)
        assert agent.says(copy, "import pure; print(pure.VERSION, os.environ['TZ'])") == "1 UTC"
    finally:
        agent.close()
        stop_agents(tmp_path)


@needs_gcc
def test_a_caller_of_a_thin_libcblas_is_bound_to_the_blas_behind_it(agent, channel, tmp_path):
    blas = compile_library(tmp_path / "libblas.so.3", "void dgemm_(void) {}")
    source = "void dgemm_(void); void cblas_dgemm(void) { dgemm_(); }"
    cblas = compile_library(tmp_path / "libcblas.so.3", source, needs=[blas])
    user = compile_library(
        tmp_path / "user.so", "void cblas_dgemm(void); void f(void) { cblas_dgemm(); }", needs=[cblas]
    )
    environment = agent.build([channel.add("blas", "1", {f"lib/{each.name}": each for each in (blas, cblas, user)})])
    process = agent.run(environment, "import ctypes; ctypes.CDLL(sys.prefix + '/lib/user.so').f()").process
    assert [os.path.basename(each.provider) for each in process.bindings if each.caller.endswith("user.so")] == [
        blas.name
    ]


def test_parts_are_copied_with_their_times_where_they_cannot_be_linked(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    (tmp_path / "stored").write_text("stored")
    (tmp_path / "later").write_text("later")
    os.utime(tmp_path / "later", (MTIME, MTIME))
    prefix = Prefix(tmp_path / "venv", own_python())
    prefix.link("lib/file", str(tmp_path / "stored"), "first")
    monkeypatch.setattr(os, "link", refuse)
    prefix.link("lib/file", str(tmp_path / "later"), "second")
    assert (tmp_path / "venv/lib/file").stat().st_mtime == MTIME
    assert (tmp_path / "stored").read_text() == "stored"
