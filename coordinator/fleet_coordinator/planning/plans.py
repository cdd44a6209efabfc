"""Makes a host's plan: its cells, and the pairs among them that are compared."""

import copy
import hashlib
from collections.abc import Sequence

from fleet_coordinator.privacy.settings import masked
from fleet_coordinator.spec.spec import Draft, Spec
from fleet_proto import benchmark_names
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.records_pb2 import Cell, Pair, Plan
from fleet_proto.series import LOAD_UNITS, TIME, SeriesName
from fleet_proto.values import to_table


def unlocked_cell(draft: Draft, arch: str | None, secrets: Secrets) -> Cell:
    cell = Cell(
        host=draft.host,
        arch=arch or "",
        variant=draft.variant,
        benchmark=draft.settings.benchmark or "",
        matrix=to_table({key: masked(value, secrets, key) for key, value in draft.matrix.items()}),
        settings=to_table(draft.settings.as_table(secrets)),
    )
    set_id(cell)
    return cell


def set_id(cell: Cell) -> None:
    """Sets the id to the hash of the cell's contents."""
    contents = copy.deepcopy(cell)
    contents.ClearField("id")
    contents.ClearField("unchecked")
    cell.id = hashlib.sha256(contents.SerializeToString(deterministic=True)).hexdigest()[:16]


def baselines(spec: Spec, drafts: Sequence[Draft]) -> tuple[dict[int, int], dict[int, int]]:
    """Returns two maps from a draft's index to the index of the draft that it is compared with.

    The first leads to the baseline variant at the same matrix point, and the second to the same variant at its first
    matrix point. Where `only` keeps the baseline off a host, the first variant that does run there takes its place.
    """
    of_point: dict[int, int] = {}
    first_points: dict[str, int] = {}
    for index, draft in enumerate(drafts):
        first_points.setdefault(draft.variant, index)
        if draft.variant == spec.baseline or draft.point not in of_point:
            of_point[draft.point] = index
    return (
        {index: of_point[draft.point] for index, draft in enumerate(drafts) if of_point[draft.point] != index},
        {index: first_points[d.variant] for index, d in enumerate(drafts) if first_points[d.variant] != index},
    )


def pair_series(benchmark: str) -> str:
    series = benchmark_names.judged_series(benchmark)
    return "" if series == TIME else str(series)


def judged_series(baseline: Draft, candidate: Draft) -> list[str]:
    """Returns the series by which a pair is judged: the metrics that both cells have, or else "" for their time."""
    if baseline.settings.benchmark:
        return [pair_series(baseline.settings.benchmark)]
    if baseline.settings.load:
        return [*map(str, LOAD_UNITS)]
    return [
        str(SeriesName.metric(name)) for name in baseline.settings.metrics if name in candidate.settings.metrics
    ] or [""]


def make_plan(spec: Spec, host: str, drafts: Sequence[Draft], cells: Sequence[Cell]) -> Plan:
    by_variant, by_matrix = baselines(spec, drafts)
    kinds = (("variant", True, by_variant), ("matrix", not by_variant, by_matrix))
    pairs = [
        Pair(kind=kind, primary=primary, baseline=cells[baseline].id, candidate=cells[candidate].id, series=series)
        for kind, primary, pairing in kinds
        for candidate, baseline in pairing.items()
        for series in judged_series(drafts[baseline], drafts[candidate])
    ]
    return Plan(
        number=spec.hosts.index(host) + 1,
        host=host,
        cells=cells,
        pairs=pairs,
        measure=spec.measure,
        among_others=len(spec.hosts) > 1 and not spec.is_pool,
    )
