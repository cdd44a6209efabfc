"""Loads the user's keys, and orders them with the likeliest first, since sshd disconnects after a few wrong keys."""

import base64
import contextlib
import copy
import functools
from collections.abc import AsyncGenerator, Awaitable, Callable
from pathlib import Path

import asyncssh

from fleet_deploy.ssh.config import SshSettings


class SshAgent(asyncssh.SSHAgentClient):
    # Whether the agent refused to sign. It does so for a key from `ssh-add -h`, which only `ssh` may use.
    has_refused = False

    async def sign(self, key_blob: bytes, data: bytes, flags: int = 0) -> bytes:
        try:
            return await super().sign(key_blob, data, flags)
        except ValueError:
            self.has_refused = True
            raise


async def keys_to_offer(
    settings: SshSettings, agent: SshAgent | None, passphrase: Callable[[Path], Awaitable[str | None]]
) -> AsyncGenerator[asyncssh.SSHKeyPair, None]:
    """Yields the ssh agent's keys (configured ones first), then unencrypted key files, then encrypted key files."""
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
        for file in sorted(contents, key=lambda file: _is_locked(contents[file])):
            data = contents[file]
            if _is_locked(data) and any(pair.public_data == public[file] for pair in held):
                continue
            try:
                key = _import_key(data, await passphrase(file) if _is_locked(data) else None)
            except ValueError:  # Like ssh, skip a file that is not a key.
                continue
            for offer in _with_certificates(asyncssh.load_keypairs([key])[0], certificates):
                yield offer
    finally:
        if agent:
            agent.close()


def unlocks(file: Path, passphrase: str) -> bool:
    return not _is_locked(_read(file), passphrase)


def _is_locked(data: bytes, passphrase: str | None = None) -> bool:
    try:
        _import_key(data, passphrase)
    except ValueError as error:
        # A key in OpenSSH's format is locked only if the error says so, since its type may just be unsupported.
        # In other formats, any failure with a passphrase means that the passphrase is wrong.
        return "passphrase" in str(error).lower() or (passphrase is not None and b"OPENSSH PRIVATE" not in data)
    return False


@functools.cache
def _import_key(data: bytes, passphrase: str | None) -> asyncssh.SSHKey:
    """Imports a private key. Cached, since decryption is slow by design and there may be hundreds of hosts."""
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
    """Returns the pair's public key. If the pair is a certificate, returns the key inside the certificate."""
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
