"""Reads the ssh configuration on a machine that has no `ssh` program to do so.

asyncssh's parser decides which lines apply to a host, but drops the options that it does not use, such as
StrictHostKeyChecking. So it is given a copy in which each option is replaced by `SendEnv NUMBER`. The numbers that
the parser returns identify the original lines that apply.
"""

import getpass
import glob
import os
import re
import shlex
import tempfile
from pathlib import Path

from asyncssh.config import SSHClientConfig

from fleet_deploy.ssh.config import Options
from fleet_deploy.ssh.errors import unreadable_configuration

_DEFAULTS = {
    "identityfile": [f"~/.ssh/id_{kind}" for kind in ("rsa", "ecdsa", "ed25519")],
    "userknownhostsfile": ["~/.ssh/known_hosts", "~/.ssh/known_hosts2"],
    "globalknownhostsfile": ["/etc/ssh/ssh_known_hosts", "/etc/ssh/ssh_known_hosts2"],
}
_COPIED_UNCHANGED = ("host", "match", "hostname", "user", "port", "tag")
_REPEATABLE = ("identityfile", "certificatefile", "sendenv")
_PROXIES = ("proxycommand", "proxyjump")
_MAX_INCLUDE_DEPTH = 16


class _NumberedCopies:
    def __init__(self, folder: str) -> None:
        # The name and the value of each replaced option. An option's number is its index here.
        self.lines: list[tuple[str, str]] = []
        self._folder = folder

    def write(self, file: str, includes: Path, depth: int = 0) -> str:
        """Writes the numbered copy of a file, and returns its path. Relative Includes resolve against `includes`."""
        if depth > _MAX_INCLUDE_DEPTH:
            raise ValueError(f"{file} includes itself")
        copied = []
        for name, rest in re.findall(r"(?m)^[ \t]*(\w+)[ \t=]+(.*)", Path(file).read_text(errors="replace")):
            option = name.lower()
            if option == "include":
                patterns = (str(includes / os.path.expanduser(word)) for word in _words(rest))
                found = (path for pattern in patterns for path in sorted(glob.glob(pattern)) if os.path.isfile(path))
                copied += [f'Include "{self.write(path, includes, depth + 1)}"' for path in found]
            elif option in _COPIED_UNCHANGED:
                copied.append(f"{option} {rest}")
            else:
                copied.append(f"SendEnv {len(self.lines)}")
                self.lines.append((option, rest))
        with tempfile.NamedTemporaryFile("w", dir=self._folder, delete=False) as copy:
            copy.write("\n".join(copied))
        return copy.name


def read_options(config_file: str, user: str, alias: str, port: str) -> Options:
    """Returns the options that `ssh -G` would print. A `config_file` replaces the user's and the system's files."""
    own, system = Path.home() / ".ssh", Path("/etc/ssh")
    usual = [file for file in (own / "config", system / "ssh_config") if os.access(file, os.R_OK)]
    files = [(config_file, own)] if config_file else [(str(file), file.parent) for file in usual]
    try:
        with tempfile.TemporaryDirectory() as folder:
            copies = _NumberedCopies(folder)
            paths = [copies.write(*file) for file in files]
            target = getpass.getuser(), user or (), alias, int(port) if port else ()
            passes = [SSHClientConfig.load(None, paths, False, False, False, *target)]
            if passes[0].has_match_final():
                passes.append(SSHClientConfig.load(None, paths, False, False, True, *target))
        options: Options = {}
        for config in passes:
            for name in ("Hostname", "User", "Port"):
                if value := config.get(name):
                    options.setdefault(name.lower(), [str(value)])
            numbers = config.get("SendEnv", [])
            assert isinstance(numbers, list)
            for number in numbers:
                _add(options, *copies.lines[int(number)])
    except (OSError, ValueError) as error:
        reason = re.sub(r"^.* line \d+: ", "", str(error))  # The line number refers to a temporary copy.
        raise unreadable_configuration(f"{reason} (there is no `ssh` program here, which reads more)") from None
    return _DEFAULTS | options


def _add(options: Options, option: str, rest: str) -> None:
    """Adds an option as ssh does: its first value wins, and so does the first of ProxyCommand and ProxyJump."""
    if option in _PROXIES and any(proxy in options for proxy in _PROXIES):
        return
    values = [rest.strip()] if option.endswith("command") else _words(rest)
    if option in _REPEATABLE:
        options[option] = list(dict.fromkeys([*options.get(option, []), *values]))
    elif values:
        options.setdefault(option, values)


def _words(text: str) -> list[str]:
    return shlex.split(re.sub(r"""("[^"]*"|'[^']*')|(^|\s)#.*""", lambda found: found[1] or "", text))
