"""A Slurm cluster of several nodes, of which the first is also the login host."""

import os
import re

from tests.rig.fleet import wait_for
from tests.rig.lab import files
from tests.rig.lab.slurm import Cluster

_START_NODE = """
set -e; umask 022
mkdir -p /run/munge /var/lib/munge /var/log/munge /var/spool/slurmctld /var/spool/slurmd
munged
{controller}
slurmd -c
"""


class Node(Cluster):
    def start(self):
        """Slurm starts only when all nodes have their addresses."""
        super(Cluster, self).start()


def join(nodes):
    first, key = nodes[0], os.urandom(64).hex()
    configuration = re.sub(r"(?m)^(NodeName|PartitionName).*\n", "", (first.root / "etc/slurm/slurm.conf").read_text())
    configuration += "".join(f"NodeName={node.name} CPUs={os.cpu_count()}\n" for node in nodes)
    configuration += "PartitionName=main Nodes=ALL Default=YES MaxTime=INFINITE State=UP\n"
    addresses = "127.0.0.1 localhost\n" + "".join(f"{node.address} {node.name}\n" for node in nodes)
    for node in nodes:
        files.write_file(node.root / "etc/slurm/slurm.conf", configuration)
        files.write_file(node.root / "etc/munge/munge.key", key, 0o600)
        files.write_file(node.root / "etc/hosts", addresses)
        started = node.run(_START_NODE.format(controller="slurmctld -c" if node is first else ""), user="root")
        assert started.returncode == 0, started.stderr
    wait_for(lambda: first.run("sinfo --noheader --format=%t,%D").stdout.split() == [f"idle,{len(nodes)}"], 60)
    return nodes
