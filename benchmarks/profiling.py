"""What profiles cost: whether they move a verdict, how many trials they add, and how long diagnosis takes."""

import statistics
import time

from benchmarks import Targets, fresh_fleet
from benchmarks.cases import SLOWDOWNS, parse_arguments
from fleet_coordinator.analysis.result import conclude
from fleet_coordinator.home import Home
from fleet_coordinator.store.store import Store

CASES = ("cpu_autocast", "openblas_prescott", "malloc_trim_faults")


def run(fleet, case, profile):
    settings = "--set", f"measure.profile={str(profile).lower()}", "--set", "measure.rounds=8"
    return fleet("run", case / "spec.toml", "--json", *settings, timeout=3600).json


def seconds_to_show(fleet, run):
    began = time.perf_counter()
    fleet("show", run, "--hotspots")
    return time.perf_counter() - began


arguments = parse_arguments([SLOWDOWNS / name for name in CASES])
with Targets() as targets, fresh_fleet(arguments.home) as fleet:
    for case in arguments.cases:
        plain, profiled = run(fleet, case, False), run(fleet, case, True)
        (low, high), ratio = plain["comparisons"][0]["interval"], profiled["comparisons"][0]["ratio"]
        targets.check(low <= ratio <= high, f"{case.name}: {ratio:.3g}× with profiles, [{low:.3g}, {high:.3g}] without")

        trials = fleet("logs", profiled["run"]).out.count("trial ended")
        added = trials / len(profiled["cells"]) - profiled["cells"][0]["trials"]
        targets.check(added <= 3, f"  {added:g} more trials a cell")

        evidence = Store(Home(fleet.home)).load(profiled["run"])
        began = time.perf_counter()
        found = conclude(evidence).diagnoses[0].findings
        diagnosing, whole = time.perf_counter() - began, evidence.ended - evidence.started
        showing = statistics.median(seconds_to_show(fleet, profiled["run"]) for _ in range(5))
        text = (
            f"  diagnosis {diagnosing * 1e3:.0f} ms and all of `fleet show` {showing:.2f} s, for a run of {whole:.1f} s"
        )
        targets.check(bool(found) and showing < whole / 10, text)
