"""What a tree says about its own build, in pyproject.toml."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import tomli
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from fleet_proto.errors import FleetError
from fleet_proto.schema.agent_pb2 import SourceTree

T = TypeVar("T")
# PEP 517's defaults. A `build.command` gets wheel too, for `setup.py bdist_wheel`, since no back end asks for it.
_SETUPTOOLS, _LEGACY_BACKEND = "setuptools>=40.8.0", "setuptools.build_meta:__legacy__"
_TYPE_NAMES: dict[type, str] = {dict: "a table", list: "a list of strings", str: "a string"}
_MARKS = ("pyproject.toml", "setup.py")


@dataclass(frozen=True)
class BuildSystem:
    requires: tuple[str, ...]
    backend: str
    backend_path: tuple[str, ...]
    # Empty if only the build can tell.
    name: str


def read_build_system(tree: SourceTree, title: str, has_command: bool) -> BuildSystem:
    """`title` names the tree in errors."""
    paths = {os.fsdecode(entry.path) for entry in tree.entries}
    is_python = any(os.path.join(tree.subdirectory, mark) in paths for mark in _MARKS)
    if not (is_python or has_command):
        others = sorted((os.path.dirname(p) for p in paths if os.path.basename(p) in _MARKS), key=len)
        hint = "check `project`, or give a `build.command`"
        if others:
            hint = f"the folder {others[0] or '.'} has one: give that as `project`, or after #subdirectory= in a URL"
        raise FleetError(f"{title} has no pyproject.toml and no setup.py", hint)
    try:
        document = tomli.loads(tree.pyproject.decode("utf-8-sig"))
        system: dict[str, Any] = _value(document, "build-system", {})
        default = [_SETUPTOOLS, *(["wheel"] if has_command else [])] if is_python else []
        return BuildSystem(
            tuple(str(Requirement(text)) for text in _value(system, "requires", default)),
            _value(system, "build-backend", _LEGACY_BACKEND),
            tuple(_value(system, "backend-path", list[str]())),
            canonicalize_name(_value(_value(document, "project", {}), "name", "")),
        )
    except (ValueError, RecursionError) as error:
        reason = str(error).partition("\n")[0]
        raise FleetError(f"the pyproject.toml of {title} cannot be read: {reason}", "mend that file") from None


def _value(table: dict[str, Any], key: str, default: T) -> T:
    """Raises ValueError unless the value has the default's type."""
    value = table.get(key, default)
    if not isinstance(value, type(default)) or (isinstance(value, list) and not all(isinstance(s, str) for s in value)):
        raise ValueError(f"`{key}` is not {_TYPE_NAMES[type(default)]}")
    return value


def name_of(requirement: str) -> str:
    try:
        return canonicalize_name(Requirement(requirement).name)
    except InvalidRequirement:
        raise FleetError(f"the build asks for `{requirement}`, which is no requirement", "mend the project") from None


def overridden(own: Iterable[str], by_spec: Sequence[str]) -> tuple[str, ...]:
    """Adds the spec's `build.requires` to a project's own. Each replaces the project's requirement of its name."""
    replaced = set(map(name_of, by_spec))
    return tuple(sorted({*by_spec, *(text for text in own if name_of(text) not in replaced)}))
