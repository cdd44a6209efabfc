"""Opens a shell on a host with asyncssh, which starts no subprocess and so scales to hundreds of hosts."""

import asyncio
import contextlib
import functools
import os
import socket
from collections.abc import Callable
from typing import Any

import asyncssh

from fleet_deploy.shell import CLOSE_SECONDS, Shell, kill_group_script
from fleet_deploy.ssh import errors
from fleet_deploy.ssh.config import SshSettings
from fleet_deploy.ssh.credentials import Credentials, ask_nobody
from fleet_deploy.ssh.in_process.client import Client
from fleet_proto.errors import FleetError

# Without keepalives, a cut connection would hang forever.
KEEPALIVE_SECONDS = 2.5
KEEPALIVE_MISSES = 3

# The ssh options that asyncssh interprets as `ssh` does.
_PASSED_ON = (
    *("addressfamily", "bindaddress", "compression", "sendenv", "tcpkeepalive"),
    *("casignaturealgorithms", "kexalgorithms", "macs", "pubkeyacceptedalgorithms"),
    *("kbdinteractiveauthentication", "passwordauthentication", "preferredauthentications", "pubkeyauthentication"),
    *("gssapiauthentication", "gssapidelegatecredentials", "hostkeyalias"),
)
_ALGORITHMS = ("kex_algs", "encryption_algs", "mac_algs", "pubkey_signature_algs", "ca_signature_algs")


class RetryWithOpenSsh(Exception):
    """The host was reached but the login failed, possibly because asyncssh lacks a feature that `ssh` has."""

    def __init__(self, error: FleetError, unanswered: bool) -> None:
        self.error = error
        # Whether the user skipped a prompt, or there is no user to ask.
        self.unanswered = unanswered


async def asyncssh_shell(
    route: list[SshSettings], credentials: Credentials, semaphore_for: Callable[[SshSettings], asyncio.Semaphore]
) -> Shell:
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
        for settings in route:
            try:
                async with semaphore_for(settings):
                    connections.append(await _log_in(settings, connections[-1] if connections else None, credentials))
            except (FleetError, RetryWithOpenSsh) as failure:
                if settings is not route[-1]:
                    errors.at_the_jump_host(failure if isinstance(failure, FleetError) else failure.error)
                raise
        try:
            # With encoding=None the streams carry bytes, which asyncssh's annotations do not always say.
            process: Any = await connections[-1].create_process("exec sh", encoding=None, request_pty=False)
        except asyncssh.Error as error:
            raise FleetError(
                f"the host refused to run a command: {error.reason}", "fleet needs a shell there"
            ) from None
    except BaseException:
        await disconnect()
        raise
    shell = Shell(process.stdin, process.stdout, process.stderr, close, link_errors=(asyncssh.Error,))
    try:
        await shell.handshake(3 * route[-1].connect_seconds)
    except BaseException:
        await shell.close()
        raise
    return shell


async def _end_group(
    connection: asyncssh.SSHClientConnection, shell: asyncssh.SSHClientProcess[bytes], group: int
) -> None:
    """Ends a `--via` job. sshd sends no signal when a connection closes, so a queued job would stay queued."""
    with contextlib.suppress(asyncssh.Error, OSError):
        with contextlib.suppress(TimeoutError):
            shell.stdin.write_eof()
            await asyncio.wait_for(shell.wait(), CLOSE_SECONDS)
            return
        await connection.run("exec sh", input=kill_group_script(group), request_pty=False, errors="replace", timeout=10)
        await asyncio.wait_for(shell.wait(), CLOSE_SECONDS)


async def _log_in(
    settings: SshSettings, jump: asyncssh.SSHClientConnection | None, credentials: Credentials
) -> asyncssh.SSHClientConnection:
    credentials = Credentials(ask_nobody) if settings.is_on("batchmode") else credentials
    accepted = None
    while True:
        deadline = asyncio.timeout(settings.connect_seconds)
        client = Client(settings, credentials, deadline)
        if accepted:
            client.keys.remember(accepted)
        try:
            async with contextlib.aclosing(client), deadline:
                return await _connect(settings, client, jump)
        except (asyncssh.Error, OSError, ValueError) as error:
            key = None if accepted else client.keys.key_to_confirm
            if not key or not await credentials.confirm(
                f"The host key of {client.keys.name} is unknown: {key.get_algorithm()} {key.get_fingerprint()}. "
                "Trust it (yes/no)? "
            ):
                raise _explain(error, settings, client) from None
            accepted = key


async def _connect(
    settings: SshSettings, client: Client, jump: asyncssh.SSHClientConnection | None
) -> asyncssh.SSHClientConnection:
    lines = [(option, value) for option in _PASSED_ON for value in settings.options.get(option, [])]
    lines += [("ciphers", _ciphers(settings)), ("hostkeyalgorithms", client.keys.algorithms())]
    return await asyncssh.connect(
        settings.hostname,
        settings.port,
        options=_parsed("".join(f"{option} {value}\n" for option, value in lines if value)),
        config=None,
        username=settings.user,
        env=settings.options.get("setenv", []),
        client_factory=lambda: client,
        known_hosts=client.keys.trusted,
        tunnel=jump,
        proxy_command=["/bin/sh", "-c", f"exec {settings.proxy_command}"] if settings.proxy_command else None,
        login_timeout=0,
        keepalive_interval=KEEPALIVE_SECONDS,
        keepalive_count_max=KEEPALIVE_MISSES,
    )


@functools.cache
def _parsed(configuration: str) -> asyncssh.SSHClientConnectionOptions:
    """Parses ssh options as a file, where asyncssh skips unknown algorithms. As arguments, it would reject them.

    The file is a pipe, since `fleet gc` must be able to log in when the disk is full.
    """
    reading, writing = os.pipe()
    with open(reading, "rb"):
        with open(writing, "w") as file:
            file.write(configuration)
        options = asyncssh.SSHClientConnectionOptions(
            config=[f"/dev/fd/{reading}"], client_keys=None, x509_trusted_certs=None
        )
    # Store the resolved lists, or asyncssh would match the patterns against all its algorithms again for each host.
    lists = {kind: [name.decode() for name in getattr(options, kind)] for kind in _ALGORITHMS}
    return asyncssh.SSHClientConnectionOptions(options, config=None, **lists)


def _ciphers(settings: SshSettings) -> str:
    """Returns the allowed ciphers with AES-GCM first, since ChaCha20 is several times slower in asyncssh."""
    allowed = settings.get("ciphers", "^aes128-gcm@openssh.com,aes256-gcm@openssh.com")
    if allowed[0] in "+-^":
        return allowed
    return ",".join(sorted(allowed.split(","), key=lambda name: "-gcm" not in name))


def _explain(error: Exception, settings: SshSettings, client: Client) -> FleetError | RetryWithOpenSsh:
    if client.keys.refusal:
        return client.keys.refusal
    if isinstance(error, (socket.gaierror, UnicodeError)):
        return errors.unknown_host(settings.hostname)
    if isinstance(error, asyncssh.ChannelOpenError):
        return errors.unreachable_from_jump_host(settings, error.reason)
    if isinstance(error, TimeoutError):
        return errors.timed_out(settings)
    if isinstance(error, ConnectionRefusedError) or ("Connect call failed" in str(error) and "Errno 111" in str(error)):
        return errors.connection_refused(settings)
    if isinstance(error, OSError) and not isinstance(error, ConnectionError):
        return errors.cannot_connect(settings, error.strerror or error)
    failure = _refusal(error, settings, client)
    # Do not retry after a password was sent: more wrong attempts could lock the account.
    return failure if client.answered else RetryWithOpenSsh(failure, client.unanswered)


def _refusal(error: Exception, settings: SshSettings, client: Client) -> FleetError:
    if isinstance(error, asyncssh.HostKeyNotVerifiable):
        return errors.refused_host_key(settings, client.keys.name, error)
    if not isinstance(error, asyncssh.PermissionDenied) and "Too many authentication failures" not in str(error):
        return errors.cannot_connect(settings, error)
    tried = [str(file) for file in settings.identity_files if os.path.exists(file)]
    if settings.agent_path:
        tried.append("your ssh agent")
    if client.answered:
        tried.append("a password" if client.passwords else "your answer")
    detail = f"fleet tried {', '.join(tried) or 'no key: it found none'}"
    if client.keys.has_changed:
        detail += ", and sends no password to a host whose key has changed"
    return errors.login_refused(settings, detail, client.unanswered and not client.answered)
