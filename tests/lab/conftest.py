"""Fixtures for tests on the lab."""

import pytest

from tests.rig.fleet import Fleet
from tests.rig.lab import Lab
from tests.rig.workloads import SLEEP


@pytest.fixture(scope="module")
def module_home(tmp_path_factory):
    """One FLEET_HOME, so that the agent is assembled once. Each test has host names of its own."""
    return tmp_path_factory.mktemp("lab") / "home"


@pytest.fixture
def lab(tmp_path):
    with Lab(tmp_path) as lab:
        yield lab


@pytest.fixture
def fleet(tmp_path, lab, module_home):
    fleet = Fleet(tmp_path, module_home)
    fleet.variables["FLEET_SSH_CONFIG"] = str(lab.ssh_config)
    fleet.write("bench.py", SLEEP)
    return fleet
