"""Unpacks a conda package into the store, and notes how conda would install each of its files."""

from __future__ import annotations

import json
import os
import re
import shlex
from pathlib import Path
from typing import Any, Callable, Mapping

from fleet_agent.environments.parts.manifests import FILES, Manifest, Special, Treatment
from fleet_agent.environments.sites import TESTS
from fleet_proto import conda_archives

# What a line of info/has_prefix means if it has only a path.
_OLDEST_PLACEHOLDER = "/opt/anaconda1anaconda2anaconda3"
_MODULE = re.compile(r"(lib/python[^/]+|site-packages)/.*\.py")


def unpack(archive: Path, filename: str, folder: Path, check: Callable[[], None]) -> Manifest:
    info = conda_archives.extract(archive, filename, folder / FILES, check)
    try:
        return _manifest(info, filename, folder / FILES)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise conda_archives.damaged(filename, f"its info folder cannot be read ({error})") from None


def _manifest(info: Mapping[str, bytes], filename: str, files: Path) -> Manifest:
    index = json.loads(info["info/index.json"])
    build = conda_archives.build_of(index, [])
    if "/" in build.name + build.version + build.build:
        raise ValueError("its name has a slash")
    noarch = json.loads(info.get("info/link.json", b"{}")).get("noarch") or {}
    manifest = Manifest(index={**index, "fn": filename}, entry_points=list(noarch.get("entry_points") or ()))
    manifest.fits_any_python = "python" in (index.get("noarch"), noarch.get("type"))
    present = _walk(str(files))
    for entry in json.loads(info["info/paths.json"])["paths"] if "info/paths.json" in info else _old_paths(info):
        path = conda_archives.checked_name(entry["_path"], filename)
        if path not in present:
            if entry.get("path_type") == "directory" or path.startswith("info/") or (files / path).is_dir():
                continue
            raise conda_archives.damaged(filename, f"it lists {path}, and does not hold it")
        manifest.files.append(path)
        if present[path]:
            manifest.special[path] = Special(Treatment.SYMLINK, present[path])
        elif entry.get("prefix_placeholder"):
            treatment = Treatment.BINARY if entry.get("file_mode") == "binary" else Treatment.TEXT
            manifest.special[path] = Special(treatment, entry["prefix_placeholder"])
        elif entry.get("no_link"):
            manifest.special[path] = Special(Treatment.COPY)
    manifest.modules = [path for path in manifest.files if _MODULE.fullmatch(path) and not TESTS.search(path)]
    script = f"bin/.{build.name}-post-link.sh"
    manifest.post_link = script if script in present else ""
    return manifest


def _walk(folder: str, start: str = "") -> dict[str, str]:
    """Maps each file below a folder to "", and each symbolic link to its target."""
    found = {}
    for entry in list(os.scandir(folder)):
        if entry.is_dir(follow_symlinks=False):
            found.update(_walk(entry.path, f"{start}{entry.name}/"))
        else:
            found[start + entry.name] = os.readlink(entry.path) if entry.is_symlink() else ""
    return found


def _old_paths(info: Mapping[str, bytes]) -> list[dict[str, Any]]:
    """Returns what paths.json would say, for a package that is older than that file."""

    def lines(name: str) -> list[str]:
        return list(filter(None, map(str.strip, info.get(f"info/{name}", b"").decode().splitlines())))

    paths: dict[str, dict[str, Any]] = {path: {"_path": path} for path in lines("files")}
    for line in lines("has_prefix"):
        words = [word.strip("\"'") for word in shlex.split(line, posix=False)]
        placeholder, mode, path = words if len(words) == 3 else (_OLDEST_PLACEHOLDER, "text", line.strip("\"'"))
        paths.get(path, {}).update(prefix_placeholder=placeholder, file_mode=mode)
    for path in lines("no_link"):
        paths.get(path, {}).update(no_link=True)
    return list(paths.values())
