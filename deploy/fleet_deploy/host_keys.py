"""Decides on a host's key as ssh would. asyncssh alone cannot tell an unknown key from a changed one."""

from __future__ import annotations

import contextlib
import shlex
from pathlib import Path

import asyncssh

from fleet_deploy.ssh_config import SshSettings
from fleet_proto.errors import FleetError


class HostKeys:
    def __init__(self, settings: SshSettings) -> None:
        self._settings = settings
        self._host = settings.get("HostKeyAlias", settings.hostname)
        self._port = None if settings.port == 22 or settings.get("HostKeyAlias") else settings.port
        self._name = f"[{self._host}]:{self._port}" if self._port else self._host
        self._files: dict[Path, asyncssh.SSHKnownHosts] = {}
        self.known = asyncssh.SSHKnownHosts()
        for file in settings.known_hosts:
            self._files[file] = asyncssh.SSHKnownHosts()
            with contextlib.suppress(OSError):
                # Line by line: ssh passes over a damaged entry, and asyncssh would give up on the file.
                for line in file.read_text(errors="replace").splitlines():
                    with contextlib.suppress(ValueError):
                        self._files[file].load(line)
                        self.known.load(line)
        self._refusal: FleetError | None = None

    def accept(self, key: asyncssh.SSHKey) -> bool:
        """Called for a key that the known hosts do not vouch for."""
        settings = self._settings
        checking = str(settings.get("StrictHostKeyChecking", "ask")).lower()
        offered = f"{key.get_algorithm()} {key.get_fingerprint()}"
        holder = next((file for file, known in self._files.items() if known.match(self._host, "", self._port)[0]), None)
        if checking in ("no", "off", "false") or (checking == "accept-new" and not holder):
            if not holder:
                self._remember(key)
            return True
        if holder:
            self._refusal = FleetError(
                f"the host key of {self._name} has changed: it offers {offered}, which is not the one in {holder}",
                "somebody may be intercepting the connection. If you know that the host was reinstalled, run "
                f"`ssh-keygen -f {shlex.quote(str(holder))} -R {shlex.quote(self._name)}`, then `{settings.command}`",
            )
        else:
            self._refusal = FleetError(
                f"the host key of {self._name} is unknown: it offers {offered}",
                f"check that fingerprint and accept it once with `{settings.command}`",
            )
        return False

    def refusal(self, error: Exception) -> FleetError:
        return self._refusal or FleetError(
            f"the host key of {self._name} was refused: {error}", f"`{self._settings.command}` tells more"
        )

    def _remember(self, key: asyncssh.SSHKey) -> None:
        algorithm, text = key.export_public_key().decode().split()[:2]
        for file in self._settings.user_known_hosts[:1]:
            with contextlib.suppress(OSError):
                file.parent.mkdir(mode=0o700, exist_ok=True)
                unfinished = file.is_file() and file.read_bytes()[-1:] not in (b"", b"\n")
                with file.open("a") as entries:
                    entries.write("\n" * unfinished + f"{self._name} {algorithm} {text}\n")
