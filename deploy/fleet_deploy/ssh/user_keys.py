"""The user's keys, in the order in which to offer them to a host. An sshd hangs up after a few wrong ones."""

import base64
import contextlib
import copy
import functools
from collections.abc import AsyncGenerator, Awaitable, Callable
from pathlib import Path

import asyncssh

from fleet_deploy.ssh.config import SshSettings


class Agent(asyncssh.SSHAgentClient):
    # Whether it would not sign with a key that the host accepts. One from `ssh-add -h` signs only for `ssh`.
    has_refused = False

    async def sign(self, key_blob: bytes, data: bytes, flags: int = 0) -> bytes:
        try:
            return await super().sign(key_blob, data, flags)
        except ValueError:
            self.has_refused = True
            raise


async def keys_to_offer(
    settings: SshSettings, agent: Agent | None, passphrase: Callable[[Path], Awaitable[str | None]]
) -> AsyncGenerator[asyncssh.SSHKeyPair, None]:
    """Those of the ssh agent that the configuration names, the agent's others, unlocked files, and locked files."""
    files = settings.identity_files
    certificates = _certificates([*settings.certificate_files, *(Path(f"{file}-cert.pub") for file in files)])
    contents = {file: data for file in files if (data := _read(file))}
    try:
        held = await _held_by(agent) if agent else []
        public = {file: _public_key(file) for file in files} if held else {}
        named = {*public.values(), *(certificate.key.public_data for certificate in certificates)}
        for pair in sorted(held, key=lambda pair: _plain_key(pair) not in named):
            if _plain_key(pair) in named or not settings.is_on("identitiesonly"):
                for offer in _with_certificates(pair, certificates):
                    yield offer
        for file in sorted(contents, key=lambda file: is_locked(contents[file])):
            data = contents[file]
            if is_locked(data) and any(pair.public_data == public[file] for pair in held):
                continue
            try:
                key = _unlocked(data, await passphrase(file) if is_locked(data) else None)
            except ValueError:  # ssh too passes over a file that is no key.
                continue
            for offer in _with_certificates(asyncssh.load_keypairs([key])[0], certificates):
                yield offer
    finally:
        if agent:
            agent.close()


def unlocks(file: Path, passphrase: str) -> bool:
    return not is_locked(_read(file), passphrase)


def is_locked(data: bytes, passphrase: str | None = None) -> bool:
    try:
        _unlocked(data, passphrase)
    except ValueError as error:
        # A key in OpenSSH's format may be rightly unlocked, and yet be of a kind that asyncssh lacks.
        return "passphrase" in str(error).lower() or (passphrase is not None and b"OPENSSH PRIVATE" not in data)
    return False


@functools.cache
def _unlocked(data: bytes, passphrase: str | None) -> asyncssh.SSHKey:
    """Remembered, since unlocking is slow on purpose and there may be hundreds of hosts."""
    return asyncssh.import_private_key(data, passphrase)


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError:
        return b""


async def _held_by(agent: asyncssh.SSHAgentClient) -> list[asyncssh.SSHKeyPair]:
    try:
        return list(await agent.get_keys())
    except (OSError, ValueError):
        return []


def _public_key(file: Path) -> bytes | None:
    for source in (file, f"{file}.pub"):
        with contextlib.suppress(OSError, ValueError):
            return asyncssh.read_public_key(source).public_data
    return None


def _plain_key(pair: asyncssh.SSHKeyPair) -> bytes:
    """The public key, also of a certificate that the agent holds."""
    with contextlib.suppress(ValueError):
        return asyncssh.import_certificate(pair.algorithm + b" " + base64.b64encode(pair.public_data)).key.public_data
    return pair.public_data


def _certificates(files: list[Path]) -> list[asyncssh.SSHCertificate]:
    found = []
    for file in dict.fromkeys(files):
        with contextlib.suppress(OSError, ValueError):
            found.append(asyncssh.read_certificate(file))
    return found


def _with_certificates(
    pair: asyncssh.SSHKeyPair, certificates: list[asyncssh.SSHCertificate]
) -> list[asyncssh.SSHKeyPair]:
    certified = []
    for certificate in certificates:
        if certificate.key.public_data == pair.public_data:
            certified.append(copy.copy(pair))
            certified[-1].set_certificate(certificate)
    return [*certified, pair]
