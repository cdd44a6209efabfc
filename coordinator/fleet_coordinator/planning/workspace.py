"""A cell's workspace: its code and data files, laid out as its trials will find them."""

import contextlib
import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Self

from fleet_coordinator import models
from fleet_coordinator.context import RunContext
from fleet_coordinator.planning import hub
from fleet_coordinator.spec.settings.resolved import Settings
from fleet_proto.errors import FleetError, as_text
from fleet_proto.schema.agent_pb2 import File, Recipe

_MOST_FILES = 50_000
_SKIPPED = ("__pycache__", ".git")
_MODELS_PACKAGE = "fleet_models"


@dataclass(frozen=True)
class Workspace:
    """All paths are relative to the workspace's root."""

    files: list[File]
    # The spec's folder, where trials start.
    folder: str
    # The workload's file, the script or the suite; empty for a command.
    entry: str

    @classmethod
    def of(cls, recipe: Recipe) -> Self:
        return cls(list(recipe.files), recipe.folder, recipe.program.script or recipe.workload.path)

    def with_files_of(self, other: "Workspace") -> Self:
        """Adds the other workspace's files, at the paths where this one has none."""
        present = {file.path for file in self.files}
        return replace(self, files=[*self.files, *(file for file in other.files if file.path not in present)])


async def store_workspace(context: RunContext, settings: Settings, spec_folder: Path) -> Workspace:
    """Copies a cell's files into the store. Cells that name the same files share one copy, made once in a run."""
    entry = settings.workload or settings.script or settings.suite
    named = _named_in_command(settings, spec_folder) | settings.files | ({entry.text: entry.path} if entry else {})
    if body := settings.load.get("body"):
        named[body] = spec_folder / body
    if settings.suite:
        named |= settings.suite.companions(settings.framework or "")

    async def store() -> Workspace:
        folder, places = _places(named, spec_folder)
        paths = _all_files(named, places, context.home.folder)
        entry_place = str(places[entry.text]) if entry else ""
        if settings.model:
            package = Path(models.__file__).parent
            entry_place = f"{_MODELS_PACKAGE}/{Path(models.named(settings.model).file).relative_to(package)}"
            paths |= {f"{_MODELS_PACKAGE}/{path.relative_to(package)}": path for path in sorted(package.rglob("*.py"))}
        if settings.model and settings.model.startswith(models.HUB_PREFIX):
            async with context.measurement_lock.heavy_work():
                configuration = await hub.configuration(settings.model, spec_folder, context.home)
            paths[f"{_MODELS_PACKAGE}/{models.HUB_CONFIG}"] = configuration
        files = [await context.files.fetch(path.as_uri(), place) for place, path in paths.items()]
        for file in files:
            file.executable = os.access(paths[file.path], os.X_OK)
        return Workspace(files, str(folder), entry_place)

    return await context.shared_tasks.run(("workspace", (entry, settings.model, *named)), store)


def _named_in_command(settings: Settings, spec_folder: Path) -> dict[str, Path]:
    """Returns the files in the spec's folder that the command line names, unless `cwd` runs the command elsewhere."""
    if settings.cwd:
        return {}
    words = [*settings.wrap, *settings.args]
    for command in (settings.command or [], settings.server.get("command", [])):
        with contextlib.suppress(ValueError):
            words += command if isinstance(command, list) else [word.strip(";&|<()") for word in shlex.split(command)]
    texts = (word.rpartition("=")[2] for word in words)
    inside = (text for text in texts if not text.startswith(("/", "~")) and ".." not in PurePosixPath(text).parts)
    return {text: spec_folder / text for text in inside if os.path.isfile(spec_folder / text)}


def _places(named: dict[str, Path], spec_folder: Path) -> tuple[PurePosixPath, dict[str, PurePosixPath]]:
    """Returns where the spec's folder and each named path go. The folder lies deep enough for `../` paths to work."""
    relative = {text: _relative(text, path, spec_folder) for text, path in named.items()}
    depth = max((path.parts.count("..") for path in relative.values()), default=0)
    folder = PurePosixPath(*(["up"] * depth + list(spec_folder.parts[1:]))[-depth:] if depth else ())
    return folder, {text: PurePosixPath(os.path.normpath(folder / path)) for text, path in relative.items()}


def _relative(text: str, path: Path, spec_folder: Path) -> PurePosixPath:
    """An absolute path outside the spec's folder keeps only its last component."""
    if not text.startswith(("/", "~/")):
        return PurePosixPath(os.path.normpath(text))
    path = Path(os.path.normpath(path))
    return PurePosixPath(path.relative_to(spec_folder) if path.is_relative_to(spec_folder) else path.name)


def _all_files(named: dict[str, Path], places: dict[str, PurePosixPath], fleet_home: Path) -> dict[str, Path]:
    """Expands the named folders. Maps each file's place in the workspace to its path on this machine."""
    files: dict[str, Path] = {}
    for text, path in named.items():
        for place, file in _walk(places[text], path, (fleet_home.resolve(),)):
            if files.setdefault(str(place), file).resolve() != file.resolve():
                raise FleetError(f"both {files[str(place)]} and {file} would be shipped as {place}", "rename one")
            if as_text(str(place)) != str(place):
                raise FleetError(f"the name of {as_text(str(file))} is not UTF-8", "rename it")
            if len(files) > _MOST_FILES:
                raise FleetError(f"`files` holds more than {_MOST_FILES:,} files", "name fewer, or pack them into one")
    return files


def _walk(place: PurePosixPath, path: Path, avoided: tuple[Path, ...]) -> Iterator[tuple[PurePosixPath, Path]]:
    """Follows symlinks, but not into the `avoided` folders: FLEET_HOME, and the parents that would make a loop."""
    if path.is_file():
        yield place, path
    elif path.is_dir() and path.resolve() not in avoided:
        try:
            children = sorted(child for child in path.iterdir() if child.name not in _SKIPPED)
        except OSError as error:
            raise FleetError(f"cannot read {path}: {error.strerror}", "check its permissions") from None
        for child in children:
            yield from _walk(place / child.name, child, (*avoided, path.resolve()))
