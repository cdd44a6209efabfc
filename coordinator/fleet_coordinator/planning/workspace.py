"""Lays out a cell's own files as its trials will find them."""

import contextlib
import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from fleet_coordinator import models
from fleet_coordinator.spec.settings.resolved import Settings
from fleet_proto.errors import FleetError, as_text

MOST_FILES = 50_000
_SKIPPED = ("__pycache__", ".git")
_MODELS_PACKAGE = "fleet_models"


@dataclass(frozen=True)
class Workspace:
    # From a place in the workspace to the file on this machine.
    files: dict[str, Path]
    # The place of the spec's folder, where trials start.
    folder: str
    # The place of the workload's file or the script; empty for a command.
    entry: str = ""
    function: str = ""

    def add_model_file(self, name: str, path: Path) -> None:
        self.files[f"{_MODELS_PACKAGE}/{name}"] = path


def named_in_words(settings: Settings, spec_folder: Path) -> dict[str, Path]:
    """The files in the spec's folder that a command or its arguments name, unless it starts somewhere else."""
    words = [*settings.wrap, *settings.args, *(settings.command if isinstance(settings.command, list) else ())]
    if isinstance(settings.command, str):
        with contextlib.suppress(ValueError):
            words += [word.strip(";&|<()") for word in shlex.split(settings.command)]
    texts = (word.rpartition("=")[2] for word in words if not settings.cwd)
    inside = (text for text in texts if not text.startswith(("/", "~")) and ".." not in PurePosixPath(text).parts)
    return {text: spec_folder / text for text in inside if os.path.isfile(spec_folder / text)}


def lay_out(settings: Settings, spec_folder: Path, fleet_home: Path) -> Workspace:
    """Relative paths keep their places, even above the spec's folder. An absolute one outside it keeps its name."""
    entry = settings.workload or settings.script
    named = named_in_words(settings, spec_folder) | settings.files | ({entry.text: entry.path} if entry else {})
    relative = {text: _relative(text, path, spec_folder) for text, path in named.items()}
    depth = max((path.parts.count("..") for path in relative.values()), default=0)
    folder = PurePosixPath(*(["up"] * depth + list(spec_folder.parts[1:]))[-depth:] if depth else ())
    places = {text: PurePosixPath(os.path.normpath(folder / path)) for text, path in relative.items()}

    files: dict[str, Path] = {}
    for text, path in named.items():
        for place, file in _walk(places[text], path, (fleet_home.resolve(),)):
            if files.setdefault(str(place), file).resolve() != file.resolve():
                raise FleetError(f"both {files[str(place)]} and {file} would be shipped as {place}", "rename one")
            if as_text(str(place)) != str(place):
                raise FleetError(f"the name of {as_text(str(file))} is not UTF-8", "rename it")
            if len(files) > MOST_FILES:
                raise FleetError(f"`files` holds more than {MOST_FILES:,} files", "name fewer, or pack them into one")
    if not settings.model:
        function = settings.workload.function if settings.workload else ""
        return Workspace(files, str(folder), str(places[entry.text]) if entry else "", function)

    module = Path(models.named(settings.model).file)
    workspace = Workspace(files, str(folder), f"{_MODELS_PACKAGE}/{module.name}", "build")
    for file in sorted(module.parent.glob("*.py")):
        workspace.add_model_file(file.name, file)
    return workspace


def _relative(text: str, path: Path, spec_folder: Path) -> PurePosixPath:
    if not text.startswith(("/", "~/")):
        return PurePosixPath(os.path.normpath(text))
    path = Path(os.path.normpath(path))
    return PurePosixPath(path.relative_to(spec_folder) if path.is_relative_to(spec_folder) else path.name)


def _walk(place: PurePosixPath, path: Path, avoided: tuple[Path, ...]) -> Iterator[tuple[PurePosixPath, Path]]:
    """Follows links, but not into a folder that it is already in, nor into fleet's own state."""
    if path.is_file():
        yield place, path
    elif path.is_dir() and path.resolve() not in avoided:
        try:
            children = sorted(child for child in path.iterdir() if child.name not in _SKIPPED)
        except OSError as error:
            raise FleetError(f"cannot read {path}: {error.strerror}", "check its permissions") from None
        for child in children:
            yield from _walk(place / child.name, child, (*avoided, path.resolve()))
