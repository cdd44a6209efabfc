"""Which cells a host has, and which of them are compared."""

import hashlib
from collections.abc import Sequence

from fleet_coordinator.privacy.settings import masked
from fleet_coordinator.spec.spec import Draft, Spec
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.records_pb2 import Cell, Pair, Plan
from fleet_proto.values import to_table


def unlocked_cell(draft: Draft, arch: str | None, secrets: Secrets) -> Cell:
    cell = Cell(
        host=draft.host,
        arch=arch or "",
        variant=draft.variant,
        matrix=to_table({key: masked(value, secrets, key) for key, value in draft.matrix.items()}),
        settings=to_table(draft.settings.as_table(secrets)),
    )
    set_id(cell)
    return cell


def set_id(cell: Cell) -> None:
    contents = Cell()
    contents.CopyFrom(cell)
    contents.ClearField("id")
    contents.ClearField("unchecked")
    cell.id = hashlib.sha256(contents.SerializeToString(deterministic=True)).hexdigest()[:16]


def baselines(spec: Spec, drafts: Sequence[Draft]) -> tuple[dict[int, int], dict[int, int]]:
    """By place among the drafts: each one's baseline at its matrix point, and its variant's first matrix point.

    Where `only` keeps the baseline off a host, the first variant that does run there takes its place.
    """
    of_point: dict[int, int] = {}
    first_points: dict[str, int] = {}
    for place, draft in enumerate(drafts):
        first_points.setdefault(draft.variant, place)
        if draft.variant == spec.baseline or draft.point not in of_point:
            of_point[draft.point] = place
    return (
        {place: of_point[draft.point] for place, draft in enumerate(drafts) if of_point[draft.point] != place},
        {place: first_points[d.variant] for place, d in enumerate(drafts) if first_points[d.variant] != place},
    )


def judged_series(baseline: Draft, candidate: Draft) -> list[str]:
    """The metrics that both have, or else their time."""
    return [f"metric:{name}" for name in baseline.settings.metrics if name in candidate.settings.metrics] or [""]


def make_plan(spec: Spec, host: str, drafts: Sequence[Draft], cells: Sequence[Cell]) -> Plan:
    of_variants, of_points = baselines(spec, drafts)
    kinds = (("variant", True, of_variants), ("matrix", not of_variants, of_points))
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
        among_others=len(spec.hosts) > 1,
    )
