"""A shell on a host over SSH, with one message for each way in which a login fails."""

from __future__ import annotations

import asyncio
import contextlib
import socket
import warnings
import weakref
from typing import Any

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # asyncssh imports ciphers that cryptography has deprecated.
    import asyncssh

from fleet_deploy.host_keys import HostKeys
from fleet_deploy.shell import Shell
from fleet_deploy.ssh_config import SshSettings, ssh_settings
from fleet_proto.errors import FleetError

CONNECT_SECONDS = 20
# A cut link hangs for good without keepalives.
KEEPALIVE_SECONDS = 2.5
KEEPALIVE_MISSES = 3
# A default sshd starts to drop logins when ten are under way.
LOGINS_AT_ONCE = 8
_MOST_JUMPS = 8

_turns: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, dict[tuple[str, int], asyncio.Semaphore]]
_turns = weakref.WeakKeyDictionary()


class _Client(asyncssh.SSHClient):
    def __init__(self, keys: HostKeys) -> None:
        self._keys = keys

    def validate_host_public_key(self, host: str, addr: str, port: int, key: asyncssh.SSHKey) -> bool:
        return self._keys.accept(key)


async def ssh_shell(target: str) -> Shell:
    connections: list[asyncssh.SSHClientConnection] = []

    async def close() -> None:
        for connection in reversed(connections):
            connection.close()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(connection.wait_closed(), 2)

    try:
        for settings in _route(target):
            connections.append(await _log_in(settings, connections[-1] if connections else None))
        try:
            process = await connections[-1].create_process("exec sh", encoding=None, request_pty=False)
        except asyncssh.Error as error:
            raise FleetError(
                f"the host refused to run a command: {error.reason}", "fleet needs a shell there"
            ) from None
    except BaseException:
        await close()
        raise
    return Shell(process.stdin, process.stdout, process.stderr, close, faults=(asyncssh.Error,))


def _route(target: str, depth: int = 0) -> list[SshSettings]:
    """The jump hosts in order, and then the target."""
    settings = ssh_settings(target)
    jumps = settings.get("ProxyJump")
    if not jumps:
        return [settings]
    if depth == _MOST_JUMPS:
        raise FleetError(f"the ProxyJump of {target} leads in a circle", "repair the ssh configuration")
    first, *others = jumps.split(",")
    return [*_route(first, depth + 1), *map(ssh_settings, others), settings]


async def _log_in(settings: SshSettings, jump: asyncssh.SSHClientConnection | None) -> asyncssh.SSHClientConnection:
    keys = HostKeys(settings)
    options: dict[str, Any] = {
        "config": settings.files,
        "username": settings.user,
        "client_factory": lambda: _Client(keys),
        "known_hosts": keys.known,
        "client_keys": [str(path) for path in settings.identity_files],
        "ignore_encrypted": True,
        "agent_path": settings.agent_path,
        "agent_forwarding": False,
        "x11_forwarding": False,
        "tunnel": jump,
        "connect_timeout": settings.get("ConnectTimeout", CONNECT_SECONDS),
        "keepalive_interval": KEEPALIVE_SECONDS,
        "keepalive_count_max": KEEPALIVE_MISSES,
    }
    if not settings.get("Ciphers"):
        # asyncssh prefers ChaCha20, which costs it several times as much for each byte.
        options["encryption_algs"] = "^aes128-gcm@openssh.com,aes256-gcm@openssh.com"
    if settings.get("ProxyCommand"):
        options["proxy_command"] = ["/bin/sh", "-c", f"exec {settings.get('ProxyCommand')}"]
    turns = _turns.setdefault(asyncio.get_running_loop(), {})
    try:
        async with turns.setdefault((settings.hostname, settings.port), asyncio.Semaphore(LOGINS_AT_ONCE)):
            return await asyncssh.connect(settings.alias, settings.port, **options)
    except asyncssh.HostKeyNotVerifiable as error:
        raise keys.refusal(error) from None
    except (asyncssh.Error, OSError, ValueError) as error:
        raise _explain(error, settings) from None


def _explain(error: Exception, settings: SshSettings) -> FleetError:
    where = f"{settings.hostname} port {settings.port}"
    if isinstance(error, (socket.gaierror, UnicodeError)):
        return FleetError(
            f"unknown host: the name {settings.hostname} does not resolve",
            "check its spelling, or give it a HostName in your ssh configuration; `fleet hosts` lists the saved hosts",
        )
    if isinstance(error, asyncssh.PermissionDenied):
        tried = [*map(str, settings.identity_files), *(["your ssh agent"] if settings.agent_path else [])]
        return FleetError(
            f"{where} refused the login of {settings.user}; fleet tried {', '.join(tried) or 'no key: it found none'}",
            f"check the user's name and that `{settings.command}` works; `ssh-add` unlocks a key that has a passphrase",
        )
    if isinstance(error, TimeoutError):
        return FleetError(f"the connection to {where} timed out", "check that the host is up, and any VPN or firewall")
    if isinstance(error, ConnectionRefusedError) or ("Connect call failed" in str(error) and "Errno 111" in str(error)):
        return FleetError(f"the connection to {where} was refused", "check that sshd runs there, on that port")
    reason = getattr(error, "reason", None) or getattr(error, "strerror", None) or error
    return FleetError(f"cannot connect to {where}: {reason}", f"check that `{settings.command}` works")
