"""All that differs between two cells, as one list."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from fleet_coordinator.analysis.diagnosis import differences
from fleet_coordinator.analysis.diagnosis.differences import Row
from fleet_coordinator.analysis.facts.libraries import title
from fleet_coordinator.analysis.facts.side import Side
from fleet_proto.schema.evidence_pb2 import Library

DifferenceKind = Literal[
    "setting", "package", "variable", "threads", "cpu", "host", "gpu",
    "library", "binding", "kernel", "configuration", "build", "file",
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
        """Whether this is an identified library, such as a BLAS, whose values give a title before the hash."""
        return self.kind == "library" and "," in f"{self.baseline}{self.candidate}"


def differing_keys(first: Mapping[str, object], second: Mapping[str, object]) -> list[str]:
    return [key for key in sorted({*first, *second}) if first.get(key) != second.get(key)]


def _library_text(library: Library | None) -> str | None:
    if library is None:
        return None
    sha256 = library.sha256[:8] or "unread"
    return f"{title(library.identity)}, {sha256}" if library.identity.role else sha256


def find_differences(baseline: Side, candidate: Side) -> Iterator[Difference]:
    sides = baseline, candidate
    kinds: dict[DifferenceKind, Callable[[Sequence[Side]], list[Row[str]]]] = {"setting": differences.setting_rows}
    if all(side.evidence.cell.HasField("recipe") for side in sides):
        kinds |= {"package": differences.package_rows, "cpu": differences.cpu_rows, "host": differences.host_rows}
    observed = all(side.evidence.process for side in sides)
    if not observed:
        kinds |= {"variable": differences.asked_variable_rows, "threads": differences.asked_thread_rows}
    else:
        kinds |= {
            "variable": differences.variable_rows,
            "threads": differences.thread_rows,
            "gpu": differences.gpu_rows,
            "binding": differences.binding_rows,
            "kernel": differences.kernel_rows,
            "configuration": differences.configuration_rows,
            "build": differences.build_rows,
        }
    for kind, rows_of in kinds.items():
        yield from (Difference(kind, row.name, row.values[0], row.values[1]) for row in rows_of(sides) if row.differs)
    for row in differences.library_rows(sides) if observed else ():
        if row.differs:
            yield Difference("library", row.name, _library_text(row.values[0]), _library_text(row.values[1]))
