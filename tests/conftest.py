import os

import pytest

from fleet_agent.bridge import LOCK_VARIABLE
from fleet_coordinator.home import Home
from tests.rig import browser
from tests.rig.fleet import Fleet, stop_agents
from tests.rig.pythons import installed
from tests.rig.sshd import Sshd
from tests.rig.web import Web

pytest_plugins = ["tests.rig.skips"]

# Each of pytest's workers runs one test at a time, so this gives every running test a machine lock of its own.
os.environ[LOCK_VARIABLE] = f"-test{os.getpid()}"
Fleet.may_fork = True


def pytest_make_parametrize_id(val, argname):
    # All workers must collect the same ids, and packed bytes hold the time at which they were packed.
    return argname if isinstance(val, bytes) else None


@pytest.fixture(scope="session", autouse=True)
def _no_agent_outlives_the_tests(tmp_path_factory):
    yield
    stop_agents(tmp_path_factory.getbasetemp())


@pytest.fixture(scope="session")
def shared_home(tmp_path_factory):
    return tmp_path_factory.mktemp("shared") / "home"


@pytest.fixture
def fleet(tmp_path, shared_home):
    """With a FLEET_HOME that other tests use too, which saves starting an agent."""
    return Fleet(tmp_path, shared_home)


@pytest.fixture
def fresh(tmp_path, shared_home, request):
    """With an empty FLEET_HOME. Only uv's downloads are shared, and the agent's archive for hosts over SSH."""
    fleet = Fleet(tmp_path)
    fleet.variables["UV_CACHE_DIR"] = str(shared_home.parent / "uv")
    archives = Home(fleet.home).cache / "agents"
    shared_archives = shared_home.parent / "agents"
    if "start_sshd" in request.fixturenames:
        _link_archives(shared_archives, archives)
    yield fleet
    stop_agents(tmp_path)
    _link_archives(archives, shared_archives)


def _link_archives(source, target):
    for archive in source.glob("*.tar.gz"):
        target.mkdir(parents=True, exist_ok=True)
        if not (target / archive.name).exists():
            (target / archive.name).hardlink_to(archive)


@pytest.fixture(scope="module")
def chromium():
    if not browser.chromium():
        pytest.skip("this machine has no Chromium")
    with browser.launched() as launched:
        yield launched


@pytest.fixture
def web(tmp_path):
    web = Web(tmp_path / "served")
    yield web
    web.stop()


@pytest.fixture
def start_sshd(tmp_path):
    started = []

    def start(name="host", **options):
        started.append(Sshd(tmp_path / name, **options))
        return started[-1]

    yield start
    for sshd in started:
        sshd.stop()


@pytest.fixture
def old_python():
    return lambda version: installed(version) or pytest.skip(f"this machine has no Python {version}")
