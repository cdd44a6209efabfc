"""Links stored parts into an environment, as conda links packages from its cache."""

from __future__ import annotations

import json
import os
from typing import Sequence

from fleet_agent.environments.parts import relocation
from fleet_agent.environments.parts.manifests import FILES, Manifest, StoredPart, Treatment
from fleet_agent.environments.parts.prefixes import Prefix
from fleet_agent.environments.sites import IN_SITE
from fleet_proto.library_names import is_library

_SCRIPTS = "python-scripts/"
_LARGE_BYTES = 4 << 20


def place_of(path: str, manifest: Manifest, prefix: Prefix) -> str:
    """Returns where a part's file goes, relative to the environment."""
    if manifest.fits_any_python and path.startswith(IN_SITE):
        return f"{prefix.site}/{path[len(IN_SITE) :]}"
    if manifest.fits_any_python and path.startswith(_SCRIPTS):
        return f"bin/{path[len(_SCRIPTS) :]}"
    return path


def link_all(parts: Sequence[StoredPart], prefix: Prefix) -> None:
    has_scripts = any(part.manifest.post_link for part in parts)
    for part in parts:
        _link(part, prefix, has_scripts)
    (prefix.folder / prefix.site).mkdir(parents=True, exist_ok=True)
    if any(part.manifest.index for part in parts):
        prefix.write("conda-meta/history", b"", "")


def _link(part: StoredPart, prefix: Prefix, has_scripts: bool) -> None:
    name, manifest, files = part.name, part.manifest, part.folder / FILES
    places = [place_of(path, manifest, prefix) for path in manifest.files]
    for path, place in zip(manifest.files, places):
        source, special = f"{files}/{path}", manifest.special.get(path)
        if special is None and not (has_scripts and _may_be_edited(source)):
            prefix.link(place, source, name)
        elif special is None or special.treatment == Treatment.COPY:
            prefix.copy(place, source, name)
        elif special.treatment == Treatment.SYMLINK:
            prefix.symlink(place, special.text, name)
        else:
            data = relocation.relocated((files / path).read_bytes(), special, prefix.folder, f"{name}'s {place}")
            prefix.write(place, data, name, os.stat(source).st_mode & 0o777)
    for definition in manifest.entry_points:
        command, script = relocation.entry_point(definition, prefix.folder, name)
        places.append(f"bin/{command}")
        prefix.write(places[-1], script, name, 0o755)
    if manifest.index:
        record = "conda-meta/{name}-{version}-{build}.json".format(**manifest.index)
        prefix.write(record, json.dumps({**manifest.index, "files": places}).encode(), "")


def _may_be_edited(source: str) -> bool:
    """A post-link script may write into any package's file, so an environment with one gets copies of such files.

    Python replaces bytecode rather than writing into it, and large libraries would take too long to copy.
    """
    is_binary = is_library(os.path.basename(source)) or source.endswith(".a")
    return not source.endswith(".pyc") and not (is_binary and os.stat(source).st_size > _LARGE_BYTES)
