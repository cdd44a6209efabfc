"""Stand-ins for the host names, user names and home folders that a run knows of."""

import contextlib
import getpass
import re
import socket
from collections.abc import Sequence
from pathlib import Path

from fleet_proto.records_pb2 import SavedHost, StoredRun
from fleet_proto.walk import change_texts

HOME, USER = "/home/user", "user"
_USUAL_HOME = r"/(?:home\d*|Users)/[^/\s\"':;,()<>]+"
# The names of things that only happen to be spelled like a host or a user, and on which rules or a rerun depend.
_KEPT = re.compile(
    r"(Component|Op|Series|Metric|Window|Pair|Experiment|Binding|Gpu|ValueDigest|Remedy)\.(?!caller|provider|preview)\w+"
    r"|\w+\.(arch|abi|libc|system|cpuinfo|distribution|symbol|function|kind|package|version|series|status|level|key|threads)"
    r"|(Package|PythonFunction|InheritedPackage)\.name|\w+\.(sha256|id|cell|cells|job|trial)"
)
_HOST_FIELDS = ("Run.hosts", "Plan.host", "Cell.host", "Host.name")
# These are words of programs too, and say nothing of anybody.
_COMMON = frozenset({"root", "user", "admin", "test", "runner", "ubuntu", "host", "node", "python", "data", "build"})


class Aliases:
    def __init__(self, runs: Sequence[StoredRun], saved: dict[str, SavedHost]) -> None:
        self._hosts: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._homes = {str(Path.home())}
        for name in dict.fromkeys(name for stored in runs for name in stored.run.hosts):
            self._hosts[name] = name if name == "local" else f"host-{len(self._hosts) + 1}"
            machines = (host.welcome.facts.hostname for stored in runs for host in stored.hosts if host.name == name)
            for address in (name, saved[name].ssh if name in saved else "", *machines):
                self._learn_address(address, self._hosts[name].replace("local", "this-machine"))
        self._learn_address(socket.gethostname(), "this-machine")
        with contextlib.suppress(KeyError, OSError):
            self._names.setdefault(getpass.getuser(), USER)
        for variables in (each.event.process.variables for stored in runs for each in stored.events):
            self._homes.add(variables.get("HOME", ""))
            self._names.update({variables[name]: USER for name in ("USER", "LOGNAME") if variables.get(name)})
        self._homes = {home.rstrip("/") for home in self._homes} - {""}
        self._names |= {Path(home).name: USER for home in self._homes if re.fullmatch(_USUAL_HOME, home)}
        self._in_records = self._pattern([name for name in self._names if len(name) > 1])
        self._in_files = self._pattern([name for name in self._names if len(name) > 3 and name not in _COMMON])

    def _learn_address(self, address: str, alias: str) -> None:
        user, _, host = address.removeprefix("ssh://").rpartition("@")
        host = re.sub(r":\d+$", "", host)
        short = host if re.fullmatch(r"[\d.]+", host) else host.partition(".")[0]
        for name in (name for name in (address, host, short) if name not in ("", "local", "localhost")):
            self._names.setdefault(name, alias)
        self._names.update({user: USER} if user else {})

    def _pattern(self, names: list[str]) -> re.Pattern[str]:
        def any_of(texts: Sequence[str]) -> str:
            return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"

        homes = f"(?:{any_of(list(self._homes))})(?![\\w.-])|{_USUAL_HOME}"
        return re.compile(rf"(?P<home>{homes})|(?<![^\W_])(?:{any_of(names)})(?![^\W_])(?!_\d)")

    def _replaced(self, pattern: re.Pattern[str], text: str) -> str:
        return pattern.sub(lambda found: HOME if found["home"] else self._names[found.group()], text)

    def in_file(self, text: str) -> str:
        """Code must go on working, so only names that could be no word of it are replaced."""
        return self._replaced(self._in_files, text)

    def apply(self, stored: StoredRun) -> None:
        def change(text: str, field: str) -> str:
            if field in _HOST_FIELDS or (field == "Log.fields" and text in self._hosts):
                return self._hosts.get(text, text)
            if field.partition(".")[0] in ("File", "Workload", "Program", "Recipe", "Setup", "Swap", "Value"):
                return self.in_file(text)
            return text if _KEPT.fullmatch(field) else self._replaced(self._in_records, text)

        change_texts(stored, change)
