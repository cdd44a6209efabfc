"""Makes the record of a `fleet explain`: one inquiry for each gap that it takes up."""

import math
from dataclasses import replace

from fleet_coordinator.analysis.diagnosis.diagnose import Diagnosis, diagnose
from fleet_coordinator.analysis.experiments.explanation import is_explainable, wanted_comparisons
from fleet_coordinator.analysis.experiments.inquiries import follow, inquire
from fleet_coordinator.analysis.experiments.leaders import choose, group_record
from fleet_coordinator.analysis.experiments.member_candidates import pairings_for
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_coordinator.analysis.suites.groups import Group
from fleet_coordinator.evidence.series import series_of
from fleet_proto.schema.records_pb2 import Inquiry, Run
from fleet_proto.series import SeriesName


def explanation_record(
    result: Result, budget_seconds: float, metric: SeriesName | None = None, is_selected: bool = False
) -> Run | None:
    """Returns the record of a run that explains the result's gaps, or None if there is no gap to explain."""
    explained = result.evidence.run
    run = Run(name=explained.name, explains=explained.id, budget_seconds=budget_seconds, salt=explained.salt)
    run.spec_path = explained.spec_path
    run.host_groups.extend(explained.host_groups)
    run.pairings.extend(pairings_for(result, metric)[0])
    run.hosts.extend(pairing.candidates[0].group_name for pairing in run.pairings)
    for comparison, group in _gaps(result, metric, is_selected):
        diagnosis = _diagnosis(result, comparison)
        if diagnosis.gap is None:
            continue
        inquiry, ratio = inquire(diagnosis), comparison.judgement.ratio or 1
        if not inquiry.changes and any(c.cell == inquiry.slow for each in run.pairings for c in each.candidates):
            continue  # Only pairing the members anew can look into this gap.
        inquiry.gap, inquiry.series, inquiry.enters_code = max(ratio, 1 / ratio), str(comparison.series), True
        inquiry.across_hosts, inquiry.by_means = comparison.kind == "host", comparison.judgement.statistic == "mean"
        if group:
            inquiry.group.CopyFrom(group_record(group))
        earlier = [each for each in run.inquiries if {each.fast, each.slow} == {inquiry.fast, inquiry.slow}]
        inquiry.is_secondary = bool(earlier)
        if leader := next((each for each in earlier if each.fast == inquiry.fast), None):
            follow(inquiry, leader)
        run.inquiries.append(inquiry)
        if (host := diagnosis.gap.slow.evidence.cell.host) not in run.hosts:
            run.hosts.append(host)
    return run if run.inquiries or run.pairings else None


def _gaps(result: Result, metric: SeriesName | None, is_selected: bool) -> list[tuple[Comparison, Group | None]]:
    if result.suite:
        return [(group.leader, group) for group in choose(result, metric, is_selected).groups]
    gaps = (each for each in wanted_comparisons(result, metric) if is_explainable(each, metric))
    return [(each, None) for each in sorted(gaps, key=_rank)]


def _rank(comparison: Comparison) -> tuple[bool, float]:
    """Puts the primary gaps first, in their own order, and then the others by size."""
    return comparison.is_large, -abs(math.log(comparison.judgement.ratio or 1)) if comparison.is_large else 0


def diagnosis_of(result: Result, inquiry: Inquiry) -> Diagnosis:
    """Returns the diagnosis of an inquiry's gap. It is empty if the run has been resumed, and no longer shows one."""
    of_cells = (each for each in result.comparisons if set(each.cell_ids) == {inquiry.fast, inquiry.slow})
    found = (each for each in of_cells if each.series == series_of(inquiry) and each.kind != "interaction")
    return next((_diagnosis(result, each) for each in found), Diagnosis())


def _diagnosis(result: Result, comparison: Comparison) -> Diagnosis:
    """--metric may name a gap that is too small to have been diagnosed."""
    if not comparison.is_diagnosed:
        return diagnose(result.evidence, replace(comparison, is_diagnosed=True))
    return next(found for each, found in zip(result.comparisons, result.diagnoses, strict=True) if each is comparison)
