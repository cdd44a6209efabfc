"""Made-up runs of a suite, with the sides `old` and `new`, as the store would hold them."""

import contextlib
import itertools
import random
from dataclasses import dataclass

from fleet_coordinator.evidence.suites import benchmark_cell
from fleet_coordinator.home import Home
from fleet_coordinator.planning.plans import pair_series
from fleet_coordinator.store.store import Store
from fleet_proto.benchmark_names import judged_series
from fleet_proto.schema import evidence_pb2 as pb
from fleet_proto.schema.agent_pb2 import Benchmarks, Event, File, Finished, Welcome
from fleet_proto.schema.records_pb2 import Measure, Pair, Run, StoredRun
from tests.rig.evidence import PYTHON, side

SIDES = "old", "new"
FILES = "benchmarks/conftest.py", "benchmarks/bench.py", "benchmarks/data.csv"


@dataclass(frozen=True)
class Benchmark:
    name: str
    # The figure of `new` over that of `old`. Any other than 1 is confirmed in a plan of its own.
    ratio: float = 1
    # The function of the package `pkg` that holds the gap.
    hotspot: str = "work"
    figure: float = 0.001
    # Why it fails in `new`, and why both sides skip it.
    error: str = ""
    skipped: str = ""
    sides: tuple[str, ...] = SIDES
    # In a pool, the number of its host.
    host: int = 0


def large_suite(count, gaps):
    """Three in five of the gaps share one of three hotspots, and each tenth is an improvement."""

    def changed(n):
        ratio, hotspot = 1.2 + n / gaps, f"shared_{n % 5}" if n % 5 < 3 else f"own_{n}"
        return Benchmark(f"bench_sort.Sort.time_gap_{n}(1000, 'float64')", 1 / ratio if n % 10 == 9 else ratio, hotspot)

    names = (f"bench_{n % 40}.Case.time_same({n}, 'int32')" for n in range(count - gaps))
    return [*(Benchmark(name, figure=1e-6 * (1 + n)) for n, name in enumerate(names)), *map(changed, range(gaps))]


def store_runs(home, *runs):
    home.mkdir(parents=True, exist_ok=True)
    with contextlib.closing(Store(Home(home))) as store:
        store.add_runs(runs)


def suite_run(
    benchmarks, run="7f3a9c1e", hosts=("local",), versions=("1.0", "2.0"), sweeps=3, hostname="", started=1e9, **fields
):
    """`fields` are those of the Run. `versions` are those of `pkg`."""
    spec = 'suite = "benchmarks"'
    record = Run(id=run, name="made-up", hosts=hosts, baseline="old", spec_text=spec, is_masked=True, **fields)
    maker = _Maker(StoredRun(run=record, status="complete", started=started, ended=started + 60))
    for place, host in enumerate(hosts):
        facts = pb.HostFacts(system="Linux", arch="x86_64", hostname=hostname, usable_cpus=range(4))
        maker.stored.hosts.add(name=host, welcome=Welcome(facts=facts))
        cells = [_suite_cell(host, *each) for each in zip(SIDES, versions, strict=True)]
        own = [each for each in benchmarks if not record.is_pool or each.host == place]
        maker.sweep(cells, benchmarks, [each for each in own if each.sides == SIDES], sweeps)
        for benchmark in (each for each in own if each.ratio != 1 or each.error):
            maker.confirm(cells, benchmark)
    return maker.stored


def _suite_cell(host, variant, version):
    cell = side(1, packages={"pkg": version}, settings={"suite": "benchmarks", "framework": "asv"}).evidence.cell
    cell.id, cell.host, cell.arch, cell.variant = f"{host}-{variant}", host, "x86_64", variant
    cell.lock.packages[0].request = f"pkg=={version}"
    cell.lock.packages[0].wheel.sha256 = version.encode().hex().zfill(64)
    cell.recipe.workload.path, cell.recipe.workload.framework = "benchmarks", "asv"
    cell.recipe.files.extend(File(path=path, sha256=f"{n:064x}") for n, path in enumerate(FILES))
    return cell


class _Maker:
    def __init__(self, stored):
        self.stored, self._dice, self._counts = stored, random.Random(stored.run.id), itertools.count(1)

    def sweep(self, cells, listed, swept, sweeps):
        plan, events = self._plan(cells), []
        for cell in cells:
            entries = [Benchmarks.Entry(name=each.name) for each in listed if cell.variant in each.sides]
            events += [Event(benchmarks=Benchmarks(cell=cell.id, entries=entries)), _process(cell)]
        self._job(plan, pb.PURPOSE_LISTING, events)
        for number in range(1, sweeps + 1):
            results = [self._result(cell, each, benchmark=each.name) for each in swept for cell in cells]
            self._job(plan, pb.PURPOSE_SWEEP, results, number)

    def confirm(self, suite_cells, benchmark):
        cells = [benchmark_cell(cell, benchmark.name) for cell in suite_cells]
        plan = self._plan(cells, pair_series(benchmark.name), family=1)
        plan.measure.rounds = 8
        printed = Event(output=pb.Output(cell=cells[1].id, text=f"this is {benchmark.name}\n"))
        for number in range(1, 2 if benchmark.error else 9):
            first = [*map(_process, cells), printed] if number == 1 else []
            self._job(plan, pb.PURPOSE_TIMING, [*first, *(self._result(cell, benchmark) for cell in cells)], number)
        if not benchmark.error:
            self._job(plan, pb.PURPOSE_PROFILE, [_profile(cell, benchmark) for cell in cells])

    def _plan(self, cells, series="", **fields):
        pair = Pair(kind="variant", primary=True, baseline=cells[0].id, candidate=cells[1].id, series=series)
        measure = Measure(budget_seconds=300, margin=0.03, unpaired_margin=0.1)
        number = len(self.stored.plans) + 1
        return self.stored.plans.add(
            number=number, host=cells[0].host, cells=cells, pairs=[pair], measure=measure, **fields
        )

    def _job(self, plan, purpose, events, number=0):
        job = f"{plan.number}.{next(self._counts)}"
        self.stored.jobs.add(id=job, plan=plan.number, purpose=purpose, round=number, cells=[c.id for c in plan.cells])
        for place, event in enumerate([*events, Event(finished=Finished(outcome=Finished.OUTCOME_COMPLETE))], 1):
            event.number = place
            self.stored.events.add(job=job, received=self.stored.started, event=event)

    def _result(self, cell, made_up, **fields):
        result, is_new = pb.TrialResult(cell=cell.id, skipped=made_up.skipped, **fields), cell.variant == "new"
        if made_up.error and is_new:
            problem = pb.Problem(message=made_up.error, last_lines=["Traceback", f"  in {made_up.name}"])
            result.failure.CopyFrom(pb.TrialFailure(kind=pb.TrialFailure.KIND_RAISED, problem=problem))
        elif not made_up.skipped:
            figure = made_up.figure * (made_up.ratio if is_new else 1) * self._dice.uniform(0.998, 1.002)
            result.series.add(name=str(judged_series(made_up.name)), samples=[figure] * (4 + is_new))
        return Event(result=result)


def _process(cell):
    return Event(process=pb.ProcessMap(cell=cell.id, libraries=[PYTHON], salt_id="salt"))


def _profile(cell, benchmark):
    """The hotspot holds all of the gap, beside many small functions."""
    ratio, least = benchmark.ratio if cell.variant == "new" else 1, min(benchmark.ratio, 1)
    stacks = {f"bench.py:run;pkg/core.py:step_{n % 4};pkg/util.py:small_{n}": least / 40 / ratio for n in range(20)}
    stacks[f"bench.py:run;pkg/core.py:{benchmark.hotspot}"] = 1 - least / 2 / ratio
    profile = side(benchmark.figure * ratio, python=stacks).evidence.profile
    profile.cell = cell.id
    return Event(profile=profile)
