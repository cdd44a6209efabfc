"""`fleet runs` and `fleet show` with 10,000 stored runs against 10, and the size of a report of 200 cells."""

import contextlib
import time
from statistics import median

from benchmarks import Targets, fresh_fleet
from fleet_coordinator.home import Home
from fleet_coordinator.store.store import Store
from tests.rig.fleet import Fleet

WORKLOAD = """
import numpy

def build(passes, size=0):
    values = numpy.arange(20_000.0 + size)
    return lambda: [numpy.sort(values) for _ in range(passes)][0]
"""
SPEC = """
workload = "bench.py"
requirements = ["numpy"]
threads = 1
variants.old.params.passes = 2
variants.new.params.passes = 12
"""


def copies(stored, count):
    for number in range(count):
        stored.run.id, stored.started = f"{number:08x}", 1.7e9 + 60 * number
        yield stored


def widened(stored, points):
    """The run's two cells, with all their evidence, at so many matrix points."""
    from fleet_coordinator.privacy.message_fields import change_texts
    from fleet_proto.values import to_table

    wide = type(stored)(run=stored.run, status=stored.status, started=stored.started, hosts=stored.hosts)
    wide.run.id, plan = "ffffffff", wide.plans.add(number=1, host="local", measure=stored.plans[0].measure)
    cells, jobs = {cell.id for cell in stored.plans[0].cells}, {job.id for job in stored.jobs}
    for point in range(points):
        copy = type(stored).FromString(stored.SerializeToString())
        change_texts(copy, lambda text, _, point=point: f"{text}-{point}" if text in cells | jobs else text)
        for cell in copy.plans[0].cells:
            cell.matrix.CopyFrom(to_table({"params.size": point}))
        plan.cells.extend(copy.plans[0].cells)
        plan.pairs.extend(copy.plans[0].pairs)
        wide.jobs.extend(copy.jobs)
        wide.events.extend(copy.events)
    return wide


def timed(fleet, *words):
    began = time.perf_counter()
    fleet(*words)
    return time.perf_counter() - began


with Targets() as targets, fresh_fleet() as fleet:
    fleet.write("bench.py", WORKLOAD)
    run = fleet.run(SPEC, "--set", "measure.rounds=16")["run"]
    with contextlib.closing(Store(Home(fleet.home))) as store:
        stored = store.whole_run(run)
        store.add_runs([widened(stored, 100)])
    seconds, size = timed(fleet, "report", "ffffffff", "-o", "wide.html"), (fleet.folder / "wide.html").stat().st_size
    targets.check(
        size < 5e6, f"a report of 200 cells and 100 gaps has {size / 1e6:.2f} MB, of 5, and takes {seconds:.1f} s"
    )

    homes = [Fleet(fleet.folder / str(count)) for count in (10, 10_000)]
    for each in homes:
        each.home.mkdir()
        with contextlib.closing(Store(Home(each.home))) as store:
            store.add_runs(copies(stored, int(each.folder.name)))
    print(f"       indexing 10,000 runs from nothing takes {timed(homes[1], 'runs', '--json'):.0f} s")
    for words in (
        ("runs",),
        ("runs", "--library", "openblas"),
        ("show", "last"),
        ("show", "00000001"),
        ("runs", "--json"),
        ("runs", "--library", "libomp"),
    ):
        few, many = map(median, zip(*([timed(each, *words) for each in homes] for _ in range(9)), strict=True))
        text = f"fleet {' '.join(words)}: {many:.3f} s with 10,000 runs, {few:.3f} s with 10: {many / few:.2f}×"
        if words[-1] in ("--json", "libomp"):
            print(f"       {text}, going through every run")
        else:
            targets.check(many <= 1.5 * few, f"{text}, of 1.5")
