"""Makes the plan that measures one benchmark of a suite in processes of its own."""

from collections.abc import Iterable, Sequence

from fleet_coordinator.analysis.suites.hosts import HostSuite, Line
from fleet_coordinator.evidence.suites import benchmark_cell
from fleet_coordinator.planning.plans import pair_series
from fleet_proto.schema.records_pb2 import Pair, Plan

# A trial makes many more calls than a sweep does.
_TRIAL_OVER_SWEEP = 10


def trial_timeout(suite: HostSuite, benchmark: str, lines: Iterable[Line]) -> float:
    seconds = (trial.seconds for line in lines for known in line.cells for trial in known.trials.values())
    return suite.timeout_seconds(benchmark) + round(_TRIAL_OVER_SWEEP * max(seconds, default=0))


def benchmark_plan(suite: HostSuite, benchmark: str, lines: Sequence[Line], number: int, family: int) -> Plan:
    whole = suite.plan.plan
    plan = Plan(number=number, host=whole.host, measure=whole.measure, among_others=whole.among_others, family=family)
    cells = {known.cell.id: known for line in lines for known in line.cells}
    plan.cells.extend(benchmark_cell(known.described.cell, benchmark) for known in cells.values())
    for line in (line for line in lines if line.kind):
        baseline, candidate = (known.cell.id for known in line.cells)
        series = pair_series(benchmark)
        plan.pairs.append(Pair(kind=line.kind, primary=True, baseline=baseline, candidate=candidate, series=series))
    plan.measure.timeout_seconds = trial_timeout(suite, benchmark, lines)
    plan.measure.budget_seconds, plan.measure.earlier_seconds = suite.budget_seconds, 0
    return plan
