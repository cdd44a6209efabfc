"""Finds what a reader must know before trusting a run's figures: unequal work, too few rounds, shared machines."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from fleet_coordinator.analysis.facts.builds import build_differences
from fleet_coordinator.analysis.facts.conda import OF_PYTHON, is_conda
from fleet_coordinator.analysis.facts.returned import deviation, steady_value
from fleet_coordinator.analysis.statistics import pairs, stopping
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.wording.names import cell_name, full_name, listed, point_name, series_name
from fleet_coordinator.wording.units import counted, factor
from fleet_proto.schema.records_pb2 import Package
from fleet_proto.series import FIRST_CALL, THROUGHPUT, TIME
from fleet_proto.values import from_table

_FEWEST_UNPAIRED = 5
_MOST_NOTES = 4


@dataclass(frozen=True)
class Warning:
    kind: str
    summary: str


def find_warnings(evidence: RunEvidence, comparisons: list[Comparison]) -> Iterator[Warning]:
    for comparison in comparisons:
        if comparison.primary or comparison.kind in ("host", "run"):
            yield from _different_values(comparison)
            # The benchmarks of one run have the packages of their suite, which has its own warnings.
            yield from (
                () if comparison.benchmark and not comparison.candidate.cell.run else package_warnings(comparison)
            )
            yield from _different_units(comparison)
        if comparison.is_diagnosed:
            yield from _hidden_gap(comparison) if comparison.is_large else _stalls(comparison)
        if comparison.first_call_discrepancy and comparison.series == FIRST_CALL:
            yield _first_calls(comparison)
    for plan in evidence.plans:
        if plan.plan.family:
            continue  # A suite counts its unsettled benchmarks, and its own cells have the other warnings.
        resume = f"add rounds with `fleet resume {evidence.run.id} --budget TIME`"
        for comparison in comparisons:
            if comparison.primary and comparison.candidate.cell.id in plan.cells:
                yield from _undecided(comparison, plan, resume)
        for cell in plan.cells.values():
            yield from _of_cell(cell)
        if plan.plan.measure.rounds and stopping.lacks_budget(plan):
            summary = f"{plan.plan.host}: the budget was spent after {plan.rounds} of {plan.plan.measure.rounds} rounds"
            yield Warning("budget", f"{summary}; raise measure.budget, or {resume}")
    if evidence.other_runs:
        yield from _across_runs(evidence, comparisons)
    elif any(not comparison.paired for comparison in comparisons):
        summary = "comparisons across hosts are unpaired: they include differences in hardware and in load"
        yield Warning("unpaired", summary)
    for host in evidence.hosts.values():
        if host.welcome and host.welcome.facts.system != "Linux":
            summary = f"{host.name} does not run Linux, so fleet sees its times but not its libraries, threads or CPUs"
            yield Warning("missing-evidence", summary)
    yield from _shared_machines(evidence)
    emulated = [host.name for host in evidence.hosts.values() if host.welcome and host.welcome.facts.emulated]
    if emulated:
        summary = f"the times of {listed(emulated)} are those of an emulator, and say nothing of the real CPU"
        yield Warning("emulated", summary)


def package_warnings(comparison: Comparison) -> Iterator[Warning]:
    yield from _different_packages(comparison)
    if comparison.primary:
        yield from _identical(comparison)


def _across_runs(evidence: RunEvidence, comparisons: list[Comparison]) -> Iterator[Warning]:
    yield Warning("unpaired", "comparisons across runs are unpaired: they include differences in hardware and in load")
    if evidence.unmatched:
        yield Warning("unmatched-cells", f"the other run has nothing to compare with {listed(evidence.unmatched)}")
    unbounded = (each.rounds for each in comparisons if each.rounds < _FEWEST_UNPAIRED and not each.judgement.interval)
    if fewest := min(unbounded, default=0):
        yield Warning("few-rounds", f"a side has only {fewest} of the {_FEWEST_UNPAIRED} trials that an interval needs")
    if any(each.baseline.cell.recipe.files != each.candidate.cell.recipe.files for each in comparisons):
        yield Warning("different-files", "the two runs were given different files, so they may not do the same work")


def _shared_machines(evidence: RunEvidence) -> Iterator[Warning]:
    """Warns of hosts whose trials overlapped in time under one kernel.

    Containers with separate networks cannot see each other's machine lock, but they share a boot id and a clock.
    """
    spans: dict[str, list[tuple[float, float, str]]] = {}
    for known in evidence.cells:
        for trial in (trial for trial in known.trials.values() if trial.boot_id):
            spans.setdefault(trial.boot_id, []).append((trial.started, trial.started + trial.seconds, known.cell.host))
    for trials in spans.values():
        hosts, latest = set(), (0.0, "")
        for start, end, host in sorted(trials):
            if start < latest[0] and host != latest[1]:
                hosts |= {host, latest[1]}
            latest = max(latest, (end, host))
        if hosts:
            summary = f"{listed(sorted(hosts))} are one machine and measured at the same time"
            yield Warning("shared-machine", f"{summary}, so they may have slowed each other")


def _prefix_and_names(comparison: Comparison) -> tuple[str, str, str]:
    """Returns a prefix that names what the two cells share, then the baseline's name and the candidate's."""
    baseline, (before, after) = comparison.baseline.cell, comparison.names
    shared = cell_name(baseline) if comparison.kind == "host" else baseline.host
    if comparison.kind == "variant" and point_name(baseline):
        shared += f": {point_name(baseline)}"
    return "" if shared == "default" else f"{shared}: ", before, after


def _different_values(comparison: Comparison) -> Iterator[Warning]:
    sides = comparison.sides
    # The points of a matrix over a workload's own params are meant to compute different things.
    if comparison.kind == "matrix" and sides[0].cell.recipe.workload != sides[1].cell.recipe.workload:
        return
    if comparison.kind == "matrix" and len({(s.cell.recipe.load.path, s.cell.recipe.load.body) for s in sides}) > 1:
        return
    first, second = map(steady_value, sides)
    if first is None or second is None or not (amount := deviation(first, second)):
        return
    prefix, before, after = _prefix_and_names(comparison)
    prefix += f"{comparison.benchmark}: " if comparison.benchmark and comparison.kind == "run" else ""
    alike = f"{before} and {after} each give {first.preview}"
    if first.preview != second.preview:
        detail = f"{before} gives {first.preview} and {after} gives {second.preview}"
    elif math.isinf(amount):
        detail = f"{alike}, but with different contents"
    else:
        detail = f"{alike}, differing by up to {amount:.2%} of the largest number"
    summary = f"{prefix}the two sides return different values, so they may not do the same work: {detail}"
    yield Warning("different-values", summary)


def _other_tools(first: Package, second: Package) -> list[str]:
    """Lists the requirements of which two builds have different versions, unless `build.requires` differs."""
    if from_table(first.build.settings).get("requires") != from_table(second.build.settings).get("requires"):
        return []
    tools = (each for each in build_differences(first.build, second.build) if each.table == "requires")
    return [f"{each.name} {each.first} → {each.second} (for building {first.name})" for each in tools]


def _different_packages(comparison: Comparison) -> Iterator[Warning]:
    cells = comparison.baseline.cell, comparison.candidate.cell
    if not all(cell.HasField("recipe") for cell in cells):
        return
    first, second = ({package.name: package for package in cell.lock.packages} for cell in cells)
    old_python, new_python = (cell.recipe.environment.python.version for cell in cells)
    tables = [from_table(cell.settings) for cell in cells]
    asked = {key for key in ("environment", "conda", "python") if tables[0].get(key) != tables[1].get(key)}
    folders = [cell.recipe.environment.python.package_folders for cell in cells]
    if "environment" in asked or (cells[0].host == cells[1].host and folders[0] != folders[1]):
        return
    is_python_asked = "python" in asked or "conda" in asked
    unasked = [] if old_python == new_python or is_python_asked else [f"python {old_python} → {new_python}"]
    for name in sorted(first.keys() | second.keys()):
        ours, theirs = first.get(name), second.get(name)
        if ours and theirs and ours.build.tree and theirs.build.tree:
            unasked += _other_tools(ours, theirs)
        if (ours.request if ours else "") != (theirs.request if theirs else ""):
            continue
        versions = [package.version if package else "absent" for package in (ours, theirs)]
        is_of_conda = [package is not None and is_conda(package) for package in (ours, theirs)]
        if name in OF_PYTHON or ("conda" in asked and is_of_conda[0] != is_of_conda[1]):
            continue  # Conda's packages bring libraries that wheels bundle.
        if versions[0] != versions[1]:
            unasked.append(f"{name} {versions[0]} → {versions[1]}")
        elif ours and theirs and ours.build.tree and ours.build.tree == theirs.build.tree:
            continue  # The host or the spec's settings made the difference.
        elif ours and theirs and ours.wheel.path == theirs.wheel.path and ours.wheel.sha256 != theirs.wheel.sha256:
            unasked.append(f"{name} {ours.version} (another build)")
    unasked.sort(key=lambda change: "absent" in change.split())
    if unasked:
        prefix, before, after = _prefix_and_names(comparison)
        # Two hosts mostly differ in the same way for every variant. Without a prefix, those warnings merge into one.
        summary = f"packages differ between {before} and {after}, though the spec did not ask for it: {listed(unasked)}"
        yield Warning("different-packages", summary if comparison.kind == "host" else prefix + summary)


def _identical(comparison: Comparison) -> Iterator[Warning]:
    first, second = comparison.baseline.cell, comparison.candidate.cell
    if first.HasField("recipe") and first.recipe == second.recipe and first.settings != second.settings:
        prefix, before, after = _prefix_and_names(comparison)
        summary = f"{prefix}{before} and {after} ask for different things, but got the very same packages and settings"
        yield Warning("identical-cells", summary)


def _stalls(comparison: Comparison) -> Iterator[Warning]:
    sides, series = comparison.sides, comparison.series
    if comparison.judgement.statistic == "mean" and not any(side.has_zeros(series) for side in sides):
        prefix, *names = _prefix_and_names(comparison)
        excesses = [(comparison.own_figure(side) or 1) / (side.typical(series) or 1) for side in sides]
        # A stall raises the mean of a time above its median, and lowers that of a rate.
        stalling = names[1] if (excesses[1] > excesses[0]) != sides[0].is_rate(series) else names[0]
        summary = f"{prefix}some calls of {stalling} stall, which the median hides, so this ratio compares the means"
        yield Warning("stalls", summary)


def _first_calls(first: Comparison) -> Warning:
    prefix, before, after = _prefix_and_names(first)
    slow = after if first.judgement.verdict == "slower" else before
    fresh = "If real use has new input each time, give each call its own"
    summary = {
        "work": f"the first call of {slow} does work that its later calls skip, as when a call fills a cache or "
        f"changes its input. {fresh}",
        "imports": f"the first call of {slow} is slower because it imports modules",
        "compilation": f"the first call of {slow} is slower because it compiles, which does not trip --fail-on slower",
        "cached": f"the first calls of {before} and {after} take about as long, so the gap in later calls may come "
        f"only from a cache. {fresh}",
    }[first.first_call_discrepancy]
    return Warning("first-call", prefix + summary)


def _different_units(comparison: Comparison) -> Iterator[Warning]:
    if not comparison.baseline.is_comparable(comparison.candidate, comparison.series):
        prefix, name = _prefix_and_names(comparison)[0], comparison.series.label
        yield Warning("different-units", f"{prefix}`{name}` was printed in units that do not convert; give it a `unit`")


def _hidden_gap(comparison: Comparison) -> Iterator[Warning]:
    if comparison.is_hidden:
        prefix, before, after = _prefix_and_names(comparison)
        phase, verdict = comparison.series.label, comparison.judgement.verdict
        summary = f"{after} is {verdict} than {before} in the phase `{phase}`, but not clearly in its total time"
        if comparison.candidate.kind.has_startup:
            summary += ". Start-up can hide that: make the program work longer, or judge it by `metrics`"
        yield Warning("hidden-gap", prefix + summary)


def _undecided(comparison: Comparison, plan: PlanEvidence, resume: str) -> Iterator[Warning]:
    (baseline, candidate), judgement, rounds = comparison.sides, comparison.judgement, comparison.rounds
    if baseline.problem or candidate.problem or not rounds or not baseline.is_comparable(candidate, comparison.series):
        return
    if any(side.load_limit and not side.is_timed(comparison.series) for side in comparison.sides):
        return
    prefix, before, after = _prefix_and_names(comparison)
    if comparison.series != TIME:
        prefix += f"{series_name(comparison.series)}: "
    if plan.is_budget_spent:
        advice = f"; raise measure.budget, or {resume}"
    else:
        advice = "; raise measure.rounds" if plan.plan.measure.rounds else ""
    needed = pairs.confidence_of(plan).fewest_rounds
    if pairs.between(plan, baseline, candidate).fallback:
        summary = (
            f"{prefix}taking turns may have distorted {after} against {before}, and no round has been measured anew"
        )
        yield Warning("distorted", summary + (advice or f"; {resume}"))
    elif rounds < needed and (judgement.provisional or not judgement.shows_gap):
        summary = f"{prefix}{after} against {before} has {rounds} of the {needed} rounds that an interval needs{advice}"
        yield Warning("few-rounds", summary)
    elif judgement.verdict == "inconclusive":
        low, high = judgement.interval or (0, None)
        bounds = f": it lies between {_as_factor(low)} and {_as_factor(high)}" if low and high else ""
        advice = advice or "; try a quieter host, or a wider measure.margin"
        summary = f"{prefix}{rounds} rounds did not settle {after} against {before}{bounds}{advice}"
        yield Warning("inconclusive", summary)


def _as_factor(ratio: float) -> str:
    return f"{factor(ratio)}× slower" if ratio >= 1 else f"{factor(1 / ratio)}× faster"


def _load_limit(known: CellEvidence) -> Warning:
    name, load = full_name(known.cell), known.cell.recipe.load
    reached = f"{known.typical(THROUGHPUT) or 0:,.0f} requests a second"
    if known.load_limit == "client":
        summary = f"{name}: the client is itself the limit, at {reached}, so there is no verdict on latency"
        more = "name a larger host in load.host" if load.host else "leave the client more CPUs with `cpus`"
        return Warning("client-limit", f"{summary}; use a heavier request, or {more}")
    summary = f"{name}: a `rate` of {load.rate:,g} is above the server's capacity, which is {reached}"
    summary += f" over {counted(load.connections, 'connection')}, so there is no verdict on latency"
    return Warning("over-capacity", f"{summary}; lower load.rate, or raise load.connections")


def _of_cell(known: CellEvidence) -> Iterator[Warning]:
    cell, name, process = known.cell, full_name(known.cell), known.process
    if process and process.shadowing and (known.trials or not known.problem):
        files = {module.name: f"{module.name} from {module.imported}" for module in process.hidden}
        modules = listed([files.get(each, f"{each} from its `files` or PYTHONPATH") for each in process.shadowing])
        yield Warning("shadowed-package", f"{name} imported {modules}, so the installed package was not measured")
    if process and process.missing_variables:
        missing = listed(process.missing_variables)
        yield Warning("missing-variable", f"{cell.host} does not set {missing}, which the spec expects from the host")
    if not known.is_timed(TIME):
        summary = f"{name} printed its whole window at once, so its steps could not be timed"
        yield Warning("buffered-output", f"{summary}; make it flush each line, as `stdbuf -oL` does")
    if known.load_limit:
        yield _load_limit(known)
    if cell.unreproduced:
        notes, rest = cell.unreproduced[:_MOST_NOTES], cell.unreproduced[_MOST_NOTES:]
        more = f"; and {len(rest)} more, which --json lists" if rest else ""
        yield Warning("not-reproduced", f"{name} differs from its file: {'; '.join(notes)}{more}")
    if cell.unchecked:
        summary = f"a package index did not answer, so the last known build of {listed(cell.unchecked)} was measured"
        yield Warning("unchecked-build", f"{summary}, and there may be a newer one")
