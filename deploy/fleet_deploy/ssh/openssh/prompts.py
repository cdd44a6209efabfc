"""Answers the prompts of the `ssh` program, which the `askpass` script relays over a Unix socket.

This way hosts prompt one at a time, `ssh` stays off the terminal, and each passphrase or password is typed only once.
"""

import asyncio
import contextlib
import functools
import os
import re
import sys
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from fleet_deploy.ssh.config import SshSettings
from fleet_deploy.ssh.credentials import Credentials, asks_for_the_password
from fleet_deploy.ssh.user_keys import unlocks

_PASSPHRASE = re.compile(r"Enter passphrase for key '(.*)': ")
# The prompts of two authentication methods: password, and keyboard-interactive, where the host words the prompt.
_PASSWORD = re.compile(r"(?P<user>\S+)@(?P<host>\S+)'s password: ")
_CHALLENGE = re.compile(r"\((?P<user>\S+)@(?P<host>\S+)\) (?P<prompt>.*)", re.DOTALL)


class PromptServer:
    def __init__(self, route: list[SshSettings], credentials: Credentials, report: Callable[[str], None]) -> None:
        self.unanswered = False
        # The host and the fingerprint of an unknown key that the user did not accept.
        self.rejected_host_key: tuple[str, str] | None = None
        # Called when a host's prompt gets no answer. `ssh` would send an empty one, which counts as a wrong password.
        self.give_up: Callable[[], None] = lambda: None
        self._route = route
        self._credentials = credentials
        self._report = report
        self._passwords: dict[tuple[str, str], list[str]] = {}
        self._pending: set[asyncio.Task[None]] = set()

    def is_prompting(self) -> bool:
        return bool(self._pending)

    @contextlib.asynccontextmanager
    async def serving(self, socket: str) -> AsyncIterator[dict[str, str]]:
        """Listens on `socket`, and yields the environment variables that make `ssh` send its prompts there."""
        server = await asyncio.start_unix_server(self._accept, socket)
        try:
            yield {
                "SSH_ASKPASS": str(Path(__file__).with_name("askpass")),
                "SSH_ASKPASS_REQUIRE": "force",
                # Before OpenSSH 8.4, `ssh` uses SSH_ASKPASS only if DISPLAY is set.
                "DISPLAY": os.environ.get("DISPLAY") or "none",
                "FLEET_ASKPASS_PYTHON": sys.executable,
                "FLEET_ASKPASS_SOCKET": socket,
            }
        finally:
            server.close()
            for task in self._pending:
                task.cancel()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(self._serve(reader, writer))
        self._pending.add(task)
        task.add_done_callback(self._pending.discard)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError):
            kind, _, prompt = os.fsdecode(await reader.read()).partition("\n")
            if kind == "none":  # A notice that needs no answer, such as to touch a security key.
                self._report(prompt)
            elif (answer := await self._answer(kind, prompt)) is not None:
                writer.write(os.fsencode(answer) + b"\n")
            else:
                self.unanswered = True

    async def _answer(self, kind: str, prompt: str) -> str | None:
        line = " ".join(prompt.split()) + " "
        if asked := _CHALLENGE.fullmatch(prompt) or _PASSWORD.fullmatch(prompt):
            if asked.re is _PASSWORD or asks_for_the_password(asked["prompt"]):
                answer = await self._password(asked["user"], asked["host"])
            else:
                answer = await self._credentials.answer(line, True)
            if answer is None:
                self.unanswered = True
                self.give_up()
            return answer
        if kind == "confirm" or "(yes/no" in prompt:
            if await self._credentials.confirm(line.replace("/[fingerprint]", "")):
                return "yes"
            if unknown := re.search(r"authenticity of host '(\S+) .*?((?:SHA256|MD5):[\w+/:]+)", line):
                self.rejected_host_key = unknown[1], unknown[2]
            return "no"
        if (asked := _PASSPHRASE.fullmatch(prompt)) and (key := self._key(asked[1])):
            return await self._credentials.passphrase(key, functools.partial(unlocks, key))
        # Never remember a PIN: a wrong one, retried for each host, would lock the security key.
        return await self._credentials.answer(f"{self._route[-1].alias}: {line}", True)

    async def _password(self, user: str, host: str) -> str | None:
        aliases = {settings.get("hostkeyalias", settings.hostname): settings.alias for settings in self._route}
        tried = self._passwords.setdefault((user, host), [])
        password = await self._credentials.password(user, aliases.get(host, host), tried)
        tried += filter(None, [password])
        return password

    def _key(self, shown: str) -> Path | None:
        """Returns the key file that a prompt refers to. `ssh` shows only the first 100 characters of the path."""
        keys = {key for settings in self._route for key in settings.identity_files if str(key)[:100] == shown}
        return keys.pop() if len(keys) == 1 else None
