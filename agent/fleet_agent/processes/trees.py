"""Process trees under a warden, as seen from the agent."""

from __future__ import annotations

import asyncio
import contextlib
import fcntl
import marshal
import os
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Callable, Sequence

from fleet_agent.processes import procfs, warden

_F_SETPIPE_SZ = 1031
_PIPE_BYTES = 1024 * 1024
_REST_SECONDS = 0.25


@dataclass(frozen=True)
class Command:
    arguments: list[str]
    variables: dict[str, str]
    folder: str
    cpus: Sequence[int] = ()
    # For the whole tree; 0 for no limit.
    memory_bytes: int = 0
    # Removed by the warden if the agent dies first.
    scratch: str = ""
    # Each as a resource's number, and its soft and hard limit.
    limits: Sequence[tuple[int, int, int]] = ()


@dataclass(frozen=True)
class Account:
    """Of a tree that has ended."""

    # The command's own; negative for a signal.
    status: int = -signal.SIGKILL
    # What the tree held when it was ended for passing its limit.
    excess_memory: int = 0
    # The most that its processes were seen to hold together; 0 if the command was always alone.
    tree_memory: int = 0
    pid: int = 0
    # By the monotonic clock: just before its exec, and when it had exited.
    began: float = 0
    ended: float = 0
    # Of the whole tree, in the order of getrusage.
    resources: tuple[float, ...] = (0,) * 16


def nameless_file() -> IO[bytes]:
    """For what may hold a secret, so in memory wherever the host has a folder there."""
    return tempfile.TemporaryFile(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None)


class Pipe:
    """A pipe that the agent reads a few times a second. Waking for every write would disturb what is being timed."""

    def __init__(self, consume: Callable[[bytes], None], eager: bool = False, path: Path | None = None) -> None:
        """An eager one is read at once, for when it matters when something was written. With a path, it is a FIFO."""
        self._consume = consume
        self._torrent = eager
        if path:
            os.mkfifo(path, 0o600)
            self._reading = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            self.writing = os.open(path, os.O_WRONLY)
        else:
            self._reading, self.writing = os.pipe()
        os.set_blocking(self._reading, False)
        with contextlib.suppress(OSError):
            fcntl.fcntl(self._reading, _F_SETPIPE_SZ, _PIPE_BYTES)
        self._loop = asyncio.get_event_loop()
        self._resting = self._loop.call_soon(self._listen)

    def _listen(self) -> None:
        self._loop.add_reader(self._reading, self._on_data)

    def _on_data(self) -> None:
        # A writer that fills the pipe would be slowed by waiting, so from then on it is served at once.
        size = self.read()
        self._torrent = self._torrent or size >= 16 * 1024
        if not (size and self._torrent):
            self._loop.remove_reader(self._reading)
            self._resting = self._loop.call_later(_REST_SECONDS, self._listen)

    def read(self) -> int:
        try:
            data = os.read(self._reading, _PIPE_BYTES)
        except BlockingIOError:
            return 0
        if data:
            self._consume(data)
        return len(data)

    def close(self) -> None:
        self._resting.cancel()
        self._loop.remove_reader(self._reading)
        self.read()
        os.close(self._reading)
        os.close(self.writing)


class ProcessTree:
    """A command and all that it starts. All that the agent has at one time belong to one job."""

    def __init__(self, command: Command, output: Pipe, lock: int, passed: Sequence[int] = ()) -> None:
        # The warden holds the machine's lock too, so that even after the agent's death it lasts as long as the tree.
        self._warden = subprocess.Popen(
            [sys.executable, "-I", "-S", "-X", "utf8", warden.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=output.writing,
            pass_fds=[lock, *passed],
            start_new_session=True,
        )
        assert self._warden.stdin
        assert self._warden.stdout
        self._lifeline, self._status = self._warden.stdin, self._warden.stdout
        self._ended = asyncio.Event()
        self.account = Account()
        asyncio.get_event_loop().add_reader(self._status, self._ended.set)
        with contextlib.suppress(BrokenPipeError):
            limits = (list(command.cpus), list(command.limits), command.memory_bytes)
            order = (command.arguments, command.variables, command.folder, *limits, command.scratch, [lock])
            self._lifeline.write(marshal.dumps(order))
            self._lifeline.flush()

    def pids(self) -> list[int]:
        """Parents before their children. Until its exec, the command is a copy of the warden, and is left out."""
        pids = [] if self._ended.is_set() else warden.descendants(self._warden.pid)
        return [] if pids and procfs.words(pids[0]) == procfs.words(self._warden.pid) else pids

    def signal(self, number: int) -> None:
        """To the command alone."""
        for pid in warden.descendants(self._warden.pid)[:1]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def stop(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._lifeline.close()

    async def wait(self) -> int:
        """The command's exit status, negative for a signal. No process is left afterwards, even if cancelled."""
        try:
            await self._ended.wait()
        finally:
            self.stop()
            await self._ended.wait()
            asyncio.get_event_loop().remove_reader(self._status)
            with self._status:
                status = self._status.read()
            self._warden.wait()
            # If the warden itself was killed, its tree has fallen to the agent.
            if not status:
                warden.end_descendants({})
        self.account = Account(**marshal.loads(status)) if status else Account()
        return self.account.status


async def run_to_end(command: Command, lock: int, passed: Sequence[int] = ()) -> tuple[int, str]:
    """The exit status of a tool, and the end of its output."""
    kept = bytearray()

    def keep(data: bytes) -> None:
        kept.extend(data)
        del kept[:-_PIPE_BYTES]

    with contextlib.closing(Pipe(keep)) as output:
        status = await ProcessTree(command, output, lock, passed).wait()
    return status, kept.decode(errors="replace")
