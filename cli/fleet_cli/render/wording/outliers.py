"""Words the outliers among hosts of one kind, and folds the hosts that agree into one row."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from fleet_cli.render.diagnosis.differences import change_text
from fleet_cli.render.wording.results import cell_groups, figure_text
from fleet_cli.render.wording.verdicts import verdict_notes, verdict_words
from fleet_coordinator.analysis.outliers.survey import Outlier, subject
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.wording.names import listed
from fleet_coordinator.wording.units import counted, factor
from fleet_proto.series import SeriesName

_MOST_NAMES, _MOST_DIFFERENCES = 3, 4


def alike_outliers(result: Result) -> list[list[Outlier]]:
    """Groups the outliers that stand out the same way, and have the same likeliest cause. The worst come first."""
    groups: dict[Hashable, list[Outlier]] = {}
    for each in result.outliers:
        cause = [(found.kind, found.name, found.candidate) for found in each.differences[:1]]
        kind = next(place for place, kind in enumerate(result.host_kinds) if each.host in kind.hosts)
        groups.setdefault((kind, each.comparison.judgement.verdict, *cause), []).append(each)
    return list(groups.values())


def outlier_count(result: Result) -> str:
    """Says how many hosts stand out, and of how many that is not known."""
    hosts, outliers = sum(len(kind.hosts) for kind in result.host_kinds), {each.host for each in result.outliers}
    compared = (found for ranking in result.rankings for found in ranking.comparisons)
    unsettled = {found.candidate.cell.host for found in compared if found.judgement.verdict == "inconclusive"}
    failed = result.unranked_hosts
    none = "No outlier found" if unsettled or failed else "No outliers"
    found = counted(len(outliers), "outlier") if outliers else none
    kinds = "one kind" if len(result.host_kinds) == 1 else f"{len(result.host_kinds)} kinds"
    doubt = (
        f"; the trials of {counted(len(left), 'host')} leave a gap possible" if (left := unsettled - outliers) else ""
    )
    lack = f"; {listed(failed, _MOST_NAMES)} failed, and could not be compared" if failed else ""
    return f"{found} among {hosts} hosts of {kinds}{doubt}{lack}"


def outlier_sentence(group: Sequence[Outlier]) -> str:
    first = group[0].comparison
    words, least = verdict_words(first.judgement), verdict_words(group[-1].comparison.judgement)
    if least != words and all(each.comparison.judgement.ratio for each in group):
        words = f"{least.partition(' ')[0]} to {words}"
    who = f"{listed([each.host for each in group], _MOST_NAMES)} {'are' if group[1:] else 'is'}"
    places = {subject(each.comparison) for each in group}
    place = f" for {subject(first)}" if len(places) == 1 and any(places) else ""
    return f"{who} {words} than the median host{place}{verdict_notes(first.judgement)}"


def other_gaps(outlier: Outlier) -> str:
    """Lists the further cells and series in which a host stands out."""
    others = [f"{verdict_words(found.judgement)} for {subject(found) or 'its time'}" for found, _ in outlier.gaps[1:]]
    return listed(others, _MOST_NAMES)


def own_differences(outlier: Outlier) -> list[str]:
    texts = [*dict.fromkeys(map(change_text, outlier.differences))]
    rest = [f"and {len(texts) - _MOST_DIFFERENCES} more"] if texts[_MOST_DIFFERENCES:] else []
    return [*texts[:_MOST_DIFFERENCES], *rest] or ["nothing that fleet recorded"]


@dataclass(frozen=True)
class Fold:
    """One row of results: a host's cells at one matrix point by their variant, or those of hosts that agree."""

    point: str
    # Ordered by their first cell's figure.
    members: list[dict[str, CellEvidence]]

    @property
    def cells(self) -> dict[str, CellEvidence]:
        """The middle host's cells, which stand for all."""
        return self.members[(len(self.members) - 1) // 2]

    @property
    def host(self) -> str:
        return _host(self.cells)

    @property
    def name(self) -> str:
        return counted(len(self.members), "host") if self.members[2:] else ", ".join(sorted(map(_host, self.members)))

    def spread(self, result: Result, variant: str, series: SeriesName) -> str:
        """Gives the range of the hosts' ratios to the baseline, or else of their figures. Empty for a single host."""
        cells = [each[variant] for each in self.members if variant in each]
        compared = (result.comparison(cell, series) for cell in cells)
        ratios = [found.as_shown for found in compared if found and found.as_shown.ratio]
        if ratios[1:]:
            shown = [1 / (each.ratio or 1) if each.verdict == "faster" else each.ratio or 1 for each in ratios]
            return f"from {factor(min(shown))}× to {factor(max(shown))}×"
        figures = [figure for cell in cells if (figure := cell.typical(series)) is not None]
        ends = (figure_text(cells[0], series, end(figures)) for end in (min, max))
        return "from {} to {}".format(*ends) if figures[1:] else ""


def _host(cells: dict[str, CellEvidence]) -> str:
    return next(iter(cells.values())).cell.host


def folds(result: Result) -> list[Fold]:
    """Returns the rows of results. Hosts of one kind share a row if they agree in every verdict of the headline."""
    kinds = {host: place for place, kind in enumerate(result.host_kinds) for host in kind.hosts}
    causes = {each.host: place for place, group in enumerate(alike_outliers(result)) for each in group}
    traits: dict[str, set[Hashable]] = {}
    for found in result.comparisons if kinds else ():
        own, is_slower = traits.setdefault(found.candidate.cell.id, set()), (found.judgement.ratio or 1) > 1
        if found.primary or found.is_large:
            own.add((found.series, found.judgement.verdict))
        elif found.standing not in ("", "usual"):
            own.add((found.kind, found.series, found.standing, is_slower, causes.get(found.candidate.cell.host)))
    rows: dict[Hashable, Fold] = {}
    for (host, point), cells in cell_groups(result).items():
        agreed = ((name, known.status, frozenset(traits.get(known.cell.id, ()))) for name, known in cells.items())
        key = (kinds[host], point, *agreed) if host in kinds else (host, point)
        rows.setdefault(key, Fold(point, [])).members.append(cells)
    for fold in rows.values():
        fold.members.sort(key=lambda cells: next(each.typical(each.main_series) or 0 for each in cells.values()))
    return sorted(rows.values(), key=lambda fold: causes.get(fold.host, len(causes)))
