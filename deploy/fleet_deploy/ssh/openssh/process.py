"""Opens a shell on a host through an `ssh` subprocess, and turns that program's messages into fleet's errors."""

import asyncio
import contextlib
import os
import re
import shutil
import signal
from collections.abc import Callable

from fleet_deploy import subprocesses
from fleet_deploy.link import socket_folder
from fleet_deploy.shell import CLOSE_SECONDS, Shell, ShellEnded, kill_group_script
from fleet_deploy.ssh import errors
from fleet_deploy.ssh.config import SshSettings
from fleet_deploy.ssh.credentials import Credentials
from fleet_deploy.ssh.openssh.prompts import PromptServer
from fleet_proto.errors import FleetError

# Overrides settings meant for interactive logins. Each is passed only if `ssh -G` prints it: an old ssh may lack it.
_OVERRIDES = {
    "clearallforwardings": "yes",
    "forkafterauthentication": "no",
    "loglevel": "INFO",
    "permitlocalcommand": "no",
    "remotecommand": "none",
    "serveralivecountmax": "4",
    "serveraliveinterval": "2",
    "sessiontype": "default",
    "stdinnull": "no",
}
# The exit status when `ssh` itself fails, and not the remote command.
_SSH_FAILED = 255


async def openssh_shell(
    route: list[SshSettings], credentials: Credentials, report: Callable[[str], None], may_ask: bool
) -> Shell:
    settings, folder, prompts = route[-1], socket_folder(), PromptServer(route, credentials, report)
    try:
        async with prompts.serving(f"{folder}/ask") as variables:
            ssh = _SshProcess(settings, folder)
            shell = await ssh.start(variables, may_ask)
            prompts.give_up = ssh.kill
            try:
                await shell.handshake(3 * settings.connect_seconds, is_prompting=prompts.is_prompting)
            except ShellEnded:
                await shell.close()
                if ssh.process.returncode in (_SSH_FAILED, -signal.SIGKILL):
                    raise _explain(shell.errors, route, prompts) from None
                raise
            except BaseException:
                ssh.kill()
                await shell.close()
                raise
            return shell
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


class _SshProcess:
    process: asyncio.subprocess.Process

    def __init__(self, settings: SshSettings, folder: str) -> None:
        self._settings = settings
        self._folder = folder
        overrides = [f"-o{option}={value}" for option, value in _OVERRIDES.items() if option in settings.options]
        self._flags = ["-T", f"-oConnectTimeout={settings.connect_seconds}", *overrides]
        if settings.starts_control_master:
            # This ControlMaster outlives fleet and serves the user's own logins, so their agent forwarding is kept.
            self._master = ["-oControlMaster=auto"]
        elif settings.has_control_master:
            self._master = ["-oControlMaster=no"]
            self._flags += ["-a", "-x"]
        else:
            # A private ControlMaster lets `_end_group` run a second shell without another login.
            self._master = ["-oControlMaster=yes"]
            self._flags += ["-a", "-x", "-oControlPersist=no", "-S", f"{folder}/m".replace("%", "%%")]

    async def _spawn(self, flags: list[str], variables: dict[str, str]) -> asyncio.subprocess.Process:
        assert self._settings.program
        command = [self._settings.program, *flags, *self._flags, *self._settings.arguments, "exec sh"]
        return await subprocesses.start(command, os.environ | variables)

    async def start(self, variables: dict[str, str], may_ask: bool) -> Shell:
        self.process = await self._spawn(self._master if may_ask else [*self._master, "-oBatchMode=yes"], variables)
        return Shell.of_process(self.process, self._close)

    def kill(self) -> None:
        """Kills `ssh` with its proxy and `askpass`. Only for failed logins: a persistent master may need the proxy."""
        subprocesses.signal_group(self.process, signal.SIGKILL)

    async def _close(self, group: int) -> None:
        assert self.process.stdin
        self.process.stdin.close()
        try:
            if not await subprocesses.exits_within(self.process, CLOSE_SECONDS if group else 1) and group:
                await self._end_group(group)
        finally:
            with contextlib.suppress(ProcessLookupError):
                self.process.terminate()
            shutil.rmtree(self._folder, ignore_errors=True)
        await subprocesses.exits_within(self.process, 1)

    async def _end_group(self, group: int) -> None:
        """Ends a `--via` job. sshd sends no signal when a connection closes, so a queued job would stay queued."""
        second = await self._spawn(["-oControlMaster=no", "-oBatchMode=yes"], {})
        try:
            await asyncio.wait_for(second.communicate(kill_group_script(group).encode()), 10)
        except TimeoutError:
            second.kill()
        await subprocesses.exits_within(self.process, CLOSE_SECONDS)


def _explain(stderr: str, route: list[SshSettings], prompts: PromptServer) -> FleetError:
    """Returns the error that ssh's stderr describes. The first match wins: a jump host's failure causes the rest."""
    settings = route[-1]
    lines = [line.strip() for line in stderr.splitlines() if line.strip()] or ["ssh exited without a message"]
    if name := re.search(r"Could not resolve hostname (\S+):", stderr):
        return errors.unknown_host(name[1])
    if "Host key verification failed" in stderr or re.search(r"(?i)host key .*revoked", stderr):
        return _host_key_error(stderr, lines, settings, prompts)
    if channel := re.search(r"channel \d+: open failed: (.*)", stderr):
        return errors.unreachable_from_jump_host(settings, channel[1].strip())
    for line in lines:
        hop = next((hop for hop in reversed(route) if _is_named(hop, line)), settings)
        if "Permission denied (" in line or "Too many authentication failures" in line:
            error: FleetError = errors.login_refused(hop, f"ssh says: {line}", prompts.unanswered)
        elif re.search(r"connect to host .*Connection refused", line):
            error = errors.connection_refused(hop)
        elif "timed out" in line:
            error = errors.timed_out(hop)
        else:
            continue
        return error if hop is settings else errors.at_the_jump_host(error)
    if prompts.unanswered:
        return errors.login_refused(settings, "its question got no answer", unanswered=True)
    return errors.cannot_connect(settings, "; ".join(lines[-3:]))


def _is_named(hop: SshSettings, line: str) -> bool:
    return f"{hop.hostname} port {hop.port}:" in line or line.startswith(f"{hop.user}@{hop.hostname}:")


def _host_key_error(stderr: str, lines: list[str], settings: SshSettings, prompts: PromptServer) -> FleetError:
    changed = re.search(r"Host key for (\S+) has changed", stderr)
    offered = re.search(r"(?:SHA256|MD5):[\w+/:]+", stderr)
    known_hosts = re.search(r"Offending \S+ key in (.*):\d+", stderr)
    if changed and offered and known_hosts:
        return errors.changed_host_key(settings, changed[1], offered[0], known_hosts[1])
    if unknown := re.search(r"No (\S+) host key is known for (\S+)", stderr):
        return errors.unknown_host_key(settings, unknown[2], f"an {unknown[1]} key")
    if prompts.rejected_host_key:
        return errors.unknown_host_key(settings, *prompts.rejected_host_key)
    return errors.refused_host_key(settings, settings.hostname, " ".join(lines[-3:]))
