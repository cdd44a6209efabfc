"""Installed outside the checkout, fleet runs a spec and deploys an agent from its own installed files."""

import os
import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin

from tests.rig.fleet import Fleet, stop_agents
from tests.rig.paths import ROOT
from tests.rig.workloads import ONE_ROUND, SLEEP

SOURCES = ("proto", "agent", "deploy", "coordinator", "cli")


def copy_of_checkout(folder):
    for name in SOURCES:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    return folder


def built_wheel(source):
    subprocess.run([find_uv_bin(), "build", "--quiet", "--python", sys.executable, source], check=True)
    return next((source / "dist").glob("*.whl"))


def git_url(source):
    if not shutil.which("git"):
        pytest.skip("this machine has no git")
    for command in ("init -q", "add .", "-c user.name=test -c user.email=test@example.org commit -qm all"):
        subprocess.run(["git", *command.split()], cwd=source, check=True)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("origin", [built_wheel, git_url])
def test_an_installed_fleet_runs_here_and_over_ssh(tmp_path, start_sshd, origin):
    source, venv = copy_of_checkout(tmp_path / "source"), tmp_path / "venv"
    subprocess.run([find_uv_bin(), "venv", "--quiet", "--python", sys.executable, venv], check=True)
    subprocess.run([find_uv_bin(), "pip", "install", "--quiet", "--python", venv, origin(source)], check=True)
    shutil.rmtree(source)
    assert os.access(next(venv.glob("lib/*/site-packages/fleet_deploy/ssh/openssh/askpass")), os.X_OK)

    fleet = Fleet(tmp_path / "elsewhere", command=str(venv / "bin" / "fleet"))
    fleet.ssh_config.write_text(start_sshd().entry("box"))
    fleet.write("bench.py", SLEEP)
    document = fleet.run(f'hosts = ["local", "box"]\nworkload = "bench.py"\n{ONE_ROUND}')
    stop_agents(tmp_path)
    assert [cell["status"] for cell in document["cells"]] == ["ok", "ok"]
