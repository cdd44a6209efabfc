"""Asks the user for each passphrase and password once, and keeps the answers only in memory."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from pathlib import Path

from fleet_proto.errors import FleetError

# Called with a prompt and whether to hide the typed answer. Returns None if there is no user to ask.
Ask = Callable[[str, bool], Awaitable[str | None]]


class LoginRefused(FleetError):
    """The host refused the login, or fleet refused the host's key. A retry would not help."""


async def ask_nobody(_prompt: str, _secret: bool) -> None:
    return None


def asks_for_the_password(prompt: str) -> bool:
    """Returns whether a prompt asks for the password alone. The answer to "Password + OTP:" must never be reused."""
    return re.fullmatch(r"(?i)\s*password( for [^\s+]+)?\s*:?\s*", prompt) is not None


class Credentials:
    def __init__(self, ask: Ask) -> None:
        self._ask = ask
        self._prompt_lock = asyncio.Lock()
        self._confirmed: dict[str, bool] = {}
        self._passphrases: dict[Path, str | None] = {}
        # The passwords that were typed for each user name, oldest first.
        self._passwords: dict[str, list[str]] = {}
        # The last password tried for each user and host. After a successful login, it is the right one.
        self._last_tried: dict[tuple[str, str], str] = {}

    async def answer(self, prompt: str, secret: bool) -> str | None:
        """Asks without remembering the answer, as a one-time code requires."""
        async with self._prompt_lock:
            return await self._ask(prompt, secret)

    async def confirm(self, question: str) -> bool:
        async with self._prompt_lock:
            if question not in self._confirmed:
                self._confirmed[question] = (await self._ask(question, False) or "").strip().lower() == "yes"
            return self._confirmed[question]

    async def passphrase(self, key: Path, unlocks: Callable[[str], bool]) -> str | None:
        async with self._prompt_lock:
            if key not in self._passphrases:
                found = None
                for prompt in ("Passphrase", "Wrong. Passphrase", "Wrong. Passphrase"):
                    answer = await self._ask(f"{prompt} for {key} (empty to skip it): ", True)
                    if not answer or unlocks(answer):
                        found = answer or None
                        break
                self._passphrases[key] = found
            return self._passphrases[key]

    async def password(self, user: str, host: str, refused: list[str]) -> str | None:
        """Returns the next password to try. Cluster hosts share passwords, so the latest one is tried before asking."""
        async with self._prompt_lock:
            known = self._passwords.setdefault(user, [])
            likely = [self._last_tried.get((user, host)), *known[-1:]]
            password = next((guess for guess in likely if guess is not None and guess not in refused), None)
            if password is None:
                again = "Refused. " if refused else ""
                password = await self._ask(f"{again}Password for {user}@{host} (and {user}'s other hosts): ", True)
                if not password:
                    return None
                known.append(password)
            self._last_tried[user, host] = password
            return password
