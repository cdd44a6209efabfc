"""Chooses the gaps of a suite that `explain` and `bisect` take up: one leader for each group."""

from collections.abc import Iterable
from dataclasses import dataclass

from fleet_coordinator.analysis.experiments.explanation import is_explainable, is_swept, wanted_comparisons
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.analysis.statistics.clearing import FEW_BENCHMARKS
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_coordinator.analysis.suites.groups import Group, groups_of, size_of
from fleet_proto.schema.records_pb2 import GapGroup
from fleet_proto.series import SeriesName


@dataclass(frozen=True)
class Choice:
    """What `fleet explain` makes of a suite's gaps."""

    groups: list[Group]
    # The improvements that are left out, since there are regressions.
    improvements: list[Comparison]
    # The gaps of benchmarks that have no cells of their own to experiment on, the largest first.
    swept: list[Comparison]


def _groups(result: Result, gaps: Iterable[Comparison]) -> list[Group]:
    wanted = set(map(id, gaps))
    members = (each for each in zip(result.comparisons, result.diagnoses, strict=True) if id(each[0]) in wanted)
    return groups_of(members, result.evidence.run.is_pool)


def choose(result: Result, metric: SeriesName | None, is_selected: bool) -> Choice:
    """Where a suite has variants, its gaps between hosts count only if they are selected, or the benchmarks few."""
    assert result.suite
    takes_hosts = is_selected or len(result.suite.names) <= FEW_BENCHMARKS

    def counts(found: Comparison) -> bool:
        return found.shows_gap and (takes_hosts or found.kind != "host" or result.is_main(found))

    gaps = (each for each in wanted_comparisons(result, metric) if counts(each) and is_explainable(each, metric))
    groups = _groups(result, gaps)
    taken = [group for group in groups if group.is_regression or is_selected] or groups
    swept = (each for each in result.comparisons if counts(each) and is_swept(each) and metric in (None, each.series))
    improvements = [found for group in groups[len(taken) :] for found, _ in group.members]
    return Choice(taken, improvements, sorted(swept, key=size_of, reverse=True))


def groups_to_bisect(survey: Result) -> list[Group]:
    """Returns the groups of regressions. A gap without a ratio, as after a timeout, is in none."""
    series = survey.evidence.run.survey.series
    slower = (each for each in survey.primary if each.judgement.verdict == "slower" and each.judgement.ratio)
    return _groups(survey, (each for each in slower if series in ("", str(each.series))))


def group_record(group: Group) -> GapGroup:
    record = GapGroup(hotspot=group.hotspot.name if group.hotspot else "")
    for found, _ in group.members[1:]:
        record.others.add(benchmark=found.benchmark, baseline=found.cell_ids[0], candidate=found.cell_ids[1])
    return record
