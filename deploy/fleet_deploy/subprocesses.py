"""Runs a program on the coordinator, and ends all of it if the caller is cancelled."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Mapping, Sequence
from pathlib import Path


async def run_program(command: Sequence[str], folder: Path, variables: Mapping[str, str]) -> tuple[int, str]:
    """Its exit status, and what it wrote to stderr."""
    process = await asyncio.create_subprocess_exec(
        *command,
        cwd=folder,
        env=variables,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.PIPE,
        start_new_session=True,
    )
    _, errors = await _communicate(process)
    return await process.wait(), errors.decode(errors="replace")


async def program_output(command: Sequence[str], variables: Mapping[str, str], text: str) -> str:
    """What it prints when it is given the text. Empty if it fails, or is not installed."""
    try:
        process = await asyncio.create_subprocess_exec(
            *command,
            env=variables,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,
            start_new_session=True,
        )
    except OSError:
        return ""
    output, _ = await _communicate(process, f"{text}\n".encode())
    return "" if process.returncode else output.decode(errors="replace")


async def _communicate(process: asyncio.subprocess.Process, given: bytes | None = None) -> tuple[bytes, bytes]:
    try:
        return await process.communicate(given)
    except asyncio.CancelledError:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
        raise
