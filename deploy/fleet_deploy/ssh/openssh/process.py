"""A shell on a host with the `ssh` program as the pipe, for the logins that asyncssh cannot make."""

import asyncio
import contextlib
import os
import re
import shutil
import signal
from collections.abc import Callable

from fleet_deploy.link import socket_folder
from fleet_deploy.shell import CLOSE_SECONDS, Shell, ShellEnded, group_ending
from fleet_deploy.ssh import errors
from fleet_deploy.ssh.config import SshSettings
from fleet_deploy.ssh.credentials import Credentials
from fleet_deploy.ssh.openssh.prompts import Questions
from fleet_proto.errors import FleetError

# What a configuration may say for the sake of interactive logins. An ssh that does not print one may not know it.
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
# The exit status of ssh when the failure is its own, and not that of the command.
_SSH_FAILED = 255


async def piped_shell(
    route: list[SshSettings], credentials: Credentials, report: Callable[[str], None], may_ask: bool
) -> Shell:
    settings, folder, questions = route[-1], socket_folder(), Questions(route, credentials, report)
    try:
        async with questions.served(f"{folder}/ask") as variables:
            ssh = _Ssh(settings, folder)
            shell = await ssh.start(variables, may_ask)
            questions.give_up = ssh.kill
            try:
                await shell.greet(3 * settings.connect_seconds, excused=questions.are_open)
            except ShellEnded:
                await shell.close()
                if ssh.process.returncode in (_SSH_FAILED, -signal.SIGKILL):
                    raise _explain(shell.errors, route, questions) from None
                raise
            except BaseException:
                ssh.kill()
                await shell.close()
                raise
            return shell
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


class _Ssh:
    process: asyncio.subprocess.Process

    def __init__(self, settings: SshSettings, folder: str) -> None:
        self._settings = settings
        self._folder = folder
        overrides = [f"-o{option}={value}" for option, value in _OVERRIDES.items() if option in settings.options]
        self._flags = ["-T", f"-oConnectTimeout={settings.connect_seconds}", *overrides]
        if settings.starts_a_master:
            # The master outlives fleet and serves the user's own logins, so it keeps their forwarding of the agent.
            self._master = ["-oControlMaster=auto"]
        elif settings.has_a_master:
            self._master = ["-oControlMaster=no"]
            self._flags += ["-a", "-x"]
        else:
            # A master of fleet's own lets `_end_group` in without another login.
            self._master = ["-oControlMaster=yes"]
            self._flags += ["-a", "-x", "-oControlPersist=no", "-S", f"{folder}/m".replace("%", "%%")]

    async def _spawn(self, flags: list[str], variables: dict[str, str]) -> asyncio.subprocess.Process:
        """In a session of its own, so that Ctrl-C leaves the link up for the clean-up."""
        assert self._settings.program
        pipe = asyncio.subprocess.PIPE
        command = [self._settings.program, *flags, *self._flags, *self._settings.arguments, "exec sh"]
        return await asyncio.create_subprocess_exec(
            *command,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            env=os.environ | variables,
            start_new_session=True,
            limit=1 << 20,
        )

    async def start(self, variables: dict[str, str], may_ask: bool) -> Shell:
        self.process = await self._spawn(self._master if may_ask else [*self._master, "-oBatchMode=yes"], variables)
        assert self.process.stdin
        assert self.process.stdout
        assert self.process.stderr
        return Shell(self.process.stdin, self.process.stdout, self.process.stderr, self._close)

    def kill(self) -> None:
        """With any proxy and `askpass`. After a login that would be too much, since a lasting master uses the proxy."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)

    async def _close(self, group: int) -> None:
        assert self.process.stdin
        self.process.stdin.close()
        try:
            if not await self._ends(CLOSE_SECONDS if group else 1) and group:
                await self._end_group(group)
        finally:
            with contextlib.suppress(ProcessLookupError):
                self.process.terminate()
            shutil.rmtree(self._folder, ignore_errors=True)
        await self._ends(1)

    async def _ends(self, seconds: float) -> bool:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.process.wait(), seconds)
            return True
        return False

    async def _end_group(self, group: int) -> None:
        """sshd signals nothing when a connection closes, so a job that is still queued would keep its place."""
        second = await self._spawn(["-oControlMaster=no", "-oBatchMode=yes"], {})
        try:
            await asyncio.wait_for(second.communicate(group_ending(group).encode()), 10)
        except TimeoutError:
            second.kill()
        await self._ends(CLOSE_SECONDS)


def _explain(said: str, route: list[SshSettings], questions: Questions) -> FleetError:
    """`said` is what ssh wrote to stderr, where a jump host's failure comes before its consequences."""
    settings = route[-1]
    lines = [line.strip() for line in said.splitlines() if line.strip()] or ["ssh ended without a word"]
    if name := re.search(r"Could not resolve hostname (\S+):", said):
        return errors.unknown_host(name[1])
    if "Host key verification failed" in said or re.search(r"(?i)host key .*revoked", said):
        return _host_key_error(said, lines, settings, questions)
    if channel := re.search(r"channel \d+: open failed: (.*)", said):
        return errors.beyond_the_jump_host(settings, channel[1].strip())
    for line in lines:
        hop = next((hop for hop in reversed(route) if _is_named(hop, line)), settings)
        if "Permission denied (" in line or "Too many authentication failures" in line:
            error: FleetError = errors.login_refused(hop, f"ssh says: {line}", questions.unanswered)
        elif re.search(r"connect to host .*Connection refused", line):
            error = errors.connection_refused(hop)
        elif "timed out" in line:
            error = errors.timed_out(hop)
        else:
            continue
        return error if hop is settings else errors.at_the_jump_host(error)
    if questions.unanswered:
        return errors.login_refused(settings, "its question got no answer", unanswered=True)
    return errors.cannot_connect(settings, "; ".join(lines[-3:]))


def _is_named(hop: SshSettings, line: str) -> bool:
    return f"{hop.hostname} port {hop.port}:" in line or line.startswith(f"{hop.user}@{hop.hostname}:")


def _host_key_error(said: str, lines: list[str], settings: SshSettings, questions: Questions) -> FleetError:
    changed = re.search(r"Host key for (\S+) has changed", said)
    offered = re.search(r"(?:SHA256|MD5):[\w+/:]+", said)
    holder = re.search(r"Offending \S+ key in (.*):\d+", said)
    if changed and offered and holder:
        return errors.changed_host_key(settings, changed[1], offered[0], holder[1])
    if unknown := re.search(r"No (\S+) host key is known for (\S+)", said):
        return errors.unknown_host_key(settings, unknown[2], f"an {unknown[1]} key")
    if questions.distrusted:
        return errors.unknown_host_key(settings, *questions.distrusted)
    return errors.refused_host_key(settings, settings.hostname, " ".join(lines[-3:]))
