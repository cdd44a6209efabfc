"""Describes a part in the store, whether it came from an archive or from an existing environment."""

from __future__ import annotations

import enum
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

# The names in a part's folder.
FILES, _MANIFEST = "files", "manifest.json"


class Treatment(str, enum.Enum):
    """How a file gets into an environment, if not as a hard link."""

    SYMLINK = "symlink"
    COPY = "copy"
    # The file holds a placeholder for the prefix.
    TEXT = "text"
    BINARY = "binary"
    # The file is a copy, and holds the prefix of its original.
    COPIED_TEXT = "copied text"
    COPIED_BINARY = "copied binary"
    # A copied Python script, which needs the new interpreter.
    SCRIPT = "script"


class Special(NamedTuple):
    treatment: Treatment
    # A link's target, or the prefix that the file holds.
    text: str = ""


@dataclass
class Manifest:
    # Relative to the prefix. If `fits_any_python`, they may begin with site-packages/ or python-scripts/.
    files: list[str] = field(default_factory=list)
    special: dict[str, Special] = field(default_factory=dict)
    fits_any_python: bool = False
    # The modules that should have bytecode in an environment.
    modules: list[str] = field(default_factory=list)
    # For a conda package: its index.json, and its commands as "NAME = MODULE:FUNCTION".
    index: dict[str, Any] = field(default_factory=dict)
    entry_points: list[str] = field(default_factory=list)
    # The path of its post-link script, if that is still to run.
    post_link: str = ""

    def write(self, folder: Path) -> None:
        (folder / _MANIFEST).write_text(json.dumps(vars(self)))

    @classmethod
    def read(cls, folder: Path) -> Manifest:
        manifest = cls(**json.loads((folder / _MANIFEST).read_text()))
        manifest.special = {path: Special(Treatment(kind), text) for path, (kind, text) in manifest.special.items()}
        return manifest


class StoredPart(NamedTuple):
    name: str
    folder: Path
    manifest: Manifest
