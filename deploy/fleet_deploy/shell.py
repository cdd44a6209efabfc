"""A POSIX shell on a host, driven through its stdin and stdout.

One shell surveys the host, receives the agent and at last becomes the bridge. Scripts travel on stdin, so the user's
login shell, whatever it is, has only to start `sh`, and nothing of ours stands on its command line.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Protocol

from fleet_proto.errors import FleetError, last_lines

# How long a shell may take to end by itself, which includes ending an attached agent's trial.
CLOSE_SECONDS = 3
_SCRIPT_SECONDS = 600
_GREETING_PAUSE_SECONDS = 1
# For login scripts that read stdin. A shell ignores those that are left.
_EMPTY_LINES = "\n" * 32


class Reader(Protocol):
    async def read(self, n: int = ..., /) -> bytes: ...
    async def readline(self) -> bytes: ...


class Writer(Protocol):
    def write(self, data: bytes, /) -> None: ...
    async def drain(self) -> None: ...


class ShellEnded(FleetError):
    pass


class LinkBroke(ShellEnded):
    """It ended without a word, so another try may succeed."""


class Shell:
    def __init__(
        self,
        stdin: Writer,
        stdout: Reader,
        stderr: Reader,
        close: Callable[[int], Awaitable[None]],
        faults: tuple[type[Exception], ...] = (),
    ) -> None:
        """`close` gets a process group to end on the host, or 0. `faults` are raised by a broken link."""
        self.on_error_line: Callable[[str], None] | None = None
        self._group = 0
        self._answered = False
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
                if self.on_error_line and data.strip():
                    self.on_error_line(data.decode(errors="replace").strip().splitlines()[-1][:200])

    @property
    def errors(self) -> str:
        """The end of what has come on stderr."""
        return self._errors.decode(errors="replace")

    async def close(self) -> None:
        try:
            await self._close(self._group)
        finally:
            self._listening.cancel()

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

    async def greet(self, seconds: float | None, excused: Callable[[], bool] = lambda: False) -> None:
        """Wait until `sh` is what reads stdin. A pause at whose end the shell is `excused` does not count.

        A login script may take any part of the input, so the greeting is repeated, and is harmless if cut anywhere.
        """
        mark, waited = f"fleet-{os.urandom(6).hex()}", 0
        answer = asyncio.create_task(self._read_until(mark))
        try:
            while not answer.done():
                if seconds is not None and waited >= seconds:
                    raise self._silence(seconds)
                await self.write(f"{_EMPTY_LINES}echo\necho {mark} $0\n".encode())
                await asyncio.wait([answer], timeout=_GREETING_PAUSE_SECONDS)
                if not excused():
                    waited += _GREETING_PAUSE_SECONDS
        finally:
            answer.cancel()
        if os.path.basename(answer.result()[1]) != "sh":  # A login script has started another shell, as by `exec zsh`.
            await self.write(f"exec sh -c 'echo; echo {self._mark}; exec sh'\n".encode())
            await self._until(self._mark)

    async def run(self, script: str, patient: bool = False) -> tuple[int, str]:
        """The script's exit status and its output. Only a `patient` call waits without end."""
        await self._send(f"echo; echo {self._mark}; (\n{script}\n) </dev/null 2>&1; printf '\\n{self._mark} %d\\n' $?")
        await self._until(self._mark, patient)
        output, status = await self._until(self._mark, patient)
        return int(status), output.strip()

    async def feed(self, script: str, file: Path, on_sent: Callable[[int], None]) -> str:
        """Run a script that reads exactly this file from stdin, and return its output.

        If it fails the shell exits, lest it run the rest of the file.
        """
        await self._send(f"echo {self._mark}; (\n{script}\n) 2>&1 || exit; printf '\\n{self._mark}\\n'")
        await self._until(self._mark)
        with file.open("rb") as source:
            while (data := source.read(1 << 20)) and await self.write(data):
                on_sent(source.tell())
        return (await self._until(self._mark))[0].strip()

    async def become(self, command: str, greeting: str) -> str:
        """Replace the shell by a command, and return the rest of the line with which it greets."""
        await self._send(f"exec {command}")
        return (await self._until(greeting))[1]

    async def hand_over(self, command: str) -> None:
        """Run a command that starts another shell, and speak to that from now on."""
        await self._send(f"echo; echo {self._mark} $$; {command}\nexit")
        self._group = int((await self._until(self._mark))[1])

    async def _send(self, script: str) -> None:
        # In braces, the shell reads all of it before it runs any, and leaves what follows to the script.
        await self.write(f"{{ {script}\n}}\n".encode(errors="surrogateescape"))

    async def _until(self, mark: str, patient: bool = False) -> tuple[str, str]:
        """The text before a line that starts with the mark, and the rest of that line."""
        try:
            async with asyncio.timeout(None if patient else _SCRIPT_SECONDS):
                return await self._read_until(mark)
        except TimeoutError:
            raise self._silence(_SCRIPT_SECONDS) from None

    def _silence(self, seconds: float) -> FleetError:
        return FleetError(
            f"the login succeeded, but its shell did not answer in {seconds} s",
            "look for a home on a dead file server, or for a command in a login script, such as ~/.bashrc, that "
            "reads all of stdin: give that command `</dev/null`",
            last_lines(self.errors, 5),
        )

    async def _read_until(self, mark: str) -> tuple[str, str]:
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
                said = last_lines(self.errors + text, 5)
                if self._answered and not said:
                    raise LinkBroke("the connection was lost", "check the link, and try again")
                raise ShellEnded("the host's shell ended early", "check that a login there can run `sh`", said)
            if line.startswith(mark):
                # What login scripts wrote explains nothing that goes wrong later.
                self._errors, self._answered = self._errors if self.on_error_line else b"", True
                return text, line[len(mark) :].strip()
            text = (text + line)[-65536:]


def group_ending(group: int) -> str:
    """The input for a second shell on a host that ends a process group there."""
    return f"{_EMPTY_LINES}kill -TERM -{group}\n"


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

    async def close(_group: int) -> None:
        stdin.close()
        # A job that is still queued reads no stdin, and gives up its place only on a signal.
        for number, seconds in ((signal.SIGTERM, CLOSE_SECONDS), (signal.SIGKILL, 3 * CLOSE_SECONDS)):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), seconds)
                return
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, number)

    return Shell(stdin, stdout, stderr, close)
