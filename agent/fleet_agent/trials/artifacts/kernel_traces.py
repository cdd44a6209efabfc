"""Sends the kernel traces that torch's profiler or nsys has written."""

from __future__ import annotations

import asyncio
import contextlib
import math
import subprocess
from pathlib import Path
from typing import Mapping

from fleet_agent.gpus.smi import find_program
from fleet_agent.trials.artifacts import outbox
from fleet_agent.trials.executions import Site
from fleet_proto.errors import as_text
from fleet_proto.schema.agent_pb2 import Event, KernelTrace

_MOST_PACKED_BYTES = 256 << 20
_NO_NSYS = "it runs no torch, and the host has no nsys on its PATH"
_ACTIVITY = "CUPTI_ACTIVITY_KIND_"
# The rest of an export has the job's variables, its output and the host's processes.
_KEPT = (
    *(_ACTIVITY + kind for kind in ("KERNEL", "GRAPH_TRACE", "MEMCPY", "MEMSET", "RUNTIME")),
    "NVTX_EVENTS",
    "TARGET_INFO_GPU",
)
_STRINGS = ("demangledName", "shortName", "mangledName", "nameId", "textId")


async def nsys_words(site: Site, *options: str) -> list[str] | None:
    """What goes in front of a command; None, with word sent, if the host cannot."""
    program = find_program("nsys", site.variables.values)
    if program is None:
        site.emit(Event(kernels=KernelTrace(cell=site.trial.cell, problem=_NO_NSYS)))
        return None
    output = str(site.places.scratch / "fleet-nsys").replace("%", "%%")
    knows_graphs = await asyncio.get_event_loop().run_in_executor(None, _knows_graphs, program, site.variables.values)
    return [
        program,
        "profile",
        "--trace=cuda,nvtx",
        "--sample=none",
        "--cpuctxsw=none",
        "--export=sqlite",
        f"--output={output}",
        # Or a CUDA graph would be one event, without its kernels. Releases that lack the option always show them.
        *["--cuda-graph-trace=node"] * knows_graphs,
        *options,
    ]


def _knows_graphs(program: str, variables: Mapping[str, str]) -> bool:
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        command = [program, "profile", "--help"]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=30, env=variables)
        return b"--cuda-graph-trace" in done.stdout + done.stderr
    return False


def span_options(delay: float, seconds: float) -> list[str]:
    return [f"--delay={math.floor(delay)}", f"--duration={math.ceil(seconds + delay % 1)}"]


async def send_nsys(site: Site, calls: float) -> bool:
    """False if nsys left nothing."""
    export, slim = site.places.scratch / "fleet-nsys.sqlite", site.places.scratch / "fleet-slim.sqlite"
    if not export.exists():
        return False
    problem = await asyncio.get_event_loop().run_in_executor(None, _slim, export, slim)
    await send(site, {} if problem else {"nsys.sqlite": slim}, calls, problem)
    return True


def _slim(export: Path, slim: Path) -> str:
    """Returns why it failed, if it did."""
    try:
        import sqlite3
    except ImportError:
        return "the agent's Python has no sqlite3"
    try:
        with contextlib.closing(sqlite3.connect(str(slim), isolation_level=None)) as database:
            database.execute("ATTACH ? AS export", [str(export)])
            tables = [name for (name,) in database.execute("SELECT name FROM export.sqlite_master") if name in _KEPT]
            used = ["SELECT NULL"]
            for table in tables:
                database.execute(f"CREATE TABLE {table} AS SELECT * FROM export.{table}")
                columns = [row[1] for row in database.execute(f"PRAGMA main.table_info({table})")]
                used += [f"SELECT {column} FROM main.{table}" for column in columns if column in _STRINGS]
            database.execute(
                f"CREATE TABLE StringIds AS SELECT * FROM export.StringIds WHERE id IN ({' UNION '.join(used)})"
            )
    except sqlite3.Error as error:
        return f"the export of nsys could not be read: {error}"
    return ""


async def send(site: Site, paths: Mapping[str, Path], calls: float, problem: str = "") -> None:
    trace = KernelTrace(cell=site.trial.cell, calls=calls, problem=as_text(problem))
    for name, path in paths.items():
        room = _MOST_PACKED_BYTES - sum(file.size for file in trace.files)
        try:
            trace.files.append(await outbox.keep(site, path, f"{name}.gz", room, packed=True))
        except outbox.LeftOut as reason:
            trace.problem = f"{name} {reason}"
    site.emit(Event(kernels=trace))
