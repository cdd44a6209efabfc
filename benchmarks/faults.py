"""Seeded faults in real runs on a lab host: kills, cut links and full disks, while shipping, building and measuring.
A fifth as many more strike the trials of a group.

python -m benchmarks.faults [COUNT [FIRST_SEED]]
"""

import collections
import sys
import traceback

from benchmarks import Targets, fresh_fleet
from benchmarks.group_faults import check_groups
from tests.rig.faults import Faults, fault_of
from tests.rig.lab import Lab

count, first = [*map(int, sys.argv[1:]), *(100, 0)[len(sys.argv) - 1 :]]

with Targets() as targets, fresh_fleet() as fleet, Lab(fleet.folder) as lab:
    faults, survived, resumed = Faults(fleet, lab), collections.Counter(), collections.Counter()
    for seed in range(first, first + count):
        try:
            resumed[fault_of(seed)] += faults.survive(seed)
            survived[fault_of(seed)] += 1
        except AssertionError:
            print(f"seed {seed}, {fault_of(seed)}:", traceback.format_exc(), flush=True)
    for (kind, phase), runs in sorted(survived.items()):
        print(f"       {kind} while {phase}: {runs} survived, {resumed[kind, phase]} of them through `fleet resume`")
    targets.check(survived.total() == count, f"{survived.total()} of {count} faults lost nothing and left nothing")
    check_groups(targets, max(1, count // 5), first)
