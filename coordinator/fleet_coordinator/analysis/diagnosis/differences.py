"""All that differs between two cells, as one list."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from fleet_coordinator.analysis.diagnosis import fact_tables
from fleet_coordinator.analysis.diagnosis.fact_tables import Row
from fleet_coordinator.analysis.facts.libraries import is_runtime, title
from fleet_coordinator.analysis.facts.side import Side
from fleet_proto.schema.evidence_pb2 import Library

DifferenceKind = Literal[
    "setting", "package", "variable", "threads", "cpu", "host", "gpu",
    "library", "binding", "kernel", "configuration", "build", "file", "commit",
]  # fmt: skip


@dataclass(frozen=True)
class Difference:
    kind: DifferenceKind
    name: str
    # None where that side lacks the thing.
    baseline: str | None
    candidate: str | None
    touches_hotspot: bool = False

    @property
    def is_runtime(self) -> bool:
        """Whether this is a library whose values say more than a hash: a runtime, or a version of OpenSSL or such."""
        return self.kind == "library" and ("," in f"{self.baseline}{self.candidate}" or " of " in self.name)


def differing_keys(first: Mapping[str, object], second: Mapping[str, object]) -> list[str]:
    return [key for key in sorted({*first, *second}) if first.get(key) != second.get(key)]


def _library_text(library: Library | None) -> str | None:
    if library is None:
        return None
    sha256 = library.sha256[:8] or "unread"
    return f"{title(library.identity)}, {sha256}" if is_runtime(library.identity) else sha256


def find_differences(baseline: Side, candidate: Side) -> Iterator[Difference]:
    sides = baseline, candidate
    kinds: dict[DifferenceKind, Callable[[Sequence[Side]], list[Row[str]]]] = {"setting": fact_tables.setting_rows}
    if all(side.evidence.cell.HasField("recipe") for side in sides):
        kinds |= {"package": fact_tables.package_rows, "cpu": fact_tables.cpu_rows, "host": fact_tables.host_rows}
    kinds |= {"variable": fact_tables.variable_rows, "threads": fact_tables.thread_rows}
    observed = all(side.evidence.process for side in sides)
    if observed:
        kinds |= {
            "gpu": fact_tables.gpu_rows,
            "binding": fact_tables.binding_rows,
            "kernel": fact_tables.kernel_rows,
            "configuration": fact_tables.configuration_rows,
            "build": fact_tables.build_rows,
            "library": fact_tables.component_rows,
        }
    for kind, rows_of in kinds.items():
        yield from (Difference(kind, row.name, row.values[0], row.values[1]) for row in rows_of(sides) if row.differs)
    for row in fact_tables.library_rows(sides) if observed else ():
        if row.differs:
            yield Difference("library", row.name, _library_text(row.values[0]), _library_text(row.values[1]))
