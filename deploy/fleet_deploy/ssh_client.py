"""Answers asyncssh's questions during one login: the host's key, locked keys, passwords and one-time codes."""

import asyncio
import contextlib
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import asyncssh

from fleet_deploy.credentials import Credentials
from fleet_deploy.host_keys import HostKeys
from fleet_deploy.ssh_config import SshSettings

_MOST_PASSWORDS = 3


class Client(asyncssh.SSHClient):
    def __init__(self, settings: SshSettings, credentials: Credentials, deadline: asyncio.Timeout) -> None:
        self.keys = HostKeys(settings)
        # For the message if the login is refused.
        self.wanted_an_answer = False
        self.passwords: list[str] = []
        self._settings = settings
        self._credentials = credentials
        self._deadline = deadline
        self._locked = [path for path in settings.identity_files if _is_locked(path.read_bytes())]
        self._challenges = 0
        # ssh passes over a file that is no key, where asyncssh would fail.
        self.usable_keys = [path for path in settings.identity_files if path in self._locked or _is_key(path, settings)]

    @contextlib.contextmanager
    def _waiting_for_the_user(self) -> Iterator[None]:
        self.wanted_an_answer = True
        if self._deadline.expired():
            raise TimeoutError
        self._deadline.reschedule(None)
        yield
        self._deadline.reschedule(asyncio.get_running_loop().time() + self._settings.connect_seconds)

    def validate_host_public_key(self, host: str, addr: str, port: int, key: asyncssh.SSHKey) -> bool:
        return self.keys.accept(key)

    async def public_key_auth_requested(self) -> asyncssh.SSHKey | None:
        """Called when the ssh agent's keys and the unlocked ones have been refused."""
        while self._locked:
            path = self._locked.pop(0)
            data = path.read_bytes()
            with self._waiting_for_the_user():
                passphrase = await self._credentials.passphrase(path, lambda guess: not _is_locked(data, guess))  # noqa: B023
            if passphrase:
                return _unlocked(data, passphrase)
        return None

    async def password_auth_requested(self) -> str | None:
        if len(self.passwords) >= _MOST_PASSWORDS:
            return None
        with self._waiting_for_the_user():
            password = await self._credentials.password(self._settings.user, self._settings.alias, self.passwords)
        self.passwords += filter(None, [password])
        return password

    def kbdint_auth_requested(self) -> str | None:
        self._challenges += 1
        return "" if self._challenges <= _MOST_PASSWORDS else None

    async def kbdint_challenge_received(
        self, name: str, instructions: str, lang: str, prompts: Sequence[tuple[str, bool]]
    ) -> list[str] | None:
        answers = []
        for prompt, echo in prompts:
            if prompt.strip().lower().startswith("password"):
                answer = await self.password_auth_requested()
            else:
                with self._waiting_for_the_user():
                    text = f"{self._settings.alias} asks: {instructions} {prompt}"
                    answer = await self._credentials.answer(" ".join(text.split()) + " ", not echo)
            if answer is None:
                self._challenges = _MOST_PASSWORDS
                return None
            answers.append(answer)
        return answers


@functools.cache
def _unlocked(data: bytes, passphrase: str | None) -> asyncssh.SSHKey:
    """Remembered, since unlocking is slow on purpose and there may be hundreds of hosts."""
    return asyncssh.import_private_key(data, passphrase)


def _is_key(path: Path, settings: SshSettings) -> bool:
    with contextlib.suppress(ValueError):
        _unlocked(path.read_bytes(), None)
        return True
    # With IdentitiesOnly, a public key picks one of the ssh agent's.
    with contextlib.suppress(ValueError):
        asyncssh.read_public_key(path)
        return bool(settings.get("IdentitiesOnly"))
    return False


def _is_locked(data: bytes, passphrase: str | None = None) -> bool:
    try:
        _unlocked(data, passphrase)
    except (asyncssh.KeyImportError, asyncssh.KeyEncryptionError) as error:
        return passphrase is not None or "passphrase" in str(error).lower()
    return False
