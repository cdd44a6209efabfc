"""Turns SIGINT, SIGTERM and SIGHUP into an orderly stop."""

import asyncio
import contextlib
import os
import resource
import signal
from collections.abc import Coroutine
from typing import Any, TypeVar

from fleet_cli import exits
from fleet_cli.terminal.displays import Display
from fleet_coordinator.progress import Step, Working

T = TypeVar("T")

# `timeout` and `make` forward a signal that the whole process group has just received, so it arrives twice.
_SAME_SIGNAL_SECONDS = 1


def run_interruptibly(work: Coroutine[Any, Any, T], display: Display) -> T | None:
    """Returns the work's result, or None if a signal cancelled the work. A second signal exits at once."""

    async def main() -> T | None:
        loop, task = asyncio.get_running_loop(), asyncio.create_task(work)
        first: float | None = None

        def interrupt() -> None:
            nonlocal first
            if first is None:
                first = loop.time()
                task.cancel()
                display.report(Working("fleet", Step.STOPPING))
            elif loop.time() > first + _SAME_SIGNAL_SECONDS:
                display.close()
                os._exit(exits.INTERRUPTED)

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores SIGHUP.
                loop.add_signal_handler(number, interrupt)
        await asyncio.wait([task])
        return None if task.cancelled() else task.result()

    _raise_open_file_limit()
    return asyncio.run(main())


def _raise_open_file_limit() -> None:
    """Each host takes several file descriptors, and the usual soft limit is 256 or 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 10_240 if hard < 0 else min(hard, 10_240)), hard))
