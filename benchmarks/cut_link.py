"""How soon a silently cut link is reported, and that the run completes once it heals."""

import json
import random
import time

from benchmarks import Targets, fresh_fleet
from tests.rig.lab import Lab
from tests.rig.workloads import SLEEP

CUTS = 5


def read_until(process, text):
    assert any(text in line for line in process.stderr), f"the run ended before it said {text!r}"


with Targets() as targets, fresh_fleet() as fleet, Lab(fleet.folder) as lab:
    host, dice, delays, complete = lab.add("far"), random.Random(0), [], 0
    fleet.variables["FLEET_SSH_CONFIG"] = str(lab.ssh_config)
    fleet.write("bench.py", SLEEP)
    fleet.write(
        "spec.toml",
        'hosts = ["far"]\nworkload = "bench.py"\nparams.seconds = 0.04\nmeasure.profile = false\nmeasure.rounds = 4',
    )
    for _ in range(CUTS):
        process = fleet.start("run", "spec.toml", "--json")
        read_until(process, "round 1")
        time.sleep(dice.uniform(0, 2))
        began = time.monotonic()
        host.cut()
        read_until(process, "connection was lost")
        delays.append(time.monotonic() - began)
        host.heal()
        document = json.loads(fleet.finish(process).out)
        complete += (document["status"], document["cells"][0]["trials"]) == ("complete", 4)
    targets.check(max(delays) <= 15, f"a cut was reported after {min(delays):.1f} to {max(delays):.1f} s (within 15 s)")
    targets.check(complete == CUTS, f"{complete} of {CUTS} runs completed after the link healed")
