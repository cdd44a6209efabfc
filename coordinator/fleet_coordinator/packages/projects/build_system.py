"""What a tree says about its own build, in pyproject.toml."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import tomli
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from fleet_proto.errors import FleetError
from fleet_proto.schema.agent_pb2 import SourceTree

# PEP 517's defaults. A `build.command` gets wheel too, for `setup.py bdist_wheel`, since no back end asks for it.
_SETUPTOOLS, _LEGACY_BACKEND = "setuptools>=40.8.0", "setuptools.build_meta:__legacy__"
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
        system = document.get("build-system", {})
        default = [_SETUPTOOLS, *(["wheel"] if has_command else [])] if is_python else []
        requires = system.get("requires", default)
        if not isinstance(requires, list):
            raise TypeError("build-system.requires is not a list")
        return BuildSystem(
            tuple(str(Requirement(text)) for text in requires),
            str(system.get("build-backend", _LEGACY_BACKEND)),
            tuple(map(str, system.get("backend-path", ()))),
            canonicalize_name(document.get("project", {}).get("name", "")),
        )
    except (ValueError, TypeError, AttributeError) as error:
        reason = str(error).partition("\n")[0]
        raise FleetError(f"the pyproject.toml of {title} cannot be read: {reason}", "mend that file") from None


def name_of(requirement: str) -> str:
    try:
        return canonicalize_name(Requirement(requirement).name)
    except InvalidRequirement:
        raise FleetError(f"the build asks for `{requirement}`, which is no requirement", "mend the project") from None


def overridden(own: Iterable[str], by_spec: Sequence[str]) -> tuple[str, ...]:
    """Adds the spec's `build.requires` to a project's own. Each replaces the project's requirement of its name."""
    replaced = set(map(name_of, by_spec))
    return tuple(sorted({*by_spec, *(text for text in own if name_of(text) not in replaced)}))
