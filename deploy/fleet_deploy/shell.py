"""A POSIX shell on a host, driven through its stdin and stdout.

One shell surveys the host, receives the agent, and finally execs the bridge. Scripts are sent on stdin, so the user's
login shell (of any kind) only has to start `sh`, and no script appears on a command line.
"""

import asyncio
import contextlib
import os
import signal
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Protocol, Self

from fleet_deploy import subprocesses
from fleet_proto.errors import FleetError, last_lines

# How long a shell may take to exit after its stdin closes. An attached agent must end its trial in this time.
CLOSE_SECONDS = 3
_SCRIPT_TIMEOUT_SECONDS = 600
_HANDSHAKE_RETRY_SECONDS = 1
# Padding for login scripts that read from stdin. `sh` ignores the empty lines that they leave.
_EMPTY_LINES = "\n" * 32

# Called with the bytes sent so far, and the total.
OnSent = Callable[[int, int], None]


class Reader(Protocol):
    async def read(self, n: int = ..., /) -> bytes: ...
    async def readline(self) -> bytes: ...


class Writer(Protocol):
    def write(self, data: bytes, /) -> None: ...
    async def drain(self) -> None: ...


class ShellEnded(FleetError):
    pass


class LinkBroke(ShellEnded):
    """A working shell ended with no error message, which suggests a lost connection. A retry may succeed."""


class Shell:
    def __init__(
        self,
        stdin: Writer,
        stdout: Reader,
        stderr: Reader,
        close: Callable[[int], Awaitable[None]],
        link_errors: tuple[type[Exception], ...] = (),
    ) -> None:
        """`close` receives a process group to end on the host, or 0. `link_errors` are what a broken link raises."""
        self.on_error_line: Callable[[str], None] | None = None
        self._group = 0
        self._answered = False
        self._stdin = stdin
        self._stdout = stdout
        self._close = close
        self._link_errors: tuple[type[Exception], ...] = (OSError, *link_errors)
        self._marker = f"fleet-{os.urandom(6).hex()}"
        self._errors = b""
        self._stderr_task = asyncio.create_task(self._collect_stderr(stderr))

    @classmethod
    def of_process(cls, process: asyncio.subprocess.Process, close: Callable[[int], Awaitable[None]]) -> Self:
        assert process.stdin
        assert process.stdout
        assert process.stderr
        return cls(process.stdin, process.stdout, process.stderr, close)

    async def _collect_stderr(self, stderr: Reader) -> None:
        with contextlib.suppress(*self._link_errors):
            while data := await stderr.read(65536):
                self._errors = (self._errors + data)[-8192:]
                if self.on_error_line and data.strip():
                    self.on_error_line(data.decode(errors="replace").strip().splitlines()[-1][:200])

    @property
    def errors(self) -> str:
        """The last few kilobytes of the shell's stderr."""
        return self._errors.decode(errors="replace")

    async def close(self) -> None:
        try:
            await self._close(self._group)
        finally:
            self._stderr_task.cancel()

    async def read(self) -> bytes:
        """Returns the next bytes of stdout, or b"" if the link is lost."""
        try:
            return await self._stdout.read(1 << 20)
        except self._link_errors:
            return b""

    async def write(self, data: bytes) -> bool:
        """Sends bytes to stdin, and returns False if the link is lost."""
        try:
            self._stdin.write(data)
            await self._stdin.drain()
        except self._link_errors:
            return False
        return True

    async def handshake(self, seconds: float | None, is_prompting: Callable[[], bool] = lambda: False) -> None:
        """Waits until `sh` reads stdin. Time during which `is_prompting()` is true does not count towards `seconds`.

        A login script may consume any part of stdin, so the test command is repeated, and its fragments are harmless.
        """
        marker, waited = f"fleet-{os.urandom(6).hex()}", 0
        answer = asyncio.create_task(self._read_until(marker))
        try:
            while not answer.done():
                if seconds is not None and waited >= seconds:
                    raise self._timeout_error(seconds)
                await self.write(f"{_EMPTY_LINES}echo\necho {marker} $0\n".encode())
                await asyncio.wait([answer], timeout=_HANDSHAKE_RETRY_SECONDS)
                if not is_prompting():
                    waited += _HANDSHAKE_RETRY_SECONDS
        finally:
            answer.cancel()
        if os.path.basename(answer.result()[1]) != "sh":  # A login script switched shells, as with `exec zsh`.
            await self.write(f"exec sh -c 'echo; echo {self._marker}; exec sh'\n".encode())
            await self._wait_for(self._marker)

    async def run(self, script: str, no_timeout: bool = False) -> tuple[int, str]:
        """Runs a script, and returns its exit status and its combined stdout and stderr."""
        await self._send(
            f"echo; echo {self._marker}; (\n{script}\n) </dev/null 2>&1; printf '\\n{self._marker} %d\\n' $?"
        )
        await self._wait_for(self._marker, no_timeout)
        output, status = await self._wait_for(self._marker, no_timeout)
        return int(status), output.strip()

    async def feed(self, script: str, file: Path, on_sent: OnSent) -> str:
        """Runs a script that reads exactly `file` from stdin, and returns the script's output.

        If the script fails, the shell exits, so that it cannot execute the rest of the file as commands.
        """
        await self._send(f"echo {self._marker}; (\n{script}\n) 2>&1 || exit; printf '\\n{self._marker}\\n'")
        await self._wait_for(self._marker)
        with file.open("rb") as source:
            while (data := source.read(1 << 20)) and await self.write(data):
                on_sent(source.tell(), file.stat().st_size)
        return (await self._wait_for(self._marker))[0].strip()

    async def stream(self, script: str, on_line: Callable[[bytes], object]) -> int:
        """Runs a script, passes on each line of its stdout, and returns its exit status. Its stderr is in `errors`."""
        await self._send(f"echo; echo {self._marker}; (\n{script}\n) </dev/null; printf '\\n{self._marker} %d\\n' $?")
        await self._wait_for(self._marker)
        with contextlib.suppress(TimeoutError, *self._link_errors):
            while line := await asyncio.wait_for(self._stdout.readline(), _SCRIPT_TIMEOUT_SECONDS):
                if line.startswith(self._marker.encode()):
                    return int(line.split()[1])
                on_line(line)
        raise LinkBroke("the connection was lost", "check the link, and try again")

    async def exec(self, command: str, greeting: str) -> str:
        """Replaces the shell with a command, and returns the rest of the output line that starts with `greeting`."""
        await self._send(f"exec {command}")
        return (await self._wait_for(greeting))[1]

    async def enter_nested_shell(self, command: str) -> None:
        """Runs a command that starts another shell, which then receives all further scripts."""
        await self._send(f"echo; echo {self._marker} $$; {command}\nexit")
        self._group = int((await self._wait_for(self._marker))[1])

    async def next_announcement(self, marker: str) -> str:
        """Waits, however long, for a line that starts with `marker`, and returns the rest of that line."""
        return (await self._wait_for(marker, no_timeout=True))[1]

    async def _send(self, script: str) -> None:
        # Braces make the shell read the whole script before running it, which leaves the rest of stdin to the script.
        await self.write(f"{{ {script}\n}}\n".encode(errors="surrogateescape"))

    async def _wait_for(self, marker: str, no_timeout: bool = False) -> tuple[str, str]:
        """Returns the output before the next line that starts with `marker`, and the rest of that line."""
        try:
            async with asyncio.timeout(None if no_timeout else _SCRIPT_TIMEOUT_SECONDS):
                return await self._read_until(marker)
        except TimeoutError:
            raise self._timeout_error(_SCRIPT_TIMEOUT_SECONDS) from None

    def _timeout_error(self, seconds: float) -> FleetError:
        return FleetError(
            f"the login succeeded, but its shell did not answer in {seconds} s",
            "look for a home on a dead file server, or for a command in a login script, such as ~/.bashrc, that "
            "reads all of stdin: give that command `</dev/null`",
            last_lines(self.errors, 5),
        )

    async def _read_until(self, marker: str) -> tuple[str, str]:
        text = ""
        while True:
            try:
                line = (await self._stdout.readline()).decode(errors="surrogateescape")
            except ValueError:  # The reader dropped a line that was too long for its buffer.
                continue
            except self._link_errors:
                line = ""
            if not line:
                await asyncio.wait([self._stderr_task], timeout=1)
                messages = last_lines(self.errors + text, 5)
                if self._answered and not messages:
                    raise LinkBroke("the connection was lost", "check the link, and try again")
                raise ShellEnded("the host's shell ended early", "check that a login there can run `sh`", messages)
            if line.startswith(marker):
                self._answered = True
                if not self.on_error_line:
                    self._errors = b""  # Output of login scripts would only confuse a later error message.
                return text, line[len(marker) :].strip()
            text = (text + line)[-65536:]


def kill_group_script(group: int) -> str:
    """Returns the stdin for a second shell on the host, which sends SIGTERM to a process group."""
    return f"{_EMPTY_LINES}kill -TERM -{group}\n"


async def local_shell() -> Shell:
    process = await subprocesses.start(["/bin/sh"])

    async def close(_group: int) -> None:
        assert process.stdin
        process.stdin.close()
        # A scheduler's job that is still queued does not read stdin, and leaves the queue only on a signal.
        for number, seconds in ((signal.SIGTERM, CLOSE_SECONDS), (signal.SIGKILL, 3 * CLOSE_SECONDS)):
            if await subprocesses.exits_within(process, seconds):
                return
            subprocesses.signal_group(process, number)

    return Shell.of_process(process, close)
