"""Sends the kernel traces that torch's profiler or nsys has written."""

from __future__ import annotations

import asyncio
import contextlib
import subprocess
from pathlib import Path
from typing import Mapping, Sequence

from fleet_agent.gpus.smi import find_program
from fleet_agent.probe import messages
from fleet_agent.trials.artifacts import outbox
from fleet_agent.trials.context import TrialContext
from fleet_proto.errors import as_text
from fleet_proto.schema.agent_pb2 import Event, KernelTrace

_MOST_PACKED_BYTES = 256 << 20
_ACTIVITY = "CUPTI_ACTIVITY_KIND_"
# The other tables of an export are private: they hold the job's variables and output, and the host's processes.
_KEPT_TABLES = (
    *(_ACTIVITY + kind for kind in ("KERNEL", "GRAPH_TRACE", "MEMCPY", "MEMSET", "RUNTIME")),
    "NVTX_EVENTS",
    "TARGET_INFO_GPU",
)
_STRING_COLUMNS = ("demangledName", "shortName", "mangledName", "nameId", "textId")


class NsysMissing(Exception):
    """The trial needs nsys, and the host has none."""


async def nsys_command(context: TrialContext, *options: str) -> list[str]:
    """Returns the words that go in front of the command to trace."""
    variables = context.variables.values
    nsys = find_program("nsys", variables)
    if nsys is None:
        raise NsysMissing("it runs no torch, and the host has no nsys on its PATH")
    output = str(context.places.scratch / "fleet-nsys").replace("%", "%%")
    words = [nsys, "profile", "--trace=cuda,nvtx", "--sample=none", "--cpuctxsw=none", "--export=sqlite"]
    words.append(f"--output={output}")
    # Without this option, a CUDA graph is one event. Releases that lack the option always show a graph's kernels.
    if await asyncio.get_event_loop().run_in_executor(None, _has_graph_option, nsys, variables):
        words.append("--cuda-graph-trace=node")
    return [*words, *options]


def _has_graph_option(program: str, variables: Mapping[str, str]) -> bool:
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        command = [program, "profile", "--help"]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=30, env=variables)
        return b"--cuda-graph-trace" in done.stdout + done.stderr
    return False


async def send_nsys(context: TrialContext, calls: float) -> bool:
    """Sends the export of nsys. Returns False if there is none."""
    export, slim = context.places.scratch / "fleet-nsys.sqlite", context.places.scratch / "fleet-slim.sqlite"
    if not export.exists():
        return False
    problem = await asyncio.get_event_loop().run_in_executor(None, _copy_kept_tables, export, slim)
    await send(context, {} if problem else {"nsys.sqlite": slim}, calls, problem)
    return True


def _copy_kept_tables(export: Path, slim: Path) -> str:
    """Copies the kept tables, and the strings that they use, into a new database. Returns the problem, or ""."""
    try:
        import sqlite3
    except ImportError:
        return "the agent's Python has no sqlite3"
    try:
        with contextlib.closing(sqlite3.connect(str(slim), isolation_level=None)) as database:
            database.execute("ATTACH ? AS export", [str(export)])
            names = database.execute("SELECT name FROM export.sqlite_master")
            tables = [name for (name,) in names if name in _KEPT_TABLES]
            used = ["SELECT NULL"]
            for table in tables:
                database.execute(f"CREATE TABLE {table} AS SELECT * FROM export.{table}")
                columns = [row[1] for row in database.execute(f"PRAGMA main.table_info({table})")]
                used += [f"SELECT {column} FROM main.{table}" for column in columns if column in _STRING_COLUMNS]
            database.execute(
                f"CREATE TABLE StringIds AS SELECT * FROM export.StringIds WHERE id IN ({' UNION '.join(used)})"
            )
    except sqlite3.Error as error:
        return f"the export of nsys could not be read: {error}"
    return ""


async def send_ranks(context: TrialContext, traces: Sequence[messages.KernelTrace], calls: float) -> None:
    """Sends the traces that several processes have reported, or else the reason why there are none."""
    paths: dict[str, Path] = {}
    for trace in (trace for trace in traces if "path" in trace):
        name = f"rank-{trace['rank'] or len(paths)}"
        paths[f"{name}.json" if f"{name}.json" not in paths else f"{name}-{len(paths)}.json"] = Path(trace["path"])
    problem = next((trace["problem"] for trace in traces if "problem" in trace), "torch was never seen to use a GPU")
    await send(context, paths, calls, "" if paths else problem)


async def send(context: TrialContext, paths: Mapping[str, Path], calls: float, problem: str = "") -> None:
    trace = KernelTrace(cell=context.trial.cell, calls=calls, problem=as_text(problem))
    for name, path in paths.items():
        room = _MOST_PACKED_BYTES - sum(file.size for file in trace.files)
        try:
            trace.files.append(await outbox.send_back(context, path, f"{name}.gz", room, is_trace=True))
        except outbox.LeftOut as reason:
            trace.problem = f"{name} {reason}"
    context.job.emit(Event(kernels=trace))
