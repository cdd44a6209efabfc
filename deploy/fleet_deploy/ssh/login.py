"""Opens a shell on a host over SSH: with asyncssh where possible, and otherwise with the `ssh` program."""

import asyncio
import base64
import os
import shutil
import subprocess
import weakref
from collections.abc import Callable
from pathlib import Path

from fleet_deploy.shell import Shell
from fleet_deploy.ssh.background_import import asyncssh_imported
from fleet_deploy.ssh.config import SshSettings, ssh_route
from fleet_deploy.ssh.credentials import Credentials, LoginRefused
from fleet_proto.errors import FleetError

# asyncssh lacks these options. Ignoring one could mean trusting a host key that `ssh` would refuse.
_HOST_KEY_OPTIONS = ("RevokedHostKeys", "KnownHostsCommand", "CheckHostIP")
_OTHER_OPENSSH_ONLY_OPTIONS = (
    "BindInterface",
    "GSSAPIKeyExchange",
    "HostbasedAuthentication",
    "NoHostAuthenticationForLocalhost",
    "PKCS11Provider",
    "ProxyUseFdpass",
    "VerifyHostKeyDNS",
)
_DEFAULT_MIN_RSA_SIZE = 1024
# A default sshd starts to drop logins when ten are under way.
LOGINS_AT_ONCE = 8

_semaphores: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, dict[str, asyncio.Semaphore]]
_semaphores = weakref.WeakKeyDictionary()


async def ssh_shell(target: str, credentials: Credentials, report: Callable[[str], None]) -> Shell:
    (route, needs_openssh), _ = await asyncio.gather(asyncio.to_thread(_plan, target), asyncssh_imported())
    from fleet_deploy.ssh.in_process.connection import RetryWithOpenSsh, asyncssh_shell

    failure = None
    if not needs_openssh:
        try:
            return await asyncssh_shell(route, credentials, _login_semaphore)
        except RetryWithOpenSsh as attempt:
            if not route[-1].program:
                raise attempt.error from None
            failure = attempt

    from fleet_deploy.ssh.openssh.process import openssh_shell

    try:
        async with _login_semaphore(route[0]):
            return await openssh_shell(route, credentials, report, may_ask=not (failure and failure.unanswered))
    except LoginRefused as error:
        # Prefer asyncssh's error, which lists the keys that were tried.
        raise failure.error if failure and isinstance(failure.error, LoginRefused) else error from None


def _login_semaphore(settings: SshSettings) -> asyncio.Semaphore:
    """Limits concurrent logins. Logins that would start one ControlMaster go singly, so only the first prompts."""
    semaphores = _semaphores.setdefault(asyncio.get_running_loop(), {})
    if settings.program and settings.starts_control_master:
        return semaphores.setdefault(settings.get("controlpath"), asyncio.Semaphore(1))
    return semaphores.setdefault(f"{settings.hostname}:{settings.port}", asyncio.Semaphore(LOGINS_AT_ONCE))


def _plan(target: str) -> tuple[list[SshSettings], bool]:
    """Returns the route to the target, and whether the configuration already shows that asyncssh cannot log in."""
    route = ssh_route(target)
    if route[-1].program:
        return route, any(map(_needs_openssh, route))
    if options := [option for settings in route for option in _host_key_options(settings)]:
        raise FleetError(
            f"the ssh configuration sets {options[0]}, which takes the `ssh` program, and this machine has none",
            "install OpenSSH's client",
        )
    return route, False


def _host_key_options(settings: SshSettings) -> list[str]:
    options = [option for option in _HOST_KEY_OPTIONS if settings.is_on(option.lower())]
    size = settings.get("requiredrsasize")
    return [*options, "RequiredRSASize"] if size.isdigit() and int(size) > _DEFAULT_MIN_RSA_SIZE else options


def _needs_openssh(settings: SshSettings) -> bool:
    return (
        bool(_host_key_options(settings))
        or any(settings.is_on(option.lower()) for option in _OTHER_OPENSSH_ONLY_OPTIONS)
        or settings.has_control_master
        or settings.starts_control_master
        # From `ssh -G`, one path with a space cannot be told from two paths of which the second is relative.
        or any(" " in str(file) and not os.path.exists(file) for file in settings.known_hosts)
        # Only `ssh` can expand these tokens.
        or any("%C" in str(file) or "%j" in str(file) for file in settings.identity_files + settings.certificate_files)
        or any(map(_is_security_key, settings.identity_files))
        or (settings.is_on("gssapiauthentication") and _has_kerberos_ticket())
    )


def _is_security_key(file: Path) -> bool:
    """Returns whether a key file is for a FIDO token. The key's type is readable even if the key is encrypted."""
    try:
        lines = file.read_bytes().splitlines()
        return b"@openssh.com" in base64.b64decode(b"".join(lines[1:3]))
    except (OSError, ValueError):
        return False


def _has_kerberos_ticket() -> bool:
    klist = shutil.which("klist")
    return klist is not None and not subprocess.run([klist, "-s"], capture_output=True).returncode
