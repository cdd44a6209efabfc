"""Runs a build's command, sends its output, and ends it if it hangs."""

from __future__ import annotations

import asyncio
import contextlib
import time

from fleet_agent.builds import failures
from fleet_agent.processes import procfs
from fleet_agent.processes.trees import Command, Pipe, ProcessTree
from fleet_agent.running_job import RunningJob
from fleet_agent.trials.output.capture import TrialOutput
from fleet_proto.errors import FleetError, last_lines
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.agent_pb2 import Event
from fleet_proto.schema.evidence_pb2 import Output

_SENT_BYTES, _KEPT_BYTES = 4 << 20, 1 << 20
# A build that does not even use the CPU is given up after this long.
_IDLE_SECONDS = 300
_POLL_SECONDS = 1


async def execute(job: RunningJob, command: Command, secrets: Secrets) -> None:
    request, kept = job.request.wheel, bytearray()
    output = TrialOutput(secrets, lambda text: job.emit(Event(output=Output(text=text))), _SENT_BYTES)

    def add(data: bytes) -> None:
        output.add(data)
        kept.extend(data)
        del kept[:-_KEPT_BYTES]

    async def watch(tree: ProcessTree) -> tuple[str, str]:
        """Returns why the build must end, and what to do about that."""
        began = moved = worked = time.monotonic()
        last: tuple[object, object] = (None, None)
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            now, pids = time.monotonic(), tree.pids()
            state = (output.total, pids), [procfs.stat(pid)[11:13] for pid in pids]
            moved, worked = moved if state[0] == last[0] else now, worked if state == last else now
            last = state
            if now - began > request.timeout_seconds:
                return f"the build timed out after {request.timeout_seconds:g} s", "raise `build.timeout`"
            if now - worked > _IDLE_SECONDS:
                return (
                    f"the build hangs: it did nothing for {_IDLE_SECONDS} s",
                    "see what it waits for in its last lines",
                )
            if now - moved > request.stall_seconds:
                reason = f"the build hangs: it printed nothing and started nothing for {request.stall_seconds:g} s"
                return reason, "if it is only slow, set `build.timeout`"

    with contextlib.closing(Pipe(add)) as pipe:
        tree = ProcessTree(command, pipe, job.lock)
        watching = asyncio.ensure_future(watch(tree))
        watching.add_done_callback(lambda _: tree.stop())
        try:
            status = await tree.wait()
            stop = watching.result() if watching.done() else None
        finally:
            watching.cancel()
    output.finish()
    if stop or status:
        text = secrets.mask(kept.decode(errors="replace")).replace(f"{command.folder}/", "")
        raise FleetError(*stop, last_lines(text)) if stop else failures.failed(status, text)
