"""A shell on a host over SSH. asyncssh makes the logins that it can, and the `ssh` program all others."""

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

# To ignore one of these would be to trust a host key that ssh refuses.
_HOST_KEY_OPTIONS = ("RevokedHostKeys", "KnownHostsCommand", "CheckHostIP")
_OTHER_OPTIONS_OF_SSH = (
    "BindInterface",
    "GSSAPIKeyExchange",
    "HostbasedAuthentication",
    "NoHostAuthenticationForLocalhost",
    "PKCS11Provider",
    "ProxyUseFdpass",
    "VerifyHostKeyDNS",
)
_USUAL_RSA_SIZE = 1024
# A default sshd starts to drop logins when ten are under way.
LOGINS_AT_ONCE = 8

_turns: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, dict[str, asyncio.Semaphore]]
_turns = weakref.WeakKeyDictionary()


async def ssh_shell(target: str, credentials: Credentials, report: Callable[[str], None]) -> Shell:
    (route, takes_ssh), _ = await asyncio.gather(asyncio.to_thread(_plan, target), asyncssh_imported())
    from fleet_deploy.ssh.in_process.connection import SshMayDoBetter, direct_shell

    failure = None
    if not takes_ssh:
        try:
            return await direct_shell(route, credentials, _turn)
        except SshMayDoBetter as attempt:
            if not route[-1].program:
                raise attempt.error from None
            failure = attempt

    from fleet_deploy.ssh.openssh.process import piped_shell

    try:
        async with _turn(route[0]):
            return await piped_shell(route, credentials, report, may_ask=not (failure and failure.unanswered))
    except LoginRefused as error:
        # asyncssh's refusal names the keys that were tried.
        raise failure.error if failure and isinstance(failure.error, LoginRefused) else error from None


def _turn(settings: SshSettings) -> asyncio.Semaphore:
    """Logins that would each start the same master go one by one, so that only the first asks for a code."""
    turns = _turns.setdefault(asyncio.get_running_loop(), {})
    if settings.program and settings.starts_a_master:
        return turns.setdefault(settings.get("controlpath"), asyncio.Semaphore(1))
    return turns.setdefault(f"{settings.hostname}:{settings.port}", asyncio.Semaphore(LOGINS_AT_ONCE))


def _plan(target: str) -> tuple[list[SshSettings], bool]:
    """The route, and whether it is known beforehand to take the `ssh` program."""
    route = ssh_route(target)
    if route[-1].program:
        return route, any(map(_takes_ssh, route))
    if options := [option for settings in route for option in _host_key_options(settings)]:
        raise FleetError(
            f"the ssh configuration sets {options[0]}, which takes the `ssh` program, and this machine has none",
            "install OpenSSH's client",
        )
    return route, False


def _host_key_options(settings: SshSettings) -> list[str]:
    options = [option for option in _HOST_KEY_OPTIONS if settings.is_on(option.lower())]
    size = settings.get("requiredrsasize")
    return [*options, "RequiredRSASize"] if size.isdigit() and int(size) > _USUAL_RSA_SIZE else options


def _takes_ssh(settings: SshSettings) -> bool:
    return (
        bool(_host_key_options(settings))
        or any(settings.is_on(option.lower()) for option in _OTHER_OPTIONS_OF_SSH)
        or settings.has_a_master
        or settings.starts_a_master
        # `ssh -G` prints the same for one such file as for two, of which the second has a relative name.
        or any(" " in str(file) and not os.path.exists(file) for file in settings.known_hosts)
        # Only ssh can work out these tokens.
        or any("%C" in str(file) or "%j" in str(file) for file in settings.identity_files + settings.certificate_files)
        or any(map(_is_security_key, settings.identity_files))
        or (settings.is_on("gssapiauthentication") and _has_kerberos_ticket())
    )


def _is_security_key(file: Path) -> bool:
    """The kind of a key stands in clear near the start of its file, even if the key is locked."""
    try:
        lines = file.read_bytes().splitlines()
        return b"@openssh.com" in base64.b64decode(b"".join(lines[1:3]))
    except (OSError, ValueError):
        return False


def _has_kerberos_ticket() -> bool:
    klist = shutil.which("klist")
    return klist is not None and not subprocess.run([klist, "-s"], capture_output=True).returncode
