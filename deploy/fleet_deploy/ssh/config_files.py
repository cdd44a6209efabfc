"""The ssh configuration on a machine that has no `ssh` program to read it.

asyncssh's parser decides which lines apply to a host. It drops the options that it has no use for, such as
StrictHostKeyChecking, so it reads a copy in which each option is a numbered SendEnv, and the numbers come back.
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
_LEFT_TO_THE_PARSER = ("host", "match", "hostname", "user", "port", "tag")
_REPEATABLE = ("identityfile", "certificatefile", "sendenv")
_PROXIES = ("proxycommand", "proxyjump")
_DEEPEST_INCLUDE = 16


class _Copies:
    def __init__(self, folder: str) -> None:
        # Each option's name and the rest of its line, by number.
        self.lines: list[tuple[str, str]] = []
        self._folder = folder

    def of(self, file: str, includes: Path, depth: int = 0) -> str:
        """The path of a file's copy. `includes` is the folder in which its relative Includes lie."""
        if depth > _DEEPEST_INCLUDE:
            raise ValueError(f"{file} includes itself")
        copied = []
        for name, rest in re.findall(r"(?m)^[ \t]*(\w+)[ \t=]+(.*)", Path(file).read_text(errors="replace")):
            option = name.lower()
            if option == "include":
                patterns = (str(includes / os.path.expanduser(word)) for word in _words(rest))
                found = (path for pattern in patterns for path in sorted(glob.glob(pattern)) if os.path.isfile(path))
                copied += [f'Include "{self.of(path, includes, depth + 1)}"' for path in found]
            elif option in _LEFT_TO_THE_PARSER:
                copied.append(f"{option} {rest}")
            else:
                copied.append(f"SendEnv {len(self.lines)}")
                self.lines.append((option, rest))
        with tempfile.NamedTemporaryFile("w", dir=self._folder, delete=False) as copy:
            copy.write("\n".join(copied))
        return copy.name


def read_options(chosen: str, user: str, alias: str, port: str) -> Options:
    """As `ssh -G` would give them. `chosen` is a file to read in place of the user's and the system's."""
    own, system = Path.home() / ".ssh", Path("/etc/ssh")
    usual = [file for file in (own / "config", system / "ssh_config") if os.access(file, os.R_OK)]
    files = [(chosen, own)] if chosen else [(str(file), file.parent) for file in usual]
    try:
        with tempfile.TemporaryDirectory() as folder:
            copies = _Copies(folder)
            paths = [copies.of(*file) for file in files]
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
        reason = re.sub(r"^.* line \d+: ", "", str(error))  # The line is one of a copy.
        raise unreadable_configuration(f"{reason} (there is no `ssh` program here, which reads more)") from None
    return _DEFAULTS | options


def _add(options: Options, option: str, rest: str) -> None:
    """The first value of an option counts, and the first of the two kinds of proxy."""
    if option in _PROXIES and any(proxy in options for proxy in _PROXIES):
        return
    values = [rest.strip()] if option.endswith("command") else _words(rest)
    if option in _REPEATABLE:
        options[option] = list(dict.fromkeys([*options.get(option, []), *values]))
    elif values:
        options.setdefault(option, values)


def _words(text: str) -> list[str]:
    return shlex.split(re.sub(r"""("[^"]*"|'[^']*')|(^|\s)#.*""", lambda found: found[1] or "", text))
