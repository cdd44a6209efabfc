"""What the tests of profiles share."""

import os

from tests.rig.fleet import hotspots

ROUNDS = "measure.rounds = 8\n"


PARALLEL = """
void work(void) {
    for (int region = 0; region < 2; region++) {
        #pragma omp parallel for
        for (int part = 0; part < 2; part++) for (volatile int i = 0; i < 20000; i++);
    }
}
"""


def top(comparison, level):
    return hotspots(comparison, level)[0]


def with_perf(fleet, script):
    """Variables under which the host's perf is this script."""
    fleet.write("bin/perf", f"#!/bin/sh\n{script}\n").chmod(0o755)
    return {"PATH": f"{fleet.folder / 'bin'}:{os.environ['PATH']}"}
