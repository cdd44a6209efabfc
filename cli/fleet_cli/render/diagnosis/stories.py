"""Groups a run's gaps by their diagnosis, so that each diagnosis is told once."""

from collections.abc import Hashable
from dataclasses import dataclass

from fleet_cli.render.wording.gaps import gap_title
from fleet_coordinator.analysis.diagnosis.diagnose import Diagnosis
from fleet_coordinator.analysis.experiments.explanation import Explanation, diagnosed
from fleet_coordinator.analysis.facts.libraries import library_name
from fleet_coordinator.analysis.outliers.repeats import cells_with_odd_ratios
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.analysis.statistics.comparisons import Comparison

# Two gaps have one place if it holds this share of each.
_SHARE_ACROSS_HOSTS, _SHARE_ACROSS_SERIES = 0.2, 0.5

DiagnosedGap = tuple[Comparison, Diagnosis]


@dataclass(frozen=True)
class Story:
    """Gaps with one diagnosis. The first has the fullest, and stands for all."""

    gaps: list[DiagnosedGap]

    @property
    def comparison(self) -> Comparison:
        return self.gaps[0][0]

    @property
    def diagnosis(self) -> Diagnosis:
        return self.gaps[0][1]

    @property
    def title(self) -> str:
        return gap_title(*(comparison for comparison, _ in self.gaps))


def diagnosed_gaps(result: Result, explanation: Explanation | None) -> list[DiagnosedGap]:
    """Among many hosts of one kind, the usual host's gap comes first, and the others' repeats of it last."""
    odd = cells_with_odd_ratios(result.comparisons)
    gaps = ((c, diagnosis) for c, diagnosis in diagnosed(result, explanation) if c.shows_gap and c.is_diagnosed)
    return sorted(gaps, key=lambda gap: (result.is_repeated(gap[0]), gap[0].candidate.cell.id in odd))


def _sides(comparison: Comparison) -> Hashable:
    fast, slow = comparison.fast_and_slow
    if comparison.kind == "variant":
        return fast.variant, slow.variant
    if comparison.kind == "matrix":
        return fast.matrix.SerializeToString(), slow.matrix.SerializeToString()
    return comparison.kind, fast.run, fast.host, slow.run, slow.host


def _places(diagnosis: Diagnosis, least_share: float) -> set[str]:
    """Names the code that holds the gap, without what differs from build to build."""
    gap = diagnosis.gap
    if gap is None:
        return set()
    hotspots = [hotspot for hotspot in gap.hotspots if hotspot.share >= least_share and hotspot.level != "system"]
    names = {library_name(h.name.partition(":")[0]) if h.level == "native" else h.name for h in hotspots}
    blames = [blame for blame in gap.blames[:1] if blame.share >= least_share]
    for blame in blames:
        own = [function for function in blame.path if not (function.package or function.library)]
        names |= {*map(str, [blame.function] if blame.function else own[-1:])}
    if gap.is_of_memory:
        # Memory that an import allocates belongs with the time of that import.
        names |= {str(f) for blame in blames for f in blame.path if f.name == "<module>" and gap.blamer.differs(f)}
    return names | {str(cost.node.site) for cost in gap.imports.costs[:1]}


def _are_alike(first: DiagnosedGap, second: DiagnosedGap) -> bool:
    if _sides(first[0]) != _sides(second[0]) or first[1].stuck or second[1].stuck:
        return False
    ours, theirs = (gap[1].findings[0] if gap[1].findings else None for gap in (first, second))
    is_one_pair = first[0].cell_ids == second[0].cell_ids
    # A pair's metrics share their profiles.
    if is_one_pair and first[0].series.is_metric and second[0].series.is_metric:
        return True
    if not (ours and theirs):
        return not (ours or theirs) and first[0].series == second[0].series
    least_share = _SHARE_ACROSS_SERIES if is_one_pair else _SHARE_ACROSS_HOSTS
    has_same_place = not _places(first[1], least_share).isdisjoint(_places(second[1], least_share))
    if is_one_pair:
        return has_same_place
    return ours.kind == theirs.kind and (
        has_same_place or (ours.kind != "changed-code" and ours.remedy == theirs.remedy)
    )


def stories_of(gaps: list[DiagnosedGap]) -> list[Story]:
    """Keeps the gaps' order, but lets a primary gap lead its story, or else the one with the most telling finding."""
    groups: list[list[DiagnosedGap]] = []
    for gap in gaps:
        group = next((group for group in groups if any(_are_alike(other, gap) for other in group)), None)
        if group is None:
            groups.append([gap])
        else:
            group.append(gap)

    def rank(gap: DiagnosedGap) -> tuple[bool, ...]:
        (comparison, diagnosis), kinds = gap, [finding.kind for finding in gap[1].findings[:1]]
        is_slower = comparison.judgement.verdict == "slower"
        is_vague = kinds == ["changed-code"]
        return (
            not kinds,
            not diagnosis.hotspots,
            not comparison.primary,
            is_vague,
            comparison.series.is_memory,
            not is_slower,
        )

    return [Story(sorted(group, key=rank)) for group in groups]
