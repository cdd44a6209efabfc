"""The packages of a conda prefix, by their records in conda-meta."""

from __future__ import annotations

import contextlib
import json
import os
import re
from pathlib import Path
from typing import Any

from fleet_agent.environments.existing.digests import combined, digest_of, looks_untouched, tells_the_build
from fleet_agent.environments.existing.distributions import text_of
from fleet_proto.conda_archives import build_of
from fleet_proto.conda_names import bare_channel, main_project, normalised

_IN_SITE = re.compile(r"lib/python[^/]+/site-packages/([^/]+)")


def records_in(prefix: Path) -> list[CondaRecord]:
    """Skips a damaged record, as left by an interrupted install. Its Python project is then listed like pip's."""
    return list(filter(None, map(read_record, sorted(prefix.glob("conda-meta/*.json")))))


def read_record(path: Path) -> CondaRecord | None:
    with contextlib.suppress(OSError, AttributeError, KeyError, TypeError, ValueError):
        return CondaRecord(path)
    return None


class CondaRecord:
    def __init__(self, path: Path) -> None:
        self.path, self.prefix = path, path.parents[1]
        self.installed = path.stat().st_mtime
        self.index: dict[str, Any] = json.loads(path.read_bytes())
        self.files: list[str] = self.index.pop("files", None) or []
        details = (self.index.pop("paths_data", None) or {}).get("paths") or ()
        self._details: dict[str, dict[str, Any]] = {entry["_path"]: entry for entry in details}
        # For a noarch package, conda gives these paths as they are in the archive.
        site = next((found[0][: found.start(1)] for found in map(_IN_SITE.match, self.files) if found), "")
        for start, folder in (("site-packages/", site), ("python-scripts/", "bin/")):
            moved = [path for path in self._details if path.startswith(start)]
            self._details.update({folder + path[len(start) :]: self._details[path] for path in moved})
        self.build = build_of(self.index, self.files)
        # micromamba's `channel` is only a name, and conda's ends in the subdir.
        url = self.index.get("url") or ""
        channel = url.rsplit("/", 2)[0] if "://" in url else self.index.get("channel") or ""
        self.build.channel = bare_channel(re.sub(f"/{re.escape(self.build.subdir)}$", "", channel))
        # The entries of the site folder that hold its files, as absolute paths.
        self.site_entries = {f"{self.prefix}/{top}" for top in {m[0] for m in map(_IN_SITE.match, self.files) if m}}

    def is_link(self, file: str) -> bool:
        """A plain file does not count, even if conda installed it as a symbolic link into its cache."""
        return self._details.get(file, {}).get("path_type") != "hardlink" and os.path.islink(f"{self.prefix}/{file}")

    def may_hold_prefix(self, file: str) -> bool:
        entry = self._details.get(file, {})
        is_plain = entry.get("sha256") and entry["sha256"] == entry.get("sha256_in_prefix")
        return "prefix_placeholder" in entry or not is_plain

    def was_replaced(self) -> bool:
        """Whether pip has since removed the package's project, or installed it again."""
        project = main_project(self.build)
        records = [Path(entry) for entry in self.site_entries if entry.endswith((".dist-info", ".egg-info"))]
        own = [record for record in records if normalised(record.name.partition("-")[0]) == project]
        return bool(own) and all(map(self._is_foreign, own))

    def _is_foreign(self, record: Path) -> bool:
        if not record.exists():
            return True
        # Some conda packages were built with pip, and still name it as their installer.
        if text_of(record / "INSTALLER").strip() in ("", "conda"):
            return False
        return any(self._edit(os.path.relpath(record / name, self.prefix)) for name in ("INSTALLER", "RECORD"))

    def _edit(self, file: str) -> str:
        """Returns "" for a file that is as conda left it, and otherwise a text that identifies its new content."""
        path, entry = f"{self.prefix}/{file}", self._details.get(file, {})
        if looks_untouched(path, entry.get("size_in_bytes") or -1, self.installed):
            return ""
        digest = digest_of(path)
        if "prefix_placeholder" in entry and not entry.get("sha256_in_prefix"):
            return "" if looks_untouched(path, -1, self.installed) else digest or "missing"
        return "" if digest and digest in (entry.get("sha256_in_prefix"), entry.get("sha256")) else digest or "missing"

    def contents(self) -> str:
        """Returns the hash for `Installation.contents`: that of the build, its links, and any edited files."""
        build = self.build
        lines = [f"{build.name} {build.version} {build.build}"]
        for file in filter(tells_the_build, self.files):
            entry, path = self._details.get(file, {}), f"{self.prefix}/{file}"
            kind = entry.get("path_type", "")
            if self.is_link(file):
                lines.append(f"{file} -> {os.readlink(path)}")
            elif not kind.endswith("entry_point") and kind != "directory":
                # The archive's own hash of a file is the same in every prefix.
                lines.append(f"{file} {self._edit(file) or entry.get('sha256', '')}")
        return combined(lines)
