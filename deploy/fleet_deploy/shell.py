"""A POSIX shell on a host, driven through its stdin and stdout.

One shell surveys the host, receives the agent and at last becomes the bridge. Scripts travel on stdin, so the user's
login shell, whatever it is, has only to start `sh`, and nothing of ours stands on its command line.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Protocol

from fleet_proto.errors import FleetError, last_lines


class Reader(Protocol):
    async def read(self, n: int = ..., /) -> bytes: ...
    async def readline(self) -> bytes: ...


class Writer(Protocol):
    def write(self, data: bytes, /) -> None: ...
    async def drain(self) -> None: ...


class ShellEnded(FleetError):
    pass


class Shell:
    def __init__(
        self,
        stdin: Writer,
        stdout: Reader,
        stderr: Reader,
        close: Callable[[], Awaitable[None]],
        faults: tuple[type[Exception], ...] = (),
    ) -> None:
        """`faults` are the transport's own exceptions for a broken link."""
        self._stdin = stdin
        self._stdout = stdout
        self._close = close
        self._faults: tuple[type[Exception], ...] = (OSError, *faults)
        self._mark = f"fleet-{os.urandom(6).hex()}"
        self._errors = b""
        self._listening = asyncio.create_task(self._listen(stderr))

    async def _listen(self, stderr: Reader) -> None:
        with contextlib.suppress(*self._faults):
            while data := await stderr.read(65536):
                self._errors = (self._errors + data)[-8192:]

    async def close(self) -> None:
        self._listening.cancel()
        await self._close()

    async def read(self) -> bytes:
        """Empty once the link is gone."""
        try:
            return await self._stdout.read(1 << 20)
        except self._faults:
            return b""

    async def write(self, data: bytes) -> bool:
        """False once the link is gone."""
        try:
            self._stdin.write(data)
            await self._stdin.drain()
        except self._faults:
            return False
        return True

    async def run(self, script: str) -> tuple[int, str]:
        """The script's exit status and its output."""
        await self._send(f"echo; echo {self._mark}; (\n{script}\n) </dev/null 2>&1; printf '\\n{self._mark} %d\\n' $?")
        await self._until(self._mark)
        output, status = await self._until(self._mark)
        return int(status), output.strip()

    async def feed(self, script: str, file: Path, on_sent: Callable[[int], None]) -> None:
        """Run a script that reads exactly this file from stdin. If it fails the shell exits, lest it run the rest."""
        await self._send(f"echo {self._mark}; (\n{script}\n) 2>&1 || exit; printf '\\n{self._mark}\\n'")
        await self._until(self._mark)
        with file.open("rb") as source:
            while (data := source.read(1 << 20)) and await self.write(data):
                on_sent(source.tell())
        await self._until(self._mark)

    async def become(self, command: str, greeting: str) -> str:
        """Replace the shell by a command, and return the rest of the line with which it greets."""
        await self._send(f"exec {command}")
        return (await self._until(greeting))[1]

    async def _send(self, script: str) -> None:
        # In braces, the shell reads all of it before it runs any, and leaves what follows to the script.
        await self.write(f"{{ {script}\n}}\n".encode(errors="surrogateescape"))

    async def _until(self, mark: str) -> tuple[str, str]:
        """The text before a line that starts with the mark, and the rest of that line."""
        text = ""
        while True:
            try:
                line = (await self._stdout.readline()).decode(errors="surrogateescape")
            except ValueError:  # A line too long for the reader's buffer, which has dropped it.
                continue
            except self._faults:
                line = ""
            if not line:
                await asyncio.wait([self._listening], timeout=1)
                said = last_lines(text + self._errors.decode(errors="replace"), 5)
                raise ShellEnded("the host's shell ended early", "check that a login there can run `sh`", said)
            if line.startswith(mark):
                return text, line[len(mark) :].strip()
            text = (text + line)[-65536:]


async def local_shell() -> Shell:
    # In a session of its own, so that Ctrl-C leaves the link up for the clean-up.
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        "/bin/sh", stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True, limit=1 << 20
    )
    stdin, stdout, stderr = process.stdin, process.stdout, process.stderr
    assert stdin
    assert stdout
    assert stderr

    async def close() -> None:
        stdin.close()
        try:
            await asyncio.wait_for(process.wait(), 5)
        except TimeoutError:
            process.kill()

    return Shell(stdin, stdout, stderr, close)
