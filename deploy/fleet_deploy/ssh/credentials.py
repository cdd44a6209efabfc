"""Passphrases and passwords: each is asked for once, and kept only in memory."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from pathlib import Path

from fleet_proto.errors import FleetError

# Takes a prompt and whether the answer is a secret. Gives None if there is nobody to ask.
Ask = Callable[[str, bool], Awaitable[str | None]]


class LoginRefused(FleetError):
    """By the host, or by fleet for the host's key. Trying again would not help."""


async def ask_nobody(_prompt: str, _secret: bool) -> None:
    return None


def asks_for_the_password(prompt: str) -> bool:
    """And for nothing more: the answer to "Password + OTP:" is good only once, and is no other host's business."""
    return re.fullmatch(r"(?i)\s*password( for [^\s+]+)?\s*:?\s*", prompt) is not None


class Credentials:
    def __init__(self, ask: Ask) -> None:
        self._ask = ask
        self._one_question = asyncio.Lock()
        self._confirmed: dict[str, bool] = {}
        self._passphrases: dict[Path, str | None] = {}
        # By user's name, the latest last.
        self._passwords: dict[str, list[str]] = {}
        # By user's name and host: the one that was tried last, which is the right one once a login has succeeded.
        self._last_tried: dict[tuple[str, str], str] = {}

    async def answer(self, prompt: str, secret: bool) -> str | None:
        """For what is never the same twice, such as a one-time code."""
        async with self._one_question:
            return await self._ask(prompt, secret)

    async def confirm(self, question: str) -> bool:
        async with self._one_question:
            if question not in self._confirmed:
                self._confirmed[question] = (await self._ask(question, False) or "").strip().lower() == "yes"
            return self._confirmed[question]

    async def passphrase(self, key: Path, unlocks: Callable[[str], bool]) -> str | None:
        async with self._one_question:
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
        """The hosts of a cluster share their passwords, so the user's latest is tried before asking again."""
        async with self._one_question:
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
