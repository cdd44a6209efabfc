"""Gathers the conclusions about hosts of one kind: the outliers, what only they have, and the doubts that remain."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from fleet_coordinator.analysis.diagnosis.diagnose import Diagnosis
from fleet_coordinator.analysis.diagnosis.differences import Difference, find_differences
from fleet_coordinator.analysis.facts.side import side_of
from fleet_coordinator.analysis.outliers.own_differences import UsualHosts
from fleet_coordinator.analysis.outliers.standings import log_ratio
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_coordinator.analysis.warnings import Warning
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.wording.names import cell_name, listed, series_name
from fleet_coordinator.wording.units import factor
from fleet_proto.series import TIME

Diagnosed = tuple[Comparison, Diagnosis]


@dataclass(frozen=True)
class Outlier:
    # Each figure in which the host stands out, the worst first. A diagnosis has only the host's own differences.
    gaps: list[Diagnosed]

    @property
    def comparison(self) -> Comparison:
        return self.gaps[0][0]

    @property
    def differences(self) -> list[Difference]:
        return self.gaps[0][1].differences

    @property
    def host(self) -> str:
        return self.comparison.candidate.cell.host


class Ranking:
    """One figure of one cell on all hosts of a kind, each against the median host, the fastest first."""

    def __init__(self, diagnosed: Iterable[Diagnosed]) -> None:
        self._diagnosed = sorted(diagnosed, key=lambda each: log_ratio(each[0]) or 0)
        self.comparisons = [found for found, _ in self._diagnosed]
        self.median, self.series = self.comparisons[0].baseline, self.comparisons[0].series
        self.subject = subject(self.comparisons[0])

    @cached_property
    def _usual(self) -> UsualHosts:
        return UsualHosts([diagnosis.differences for found, diagnosis in self._diagnosed if found.standing == "usual"])

    def standing(self, wanted: str) -> list[Diagnosed]:
        own = (each for each in self._diagnosed if each[0].standing == wanted)
        return [(found, self._narrowed(each)) for found, each in own]

    def _narrowed(self, diagnosis: Diagnosis) -> Diagnosis:
        """Where both hosts have the same code, a `changed-code` finding only repeats the hotspot."""
        has_other_code = diagnosis.gap and diagnosis.gap.changed_packages
        findings = [each for each in diagnosis.findings if has_other_code or each.kind != "changed-code"]
        return replace(diagnosis, findings=findings, differences=self._usual.lack(diagnosis.differences))


def subject(comparison: Comparison) -> str:
    """Names the cell and the series that a host is compared by, unless they are the only ones."""
    name, series = cell_name(comparison.candidate.cell), comparison.series
    is_plain = series == TIME or comparison.benchmark
    return ", ".join(filter(None, ["" if name == "default" else name, "" if is_plain else series_name(series)]))


def rankings_of(evidence: RunEvidence, diagnosed: Iterable[Diagnosed]) -> list[Ranking]:
    groups: dict[object, list[Diagnosed]] = {}
    known: dict[tuple[str, ...], Diagnosis] = {}

    def of_suites(found: Comparison) -> Diagnosis:
        """A benchmark that was only swept has no diagnosis, but its suite's cells tell what differs."""
        cells = [side.described for side in found.sides]
        key = tuple(each.cell.id for each in cells)
        if key not in known:
            known[key] = Diagnosis(differences=[*find_differences(*(side_of(evidence, each) for each in cells))])
        return known[key]

    for found, diagnosis in diagnosed:
        if found.standing and found.kind == "host":
            own = diagnosis if found.is_diagnosed else of_suites(found)
            groups.setdefault((found.baseline.cell.id, found.series), []).append((found, own))
    return [*map(Ranking, groups.values())]


def _severity(gap: Diagnosed) -> tuple[bool, bool, float]:
    found = gap[0]
    return found.judgement.verdict != "slower", not found.is_diagnosed, -abs(log_ratio(found) or 0)


def outliers_of(rankings: Iterable[Ranking]) -> list[Outlier]:
    """Returns each host that stands out in any figure: the slowest first, and the faster ones last."""
    hosts: dict[str, list[Diagnosed]] = {}
    for gap in sorted((gap for ranking in rankings for gap in ranking.standing("outlier")), key=_severity):
        hosts.setdefault(gap[0].candidate.cell.host, []).append(gap)
    return [*map(Outlier, hosts.values())]


def doubts(rankings: Iterable[Ranking]) -> Iterator[Warning]:
    for ranking in rankings:
        prefix = f"{ranking.subject}: " if ranking.subject else ""
        if suspects := ranking.standing("suspect"):
            summary = f"{_with_ratios(suspects)} may stand out, but too few or too noisy trials leave that unsettled"
            yield Warning("possible-outlier", f"{prefix}{summary}; raise measure.rounds")
        if scattered := ranking.standing("scattered"):
            summary = f"the hosts vary too widely to call {_with_ratios(scattered)} an outlier"
            yield Warning("scattered-hosts", prefix + summary + _shared_by(scattered))


def _with_ratios(gaps: list[Diagnosed]) -> str:
    worst_first = sorted((found for found, _ in gaps), key=lambda found: -abs(log_ratio(found) or 0))

    def named(found: Comparison) -> str:
        ratio = found.judgement.ratio
        size = f" ({factor(max(ratio, 1 / ratio))}× {'slower' if ratio > 1 else 'faster'})" if ratio else ""
        return found.candidate.cell.host + size

    return listed([*map(named, worst_first)], 3)


def _shared_by(gaps: list[Diagnosed]) -> str:
    """Names what all of several hosts have and no usual host has, which is how a kind splits into two halves."""
    first, *rest = ([(each.kind, each.name, each.candidate) for each in own.differences] for _, own in gaps)
    shared = next((each for each in first if all(each in other for other in rest)), None)
    return f"; only {'they differ' if rest else 'that host differs'} in {shared[0]} {shared[1]}" if shared else ""
