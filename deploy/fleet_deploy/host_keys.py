"""Decides on a host's key as ssh would. asyncssh alone cannot tell an unknown key from a changed one."""

from __future__ import annotations

import contextlib
import functools
import shlex
from pathlib import Path
from typing import Any

import asyncssh

from fleet_deploy.credentials import LoginRefused
from fleet_deploy.ssh_config import SshSettings
from fleet_proto.errors import FleetError


def _load(file: Path) -> asyncssh.SSHKnownHosts:
    try:
        stat = file.stat()
        return _parse(file, stat.st_size, stat.st_mtime_ns)
    except OSError:
        return asyncssh.SSHKnownHosts()


@functools.lru_cache(8)
def _parse(file: Path, *_version: int) -> asyncssh.SSHKnownHosts:
    """Line by line: ssh passes over a damaged entry, and asyncssh would give up on the file."""
    known = asyncssh.SSHKnownHosts()
    for line in file.read_text(errors="replace").splitlines():
        with contextlib.suppress(ValueError):
            known.load(line)
    return known


class HostKeys:
    def __init__(self, settings: SshSettings) -> None:
        self._settings = settings
        self._host = settings.get("HostKeyAlias", settings.hostname)
        self._port = None if settings.port == 22 or settings.get("HostKeyAlias") else settings.port
        self.name = f"[{self._host}]:{self._port}" if self._port else self._host
        self._files = {file: _load(file) for file in settings.known_hosts}
        self._accepted: list[asyncssh.SSHKey] = []
        self._refusal: FleetError | None = None
        # An unknown key that the configuration leaves to the user.
        self.undecided: asyncssh.SSHKey | None = None

    def trusted(self, *_: object) -> tuple[list[Any], list[Any], list[Any]]:
        """The keys, authorities and revoked keys that the files list for this host."""
        matches = [known.match(self._host, "", self._port) for known in self._files.values()]
        keys, authorities, revoked = ([key for match in matches for key in match[kind]] for kind in range(3))
        return [*keys, *self._accepted], authorities, revoked

    def accept(self, key: asyncssh.SSHKey) -> bool:
        """Called for a key that the known hosts do not vouch for."""
        settings = self._settings
        checking = str(settings.get("StrictHostKeyChecking", "ask")).lower()
        offered = f"{key.get_algorithm()} {key.get_fingerprint()}"
        holder = next((file for file, known in self._files.items() if known.match(self.name, "", None)[0]), None)
        if checking in ("no", "off", "false") or (checking == "accept-new" and not holder):
            if not holder:
                self.remember(key)
            return True
        if holder:
            self._refusal = LoginRefused(
                f"the host key of {self.name} has changed: it offers {offered}, which is not the one in {holder}",
                "somebody may be intercepting the connection. If you know that the host was reinstalled, run "
                f"`ssh-keygen -f {shlex.quote(str(holder))} -R {shlex.quote(self.name)}`, then `{settings.command}`",
            )
        else:
            self.undecided = key if checking == "ask" else None
            self._refusal = LoginRefused(
                f"the host key of {self.name} is unknown: it offers {offered}",
                f"check that fingerprint and accept it once with `{settings.command}`",
            )
        return False

    def refusal(self, error: Exception) -> FleetError:
        return self._refusal or LoginRefused(
            f"the host key of {self.name} was refused: {error}", f"`{self._settings.command}` tells more"
        )

    def remember(self, key: asyncssh.SSHKey) -> None:
        algorithm, text = key.export_public_key().decode().split()[:2]
        self._accepted.append(key)
        for file in self._settings.user_known_hosts[:1]:
            with contextlib.suppress(OSError):
                file.parent.mkdir(mode=0o700, exist_ok=True)
                unfinished = file.is_file() and file.read_bytes()[-1:] not in (b"", b"\n")
                if file.is_file() and f"{self.name} {algorithm} {text}" in file.read_text(errors="replace"):
                    return
                with file.open("a") as entries:
                    entries.write("\n" * unfinished + f"{self.name} {algorithm} {text}\n")
