"""Starts a command under a warden (see warden.py), reads its output, and waits until all its processes have ended."""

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
import time
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Callable, Mapping, Sequence

from fleet_agent.processes import procfs, warden

_F_SETPIPE_SZ = 1031
_PIPE_BYTES = 1024 * 1024
_REST_SECONDS = 0.25

# The PIDs of the wardens that have not been waited for.
_wardens: set[int] = set()


@dataclass(frozen=True)
class Command:
    arguments: list[str]
    variables: dict[str, str]
    folder: str
    cpus: list[int] | tuple[int, ...] = ()
    # The memory limit of the whole tree; 0 for no limit.
    memory_bytes: int = 0
    # A temporary folder, which the warden removes if the agent dies first.
    scratch: str = ""
    # For setrlimit, as (resource, soft, hard).
    limits: tuple[tuple[int, int, int], ...] = ()
    # Whether the process stops itself just before its exec, to wait for `ProcessTree.resume`.
    starts_stopped: bool = False
    # If not 0, the seed for the addresses of the command's memory. The command must then be an absolute path.
    layout: int = 0


@dataclass(frozen=True)
class ExitReport:
    """What the warden reports about a process tree that has ended."""

    # The command's exit status; negative for a signal.
    status: int = -signal.SIGKILL
    # The bytes that the tree held when it was killed for exceeding its memory limit; 0 if it was not.
    excess_memory: int = 0
    # The peak bytes of all processes together; 0 if the tree never had more than one process.
    tree_memory: int = 0
    pid: int = 0
    # time.monotonic() just before the command's exec, and at its exit.
    began: float = 0
    ended: float = 0
    # The fields of getrusage, for the whole tree.
    resources: tuple[float, ...] = (0,) * 16


def unlinked_file() -> IO[bytes]:
    """Opens an unlinked temporary file for data that may hold secrets. It is in memory if the host has /dev/shm."""
    return tempfile.TemporaryFile(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None)


def open_pipe(path: Path | None) -> tuple[int, int]:
    """Returns the reading and the writing end of a new pipe, which is a named FIFO if `path` is given."""
    if path is None:
        return os.pipe()
    os.mkfifo(path, 0o600)
    return os.open(path, os.O_RDONLY | os.O_NONBLOCK), os.open(path, os.O_WRONLY)


class Pipe:
    """A pipe that the agent reads a few times a second. Waking for every write would disturb what is being timed."""

    def __init__(
        self,
        consume: Callable[[bytes], None],
        eager: bool = False,
        path: Path | None = None,
        rest: float = _REST_SECONDS,
    ) -> None:
        """An `eager` pipe is read at once, for callers that time its data. With a `path`, the pipe is a named FIFO.

        Any other pipe is left alone for `rest` seconds after a small read.
        """
        self._rest = rest
        self._consume = consume
        self._eager = eager
        self._reading, self.writing = open_pipe(path)
        os.set_blocking(self._reading, False)
        with contextlib.suppress(OSError):
            fcntl.fcntl(self._reading, _F_SETPIPE_SZ, _PIPE_BYTES)
        self._loop = asyncio.get_event_loop()
        self._next_listen = self._loop.call_soon(self._listen)

    def _listen(self) -> None:
        self._loop.add_reader(self._reading, self._on_data)

    def _on_data(self) -> None:
        # A writer that fills the pipe would be slowed by waiting, so after a large read the pipe becomes eager.
        size = self.read()
        self._eager = self._eager or size >= 16 * 1024
        if not (size and self._eager):
            self._loop.remove_reader(self._reading)
            self._next_listen = self._loop.call_later(self._rest, self._listen)

    def read(self) -> int:
        try:
            data = os.read(self._reading, _PIPE_BYTES)
        except BlockingIOError:
            return 0
        if data:
            self._consume(data)
        return len(data)

    def close(self) -> None:
        self._next_listen.cancel()
        self._loop.remove_reader(self._reading)
        self.read()
        os.close(self._reading)
        os.close(self.writing)


class ProcessTree:
    """A command and all its descendants. The trees that exist at one time all belong to the job that has the lock."""

    def __init__(self, command: Command, output: Pipe, lock: int, passed: Sequence[int] = ()) -> None:
        # The warden holds the machine's lock too, so that the lock outlasts the tree even if the agent dies.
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
        self._stopped: list[int] = []
        _wardens.add(self._warden.pid)
        self.exit_report = ExitReport()
        asyncio.get_event_loop().add_reader(self._status, self._ended.set)
        with contextlib.suppress(BrokenPipeError):
            self._lifeline.write(marshal.dumps((vars(command), lock)))
            self._lifeline.flush()

    def pids(self) -> list[int]:
        """Returns the tree's PIDs, parents first. The list is empty until the warden's fork has run the command."""
        pids = [] if self._ended.is_set() else warden.descendants(self._warden.pid)
        return [] if pids and procfs.cmdline(pids[0]) == procfs.cmdline(self._warden.pid) else pids

    def signal(self, number: int) -> None:
        """Sends a signal to the command, but not to its descendants."""
        for pid in warden.descendants(self._warden.pid)[:1]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def has_stopped_itself(self) -> bool:
        return any(procfs.stat(pid)[:1] == ["T"] for pid in warden.descendants(self._warden.pid)[:1])

    def pause(self) -> bool:
        """Stops every process of the tree, and returns whether that was allowed. The warden keeps running."""
        self._stopped, is_allowed = [], True
        # A process may fork until the signal has reached it, so look again until no new one appears.
        while True:
            new = [pid for pid in warden.descendants(self._warden.pid) if pid not in self._stopped]
            if not new:
                return is_allowed
            self._stopped += new
            for pid in new:
                try:
                    os.kill(pid, signal.SIGSTOP)
                except OSError as error:
                    is_allowed = is_allowed and isinstance(error, ProcessLookupError)

    def resume(self) -> None:
        # Children first, so that no parent finds its child stopped.
        for pid in reversed(self._stopped):
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGCONT)
        self._stopped = []

    def stop(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._lifeline.close()

    async def wait(self) -> int:
        """Returns the exit status, negative for a signal. No process is left afterwards, even on cancellation."""
        try:
            await self._ended.wait()
        finally:
            self.stop()
            await self._ended.wait()
            asyncio.get_event_loop().remove_reader(self._status)
            with self._status:
                status = self._status.read()
            self._warden.wait()
            _wardens.discard(self._warden.pid)
            if status:
                self.exit_report = ExitReport(**marshal.loads(status))
            else:  # The warden itself was killed, so the agent has adopted its tree, and must end it.
                _kill_adopted()
        return self.exit_report.status


def _kill_adopted() -> None:
    """Kills the agent's descendants, except the other wardens and their trees."""
    deadline = time.monotonic() + warden.LONGEST_KILL_SECONDS
    while time.monotonic() < deadline:
        every = warden.descendants(os.getpid())
        spared = {pid for root in _wardens for pid in (root, *warden.descendants(root))}
        adopted = [pid for pid in every if pid not in spared]
        if not adopted:
            return
        for pid in adopted:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, os.WNOHANG)
        time.sleep(0.005)


async def run_to_end(command: Command, lock: int, passed: Sequence[int] = ()) -> tuple[int, str]:
    """Runs a command, and returns its exit status and the last megabyte of its output."""
    kept = bytearray()

    def keep(data: bytes) -> None:
        kept.extend(data)
        del kept[:-_PIPE_BYTES]

    with contextlib.closing(Pipe(keep)) as output:
        status = await ProcessTree(command, output, lock, passed).wait()
    return status, kept.decode(errors="replace")


def output_of(command: list[str], timeout: float = 30, variables: Mapping[str, str] | None = None) -> str:
    """Runs a quick query without a warden, and returns its stdout, or "" if it cannot start or times out."""
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout, env=variables, cwd="/"
        )
        return os.fsdecode(done.stdout)
    return ""
