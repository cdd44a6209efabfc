"""Asks the user as ssh would: on the terminal, or through the program in SSH_ASKPASS."""

import asyncio
import contextlib
import os
import termios

from fleet_cli.render.text import clean


async def ask(prompt: str, secret: bool) -> str | None:
    """Returns the user's answer, or None if there is nobody to ask."""
    program, use = os.environ.get("SSH_ASKPASS"), os.environ.get("SSH_ASKPASS_REQUIRE")
    if not (program and use in ("force", "prefer")):
        with contextlib.suppress(OSError, termios.error):
            return await _on_terminal(clean(prompt), secret)
    return await _with_askpass(program, clean(prompt)) if program and use != "never" else None


async def _on_terminal(prompt: str, secret: bool) -> str:
    """Reads a line without blocking the event loop. `getpass` would stall every host's link while the user types."""
    with open("/dev/tty", "r+b", buffering=0) as terminal:
        if os.tcgetpgrp(terminal.fileno()) != os.getpgrp():
            raise OSError("a job in the background would be stopped for reading")
        before = termios.tcgetattr(terminal)
        during = [*before[:3], before[3] & ~termios.ECHO if secret else before[3], *before[4:]]
        typed, loop = asyncio.Event(), asyncio.get_running_loop()
        try:
            termios.tcsetattr(terminal, termios.TCSAFLUSH, during)
            terminal.write(prompt.encode())
            loop.add_reader(terminal, typed.set)
            await typed.wait()
            return terminal.read(4096).decode(errors="replace").rstrip("\r\n")
        finally:
            loop.remove_reader(terminal)
            termios.tcsetattr(terminal, termios.TCSADRAIN, before)
            if secret:
                terminal.write(b"\n")


async def _with_askpass(program: str, prompt: str) -> str | None:
    try:
        process = await asyncio.create_subprocess_exec(
            program, prompt, stdin=asyncio.subprocess.DEVNULL, stdout=asyncio.subprocess.PIPE
        )
    except OSError:
        return None
    answer, _ = await process.communicate()
    return None if process.returncode else answer.decode(errors="replace").rstrip("\r\n")
