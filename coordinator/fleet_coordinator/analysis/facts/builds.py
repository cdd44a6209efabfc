"""The settings in which two builds of one package differ, and mixtures of them."""

import re
import shlex
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from fleet_coordinator.analysis.facts.conda import conda_label, is_conda
from fleet_proto.schema.records_pb2 import Build, Package
from fleet_proto.values import from_table

_TAKES_A_WORD = ("-C", "-D", "-U", "-I", "-L", "-include", "-isystem", "-Xlinker", "-Xclang", "-mllvm", "--param")


@dataclass(frozen=True)
class BuildDifference:
    # A key of `build`, and the name of a variable, a config setting or a required project in it.
    table: str
    name: str
    # Each build's value, or None where it has none.
    first: Any
    second: Any
    # If this is one flag among a variable's: what the flag sets, as "-O" or "-march".
    flag: str = ""

    @property
    def setting(self) -> str:
        return ".".join(filter(None, ["build", self.table, self.name]))

    @property
    def title(self) -> str:
        return f"{self.flag} in {self.setting}" if self.flag else self.setting


def labelled_version(package: Package) -> str:
    """Returns the version, with the commit if the package was built from one and the version does not say so."""
    build, short = package.build, package.build.commit.hash[:7]
    if is_conda(package):
        return conda_label(package)
    if build.is_modified:
        return f"{package.version} (working tree)"
    return f"{package.version} ({short})" if short not in package.version else package.version


def _flags(value: str) -> dict[str, str]:
    """Returns the flags by what each one sets. The last of a kind wins, as it does for a compiler."""
    flags, words = {}, iter(shlex.split(value, posix=False))
    for word in words:
        flag = f"{word} {next(words, '')}" if word in _TAKES_A_WORD else word
        kind = re.match(r"-O|-g(?=\d?$)|-Wl,.*|[^=]*", re.sub(r"^-([fmW])no-", r"-\1", flag))
        flags[kind[0] if kind else flag] = flag
    return flags


def _of_variable(name: str, first: str | None, second: str | None) -> list[BuildDifference]:
    """A variable that only one side sets moves whole, since without it the build's own defaults apply."""
    whole = [BuildDifference("env", name, first, second)]
    if not (name.endswith("FLAGS") and first and second):
        return whole
    try:
        one, other = _flags(first), _flags(second)
    except ValueError:
        return whole
    kinds = (kind for kind in one | other if one.get(kind) != other.get(kind))
    return [BuildDifference("env", name, one.get(kind), other.get(kind), kind) for kind in kinds] or whole


def _required(settings: dict[str, Any]) -> dict[str, str]:
    return {canonicalize_name(Requirement(text).name): text for text in settings.get("requires", ())}


def build_differences(first: Build, second: Build) -> list[BuildDifference]:
    one, other = from_table(first.settings), from_table(second.settings)
    found = []
    for table in ("env", "config_settings"):
        for name in sorted({*one.get(table, ()), *other.get(table, ())}):
            values = one.get(table, {}).get(name), other.get(table, {}).get(name)
            if values[0] != values[1]:
                found += _of_variable(name, *values) if table == "env" else [BuildDifference(table, name, *values)]
    if one.get("command") != other.get("command"):
        found.append(BuildDifference("command", "", one.get("command"), other.get("command")))
    # A requirement that only one build has comes with its source, unless the spec added it.
    for name in sorted({*(first.tools.keys() & second.tools.keys()), *_required(one), *_required(other)}):
        if first.tools.get(name) != second.tools.get(name):
            found.append(BuildDifference("requires", name, first.tools.get(name), second.tools.get(name)))
    return found


def mixed_settings(first: Build, second: Build, titles: Collection[str]) -> dict[str, Any]:
    """Returns the second build's settings, with the first's value in each difference that `titles` names."""
    settings = from_table(second.settings)
    for moved in (each for each in build_differences(first, second) if each.title in titles):
        if moved.table == "command":
            settings["command"] = moved.first
        elif moved.table == "requires":
            required = _required(settings) | {moved.name: moved.first and f"{moved.name}=={moved.first}"}
            settings["requires"] = [text for text in required.values() if text]
        else:
            table, value = settings.setdefault(moved.table, {}), moved.first
            if moved.flag:
                value = " ".join(filter(None, (_flags(table[moved.name]) | {moved.flag: value}).values()))
            settings[moved.table] = {
                key: each for key, each in (table | {moved.name: value}).items() if each is not None
            }
    return {key: value for key, value in settings.items() if value}
