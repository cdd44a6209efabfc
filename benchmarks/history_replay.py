"""How often `fleet history` places a step of 10% in replays of recorded noise, and what a large suite costs it."""

import resource
import time

from benchmarks import Targets
from fleet_cli.reports.history.html import history_html
from fleet_coordinator.analysis.history.following import history_of
from tests.rig.histories import CALM, replay_histories, suite_nights

HISTORIES = 500


def described(placed, false):
    return f"{placed:.1%} placed within one run, and {false:.1%} of flat histories get a step"


with Targets() as targets:
    for is_paired, kind in ((True, "with a steady baseline"), (False, "alone")):
        for rounds in (4, 8, 32):
            placed, false = replay_histories(HISTORIES, rounds, is_paired)
            line = f"{kind}, {rounds} rounds a run: {described(placed, false)}"
            if rounds < 8:
                print("      ", line)
            else:
                targets.check(placed >= 0.9 and false <= 0.05, f"{line} (at least 90%, and at most 5%)")
        for rounds in (4, 8):
            calm = replay_histories(HISTORIES, rounds, is_paired, processes=CALM)
            print(f"       {kind}, {rounds} rounds, the calmer half: {described(*calm)}")
        in_order = replay_histories(HISTORIES, 8, is_paired, in_order=True)
        print(f"       {kind}, 8 rounds, in the recording's order: {described(*in_order)}")

    began = time.process_time()
    histories = history_of(suite_nights(2000, 100))
    page = history_html("nightly", histories)
    seconds, peak = time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    steps = sum(len(history.steps) for history in histories)
    targets.check(
        peak < 500,
        f"100 made-up runs of 2,000 benchmarks in two variants: {peak:.0f} MB (under 500), {seconds:.0f} s of CPU, "
        f"a page of {len(page) / 1e6:.1f} MB, {steps} steps of which 7 are true",
    )
