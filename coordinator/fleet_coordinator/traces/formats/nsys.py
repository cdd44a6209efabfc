"""Reads the SQLite export of Nsight Systems."""

import contextlib
import re
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fleet_coordinator.traces.events import Events, Recording
from fleet_coordinator.traces.formats.chrome_json import NoTrace
from fleet_coordinator.traces.kernel_names import GRAPH

SOURCE = "Nsight Systems"
_ACTIVITY = "CUPTI_ACTIVITY_KIND_"
# The text of the NVTX range that torch.autograd.profiler.emit_nvtx writes for an op.
_OP = re.compile(r"(.+?), (?:seq|op_id|sizes) = ")
_LAYER = re.compile(r"\.\d+\b")
_SIZES = re.compile(r"sizes = (\[[][\d, ]*\])")
_COPIES = {1: "HtoD", 2: "DtoH", 8: "DtoD", 10: "PtoP"}
_PAGEABLE = 0
# A global id has the thread's id in its lowest bits, and the process's id above them.
_THREAD_BITS = 24


def read(path: Path) -> Recording:
    with _opened(path) as (database, is_truncated):
        reader = _Reader(database)
        reader.read()
    processes = [reader.processes[key] for key in sorted(reader.processes)]
    recording = Recording(SOURCE, processes, reader.facts)
    for events in processes:
        events.is_truncated = is_truncated or reader.is_damaged
    if is_truncated or reader.is_damaged:
        recording.flaws.append(f"is {'truncated' if is_truncated else 'damaged'}, so only part of it was read")
    return recording


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[tuple[sqlite3.Connection, bool]]:
    """Yields the database and whether it is truncated. SQLite refuses a truncated file, so a padded copy is opened."""
    with path.open("rb") as file:
        header = file.read(100)
    page = int.from_bytes(header[16:18])
    promised = (65536 if page == 1 else page) * int.from_bytes(header[28:32])
    is_truncated = path.stat().st_size < promised
    with contextlib.ExitStack() as stack:
        if is_truncated:
            copy = stack.enter_context(tempfile.NamedTemporaryFile(prefix="fleet-"))
            shutil.copyfile(path, copy.name)
            copy.truncate(min(promised, 1 << 40))
            path = Path(copy.name)
        database = sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro&immutable=1", uri=True)
        stack.callback(database.close)
        database.text_factory = lambda data: data.decode(errors="replace")
        # This makes SQLite read what is left of a damaged schema, rather than fail.
        database.execute("PRAGMA writable_schema = ON")
        yield database, is_truncated


class _Reader:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self.processes: dict[int, Events] = {}
        self.facts: dict[str, str] = {}
        self.is_damaged = False
        self._tables: set[str] = {"sqlite_master"}
        self._tables |= {name for name, kind in self._rows("sqlite_master", "name, type") if kind == "table"}
        if not ("StringIds" in self._tables or self.is_damaged):
            raise NoTrace
        self._strings: dict[int, str] = {key: str(text) for key, text in self._rows("StringIds", "id, value")}

    def _rows(self, table: str, columns: str, integers: int = 0) -> Iterator[tuple[Any, ...]]:
        """Yields the rows whose first `integers` columns are integers. A column that the export lacks reads as NULL."""
        if table not in self._tables:
            return
        try:
            present = {row[1] for row in self._database.execute(f"PRAGMA table_info({table})")}
            wanted = [f'"{name}"' if name in present else "NULL" for name in columns.split(", ")]
            whole = " AND ".join(["1", *(f"typeof({name}) = 'integer'" for name in wanted[:integers])])
            yield from self._database.execute(f"SELECT {', '.join(wanted)} FROM {table} WHERE {whole}")
        except (sqlite3.DatabaseError, UnicodeError):
            self.is_damaged = True

    def _process(self, global_id: Any) -> Events:
        key = global_id >> _THREAD_BITS if isinstance(global_id, int) else 0
        return self.processes.get(key) or self.processes.setdefault(key, Events())

    def read(self) -> None:
        for events, span, correlation, (name,) in self._gpu_activities("KERNEL", "demangledName"):
            events.kernels.add(*span, events.names[self._strings.get(name, f"kernel {name}")], correlation)
        # By default nsys records each launch of a CUDA graph as one event, and none of the kernels in it.
        for events, span, correlation, _ in self._gpu_activities("GRAPH_TRACE"):
            events.kernels.add(*span, events.names[GRAPH], correlation)
        for events, span, correlation, kinds in self._gpu_activities("MEMCPY", "copyKind", "srcKind", "dstKind"):
            events.copies.add(*span, events.names[_copy_name(*kinds)], correlation)
        for events, span, correlation, _ in self._gpu_activities("MEMSET"):
            events.copies.add(*span, events.names["Memset"], correlation)
        self._read_host()
        gpus = {str(number): str(name) for number, name in self._rows("TARGET_INFO_GPU", "id, name") if name}
        for events in self.processes.values():
            events.gpus.update(gpus)
        for name, value in self._rows("TARGET_INFO_SYSTEM_ENV", "name, value"):
            if name == "NvDriverVersion" and value:
                self.facts["driver"] = str(value)

    def _gpu_activities(self, kind: str, *more: str) -> Iterator[tuple[Events, tuple[float, float, int], int, Any]]:
        """Yields each activity's process, its (start, length, GPU), its correlation id, and the `more` columns."""
        columns = ", ".join(["start, end, deviceId, globalPid, correlationId", *more])
        for start, end, device, process, correlation, *rest in self._rows(_ACTIVITY + kind, columns, 3):
            events = self._process(process)
            span = start / 1e3, max(0, end - start) / 1e3, events.devices[str(device)]
            yield events, span, correlation if isinstance(correlation, int) else -1, rest

    def _read_host(self) -> None:
        """Reads the CUDA calls and NVTX ranges of the processes that used a GPU."""
        names = {key: re.sub(r"_v\d+$", "", text) for key, text in self._strings.items() if text.startswith("cu")}
        columns = "start, end, globalTid, correlationId, nameId"
        for start, end, thread, correlation, name in self._rows(_ACTIVITY + "RUNTIME", columns, 4):
            if events := self.processes.get(thread >> _THREAD_BITS):
                label = events.names[names.get(name, "")]
                events.calls.add(start / 1e3, (end - start) / 1e3, events.threads[thread], label, correlation)
        for start, end, thread, text, key in self._rows("NVTX_EVENTS", "start, end, globalTid, text, textId", 3):
            if not (events := self.processes.get(thread >> _THREAD_BITS)):
                continue
            text, times = str(text or self._strings.get(key, "")), (start / 1e3, (end - start) / 1e3)
            op, sizes = _OP.match(text), _SIZES.search(text)
            if not op:
                events.add_range(text, *times)
            elif not events.add_mark(op[1], *times):
                label = events.signature_id(_LAYER.sub("", op[1]), sizes[1].encode() if sizes else b"", b"")
                events.ops.add(*times, events.threads[thread], label)


def _copy_name(kind: Any, source: Any, target: Any) -> str:
    name = f"Memcpy {_COPIES.get(kind, '')}".strip()
    return f"{name} (Pageable)" if _PAGEABLE in (source, target) else name
