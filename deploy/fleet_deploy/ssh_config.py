"""What the user's ssh configuration says of one target. asyncssh parses it; this adds what asyncssh leaves out."""

from __future__ import annotations

import functools
import getpass
import itertools
import os
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asyncssh.config import ConfigParseError, SSHClientConfig

from fleet_proto.errors import FleetError

CONNECT_SECONDS = 20

_TARGET = re.compile(
    r"(?:ssh://)?(?:(?P<user>\S+)@)?(?:\[(?P<v6>[^\]]+)\]|(?P<host>[^\s@/]+?))(?::(?P<port>\d{1,5}))?/?"
)
_DEFAULT_KEYS = ("id_rsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk")
_PROXIES = {"ProxyCommand", "ProxyJump"}


class _Config(SSHClientConfig):
    def _set_proxy(self, option: str, args: list[str]) -> None:
        """ssh heeds whichever of the two comes first, and gives a ProxyCommand to a shell whole."""
        if "ProxyCommand" in self._options or self._options.get("ProxyJump"):
            args.clear()
        else:
            self._set_string(option, args)

    def _match_with_tokens(self, option: str, args: list[str]) -> None:
        """asyncssh runs the command of `Match exec` as it is written."""
        self._set_tokens()
        args[1:] = [
            self._with_tokens(word) if before.lower() in ("exec", "!exec") else word
            for before, word in itertools.pairwise(args)
        ]
        self._match(option, args)

    # ssh takes units in the two times, and asyncssh does not.
    _handlers: dict[str, Any] = SSHClientConfig._handlers | {
        option.lower(): (option, SSHClientConfig._set_string)
        for option in ("StrictHostKeyChecking", "BatchMode", "ConnectTimeout", "ServerAliveInterval")
    }
    _handlers |= {
        "proxycommand": ("ProxyCommand", _set_proxy),
        "proxyjump": ("ProxyJump", _set_proxy),
        "match": ("Match", _match_with_tokens),
    }
    _percent_expand = SSHClientConfig._percent_expand | {"UserKnownHostsFile"}

    def _set_tokens(self) -> None:
        super()._set_tokens()
        self._tokens["k"] = str(self._options.get("HostKeyAlias") or self._orig_host)

    def _with_tokens(self, text: str) -> str:
        """Any ${...} is left to the shell."""
        return re.sub(r"%(.)", lambda found: self._tokens.get(found[1], found[0]), text)

    def _expand_options(self, options: set[str]) -> None:
        super()._expand_options(options - _PROXIES)
        for option in options & _PROXIES:
            if isinstance(value := self._options[option], str):
                self._options[option] = self._with_tokens(value)

    def parse(self, path: Path) -> None:
        """asyncssh gets only the blocks that can apply, without the comments that it would take for values.

        So a line that it cannot read harms no other host, and hundreds of hosts do not each parse all the others.
        """
        blocks = [lines for names, lines in _blocks(path) if names is None or self._orig_host in names]
        with tempfile.NamedTemporaryFile("w", errors="surrogateescape") as copy:
            copy.write("".join(blocks))
            copy.flush()
            try:
                super().parse(Path(copy.name))
            except ConfigParseError as error:
                raise ConfigParseError(
                    re.sub(rf"{re.escape(copy.name)} line \d+", lambda _: str(path), str(error))
                ) from None


@functools.cache
def _blocks(path: Path) -> list[tuple[set[str] | None, str]]:
    """Each block, with the only names that it can apply to, or None if that takes matching."""
    blocks: list[tuple[set[str] | None, str]] = [(None, "")]
    for line in path.read_text(errors="surrogateescape").splitlines():
        if not re.match(r"(?i)\s*(proxycommand|remotecommand)", line):
            line = re.sub(r"""("[^"]*"|'[^']*')|(^|\s)#.*""", lambda found: found[1] or "", line)
        if header := re.match(r"(?i)\s*(host|match)[\s=]+(.*)", line):
            literal = header[1].lower() == "host" and not re.search(r"""[*?!"',]""", header[2])
            blocks.append((set(header[2].split()) if literal else None, ""))
        blocks[-1] = blocks[-1][0], f"{blocks[-1][1]}{line}\n"
    return blocks


@dataclass(frozen=True)
class SshSettings:
    # As the user wrote it.
    target: str
    alias: str
    config: SSHClientConfig

    def get(self, option: str, default: Any = None) -> Any:
        value = self.config.get(option)
        return default if value is None else value

    @property
    def hostname(self) -> str:
        return str(self.get("Hostname", self.alias))

    @property
    def port(self) -> int:
        return int(self.get("Port", 22))

    @property
    def user(self) -> str:
        return str(self.get("User", getpass.getuser()))

    @property
    def connect_seconds(self) -> int:
        parts = re.findall(r"(\d+)([smh]?)", str(self.get("ConnectTimeout", "")).lower())
        return sum(int(number) * {"m": 60, "h": 3600}.get(unit, 1) for number, unit in parts) or CONNECT_SECONDS

    @property
    def may_ask(self) -> bool:
        return str(self.get("BatchMode", "no")).lower() not in ("yes", "true")

    @property
    def identity_files(self) -> list[Path]:
        """ssh passes over files that are not there, where asyncssh would fail."""
        names = self.get("IdentityFile", [f"~/.ssh/{name}" for name in _DEFAULT_KEYS])
        return [path for path in (Path(name).expanduser() for name in names) if os.access(path, os.R_OK)]

    @property
    def certificate_files(self) -> list[Path]:
        return [
            path for path in (Path(name).expanduser() for name in self.get("CertificateFile", [])) if path.is_file()
        ]

    @property
    def agent_path(self) -> str | None:
        chosen = self.config.get("IdentityAgent", "SSH_AUTH_SOCK")
        if not isinstance(chosen, str):
            return None
        return os.environ.get(chosen.lstrip("$")) if chosen == "SSH_AUTH_SOCK" or chosen.startswith("$") else chosen

    @property
    def user_known_hosts(self) -> list[Path]:
        names = self.get("UserKnownHostsFile", ["~/.ssh/known_hosts", "~/.ssh/known_hosts2"])
        return [Path(name).expanduser() for name in names]

    @property
    def known_hosts(self) -> list[Path]:
        return [*self.user_known_hosts, *map(Path, self.get("GlobalKnownHostsFile", ["/etc/ssh/ssh_known_hosts"]))]

    @property
    def command(self) -> str:
        """The ssh command line that reaches the same place."""
        chosen = os.environ.get("FLEET_SSH_CONFIG")
        target = f"ssh://{self.target}" if re.search(r"^[^/]*:\d+$", self.target) else self.target
        return f"ssh {f'-F {chosen} ' if chosen else ''}{target}"


def ssh_settings(target: str) -> SshSettings:
    parts = _TARGET.fullmatch(target)
    if target.count(":") > 1 and not re.search(r"\[|://", target):  # A bare IPv6 address has no port.
        parts = _TARGET.fullmatch(re.sub(r"[^@]*$", r"[\g<0>]", target, count=1))
    # Like ssh, refuse what a ProxyCommand's shell could take for more than a name.
    if not parts or re.search(r"^-|@-|[`'\"$\\;&<>|(){}\x00-\x1f]", target) or int(parts["port"] or 0) > 65535:
        raise FleetError(
            f"{target!r} is not a host that ssh takes", "write it as HOST, USER@HOST or ssh://USER@HOST:PORT"
        )
    alias = parts["v6"] or parts["host"]
    files = _config_files()
    user, port = parts["user"] or (), int(parts["port"]) if parts["port"] else ()
    try:
        config = _Config.load(None, files, False, False, False, getpass.getuser(), user, alias, port)
        if config.has_match_final():
            config = _Config.load(None, files, False, False, True, getpass.getuser(), user, alias, port)
    except (OSError, ValueError) as error:
        raise FleetError(
            f"cannot read the ssh configuration: {error}", "repair it, or name another in FLEET_SSH_CONFIG"
        ) from None
    assert isinstance(config, SSHClientConfig)
    return SshSettings(target, alias, config)


def _config_files() -> list[Path]:
    chosen = os.environ.get("FLEET_SSH_CONFIG")
    if chosen:
        return [Path(chosen).expanduser()]
    # Not /etc/ssh/ssh_config: distributions list algorithms there that asyncssh refuses.
    return [path for path in [Path.home() / ".ssh" / "config"] if os.access(path, os.R_OK)]
