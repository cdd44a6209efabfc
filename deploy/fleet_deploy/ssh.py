"""A shell on a host over SSH, with one message for each way in which a login fails."""

from __future__ import annotations

import asyncio
import contextlib
import ctypes.util
import socket
import warnings
import weakref
from typing import Any

# On import, asyncssh warns of ciphers that cryptography has deprecated. It also runs the compiler and the linker to
# seek optional libraries for UMAC and sntrup761, which takes as long as several logins.
with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    _find_library, ctypes.util.find_library = ctypes.util.find_library, lambda name: None
    try:
        import asyncssh
    finally:
        ctypes.util.find_library = _find_library

from fleet_deploy.credentials import Credentials, LoginRefused, ask_nobody
from fleet_deploy.shell import CLOSE_SECONDS, Shell
from fleet_deploy.ssh_client import Client
from fleet_deploy.ssh_config import SshSettings, ssh_settings
from fleet_proto.errors import FleetError

# A cut link hangs for good without keepalives.
KEEPALIVE_SECONDS = 2.5
KEEPALIVE_MISSES = 3
# A default sshd starts to drop logins when ten are under way.
LOGINS_AT_ONCE = 8
_MOST_JUMPS = 8

_turns: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, dict[tuple[str, int], asyncio.Semaphore]]
_turns = weakref.WeakKeyDictionary()


async def ssh_shell(target: str, credentials: Credentials) -> Shell:
    connections: list[asyncssh.SSHClientConnection] = []

    async def disconnect() -> None:
        for connection in reversed(connections):
            connection.close()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(connection.wait_closed(), 1)
            connection.abort()

    async def close(group: int) -> None:
        try:
            if group:
                await _end_group(connections[-1], process, group)
        finally:
            await disconnect()

    try:
        route = _route(target)
        for settings in route:
            try:
                connections.append(await _log_in(settings, connections[-1] if connections else None, credentials))
            except FleetError as error:
                error.message = error.message if settings is route[-1] else f"at the jump host: {error.message}"
                raise
        try:
            # Without an encoding it carries bytes, which asyncssh's own types do not always say.
            process: Any = await connections[-1].create_process("exec sh", encoding=None, request_pty=False)
        except asyncssh.Error as error:
            raise FleetError(
                f"the host refused to run a command: {error.reason}", "fleet needs a shell there"
            ) from None
    except BaseException:
        await disconnect()
        raise
    shell = Shell(process.stdin, process.stdout, process.stderr, close, faults=(asyncssh.Error,))
    shell.first_answer_seconds = 3 * route[-1].connect_seconds
    return shell


async def _end_group(
    connection: asyncssh.SSHClientConnection, shell: asyncssh.SSHClientProcess[bytes], group: int
) -> None:
    """sshd signals nothing when a connection closes, so a job that is still queued would keep its place."""
    with contextlib.suppress(asyncssh.Error, OSError):
        with contextlib.suppress(TimeoutError):
            shell.stdin.write_eof()
            await asyncio.wait_for(shell.wait(), CLOSE_SECONDS)
            return
        await connection.run("exec sh", input=f"kill -TERM -{group}\n", request_pty=False, errors="replace", timeout=10)
        await asyncio.wait_for(shell.wait(), CLOSE_SECONDS)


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


async def _log_in(
    settings: SshSettings, jump: asyncssh.SSHClientConnection | None, credentials: Credentials
) -> asyncssh.SSHClientConnection:
    credentials = credentials if settings.may_ask else Credentials(ask_nobody)
    turns = _turns.setdefault(asyncio.get_running_loop(), {})
    async with turns.setdefault((settings.hostname, settings.port), asyncio.Semaphore(LOGINS_AT_ONCE)):
        accepted = None
        while True:
            deadline = asyncio.timeout(settings.connect_seconds)
            client = Client(settings, credentials, deadline)
            if accepted:
                client.keys.remember(accepted)
            try:
                async with deadline:
                    return await asyncssh.connect(settings.alias, settings.port, **_options(settings, client, jump))
            except asyncssh.HostKeyNotVerifiable as error:
                key = None if accepted else client.keys.undecided
                question = (
                    key
                    and f"The host key of {client.keys.name} is unknown: {key.get_algorithm()} {key.get_fingerprint()}"
                )
                if not question or not await credentials.confirm(f"{question}. Trust it (yes/no)? "):
                    raise client.keys.refusal(error) from None
                accepted = key
            except (asyncssh.Error, OSError, ValueError) as error:
                raise _explain(error, settings, client) from None


def _parsed(settings: SshSettings) -> asyncssh.SSHClientConnectionOptions:
    """Options that hand asyncssh the configuration as it has already been read."""
    options = asyncssh.SSHClientConnectionOptions(
        config=None, client_keys=None, known_hosts=None, x509_trusted_certs=None
    )
    options.config = settings.config
    return options


def _options(settings: SshSettings, client: Client, jump: asyncssh.SSHClientConnection | None) -> dict[str, Any]:
    options: dict[str, Any] = {
        "options": _parsed(settings),
        "config": None,
        "username": settings.user,
        "client_factory": lambda: client,
        "known_hosts": client.keys.trusted,
        "client_keys": client.usable_keys,
        "client_certs": settings.certificate_files,
        "ignore_encrypted": True,
        "agent_path": settings.agent_path,
        "agent_forwarding": False,
        "x11_forwarding": False,
        "tunnel": jump,
        "connect_timeout": None,
        "login_timeout": 0,
        "keepalive_interval": KEEPALIVE_SECONDS,
        "keepalive_count_max": KEEPALIVE_MISSES,
    }
    if not settings.get("Ciphers"):
        # asyncssh prefers ChaCha20, which costs it several times as much for each byte.
        options["encryption_algs"] = "^aes128-gcm@openssh.com,aes256-gcm@openssh.com"
    if settings.get("ProxyCommand"):
        options["proxy_command"] = ["/bin/sh", "-c", f"exec {settings.get('ProxyCommand')}"]
    return options


def _explain(error: Exception, settings: SshSettings, client: Client) -> FleetError:
    where = f"{settings.hostname} port {settings.port}"
    if isinstance(error, (socket.gaierror, UnicodeError)):
        return FleetError(
            f"unknown host: the name {settings.hostname} does not resolve",
            "check its spelling, or give it a HostName in your ssh configuration; `fleet hosts` lists the saved hosts",
        )
    if isinstance(error, asyncssh.PermissionDenied):
        tried = [*map(str, settings.identity_files), *(["your ssh agent"] if settings.agent_path else [])]
        tried += ["a password"] * bool(client.passwords)
        hint = f"check the user's name, and that `{settings.command}` works"
        if client.wanted_an_answer and not client.passwords:
            hint += ". To give a passphrase or a password, run fleet on a terminal, or use `ssh-add` or SSH_ASKPASS"
        return LoginRefused(
            f"{where} refused the login of {settings.user}; fleet tried {', '.join(tried) or 'no key: it found none'}",
            hint,
        )
    if isinstance(error, asyncssh.ChannelOpenError):
        return FleetError(
            f"the jump host cannot reach {where}: {error.reason}",
            "check that the host is up. If the jump host forbids forwarding, set ProxyCommand to `ssh JUMP nc %h %p`",
        )
    if isinstance(error, TimeoutError):
        return FleetError(f"the connection to {where} timed out", "check that the host is up, and any VPN or firewall")
    if isinstance(error, ConnectionRefusedError) or ("Connect call failed" in str(error) and "Errno 111" in str(error)):
        return FleetError(f"the connection to {where} was refused", "check that sshd runs there, on that port")
    reason = getattr(error, "reason", None) or getattr(error, "strerror", None) or error
    return FleetError(f"cannot connect to {where}: {reason}", f"check that `{settings.command}` works")
