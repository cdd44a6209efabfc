"""Accepts or refuses a host's key as `ssh` would. asyncssh alone cannot tell an unknown key from a changed one."""

import base64
import contextlib
import functools
import hmac
import os
from pathlib import Path
from typing import Any

import asyncssh

from fleet_deploy.ssh import errors
from fleet_deploy.ssh.config import SshSettings
from fleet_proto.errors import FleetError


def _load(file: Path) -> asyncssh.SSHKnownHosts:
    try:
        stat = file.stat()
        return _parse(file, stat.st_size, stat.st_mtime_ns)
    except OSError:
        return asyncssh.SSHKnownHosts()


@functools.lru_cache(8)
def _parse(file: Path, *_size_and_mtime: int) -> asyncssh.SSHKnownHosts:
    """Parses known_hosts line by line, since `ssh` skips a damaged entry and asyncssh would reject the whole file."""
    known = asyncssh.SSHKnownHosts()
    for line in file.read_text(errors="replace").splitlines():
        with contextlib.suppress(ValueError):
            known.load(line)
    return known


class HostKeys:
    def __init__(self, settings: SshSettings) -> None:
        self._settings = settings
        self._host = settings.get("hostkeyalias", settings.hostname).lower()
        self._port = None if settings.port == 22 or settings.get("hostkeyalias") else settings.port
        self.name = f"[{self._host}]:{self._port}" if self._port else self._host
        self._files = {file: _load(file) for file in settings.known_hosts}
        self._accepted: list[asyncssh.SSHKey] = []
        self.refusal: FleetError | None = None
        # With StrictHostKeyChecking off, a changed key allows the login. Like `ssh`, fleet then sends no password.
        self.has_changed = False
        # An unknown key that the user must be asked about, under StrictHostKeyChecking=ask.
        self.key_to_confirm: asyncssh.SSHKey | None = None

    def trusted(self, *_: object) -> tuple[list[Any], list[Any], list[Any]]:
        """Returns the keys, the certificate authorities and the revoked keys that known_hosts lists for this host."""
        keys, authorities, revoked = self._listed(self.name)
        if self._port and not keys and not authorities:
            keys, authorities, also_revoked = self._listed(self._host)
            revoked += also_revoked
        return [*keys, *self._accepted], authorities, revoked

    def _listed(self, name: str) -> list[list[Any]]:
        matches = [known.match(name, "", None) for known in self._files.values()]
        return [[key for match in matches for key in match[kind]] for kind in range(3)]

    def algorithms(self) -> str:
        """Returns HostKeyAlgorithms, without certificate algorithms if no known authority could verify one."""
        allowed = self._settings.get("hostkeyalgorithms")
        keys, authorities, _ = self.trusted()
        if authorities:
            return allowed
        if not allowed or allowed[0] in "+-^":
            return allowed if keys else "-*-cert-v01@openssh.com"
        plain = [name for name in allowed.split(",") if "-cert-" not in name]
        # asyncssh would narrow the list in the same way, but slowly.
        known = [name for name in plain if any(name.encode() in key.sig_algorithms for key in keys)]
        return ",".join(known or plain) or allowed

    def accept(self, key: asyncssh.SSHKey) -> bool:
        """Decides whether to accept a key that is not in known_hosts. If not, `refusal` says why."""
        checking = self._settings.get("stricthostkeychecking", "ask").lower()
        offered = f"{key.get_algorithm()} {key.get_fingerprint()}"
        listed_in = next((file for file, known in self._files.items() if known.match(self.name, "", None)[0]), None)
        self.has_changed = listed_in is not None
        if checking in ("no", "off", "false") or (checking == "accept-new" and not listed_in):
            if not listed_in:
                self.remember(key)
            return True
        if listed_in:
            self.refusal = errors.changed_host_key(self._settings, self.name, offered, str(listed_in))
        else:
            self.key_to_confirm = key if checking == "ask" else None
            self.refusal = errors.unknown_host_key(self._settings, self.name, offered)
        return False

    def remember(self, key: asyncssh.SSHKey) -> None:
        algorithm, text = key.export_public_key().decode().split()[:2]
        name = _hashed(self.name) if self._settings.is_on("hashknownhosts") else self.name
        self._accepted.append(key)
        for file in self._settings.user_known_hosts[:1]:
            if key in _load(file).match(self.name, "", None)[0]:
                return
            with contextlib.suppress(OSError):
                file.parent.mkdir(mode=0o700, exist_ok=True)
                lacks_final_newline = file.is_file() and file.read_bytes()[-1:] not in (b"", b"\n")
                with file.open("a") as entries:
                    if lacks_final_newline:
                        entries.write("\n")
                    entries.write(f"{name} {algorithm} {text}\n")


def _hashed(name: str) -> str:
    """Returns a host's name in the form that HashKnownHosts writes."""
    salt = os.urandom(20)
    digest = hmac.digest(salt, name.encode(), "sha1")
    return f"|1|{base64.b64encode(salt).decode()}|{base64.b64encode(digest).decode()}"
