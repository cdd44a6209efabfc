"""Writes a query as the files that `uv pip compile` reads."""

import contextlib
import html
import json
import re
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.version import InvalidVersion, Version

from fleet_coordinator.packages.resolution.query import Pin, Query
from fleet_coordinator.spec.settings.wheels import Wheel, read_metadata
from fleet_proto.errors import FleetError


def write_project(folder: Path, query: Query, index_urls: Mapping[str, str]) -> dict[str, str]:
    """Writes pyproject.toml, the only input with which uv ties a project to one index, as `index_urls` does.

    Returns those indexes' credentials as environment variables, which keeps them out of the file.
    """
    wheels = [f"{wheel.project}{wheel.extras} @ {_metadata_only(wheel, path, folder)}" for wheel, path in query.wheels]
    dependencies = json.dumps([*query.requirements, *wheels])
    tied = {project: url for project, url in index_urls.items() if project not in query.supplied_projects}
    lines = ["[project]", 'name = "fleet-cell"', 'version = "0"', f"dependencies = {dependencies}"]
    lines += ["[tool.uv.sources]", *(f'"{project}" = {{ index = "source{n}" }}' for n, project in enumerate(tied))]
    credentials: dict[str, str] = {}
    for n, parts in enumerate(map(urlsplit, tied.values())):
        bare = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        lines += ["[[tool.uv.index]]", f'name = "source{n}"', f"url = {json.dumps(bare)}", "explicit = true"]
        # An empty password would keep uv from looking for the real one.
        given = {"USERNAME": parts.username, "PASSWORD": parts.password}
        credentials |= {f"UV_INDEX_SOURCE{n}_{part}": unquote(text) for part, text in given.items() if text}
    (folder / "pyproject.toml").write_text("\n".join(lines) + "\n")
    return credentials


def write_constraints(folder: Path, inherited: Mapping[str, str]) -> None:
    """Writes constraints.txt. A constraint fixes a project's version, but only if something else requires it."""
    lines = []
    for project, version in _valid_versions(inherited).items():
        metadata = f"Metadata-Version: 2.1\nName: {project}\nVersion: {version}\n".encode()
        lines.append(f"{project} @ {_empty_wheel(folder, project, version, metadata)}")
    (folder / "constraints.txt").write_text("\n".join(lines))


def write_preferences(folder: Path, preferred: Mapping[str, str]) -> None:
    """Writes pylock.toml in advance, since uv prefers the versions that it finds in its output file."""
    versions = _valid_versions(preferred)
    entries = "".join(f'[[packages]]\nname = "{name}"\nversion = "{version}"\n' for name, version in versions.items())
    (folder / "pylock.toml").write_text('lock-version = "1.0"\ncreated-by = "fleet"\n' + (entries or "packages = []\n"))


def write_links(folder: Path, pins: Sequence[Pin]) -> str:
    """Writes a find-links page that offers the pins' files, and returns its URL."""
    anchors = (f'<a href="{html.escape(pin.url)}#sha256={pin.sha256}">{pin.filename}</a>' for pin in pins)
    (folder / "links.html").write_text("".join(anchors).replace('#sha256="', '"'))
    return (folder / "links.html").as_uri()


def _valid_versions(versions: Mapping[str, str]) -> dict[str, str]:
    """Drops the names and versions that uv would reject, which old system packages may have."""
    valid: dict[str, str] = {}
    for project, version in versions.items():
        if re.fullmatch(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?", project):
            with contextlib.suppress(InvalidVersion):
                valid[project] = str(Version(version))
    return valid


def _empty_wheel(folder: Path, project: str, version: str, metadata: bytes) -> str:
    """Writes a wheel that has only metadata, and returns its URL."""
    stem = f"{project.replace('-', '_')}-{version}"
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", metadata)
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")
    return path.as_uri()


def _metadata_only(wheel: Wheel, path: Path, folder: Path) -> str:
    """uv would unpack all of a real wheel just to read its metadata, so it gets an empty copy."""
    try:
        return _empty_wheel(folder, wheel.project, wheel.version, read_metadata(path))
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError):
        raise FleetError(
            f"{wheel.text} is not a wheel: it is no zip archive with one METADATA file",
            "check that it is whole, and not a web page such as a login form",
        ) from None
