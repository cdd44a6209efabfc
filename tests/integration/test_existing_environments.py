"""An agent reads an existing venv or conda prefix, measures it as it is, and makes copies of its packages."""

import os
import subprocess
import sys

import pytest
import uv

from fleet_proto.conda_names import LOOSE_FILES
from fleet_proto.errors import FleetError
from fleet_proto.schema.agent_pb2 import Setup
from tests.rig.agents import Agent
from tests.rig.conda import PLACEHOLDER, SITE, Channel, Link
from tests.rig.fleet import stop_agents
from tests.rig.libraries import compile_library
from tests.rig.marks import needs_gcc
from tests.rig.wheels import make_wheel


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    folder = tmp_path_factory.mktemp("existing")
    agent = Agent(folder / "agent", folder / "bundles")
    yield agent
    agent.close()
    stop_agents(folder)


def make_venv(folder):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    return folder


def install(prefix, *wheels, installer="pip"):
    python, options = f"--python={prefix}/bin/python", ["install", "-q", "--no-index", "--no-deps", *wheels]
    commands = {
        "pip": [sys.executable, "-m", "pip", python, *options, "--force-reinstall"],
        "uv": [uv.find_uv_bin(), "pip", *options, python, "--no-cache"],
    }
    subprocess.run(commands[installer], check=True)


def make_prefix(folder, channel, *specs):
    """Installs with rattler, so that the records are not of fleet's own making."""
    script = f"""
import asyncio, os, rattler
async def main():
    gateway = rattler.Gateway(cache_dir={str(channel.folder / "index")!r})
    records = await rattler.solve([{channel.url!r}], {["python", *specs]!r}, gateway=gateway)
    await rattler.install(records, {str(folder)!r}, cache_dir={f"{folder}-cache"!r}, show_progress=False)
asyncio.run(main())
os._exit(0)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    return folder


@pytest.fixture
def channel(tmp_path):
    channel = Channel(tmp_path / "channel")
    channel.add_python()
    files = {
        "etc/conda/activate.d/native.sh": f"export NATIVE_HOME={PLACEHOLDER}/share",
        "bin/native": "#!/bin/sh\necho native",
        "lib/native.bin": f"{PLACEHOLDER}/share\0".encode(),
        "lib/native.link": Link("native.bin"),
    }
    channel.add("native", "3", files)
    source = "def main(): import sys; print(sys.prefix)"
    options = {"noarch_python": True, "project": "widget", "entry_points": ["widgetrun = widget:main"]}
    channel.add("pywidget", "2", depends=["python", "native"], source=source, **options)
    return channel


def packages_of(agent, prefix):
    return {package.name: package for package in agent.find(prefix=str(prefix)).packages}


def contents_of(agent, prefix):
    return {name: package.installation.contents for name, package in packages_of(agent, prefix).items()}


def snapshot(folder):
    return {path: (path.lstat().st_mtime_ns, path.lstat().st_nlink) for path in folder.rglob("*")}


def edit(path, old, new):
    """Keeps the size, so that only the time gives the edit away."""
    text, later = path.read_text(), path.stat().st_mtime + 10**9
    path.unlink()
    path.write_text(text.replace(old, new))
    os.utime(path, (later, later))


def test_a_folder_that_is_no_environment_is_refused(agent, tmp_path):
    (tmp_path / "conda/conda-meta").mkdir(parents=True)
    gone = make_venv(tmp_path / "gone")
    for link in gone.glob("bin/python*"):
        link.unlink()
        link.symlink_to(tmp_path / "removed")
    reasons = {"absent": "has no folder", ".": "is not an environment", "conda": "has no Python", "gone": "is gone"}
    for name, reason in reasons.items():
        with pytest.raises(FleetError, match=reason):
            agent.find(prefix=str(tmp_path / name))


def test_the_users_site_folder_counts_only_if_the_environment_sees_it(agent, tmp_path):
    users = tmp_path / "user" / SITE
    users.mkdir(parents=True)
    setup = Setup(key="user", lines=[f"export PYTHONUSERBASE={tmp_path}/user"], timeout_seconds=60)

    def sees_it():
        return str(users) in agent.find(prefix=str(venv), setup=setup).python.package_folders

    venv = make_venv(tmp_path / "venv")
    assert not sees_it()
    edit(venv / "pyvenv.cfg", "packages = false", "packages = true")
    assert sees_it()
    (venv / "conda-meta").mkdir()
    (venv / "conda-meta/state").write_text('{"env_vars": {"PYTHONNOUSERSITE": "1"}}')
    assert not sees_it()


def test_a_build_has_the_same_contents_from_pip_and_uv_until_it_is_edited(agent, tmp_path):
    files = {"demo-1.dist-info/entry_points.txt": "[console_scripts]\ndemo = demo:main"}
    wheel = make_wheel(tmp_path, "demo", "1", requires=["other>=2"], files=files)
    for installer in ("pip", "uv"):
        install(make_venv(tmp_path / installer), wheel, installer=installer)
    (package,) = packages_of(agent, tmp_path / "pip").values()
    assert package.installation.requires == ["other>=2"]
    assert contents_of(agent, tmp_path / "pip") == contents_of(agent, tmp_path / "uv")
    edit(tmp_path / "uv" / SITE / "demo.py", "1", "2")
    assert contents_of(agent, tmp_path / "pip") != contents_of(agent, tmp_path / "uv")


def test_conda_packages_are_listed_once_and_alike_in_any_prefix(agent, channel, tmp_path):
    one, other = (make_prefix(tmp_path / name, channel, "pywidget") for name in ("one", "another"))
    packages = packages_of(agent, one)
    listed = {name: (package.conda.name, package.version, package.folder) for name, package in packages.items()}
    assert listed.pop("python")[0] == "python"
    assert listed == {"native": ("native", "3", str(one)), "widget": ("pywidget", "2", str(one / SITE))}
    assert packages["widget"].conda.channel == channel.url
    assert contents_of(agent, one) == contents_of(agent, other)

    edit(other / "etc/conda/activate.d/native.sh", "HOME", "ROOT")
    edit(other / SITE / "widget.py", "2", "3")
    differing = contents_of(agent, one).items() - contents_of(agent, other).items()
    assert {name for name, _ in differing} == {"native", "widget"}

    identity = agent.find(prefix=str(one)).python.packages_identity
    (one / "conda-meta/native-3-0.json").unlink()
    assert agent.find(prefix=str(one)).python.packages_identity != identity


@pytest.mark.parametrize("version", ["2", "5"])
def test_a_project_that_pip_replaced_is_pips(agent, channel, tmp_path, version):
    prefix = make_prefix(tmp_path / "prefix", channel, "pywidget")
    install(prefix, make_wheel(tmp_path, "widget", version))
    packages = packages_of(agent, prefix)
    assert sorted(packages) == ["native", "python", "widget"]
    assert (packages["widget"].version, packages["widget"].HasField("conda")) == (version, False)


def test_a_prefix_and_its_copy_are_activated_alike_and_the_prefix_never_changes(agent, channel, tmp_path):
    prefix = make_prefix(tmp_path / "p", channel, "pywidget")
    (prefix / "conda-meta/state").write_text('{"env_vars": {"TZ": "UTC"}}')
    (prefix / "etc/conda/activate.d/mine.sh").write_text('export PATH="$CONDA_PREFIX/bin:$PATH" LANG=C')
    before, found = snapshot(prefix), agent.find(prefix=str(prefix))
    ask = """
    import shutil, widget
    home = os.environ["CONDA_PREFIX"]
    assert os.environ["NATIVE_HOME"] == f"{home}/share"
    assert open(f"{sys.prefix}/lib/native.link").read().rstrip("\\0") == f"{home}/share"
    assert os.path.isfile(f"{sys.prefix}/etc/conda/activate.d/native.sh")
    assert subprocess.check_output("widgetrun", text=True) == f"{home}\\n"
    assert shutil.which("python") == sys.executable
    print(widget.__file__.startswith(home), home == sys.prefix, os.environ["TZ"], os.environ["LANG"])
    """
    assert agent.says(agent.build(python=found.python), ask) == "True False UTC C"
    assert agent.says(agent.build(found.packages), ask) == "True True UTC C"
    assert snapshot(prefix) == before


def test_a_copy_has_every_kind_of_install_with_its_bytecode(agent, tmp_path):
    venv, source = make_venv(tmp_path / "venv"), tmp_path / "source"
    command = {"demo-1.dist-info/entry_points.txt": "[console_scripts]\ndemo = demo:main"}
    demo = make_wheel(tmp_path, "demo", "1", "def main(): import sys; print(sys.prefix)", files=command)
    install(venv, demo, make_wheel(tmp_path, "editable", "1", files={"editable.pth": f"{source}/new\n"}))
    files = {
        source / "new/edited.py": "",
        source / "old/linked.py": "",
        source / "old/linked.egg-info/PKG-INFO": "Name: linked\nVersion: 1",
        venv / SITE / "linked.egg-link": f"{source}/old\n.",
        venv / SITE / "easy-install.pth": f"{source}/old\n",
        venv / SITE / "egg-1.egg-info/PKG-INFO": "Name: egg\nVersion: 1",
        venv / SITE / "egg-1.egg-info/top_level.txt": "yolk",
        venv / SITE / "egg-1.egg-info/requires.txt": "a\n[b:os_name == 'nt']\nc",
        venv / SITE / "yolk/__init__.py": "",
        venv / SITE / "stray.py": "",
    }
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    before, packages = snapshot(tmp_path), packages_of(agent, venv)
    assert sorted(packages) == ["demo", "editable", "egg", "linked", LOOSE_FILES]
    assert packages["egg"].installation.requires == ["a", "c; (os_name == 'nt') and extra == \"b\""]

    copy = agent.build(packages.values())
    ask = "import demo, edited, linked, stray, yolk; subprocess.run('demo')"
    assert agent.says(copy, ask) == str(agent.folder_of(copy))
    original, copied = (
        {path.relative_to(folder): path.stat().st_mtime for path in folder.rglob("*.pyc")}
        for folder in (venv / SITE, agent.folder_of(copy) / SITE)
    )
    assert original == copied != {}
    assert snapshot(tmp_path) == before

    ask = "from importlib.util import find_spec; print(*filter(find_spec, ['demo', 'linked', 'stray', 'yolk']))"
    assert agent.says(agent.build([packages[LOOSE_FILES]]), ask) == "stray"


@pytest.mark.parametrize("name", ["widget", "demo", LOOSE_FILES])
def test_a_package_that_changed_before_it_was_copied_is_refused(agent, channel, tmp_path, name):
    prefix = make_prefix(tmp_path / "prefix", channel, "pywidget")
    install(prefix, make_wheel(tmp_path, "demo", "1"), installer="uv")
    (prefix / SITE / "stray.py").write_text("VERSION = 1")
    packages = packages_of(agent, prefix)
    edit(prefix / SITE / f"{'stray' if name == LOOSE_FILES else name}.py", "VERSION", "version")
    with pytest.raises(FleetError, match=f"{name} in .* has changed since the run began"):
        agent.build(packages.values())


@needs_gcc
def test_a_library_has_the_same_conda_package_in_a_prefix_and_in_its_copy(agent, channel, tmp_path):
    library = compile_library(tmp_path / "libreal.so.1", "int answer(void) { return 1; }")
    channel.add("libreal", "1", {"lib/libreal.so.1": library})
    channel.add("libface", "1", {"lib/libface.so": Link(library.name)}, depends=["libreal"])
    found = agent.find(prefix=str(make_prefix(tmp_path / "prefix", channel, "libface")))
    load = "import ctypes; ctypes.CDLL(os.environ['CONDA_PREFIX'] + '/lib/libface.so')"
    for environment in (agent.build(python=found.python), agent.build(found.packages)):
        assert agent.run(environment, load).owners()[library.name] == "libreal"
