"""One message for each way in which a login fails, whether asyncssh or `ssh` made the attempt."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING

from fleet_deploy.ssh.credentials import LoginRefused
from fleet_proto.errors import FleetError

if TYPE_CHECKING:
    from fleet_deploy.ssh.config import SshSettings


def _where(settings: SshSettings) -> str:
    return f"{settings.hostname} port {settings.port}"


def unreadable_configuration(reason: str) -> FleetError:
    return FleetError(f"cannot read the ssh configuration: {reason}", "repair it, or name another in FLEET_SSH_CONFIG")


def unknown_host(name: str) -> FleetError:
    return FleetError(
        f"unknown host: the name {name} does not resolve",
        "check its spelling, or give it a HostName in your ssh configuration; `fleet hosts` lists the saved hosts",
    )


def timed_out(settings: SshSettings) -> FleetError:
    return FleetError(
        f"the connection to {_where(settings)} timed out", "check that the host is up, and any VPN or firewall"
    )


def connection_refused(settings: SshSettings) -> FleetError:
    return FleetError(f"the connection to {_where(settings)} was refused", "check that sshd runs there, on that port")


def unreachable_from_jump_host(settings: SshSettings, reason: str) -> FleetError:
    return FleetError(
        f"the jump host cannot reach {_where(settings)}: {reason}",
        "check that the host is up. If the jump host forbids forwarding, set ProxyCommand to `ssh JUMP nc %h %p`",
    )


def cannot_connect(settings: SshSettings, reason: object) -> FleetError:
    return FleetError(f"cannot connect to {_where(settings)}: {reason}", f"check that `{settings.command}` works")


def login_refused(settings: SshSettings, detail: str, unanswered: bool) -> LoginRefused:
    hint = f"check the user's name, and that `{settings.command}` works"
    if unanswered:
        hint += ". To give a passphrase or a password, run fleet on a terminal, or use `ssh-add` or SSH_ASKPASS"
    return LoginRefused(f"{_where(settings)} refused the login of {settings.user}; {detail}", hint)


def changed_host_key(settings: SshSettings, name: str, offered: str, known_hosts: str) -> LoginRefused:
    return LoginRefused(
        f"the host key of {name} has changed: it offers {offered}, which is not the one in {known_hosts}",
        "somebody may be intercepting the connection. If you know that the host was reinstalled, run "
        f"`ssh-keygen -f {shlex.quote(known_hosts)} -R {shlex.quote(name)}`, then `{settings.command}`",
    )


def unknown_host_key(settings: SshSettings, name: str, offered: str) -> LoginRefused:
    return LoginRefused(
        f"the host key of {name} is unknown: it offers {offered}",
        f"check that fingerprint and accept it once with `{settings.command}`",
    )


def refused_host_key(settings: SshSettings, name: str, reason: object) -> LoginRefused:
    return LoginRefused(f"the host key of {name} was refused: {reason}", f"`{settings.command}` tells more")


def at_the_jump_host(error: FleetError) -> FleetError:
    error.message = f"at the jump host: {error.message}"
    return error
