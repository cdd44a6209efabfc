"""Puts an environment's swaps into its venv, where the dynamic loader finds them before the originals."""

from __future__ import annotations

import json
import os
import shutil
from pathlib import Path

from fleet_agent.environments.sites import site_packages
from fleet_agent.environments.swaps.targets import ReachableLibraries, Targets
from fleet_agent.host import file_cache
from fleet_agent.host.folders import Folders, plain_name
from fleet_proto.errors import FleetError
from fleet_proto.library_names import is_hashed, stem
from fleet_proto.schema.agent_pb2 import Environment, File, Swap

_FOLDER = "fleet-swaps"


def search_folder(venv: Path) -> Path:
    return venv / _FOLDER / "lib"


def is_part_of(swap: Swap, companion: File) -> bool:
    """Tells whether a companion is a part that must match the swap's version, as libcublasLt must match libcublas."""
    return stem(companion.path).startswith(stem(swap.library.path).partition("_")[0])


def install(folders: Folders, environment: Environment, venv: Path) -> None:
    if ":" in str(venv) or ";" in str(venv):
        raise FleetError(
            f"the loader cannot be given libraries in {folders.shared}, whose path has a colon or a semicolon",
            "move it, with FLEET_HOME or `fleet deploy HOST --folder PATH`",
        )
    reachable = ReachableLibraries(venv, environment.python.package_folders)
    targets = {swap.pattern: reachable.targets(swap.pattern) for swap in environment.swaps if swap.pattern}
    named = _replacements(environment, targets)
    companions = _companions(environment, named)
    parts = {file.path: file for swap in environment.swaps for file in swap.companions if is_part_of(swap, file)}
    preloads = [swap.library for swap in environment.swaps if not swap.pattern]

    def link(file: File, path: Path) -> None:
        _link(_private_copy(folders, venv, file), path)

    (venv / _FOLDER).mkdir()
    for path in reachable.bundled:
        replacement = named.get(path.name) or parts.get(path.name)
        if replacement:
            link(replacement, path)
    # A bundled library was replaced in place above. It stays off the search path, so that it is loaded from there.
    bundled = {name for found in targets.values() for name in found.bundled}
    needed = {file.path for swap in environment.swaps for file in swap.companions}
    for name, file in {**companions, **named}.items():
        if name not in bundled or name in needed:
            link(file, search_folder(venv) / name)
    for file in preloads:
        _private_copy(folders, venv, file)
        if _has_space(venv):
            link(file, search_folder(venv) / _preload_name(venv, file))
    inherited = [name for found in targets.values() for name in found.inherited]
    _load_at_start(venv, site_packages(venv, environment.python), inherited)
    (venv / _FOLDER / "targets.json").write_text(json.dumps({key: vars(found) for key, found in targets.items()}))


def installed_targets(venv: Path) -> dict[str, Targets]:
    found = json.loads((venv / _FOLDER / "targets.json").read_text())
    return {pattern: Targets(**names) for pattern, names in found.items()}


def loader_paths(environment: Environment, venv: Path) -> dict[str, list[str]]:
    """Returns the entries to put at the front of LD_PRELOAD and LD_LIBRARY_PATH."""
    return {
        "LD_PRELOAD": [_preload_name(venv, swap.library) for swap in environment.swaps if not swap.pattern],
        "LD_LIBRARY_PATH": [str(search_folder(venv))] if environment.swaps and search_folder(venv).exists() else [],
    }


def _has_space(venv: Path) -> bool:
    """LD_PRELOAD is split at spaces, so a venv with one in its path preloads by bare names and LD_LIBRARY_PATH."""
    return " " in str(venv)


def _preload_name(venv: Path, file: File) -> str:
    """Returns a file's entry in LD_PRELOAD. A bare name gets a suffix, so that no other library can have that name."""
    copy = place_of(venv, file)
    return f"{copy.name}.{int(file.sha256[:8], 16)}" if _has_space(venv) else str(copy)


def _replacements(environment: Environment, targets: dict[str, Targets]) -> dict[str, File]:
    """Maps each library name that a pattern matches to the file that replaces it."""
    swaps: dict[str, Swap] = {}
    for swap in environment.swaps:
        for name in sorted(targets[swap.pattern].names) if swap.pattern else ():
            other = swaps.setdefault(name, swap)
            if other.library.sha256 != swap.library.sha256:
                raise FleetError(
                    f"both `{other.pattern}` and `{swap.pattern}` in `replace_libraries` match {name}",
                    "keep one. A later layer overrides an entry only under the same pattern",
                )
    return {name: swap.library for name, swap in swaps.items()}


def _companions(environment: Environment, named: dict[str, File]) -> dict[str, File]:
    found: dict[str, tuple[Swap, File]] = {}
    for swap in environment.swaps:
        for file in swap.companions:
            other, first = found.setdefault(plain_name(file.path), (swap, file))
            if first.sha256 != file.sha256 and file.path not in named and not is_hashed(file.path):
                raise FleetError(
                    f"{other.source} and {swap.source} each bring another {file.path}",
                    f"choose one, with an entry for {file.path} in `replace_libraries`",
                )
    return {name: file for name, (_, file) in found.items()}


def place_of(venv: Path, file: File) -> Path:
    return venv / _FOLDER / plain_name(file.sha256[:16]) / plain_name(file.path)


def _private_copy(folders: Folders, venv: Path, file: File) -> Path:
    """Copies a file out of the cache into the venv. Equal files share one inode, so the loader maps them once."""
    path = place_of(venv, file)
    if not path.parent.exists():
        path.parent.mkdir()
        shutil.copyfile(file_cache.cached(folders, file.sha256), path)
        path.chmod(0o555)
    elif not path.exists():
        _link(next(path.parent.iterdir()), path)
    return path


def _link(copy: Path, path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    # uv links a venv's files to its cache, so writing to one would change every venv that has it.
    if os.path.lexists(path):
        path.unlink()
    try:
        os.link(copy, path)
    except OSError:
        path.symlink_to(copy)


def _load_at_start(venv: Path, site: Path, names: list[str]) -> None:
    """Makes Python load these replacements at start-up, so that the loader never searches for the originals.

    Unlike LD_PRELOAD, this keeps a library's symbols local, so it cannot capture calls meant for other libraries.
    """
    if names:
        # Opening the bare name registers that name with the loader. The full path is opened first, so that a
        # replacement with the original's soname wins even if the interpreter's RPATH has the original, as in conda.
        opened = [*(str(search_folder(venv) / name) for name in names), *names]
        lines = [f"import _ctypes; _ctypes.dlopen({name!a}, _ctypes.RTLD_LOCAL)\n" for name in opened]
        (site / "00-fleet-swaps.pth").write_text("".join(lines))
