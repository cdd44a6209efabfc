"""Starts, waits for and signals subprocesses on the coordinator."""

import asyncio
import contextlib
import os
import signal
from asyncio.subprocess import PIPE, Process
from collections.abc import Mapping, Sequence
from pathlib import Path
from subprocess import CompletedProcess


async def start(command: Sequence[str], env: Mapping[str, str] | None = None, cwd: Path | None = None) -> Process:
    """Starts a piped subprocess in its own session, so that Ctrl-C does not cut a link that clean-up still needs."""
    return await asyncio.create_subprocess_exec(
        *command, cwd=cwd, env=env, stdin=PIPE, stdout=PIPE, stderr=PIPE, start_new_session=True, limit=1 << 20
    )


async def run(
    command: Sequence[str], env: Mapping[str, str], cwd: Path | None = None, stdin: str = ""
) -> CompletedProcess[str]:
    """Runs a subprocess to its end. If the caller is cancelled, the whole process group is killed."""
    process = await start(command, env, cwd)
    try:
        stdout, stderr = (data.decode(errors="replace") for data in await process.communicate(stdin.encode()))
    except asyncio.CancelledError:
        signal_group(process, signal.SIGKILL)
        await process.wait()
        raise
    return CompletedProcess(command, await process.wait(), stdout, stderr)


async def exits_within(process: Process, seconds: float) -> bool:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(process.wait(), seconds)
        return True
    return False


def signal_group(process: Process, number: signal.Signals) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, number)
