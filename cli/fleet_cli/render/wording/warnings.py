"""Joins the warnings that say the same of several hosts."""

import re
from collections.abc import Sequence

from fleet_coordinator.analysis.warnings import Warning
from fleet_coordinator.wording.names import listed


def told_once(warnings: Sequence[Warning], hosts: Sequence[str]) -> list[str]:
    """Returns the first of each group of warnings that differ only in hosts and figures, and names the other hosts."""
    host = re.compile(rf"(?<![\w.-])({'|'.join(map(re.escape, sorted(hosts, key=len, reverse=True)))})(?![\w-])")
    groups: dict[tuple[str, str], list[str]] = {}
    for warning in warnings:
        shape = re.sub(r"(?<![\w=.-])\d[\d.,]*( (ns|µs|ms|s)\b)?", "", host.sub("", warning.summary))
        groups.setdefault((warning.kind, shape), []).append(warning.summary)
    told = []
    for first, *rest in groups.values():
        named = set(host.findall(first))
        others = [name for name in dict.fromkeys(host.findall(" ".join(rest))) if name not in named]
        told += [f"{first} (likewise {listed(others)})"] if others else [first, *rest]
    return told
