"""Loads the histories of the cells in the runs of one name."""

import itertools
from collections.abc import Sequence

from fleet_coordinator.analysis.history.cells import CellHistory
from fleet_coordinator.analysis.history.following import history_of
from fleet_coordinator.analysis.result import conclude
from fleet_coordinator.analysis.suites.selection import matches, none_selected
from fleet_coordinator.catalogue.loading import load_masked
from fleet_coordinator.errors import InputError, suggest
from fleet_coordinator.store.store import Store
from fleet_proto.schema.records_pb2 import Cell


def _latest_runs(store: Store, name: str, limit: int) -> list[str]:
    """Returns the ids of the runs that are neither explanations nor bisections, oldest first."""
    names = {run.id: run.name for run in store.headings()}
    records = ((run, store.record(run)) for run, title in names.items() if title == name)
    measured = (run for run, record in records if not (record.explains or record.HasField("bisection")))
    if runs := list(itertools.islice(measured, limit)):
        return runs[::-1]
    if name in names.values():
        raise InputError(f"the runs named `{name}` are all bisections", "`fleet show RUN` has each one's versions")
    raise InputError(f"no run is named `{name}`", suggest(name, list(dict.fromkeys(names.values()))[:200], "names"))


class _Choice:
    """Chooses cells, and remembers the names that it met, to suggest them if none was chosen."""

    def __init__(self, host: str | None, variant: str | None, patterns: Sequence[str]) -> None:
        self._wanted, self._patterns = {"host": host, "variant": variant}, patterns
        self._met: dict[str, dict[str, None]] = {"host": {}, "variant": {}, "benchmark": {}}

    def takes(self, cell: Cell) -> bool:
        for key, wanted in self._wanted.items():
            self._met[key][getattr(cell, key)] = None
            if wanted not in (None, getattr(cell, key)):
                return False
        if cell.benchmark:
            self._met["benchmark"][cell.benchmark] = None
        return not self._patterns or bool(cell.benchmark and matches(cell.benchmark, self._patterns))

    def check(self) -> None:
        for key, wanted in self._wanted.items():
            if wanted is not None and wanted not in self._met[key]:
                raise InputError(f"those runs have no {key} `{wanted}`", suggest(wanted, [*self._met[key]], f"{key}s"))
        names = list(self._met["benchmark"])
        if self._patterns and not names:
            raise InputError("--select chooses among a suite's benchmarks, and those runs have none", "leave it out")
        if self._patterns and not any(matches(name, self._patterns) for name in names):
            raise none_selected(self._patterns, names, "those runs")


def load_histories(
    store: Store, name: str, limit: int, host: str | None, variant: str | None, patterns: Sequence[str]
) -> tuple[list[CellHistory], int]:
    """Returns the chosen cells' histories, and the number of runs. The runs are loaded one at a time."""
    runs, choice = _latest_runs(store, name, limit), _Choice(host, variant, patterns)
    histories = history_of((conclude(load_masked(store, run)) for run in runs), choice.takes)
    choice.check()
    return histories, len(runs)
