"""Answers asyncssh's callbacks during one login: the host's key, the user's keys, passwords and one-time codes."""

import asyncio
import contextlib
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import asyncssh

from fleet_deploy.ssh.config import SshSettings
from fleet_deploy.ssh.credentials import Credentials, asks_for_the_password
from fleet_deploy.ssh.in_process.host_keys import HostKeys
from fleet_deploy.ssh.user_keys import SshAgent, keys_to_offer, unlocks

_MAX_ATTEMPTS = 3


class Client(asyncssh.SSHClient):
    def __init__(self, settings: SshSettings, credentials: Credentials, deadline: asyncio.Timeout) -> None:
        self.keys = HostKeys(settings)
        # Whether some prompt got no answer from the user, and whether some answer was sent to the host.
        self.unanswered = False
        self.answered = False
        self.passwords: list[str] = []
        self._settings = settings
        self._credentials = credentials
        self._deadline = deadline
        self._agent = SshAgent(settings.agent_path) if settings.agent_path else None
        self._offers = keys_to_offer(settings, self._agent, self._passphrase)
        self._challenges = 0

    @property
    def _defers_to_openssh(self) -> bool:
        """Whether the ssh agent refused to sign. `ssh` may still log in with that key, so the user is not prompted."""
        return bool(self._settings.program and self._agent and self._agent.has_refused)

    @contextlib.contextmanager
    def _waiting_for_the_user(self) -> Iterator[None]:
        """Suspends the connection's timeout while the user types."""
        if self._deadline.expired():
            raise TimeoutError
        self._deadline.reschedule(None)
        yield
        self._deadline.reschedule(asyncio.get_running_loop().time() + self._settings.connect_seconds)

    async def aclose(self) -> None:
        # aclose() fails while the generator waits for the user. Closing the connection then cancels the generator.
        with contextlib.suppress(RuntimeError):
            await self._offers.aclose()

    def validate_host_public_key(self, host: str, addr: str, port: int, key: asyncssh.SSHKey) -> bool:
        return self.keys.accept(key)

    async def public_key_auth_requested(self) -> asyncssh.SSHKeyPair | None:
        return None if self._defers_to_openssh else await anext(self._offers, None)

    async def _passphrase(self, key: Path) -> str | None:
        with self._waiting_for_the_user():
            passphrase = await self._credentials.passphrase(key, functools.partial(unlocks, key))
        self.unanswered |= passphrase is None
        return passphrase

    async def password_auth_requested(self) -> str | None:
        if len(self.passwords) >= _MAX_ATTEMPTS or self.keys.has_changed or self._defers_to_openssh:
            return None
        with self._waiting_for_the_user():
            password = await self._credentials.password(self._settings.user, self._settings.alias, self.passwords)
        self.passwords += filter(None, [password])
        return self._record(password)

    def kbdint_auth_requested(self) -> str | None:
        self._challenges += 1
        return None if self._challenges > _MAX_ATTEMPTS or self.keys.has_changed or self._defers_to_openssh else ""

    async def kbdint_challenge_received(
        self, name: str, instructions: str, lang: str, prompts: Sequence[tuple[str, bool]]
    ) -> list[str] | None:
        answers = []
        for prompt, echo in prompts:
            if asks_for_the_password(prompt):
                answer = await self.password_auth_requested()
            else:
                with self._waiting_for_the_user():
                    text = f"{self._settings.alias} asks: {instructions} {prompt}"
                    answer = self._record(await self._credentials.answer(" ".join(text.split()) + " ", not echo))
            if answer is None:
                self._challenges = _MAX_ATTEMPTS
                return None
            answers.append(answer)
        return answers

    def _record(self, answer: str | None) -> str | None:
        self.unanswered |= answer is None
        self.answered |= answer is not None
        return answer
