"""Reads and adapts a `--via` command that asks Slurm for several nodes."""

from __future__ import annotations

import os
import re
import shlex

_NODES = re.compile(r"(?:^| )(?:-N ?|--nodes[= ])(\d+)(?:-\d+)?(?= |$)")


def _words(via: str) -> list[str]:
    try:
        return shlex.split(via)
    except ValueError:
        return []


def node_count(via: str) -> int:
    """Returns the least number of nodes that a command with srun asks for, and 1 for any other command."""
    words = _words(via)
    counts = _NODES.findall(" ".join(words)) if "srun" in map(os.path.basename, words) else []
    return int(counts[-1]) if counts else 1


def on_one_node(via: str) -> str:
    """Of two options with one name, srun takes the later."""
    return f"{via} --nodes=1 --ntasks=1" if node_count(via) > 1 else via


def on_all_nodes(via: str, nodes: list[str]) -> str:
    """Returns the command with one task on each node. If `nodes` are given, it asks for those."""
    count = node_count(via)
    wanted = f" --nodelist={shlex.quote(','.join(nodes))}" if nodes else ""
    return f"{via} --nodes={count} --ntasks={count} --ntasks-per-node=1{wanted}"


def within_job(via: str, job: str, node: str) -> str:
    """Returns a command that reaches one node of a running job, with all that the job has there."""
    srun = next(word for word in _words(via) if os.path.basename(word) == "srun")
    step = [srun, f"--jobid={job}", f"--nodelist={node}", "--nodes=1", "--ntasks=1", "--overlap", "--whole"]
    return " ".join(map(shlex.quote, [*step, "--cpu-bind=none"]))
