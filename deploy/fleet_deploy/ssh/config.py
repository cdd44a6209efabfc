"""The user's ssh configuration for one target, as `ssh -G` prints it."""

import getpass
import os
import re
import shutil
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

from fleet_deploy.ssh.background_import import start_importing_asyncssh
from fleet_deploy.ssh.errors import unknown_host, unreadable_configuration
from fleet_proto.errors import FleetError

CONNECT_SECONDS = 20

# A `Match exec` command may wait for the user to sign in somewhere.
_TIMEOUT_SECONDS = 300
_MAX_JUMPS = 8
_TARGET = re.compile(
    r"(?:ssh://)?(?:(?P<user>\S+)@)?(?:\[(?P<v6>[^\]]+)\]|(?P<host>[^\s@/]+?))(?::(?P<port>\d{1,5}))?/?"
)

# Maps each option's lower-case name to its values.
Options = dict[str, list[str]]


@dataclass(frozen=True)
class SshSettings:
    # The target as the user wrote it, such as "ada@box:2222". `alias` is only its host part.
    target: str
    alias: str
    # The path of `ssh`, if this machine has it.
    program: str | None
    # The arguments that make `ssh` use the same configuration file and target.
    arguments: list[str]
    options: Options

    def get(self, option: str, default: str = "") -> str:
        value = self.options.get(option, ["none"])[0]
        return default if value.lower() == "none" else value

    def is_on(self, option: str) -> bool:
        return self.get(option, "no").lower() not in ("no", "false", "off")

    @property
    def hostname(self) -> str:
        return self.get("hostname", self.alias)

    @property
    def port(self) -> int:
        return int(self.get("port", "22"))

    @property
    def user(self) -> str:
        return self.get("user") or getpass.getuser()

    @property
    def connect_seconds(self) -> int:
        parts = re.findall(r"(\d+)([smh]?)", self.get("connecttimeout").lower())
        return sum(int(number) * {"m": 60, "h": 3600}.get(unit, 1) for number, unit in parts) or CONNECT_SECONDS

    @property
    def proxy_command(self) -> str:
        return self._expand_tokens(self.get("proxycommand"))

    @property
    def jumps(self) -> list[str]:
        return [jump for jump in self._expand_tokens(self.get("proxyjump")).split(",") if jump]

    @property
    def has_control_master(self) -> bool:
        return os.path.exists(self.get("controlpath"))

    @property
    def starts_control_master(self) -> bool:
        """Whether `ssh` would start a persistent ControlMaster. "ask" mode does not count: nobody could answer."""
        wanted = all(map(self.is_on, ("controlpath", "controlmaster", "controlpersist")))
        return wanted and "ask" not in self.get("controlmaster")

    @property
    def identity_files(self) -> list[Path]:
        return self._paths("identityfile")

    @property
    def certificate_files(self) -> list[Path]:
        return self._paths("certificatefile")

    @property
    def agent_path(self) -> str | None:
        (chosen, *_) = self.options.get("identityagent", ["SSH_AUTH_SOCK"])
        if re.fullmatch(r"SSH_AUTH_SOCK|\$\w+", chosen):
            return os.environ.get(chosen.lstrip("$"))
        return None if chosen == "none" else str(self._path(chosen))

    @property
    def user_known_hosts(self) -> list[Path]:
        return self._paths("userknownhostsfile")

    @property
    def known_hosts(self) -> list[Path]:
        return [*self.user_known_hosts, *self._paths("globalknownhostsfile")]

    @property
    def command(self) -> str:
        """The ssh command line that reaches the same target, for hints in error messages."""
        chosen = os.environ.get("FLEET_SSH_CONFIG")
        target = f"ssh://{self.target}" if re.search(r"^[^/]*:\d+$", self.target) else self.target
        return f"ssh {f'-F {chosen} ' if chosen else ''}{target}"

    def _paths(self, option: str) -> list[Path]:
        return [self._path(name) for name in self.options.get(option, []) if name != "none"]

    def _path(self, name: str) -> Path:
        name = re.sub(r"\$\{(\w+)\}", lambda found: os.environ.get(found[1], found[0]), self._expand_tokens(name))
        return Path(os.path.expanduser(name))

    def _expand_tokens(self, text: str) -> str:
        """Expands tokens such as %h, which `ssh -G` leaves in commands and in the paths of keys."""
        if "%" not in text:
            return text
        tokens = {
            "%": "%",
            "d": str(Path.home()),
            "h": self.hostname,
            "i": str(os.getuid()),
            "k": self.get("hostkeyalias", self.alias),
            "L": socket.gethostname().partition(".")[0],
            "l": socket.gethostname(),
            "n": self.alias,
            "p": str(self.port),
            "r": self.user,
            "u": getpass.getuser(),
        }
        return re.sub(r"%(.)", lambda found: tokens.get(found[1], found[0]), text)


def ssh_route(target: str, depth: int = 0) -> list[SshSettings]:
    """Returns the settings of each jump host in order, followed by the target's."""
    settings = ssh_settings(target)
    if not settings.jumps:
        return [settings]
    if depth == _MAX_JUMPS:
        raise FleetError(f"the ProxyJump of {target} leads in a circle", "repair the ssh configuration")
    first, *others = settings.jumps
    return [*ssh_route(first, depth + 1), *map(ssh_settings, others), settings]


def ssh_settings(target: str) -> SshSettings:
    user, alias, port = _split(target)
    chosen = os.path.expanduser(os.environ.get("FLEET_SSH_CONFIG", ""))
    flags = {"-F": chosen, "-l": user, "-p": port}
    arguments = [*(word for flag, value in flags.items() if value for word in (flag, value)), "--", alias]
    if program := shutil.which("ssh"):
        options = _printed_options([program, "-G", "-T", *arguments])
    else:
        start_importing_asyncssh().result()
        from fleet_deploy.ssh.config_files import read_options

        options = read_options(chosen, user, alias, port)
    return SshSettings(target, alias, program, arguments, options)


def _split(target: str) -> tuple[str, str, str]:
    """Splits a target into user, host and port. The user and the port may be empty."""
    parts = _TARGET.fullmatch(target)
    if target.count(":") > 1 and not re.search(r"\[|://", target):  # A bare IPv6 address has no port.
        parts = _TARGET.fullmatch(re.sub(r"[^@]*$", r"[\g<0>]", target, count=1))
    # Like ssh, refuse characters that are special to the shell which runs a ProxyCommand.
    if not parts or re.search(r"^-|[@/\[]-|[`'\"$\\;&<>|(){}\x00-\x1f]", target) or int(parts["port"] or 0) > 65535:
        raise FleetError(
            f"{target!r} is not a host that ssh takes", "write it as HOST, USER@HOST or ssh://USER@HOST:PORT"
        )
    return parts["user"] or "", parts["v6"] or parts["host"], parts["port"] or ""


def _printed_options(command: list[str]) -> Options:
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise unreadable_configuration(str(error)) from None
    if done.returncode:
        stderr = done.stderr.decode(errors="replace")
        if name := re.search(r'Could not resolve host(?:name)? "?([^\s":]+)', stderr):  # From CanonicalizeHostname.
            raise unknown_host(name[1])
        raise unreadable_configuration("; ".join(stderr.strip().splitlines()[-3:]) or "`ssh -G` failed")
    options: Options = {}
    for line in os.fsdecode(done.stdout).splitlines():
        option, _, value = line.partition(" ")
        # `ssh -G` prints all known_hosts files on one line without quotes, although a path may have spaces.
        values = re.split(r" (?=[/~])", value) if option.endswith("knownhostsfile") else [value]
        options.setdefault(option.lower(), []).extend(values)
    return options
