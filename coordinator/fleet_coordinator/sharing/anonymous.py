"""`fleet export --anonymous`: replaces host names, user names, home folders and machines' ids in a run."""

import contextlib
import getpass
import hashlib
import io
import json
import os
import re
import socket
import tokenize
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import tomli_w

from fleet_coordinator.evidence.runs import ANONYMOUS_MACHINE
from fleet_coordinator.evidence.suites import benchmark_id, is_whole_suite
from fleet_coordinator.privacy.message_fields import change_texts, messages_in, texts_in
from fleet_coordinator.sharing.addresses import hide_printed_addresses
from fleet_coordinator.sharing.quoting import stored_spec
from fleet_coordinator.spec.overrides import Override, parse_override
from fleet_coordinator.spec.settings.keys import ARCHITECTURES, canonical_arch
from fleet_coordinator.spec.stored import as_written
from fleet_deploy.ssh.config import ssh_settings
from fleet_proto.errors import FleetError
from fleet_proto.schema.evidence_pb2 import Gpu, HostFacts, ProcessMap, TrialResult
from fleet_proto.schema.records_pb2 import SavedHost, StoredRun
from fleet_proto.values import from_table, to_table

# An agent's folder is named NAME-DIGEST, where the digest is of the machine's name and its machine id.
_AGENTS_FOLDER = re.compile(r"(?:agent|fleet[\w-]*)/[\w-]+-([0-9a-f]{8})\b")
_HEX_DIGITS = re.compile(r"[0-9a-fA-F]{8}(?:-?[0-9a-fA-F]{4,})*")

HOME, USER = "/home/user", "user"
_USUAL_HOME = r"/(?:home\d*|Users)/[^/\s\"':;,()<>]+"
# Fields that are never changed: a host's name in them is a coincidence, and analysis or a rerun depends on them.
_KEPT_FIELDS = re.compile(
    r"(Component|Op|Series|Metric|Window|Pair|Experiment|Binding|Gpu|ValueDigest|Remedy)\.(?!caller|provider|preview)\w+"
    r"|\w+\.(arch|abi|libc|system|cpuinfo|distribution|symbol|function|kind|package|version|series|status|level|key|threads)"
    r"|(Package|PythonFunction|InheritedPackage)\.name|\w+\.(sha256|id|cell|cells|group|job|trial)"
)
_HOST_FIELDS = ("Run.hosts", "Plan.host", "Cell.host", "Host.name", "HostGroup.name", "HostGroup.members")
_MEMBER_FIELDS = ("Membership.group_name", "Membership.member", "Candidate.group_name", "Candidate.member")
_CLIENT_FIELDS = ("Load.host", "Run.load_host")
# A benchmark's name comes from the code, and so changes as files do.
_BENCHMARK_FIELDS = ("Cell.benchmark", "TrialResult.benchmark", "Entry.name")
# Names so common that they identify nobody, and that programs also use as ordinary words.
_COMMON = frozenset(
    {"root", "user", "admin", "test", "runner", "ubuntu", "host", "node", "python", "data", "build", "cpu", "gpu"}
    | {"cuda", "x86", "arm", "arm64", "amd64", "linux", "default", *ARCHITECTURES}
)
_MAX_SOURCE_BYTES = 1 << 20


def _texts_with_ids(stored: StoredRun) -> Iterator[str]:
    yield from (host.welcome.folder.rpartition("-")[2] for host in stored.hosts)
    yield from (each.log.fields.get("boot", "") for each in stored.logs)
    yield from _AGENTS_FOLDER.findall("\n".join(texts_in(stored)))
    for each in messages_in(stored):
        if isinstance(each, HostFacts):
            yield from (each.boot_id, *(value for key, value in each.cpuinfo.items() if "serial" in key.lower()))
        elif isinstance(each, TrialResult):
            yield each.boot_id
        elif isinstance(each, Gpu):
            yield each.uuid
        elif isinstance(each, ProcessMap):
            visible = (value for name, value in each.variables.items() if name.endswith("_VISIBLE_DEVICES"))
            yield from (each.salt_id, *each.gpus, *visible)


class Identifiers:
    """Maps each id to a random one of the same form. Equal ids stay equal, since some warnings compare them."""

    def __init__(self, runs: Sequence[StoredRun]) -> None:
        self._salt = os.urandom(16).hex()
        texts = [text for stored in runs for text in _texts_with_ids(stored)]
        with contextlib.suppress(OSError):
            texts.append(Path("/etc/machine-id").read_text())
        ids = sorted({found for text in set(texts) for found in _HEX_DIGITS.findall(text)}, key=len, reverse=True)
        # Replace secrets' placeholders too, since a shared one would show that two archives come from one store.
        in_placeholder = r"(?<=<secret:)[0-9a-f]{12}(?=>)"
        self._pattern = re.compile(rf"{in_placeholder}|(?<![0-9a-fA-F.])(?:{'|'.join(ids) or '(?!)'})(?![0-9a-fA-F])")

    def _replacement(self, found: re.Match[str]) -> str:
        # Replace each part separately: CUDA accepts a prefix of a UUID, which must still match the whole UUID.
        parts = found[0].split("-")
        return "-".join(hashlib.shake_128((self._salt + part).encode()).hexdigest(len(part))[::2] for part in parts)

    def replaced(self, text: str) -> str:
        return self._pattern.sub(self._replacement, text)


def _any_of(texts: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"


def _as_word(names: Iterable[str]) -> str:
    return rf"(?<![^\W_])(?:{_any_of(names)})(?![^\W_])(?!_\d)"


def _with_hosts(table: dict[str, Any], rename: Callable[[str], str]) -> dict[str, Any]:
    """Returns a copy of a spec, or of one of its layers, with every host's name passed through `rename`."""

    def changed(key: str, value: Any) -> Any:
        if key == "pool" and isinstance(value, dict):
            return {rename(name): count for name, count in value.items()}
        if key == "groups" and isinstance(value, dict):
            return {rename(name): changed("hosts", members) for name, members in value.items()}
        if key == "load" and isinstance(value, dict) and "host" in value:
            return value | {"host": changed("hosts", value["host"])}
        if key == "matrix" and isinstance(value, dict):
            return _with_hosts(value, rename)
        if key == "load" and isinstance(value, list):
            return [changed(key, point) for point in value]
        if key in ("hosts", "pool", "only", "load.host"):
            return [rename(str(name)) for name in value] if isinstance(value, list) else rename(str(value))
        if key in ("host", "arch", "variants") and isinstance(value, dict):
            layers = ((name, layer) for name, layer in value.items() if isinstance(layer, dict))
            return {rename(name) if key == "host" else name: _with_hosts(layer, rename) for name, layer in layers}
        return value

    return {key: changed(key, value) for key, value in table.items()}


def _load_overrides(stored: StoredRun) -> Iterator[tuple[int, Override]]:
    for index, text in enumerate(stored.run.overrides):
        with contextlib.suppress(FleetError):
            if (override := parse_override(text)).key[0] == "load":
                yield index, override


def _load_hosts(stored: StoredRun) -> Iterator[str]:
    """Yields the hosts that sent a load, or were to. A cell that was never locked has only its settings."""
    tables = [from_table(cell.settings) for plan in stored.plans for cell in plan.cells]
    for table in (*tables, *(override.table for _, override in _load_overrides(stored))):
        if isinstance(load := table.get("load"), dict) and not str(load.get("host", "tag:")).startswith("tag:"):
            yield str(load["host"])


def _inline(value: Any) -> str:
    """Writes a table of texts and numbers as TOML."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {_inline(each)}" for key, each in value.items()) + "}"
    return json.dumps(value)


def _software_words(runs: Sequence[StoredRun], files: Path) -> Iterator[str]:
    """Yields the names of the runs' packages and libraries, and the identifiers in their shipped Python code."""
    cells = [cell for stored in runs for plan in stored.plans for cell in plan.cells]
    for package in (package for cell in cells for package in cell.lock.packages):
        yield from (package.name, package.wheel.path)
    for library in (library for stored in runs for each in stored.events for library in each.event.process.libraries):
        yield library.path.rpartition("site-packages/" if "site-packages/" in library.path else "/")[2]
    sources = (file for cell in cells for file in cell.recipe.files if file.path.endswith(".py"))
    for sha256 in {file.sha256 for file in sources if file.size < _MAX_SOURCE_BYTES}:
        with contextlib.suppress(OSError, SyntaxError, ValueError, tokenize.TokenError):
            tokens = tokenize.tokenize(io.BytesIO((files / sha256).read_bytes()).readline)
            yield from (token.string for token in tokens if token.type == tokenize.NAME)


class Aliases:
    def __init__(self, runs: Sequence[StoredRun], saved: dict[str, SavedHost], files: Path) -> None:
        self._hosts: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._homes = {str(Path.home())}
        self._identifiers = Identifiers(runs)
        self._learn_hosts(runs, saved)
        self._learn_address(socket.gethostname(), ANONYMOUS_MACHINE)
        with contextlib.suppress(KeyError, OSError):
            self._names.setdefault(getpass.getuser(), USER)
        for variables in (each.event.process.variables for stored in runs for each in stored.events):
            self._homes.add(variables.get("HOME", ""))
            self._names.update({variables[name]: USER for name in ("USER", "LOGNAME") if variables.get(name)})
        self._homes = {home.rstrip("/") for home in self._homes} - {""}
        self._names |= {Path(home).name: USER for home in self._homes if re.fullmatch(_USUAL_HOME, home)}
        software = "\n".join(set(_software_words(runs, files)))
        words = {name for name in self._names if name in _COMMON or re.search(_as_word([name]), software)}
        # Names that the software uses too. These are replaced only in fields that certainly hold a host or a user.
        self.ambiguous_names = sorted(name for name in words - _COMMON if len(name) > 1)
        self._everywhere = self._pattern(self._names)
        self._in_records = self._pattern(name for name in self._names.keys() - words if len(name) > 1)
        self._in_files = self._pattern(name for name in self._names.keys() - words if len(name) > 3)
        self._cell_ids = dict(self._renamed_benchmarks(runs))

    def _renamed_benchmarks(self, runs: Sequence[StoredRun]) -> Iterator[tuple[str, str]]:
        """Yields the old and the new id of each cell whose benchmark gets another name, from which the id derives."""
        cells = [cell for stored in runs for plan in stored.plans for cell in plan.cells]
        suites = [cell for cell in cells if is_whole_suite(cell)]
        for name in {cell.benchmark for cell in cells}:
            if (alias := self.in_file(name)) != name:
                yield from ((benchmark_id(suite, name), benchmark_id(suite, alias)) for suite in suites)

    def _learn_hosts(self, runs: Sequence[StoredRun], saved: dict[str, SavedHost]) -> None:
        """Gives an alias to each host that ran, and to each that the spec names but that --host left out."""
        used, named = [name for stored in runs for name in stored.run.hosts], []
        used += [plan.membership.member for stored in runs for plan in stored.plans if plan.membership.member]
        groups = {group.name for stored in runs for group in stored.run.host_groups if group.members}
        used += [name for stored in runs for name in _load_hosts(stored)]
        used += [member for stored in runs for group in stored.run.host_groups for member in group.members]

        def note(name: str) -> str:
            named.append(name)
            return name

        for stored in runs:
            _with_hosts(stored_spec(stored.run), note)
        named = [name for name in named if not name.startswith("tag:") and canonical_arch(name) not in ARCHITECTURES]
        for name in dict.fromkeys([*used, *named]):
            self._hosts[name] = name if name == "local" else f"host-{len(self._hosts) + 1}"
            own = (host for stored in runs for host in stored.hosts if name in (host.name, host.name.partition("/")[2]))
            machines = (host.welcome.facts.hostname for host in own if name not in groups)
            addresses = [name, saved[name].ssh if name in saved else "", *machines]
            addresses += [saved[name].facts.hostname] if name in saved else []
            # The error of a failed login quotes the user, host and jump hosts from the ssh configuration.
            if name in used and name != "local" and not runs[0].run.is_imported:
                with contextlib.suppress(FleetError):
                    ssh = ssh_settings(addresses[1] or name)
                    addresses += [f"{ssh.user}@{ssh.hostname}", *ssh.jumps]
            for address in addresses:
                self._learn_address(address, self._hosts[name].replace("local", ANONYMOUS_MACHINE))

    def _learn_address(self, address: str, alias: str) -> None:
        user, _, host = address.removeprefix("ssh://").rpartition("@")
        host = re.sub(r":\d+$", "", host)
        short = host if re.fullmatch(r"[\d.]+", host) else host.partition(".")[0]
        # The agent's folder is named with the first 24 characters of the host's name.
        for name in (address, host, short, short[:24]):
            if name not in ("", "local", "localhost", "127.0.0.1", "none"):
                self._names.setdefault(name, alias)
        self._names.update({user: USER} if user else {})

    def _pattern(self, names: Iterable[str]) -> re.Pattern[str]:
        homes = f"(?:{_any_of(self._homes)})(?![\\w.-])|{_USUAL_HOME}"
        # In the name of an agent's folder, even a short or ambiguous name is certainly the machine's.
        folder = rf"(?:(?<=agent/)|(?<=\d/))(?:{_any_of(self._names)})(?=-[0-9a-f]{{8}}\b)"
        return re.compile(rf"(?P<home>{homes})|{folder}|{_as_word(names)}")

    def _replaced(self, pattern: re.Pattern[str], text: str) -> str:
        return pattern.sub(lambda found: HOME if found["home"] else self._names[found.group()], text)

    def in_file(self, text: str) -> str:
        """Returns a file's text with aliases. Short and ambiguous names stay, so that code still works."""
        return self._identifiers.replaced(self._replaced(self._in_files, text))

    def apply(self, stored: StoredRun) -> None:
        def change(text: str, field: str) -> str:
            if text in self._cell_ids:
                return self._cell_ids[text]
            if field in _BENCHMARK_FIELDS:
                return self._replaced(self._in_files, text)
            if field in (*_HOST_FIELDS, *_MEMBER_FIELDS, *_CLIENT_FIELDS) or (
                field == "Log.fields" and text in self._hosts
            ):
                return self._hosts.get(text) or "/".join(self._hosts.get(part, part) for part in text.split("/", 1))
            if field == "HostFacts.hostname":
                return self._replaced(self._everywhere, text)
            if field.partition(".")[0] in ("File", "Workload", "Program", "Recipe", "Setup", "Swap", "Value"):
                return self._replaced(self._in_files, text)
            return text if _KEPT_FIELDS.fullmatch(field) else self._replaced(self._in_records, text)

        # The spec's commit would identify its repository, and no rerun needs it.
        stored.run.ClearField("commit")
        stored.run.ClearField("is_modified")
        self._in_loads(stored)
        change_texts(stored, change)
        hide_printed_addresses(stored)
        change_texts(stored, lambda text, _field: self._identifiers.replaced(text))
        for variables in (each.event.process.variables for each in stored.events):
            for name in {"USER", "LOGNAME", "HOSTNAME"} & set(variables):
                variables[name] = self._names.get(variables[name], variables[name])
        with contextlib.suppress(FleetError):
            self._in_spec(stored)

    def _in_loads(self, stored: StoredRun) -> None:
        """Renames `load.host` wherever a setting is stored, however short or ambiguous the name."""

        def rename(name: str) -> str:
            return self._hosts.get(name, name)

        for table in (each for plan in stored.plans for cell in plan.cells for each in (cell.settings, cell.matrix)):
            if (renamed := _with_hosts(from_table(table), rename)) != from_table(table):
                table.CopyFrom(to_table(renamed))
        for index, override in _load_overrides(stored):
            if (renamed := _with_hosts(override.table, rename)) != override.table:
                stored.run.overrides[index] = f"load={_inline(renamed['load'])}"

    def _in_spec(self, stored: StoredRun) -> None:
        """Renames the hosts that the stored spec still names. Other specs are not rewritten, which keeps comments."""
        spec = stored_spec(stored.run)
        if (renamed := _with_hosts(spec, lambda name: self._hosts.get(name, name))) != spec:
            stored.run.spec_text = tomli_w.dumps(as_written(renamed))
            stored.run.overrides[:] = [text for text in stored.run.overrides if parse_override(text).is_setting]
