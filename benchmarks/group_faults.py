"""Seeded faults in the trials of a group on the lab: kills, cut links and a lost host, on either member.

python -m benchmarks.group_faults [COUNT [FIRST_SEED]]
"""

import sys
import traceback

from benchmarks import Targets, fresh_fleet
from tests.rig.group_faults import GroupFaults, fault_of
from tests.rig.lab import Lab


def check_groups(targets, count, first):
    with fresh_fleet() as fleet, Lab(fleet.folder) as lab:
        faults, survived, resumed = GroupFaults(fleet, lab), 0, 0
        for seed in range(first, first + count):
            try:
                resumed += faults.survive(seed)
                survived += 1
            except AssertionError:
                print(f"seed {seed}, {fault_of(seed)}:", traceback.format_exc(), flush=True)
    print(f"       in a group: {survived} survived, {resumed} of them through `fleet resume`")
    targets.check(survived == count, f"{survived} of {count} faults in a group lost nothing and left nothing")


if __name__ == "__main__":
    with Targets() as targets:
        check_groups(targets, *[*map(int, sys.argv[1:]), *(20, 0)[len(sys.argv) - 1 :]])
