"""`fleet hosts` on deployed lab hosts, against pyinfra running `true` on them and against `ansible -m ping`.

Each rival is at its defaults. The turns are interleaved, after one that is not counted, so ansible finds the
connections that it keeps open for a minute.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import time

from uv import find_uv_bin

from benchmarks import Targets, fresh_fleet
from fleet_deploy.indexes.configuration import configured_indexes
from tests.rig.lab import Lab

TURNS = 9


def install_rivals(venv):
    indexes = configured_indexes()
    variables = os.environ | indexes.connection | ({"UV_DEFAULT_INDEX": indexes.index_url} if indexes.index_url else {})
    for arguments in (
        ("venv", "--python", sys.executable, venv),
        ("pip", "install", "--python", venv, "--compile-bytecode", "pyinfra", "ansible-core"),
    ):
        subprocess.run([find_uv_bin(), "--quiet", *arguments], env=variables, check=True)
    return {name: next(venv.glob(f"lib/*/site-packages/{name}*.dist-info")).stem for name in ("pyinfra", "ansible")}


def seconds(fleet, command, success, count):
    """`success` matches what the command prints once for each host that answered."""
    # Ansible's files, the sockets of its connections among them, go with the rest of the folder.
    variables = fleet.variables | {"ANSIBLE_HOME": str(fleet.folder / "ansible")}
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    began = time.perf_counter()
    done = subprocess.run(command, cwd=fleet.folder, env=variables, text=True, timeout=600, **streams)
    took = time.perf_counter() - began
    assert (done.returncode, len(re.findall(success, done.stdout))) == (0, count), done.stdout
    return took


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("hosts", type=int, nargs="?", default=20)
names = [f"host{number}" for number in range(parser.parse_args().hosts)]

with Targets() as targets, fresh_fleet() as fleet, Lab(fleet.folder) as lab:
    venv = fleet.folder / "rivals"
    versions = install_rivals(venv)
    lab.add_many(names)
    fleet.variables["FLEET_SSH_CONFIG"] = str(lab.ssh_config)
    fleet("deploy", *names)

    inventory = ",".join(names) + ","
    data = {"ssh_config_file": str(lab.ssh_config), "ssh_known_hosts_file": str(lab.known_hosts)}
    fleet.write("inventory.py", f"hosts = {[(name, data) for name in names]}")
    racers = {
        "fleet": ([fleet.command, "hosts"], r"host\d+ +ready"),
        "pyinfra": ([venv / "bin/pyinfra", "inventory.py", "exec", "--", "true"], r"host\d+\] +Success"),
        "ansible": (
            [venv / "bin/ansible", "all", "-i", inventory, "-m", "ping", f"--ssh-common-args=-F {lab.ssh_config}"],
            '"pong"',
        ),
    }
    turns = [{name: seconds(fleet, *racer, len(names)) for name, racer in racers.items()} for _ in range(1 + TURNS)]
    median = {name: statistics.median(turn[name] for turn in turns[1:]) for name in racers}

    print(f"       fleet hosts took {median['fleet']:.2f} s on {len(names)} hosts")
    for rival, least in (("pyinfra", 1), ("ansible", 4)):
        ratio = median[rival] / median["fleet"]
        targets.check(
            ratio > least, f"{versions[rival]} took {median[rival]:.2f} s, {ratio:.2f}× as long (more than {least}×)"
        )
