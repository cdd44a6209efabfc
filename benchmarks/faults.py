"""Seeded faults in real runs on a lab host: kills, cut links and full disks, while shipping, building and measuring.
A fifth as many more strike the trials of a group.

python -m benchmarks.faults [COUNT [FIRST_SEED]]

Each seed is tried on a workload, and on a server under load.
"""

import collections
import sys
import traceback

from benchmarks import Targets, fresh_fleet
from benchmarks.group_faults import check_groups
from tests.rig.faults import Faults, ServerFaults, fault_of
from tests.rig.lab import Lab

count, first = [*map(int, sys.argv[1:]), *(100, 0)[len(sys.argv) - 1 :]]


def inject(faults, subject, targets):
    survived, resumed = collections.Counter(), collections.Counter()
    for seed in range(first, first + count):
        try:
            resumed[fault_of(seed)] += faults.survive(seed)
            survived[fault_of(seed)] += 1
        except AssertionError:
            print(f"seed {seed}, {fault_of(seed)}:", traceback.format_exc(), flush=True)
    for (kind, phase), runs in sorted(survived.items()):
        print(f"       {kind} while {phase}: {runs} survived, {resumed[kind, phase]} of them through `fleet resume`")
    text = f"{subject}: {survived.total()} of {count} faults lost nothing and left nothing"
    targets.check(survived.total() == count, text)


with Targets() as targets:
    for subject, rig in {"a workload": Faults, "a server": ServerFaults}.items():
        with fresh_fleet() as fleet, Lab(fleet.folder) as lab:
            inject(rig(fleet, lab), subject, targets)
    check_groups(targets, max(1, count // 5), first)
