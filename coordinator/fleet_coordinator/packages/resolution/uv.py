"""Runs uv on a query, and works around the places where uv chooses differently from pip."""

import contextlib
import html
import json
import re
import tempfile
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import tomli
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from fleet_coordinator.packages.indexes import CellIndexes
from fleet_coordinator.packages.resolution.failures import no_wheel, translate_uv_error
from fleet_coordinator.packages.resolution.query import Pin, Query, project_of
from fleet_coordinator.packages.targets import Target, best_wheels
from fleet_coordinator.spec.settings.wheels import Wheel, read_metadata
from fleet_deploy.indexes.configuration import Indexes
from fleet_deploy.indexes.logins import IndexLogins
from fleet_deploy.indexes.uv import UvFailed, run_uv
from fleet_proto.errors import FleetError

# uv may build an sdist only to learn its dependencies. Compiling is for the hosts, so here it fails at once.
NO_COMPILERS = dict.fromkeys(("CC", "CXX", "FC", "F77", "F90", "RUSTC", "CARGO"), "false")
_BY_URL = re.compile(rb"^(Requires-Dist: *([\w.-]+) *(?:\[.*?\])?) *@ *\S+", re.M)


async def resolve_with_uv(query: Query, cache: Path, variables: Mapping[str, str] | None = None) -> list[Pin]:
    """Starts with wheels only, and runs uv again whenever it needs an sdist or a package from another index."""
    sdists: list[str] = []
    # By "NAME==VERSION": the release's file on another index than the first one that lists it.
    links: dict[str, list[Pin]] = {}
    has_several_indexes = bool(query.indexes.general.extra_index_urls)
    while True:
        named = {*map(project_of, query.requirements), *(wheel.project for wheel, _ in query.wheels)}
        # uv applies a project's own index only if the project is required by name, and not if it is a dependency.
        unnamed = query.indexes.by_project.keys() - named
        try:
            pins = await _compile(query, cache, sdists, [pin for found in links.values() for pin in found], variables)
        except UvFailed as error:
            to_name = sorted(unnamed.intersection(re.findall(r"[\w.-]+", error.message)))
            unfit = set(re.findall(r"(\S+==\S+) has no (?:wheels with a matching|usable wheels)", error.message))
            to_link = unfit - links.keys() if has_several_indexes and not to_name else set()
            if not (to_name or to_link):
                to_build = set(re.findall(r"Wheels are required for `([^`]+)`", error.message)) - set(sdists)
                if not to_build:
                    raise translate_uv_error(error.message, query, sdists) from None
                sdists += sorted(to_build)
        else:
            to_name = [pin.name for pin in pins if pin.name in unnamed]
            # uv silently skips a preferred release that the first index has only for other platforms.
            skipped = {f"{p.name}=={v}" for p in pins if (v := query.preferred.get(p.name, p.version)) != p.version}
            to_link = skipped - links.keys() if has_several_indexes else set()
            if not (to_name or to_link):
                return pins
        links |= {release: await _from_other_indexes(release, query, cache) for release in to_link}
        query = replace(query, requirements=(*query.requirements, *to_name))


async def _from_other_indexes(release: str, query: Query, cache: Path) -> list[Pin]:
    """uv takes a release's files from the first index that lists it, even if none of them fits. pip looks in all."""
    indexes = query.indexes.general
    if indexes.strategy == Indexes.strategy and project_of(release) not in query.indexes.by_project:
        for url in (indexes.index_url, *indexes.extra_index_urls[1:]):
            alone = CellIndexes(replace(indexes, index_url=url, extra_index_urls=()))
            with contextlib.suppress(FleetError):
                return await _compile(Query((release,), alone, query.target, with_dependencies=False), cache)
    return []


async def _compile(
    query: Query,
    cache: Path,
    sdists: Sequence[str] = (),
    links: Sequence[Pin] = (),
    variables: Mapping[str, str] | None = None,
) -> list[Pin]:
    """Runs uv once. The projects in `sdists` are taken as source, and `links` are offered beside the indexes."""
    indexes, target = query.indexes.general, query.target
    arguments = ["pyproject.toml", "--output-file=pylock.toml", "--constraints=constraints.txt", "--only-binary=:all:"]
    arguments += [f"--python-platform={target.uv_platform}", f"--python-version={target.python}"]
    arguments += [f"--no-binary={project}" for project in sdists]
    if not indexes.is_offline:
        # uv would trust its cached index pages and metadata for as long as the server allows.
        arguments.append("--refresh")
    if not query.with_dependencies:
        arguments.append("--no-deps")
    logins = IndexLogins(indexes)
    index_urls = {project: await logins.for_uv(url) for project, url in query.indexes.by_project.items()}
    with tempfile.TemporaryDirectory(prefix="fleet-lock-") as name:
        folder = Path(name)
        credentials = _write_project(folder, query, index_urls)
        _write_constraints(folder, query.inherited)
        _write_preferences(folder, query.preferred)
        if links:
            indexes = replace(indexes, find_links=(*indexes.find_links, _write_links(folder, links)))
        variables = {**credentials, **target.uv_variables, **NO_COMPILERS, **(variables or {})}
        await run_uv(
            "pip", "compile", *arguments, folder=folder, cache=cache / "uv", indexes=indexes, variables=variables
        )
        packages = tomli.loads((folder / "pylock.toml").read_text()).get("packages", [])
        return [_pin(package, target, folder) for package in packages if package["name"] not in query.supplied_projects]


def _pin(package: dict[str, Any], target: Target, folder: Path) -> Pin:
    """Chooses among the files of one package in pylock.toml: the wheel that fits best, or else the sdist."""

    def pin(entry: dict[str, Any]) -> Pin:
        url = entry.get("url") or (folder / entry["path"]).resolve().as_uri()
        filename = entry.get("name") or unquote(urlsplit(url).path).rpartition("/")[2]
        return Pin(package["name"], package["version"], filename, url, entry.get("hashes", {}).get("sha256", ""))

    files = [pin(entry) for entry in (*package.get("wheels", ()), package.get("archive")) if entry]
    wheels = {
        Wheel.named(file.filename, file.url, file.sha256): file for file in files if file.filename.endswith(".whl")
    }
    if best := best_wheels(wheels, target):
        return wheels[best[-1]]
    if "sdist" in package:
        return pin(package["sdist"])
    raise no_wheel(package["name"], target)


def _write_project(folder: Path, query: Query, index_urls: Mapping[str, str]) -> dict[str, str]:
    """Writes pyproject.toml, the only input with which uv ties a project to one index, as `index_urls` does.

    Returns those indexes' credentials as environment variables, which keeps them out of the file.
    """
    stand_ins = ((wheel, _metadata_only(wheel, path, folder, query.supplied_projects)) for wheel, path in query.wheels)
    wheels = [f"{wheel.project}{wheel.extras} @ {url}" for wheel, url in stand_ins]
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


def _write_constraints(folder: Path, inherited: Mapping[str, str]) -> None:
    """Writes constraints.txt. A constraint fixes a project's version, but only if something else requires it."""
    lines = []
    for project, version in _valid_versions(inherited).items():
        metadata = f"Metadata-Version: 2.1\nName: {project}\nVersion: {version}\n".encode()
        lines.append(f"{project} @ {_empty_wheel(folder, project, version, metadata)}")
    (folder / "constraints.txt").write_text("\n".join(lines))


def _write_preferences(folder: Path, preferred: Mapping[str, str]) -> None:
    """Writes pylock.toml in advance, since uv prefers the versions that it finds in its output file."""
    versions = _valid_versions(preferred)
    entries = "".join(f'[[packages]]\nname = "{name}"\nversion = "{version}"\n' for name, version in versions.items())
    (folder / "pylock.toml").write_text('lock-version = "1.0"\ncreated-by = "fleet"\n' + (entries or "packages = []\n"))


def _write_links(folder: Path, pins: Sequence[Pin]) -> str:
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


def _metadata_only(wheel: Wheel, path: Path, folder: Path, supplied: set[str]) -> str:
    """uv would unpack all of a real wheel just to read its metadata, so it gets an empty copy.

    In the copy, a dependency loses its URL if the cell already has that project.
    """

    def without_url(line: re.Match[bytes]) -> bytes:
        return line[1] if canonicalize_name(line[2].decode()) in supplied else line[0]

    try:
        return _empty_wheel(folder, wheel.project, wheel.version, _BY_URL.sub(without_url, read_metadata(path)))
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError):
        raise FleetError(
            f"{wheel.text} is not a wheel: it is no zip archive with one METADATA file",
            "check that it is whole, and not a web page such as a login form",
        ) from None
