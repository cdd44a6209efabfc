"""Reads environment.yml and conda-lock.yml."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from fleet_coordinator.errors import suggest
from fleet_coordinator.spec.environments.conda_entries import distinct, from_spec, from_url
from fleet_coordinator.spec.environments.conda_lists import other_platform
from fleet_coordinator.spec.environments.listing import CondaEntry, Listing, LockedFile, PipEntry, Platform
from fleet_coordinator.spec.environments.pasted import Pasted
from fleet_coordinator.spec.environments.pip_entries import PipEntries, filename_in, release
from fleet_coordinator.spec.environments.pip_lists import RequirementLines, pip_listing
from fleet_coordinator.spec.environments.platforms import is_selector, selects
from fleet_coordinator.spec.environments.structured import Table, Text, line_of, parse_yaml, shaped
from fleet_coordinator.spec.settings.requirements import logical_lines

_KEYS = ("channels", "dependencies", "variables")
# What `conda-lock install` installs unless it is told otherwise.
_CATEGORIES = ("main", "dev")


def read_yaml(file: Pasted) -> Listing:
    document = parse_yaml(file)
    if not isinstance(document, Table):
        raise file.error(next(file.rows())[0], "this line is not part of an environment.yml", "remove it")
    return _read_lock(file, document) if "package" in document else _read_environment(file, document)


def _texts(file: Pasted, table: Table, key: str) -> list[Text]:
    items = table.get(key) or []
    for item in items if isinstance(items, list) else [None]:
        if not isinstance(item, Text) and (item is not None or not isinstance(items, list)):
            line = line_of(item) or table.key_lines[key]
            raise file.error(line, f"`{key}` is not a list of lines", "start each line with `- `, and quote any `: `")
    return [item for item in items if item]


def _selector(file: Pasted, item: Text) -> str:
    comment = re.search(r"\s#\s*\[([^\]]*)\]\s*$", file.lines[min(item.line, len(file.lines)) - 1])
    return comment[1] if comment and is_selector(comment[1]) else ""


def _dependencies(file: Pasted, document: Table) -> Iterator[tuple[bool, Text, str]]:
    """Yields each line, with whether it is pip's, and with its selector."""
    items = document.get("dependencies") or []
    if not isinstance(items, list):
        raise file.error(line_of(items), "`dependencies` is not a list", "start each package's line with `- `")
    for item in items:
        if isinstance(item, Text):
            yield False, item, _selector(file, item)
        elif isinstance(item, Table):
            for key, value in item.items():
                selector = re.fullmatch(r"sel\((.*)\)", key)
                if key == "pip":
                    if value is None and item is not items[-1]:
                        raise file.error(
                            item.line, "`pip:` has no packages", "indent pip's lines under it, or remove it"
                        )
                    yield from ((True, text, _selector(file, text)) for text in _texts(file, item, key))
                elif selector and is_selector(selector[1]) and isinstance(value, Text):
                    yield False, value, selector[1]
                else:
                    hint = "write a package as NAME=1.2; only `pip:` and `sel(linux):` take a colon"
                    raise file.unreadable(item.line, f"{key}:", "a conda package", hint)
        elif item is not None:
            raise file.error(line_of(next(iter(item), None)), "`dependencies` has a list inside it", "remove one `- `")


def _variables(file: Pasted, document: Table) -> dict[str, str]:
    variables = document.get("variables") or Table()
    if not isinstance(variables, Table) or not all(isinstance(value, Text | None) for value in variables.values()):
        line = document.key_lines["variables"]
        raise file.error(line, "`variables` is not a table of values", "write each as NAME: value")
    return {str(name): str(value or "").replace("$", "$$") for name, value in variables.items()}


def _read_environment(file: Pasted, document: Table) -> Listing:
    pip, conda = PipEntries(), list[tuple[CondaEntry, str]]()
    for key in document:
        # conda ignores keys that it does not know, but a misspelt or stray one would lose packages or channels.
        hint = suggest(key, _KEYS, "keys")
        if key not in _KEYS and (key == "pip" or (hint.startswith("did") and isinstance(document[key], list | Table))):
            hint = "write it as `- pip:` under `dependencies`" if key == "pip" else hint
            raise file.error(document.key_lines[key], f"conda does not know the key `{key}`", hint)
    lines = RequirementLines(pip)
    for is_pips, item, selector in _dependencies(file, document):
        if is_pips:
            for _, text in logical_lines(item):
                lines.add(file, item.line, text, selector)
        elif " - " in item:
            raise file.error(item.line, "the next line is indented further than this one", "indent them alike")
        else:
            conda.append((from_spec(file, item.line, str(item)), selector))
    if variables := _variables(file, document):
        pip.settings["env"] = variables
    # Only an export, which has every build, is known to have the dependencies of its pip packages too.
    is_export = bool(conda) and all(entry.version and entry.build for entry, _ in conda)

    def select(subdir: str) -> Sequence[CondaEntry]:
        return distinct(file, (entry for entry, selector in conda if selects(selector, subdir)))

    return replace(
        pip_listing(file, "environment.yml", pip, is_export and pip.are_pinned),
        conda=select if conda else None,
        conda_extent="list" if is_export else "wishes",
        python="" if conda else file.python,
        subdirs=tuple(map(str, _texts(file, document, "platforms"))),
        channels=tuple(os.path.expandvars(str(each)) for each in _texts(file, document, "channels")),
    )


class _Channel(msgspec.Struct):
    url: str


class _Metadata(msgspec.Struct):
    platforms: list[str]
    channels: list[_Channel | str] = []


class _Package(msgspec.Struct):
    name: str
    version: str
    manager: str
    platform: str
    url: str
    hash: dict[str, str | None] = {}
    category: str = "main"
    categories: list[str] = []


class _Lock(msgspec.Struct):
    version: str
    metadata: _Metadata
    package: list[_Package]


def _read_lock(file: Pasted, document: Table) -> Listing:
    if document.get("version") != "1":
        hint = "fleet reads version 1 of conda-lock.yml; for any other file, give `conda list --explicit`"
        raise file.error(line_of(document.get("version")), "this is not a conda-lock.yml of version 1", hint)
    items: Any = document["package"]
    lines = list(map(line_of, items)) if isinstance(items, list) else []
    lock = shaped(file, 0, document, _Lock, "conda-lock", lines)
    subdirs, pip = tuple(map(str, lock.metadata.platforms)), PipEntries()
    packages: dict[tuple[str, str], list[tuple[int, _Package]]] = {}
    for line, package in zip(lines, lock.package, strict=True):
        if package.manager not in ("conda", "pip"):
            raise file.unreadable(line, package.manager, "a manager that fleet knows", "write `conda` or `pip`")
        if not set(package.categories or [package.category]).isdisjoint(_CATEGORIES):
            packages.setdefault((package.manager, package.platform), []).append((line, package))
    pips = {key[1]: [_pip_entry(file, *each, pip) for each in found] for key, found in packages.items() if "pip" in key}

    def check(subdir: str) -> None:
        if not packages.keys() & {("conda", subdir), ("pip", subdir)}:
            raise other_platform(file, sorted({platform for _, platform in packages}) or ["no platform"], subdir)

    def select_conda(subdir: str) -> Sequence[CondaEntry]:
        check(subdir)
        entries = (
            from_url(file, line, str(each.url), each.hash.get("sha256") or "", each.hash.get("md5") or "")
            for line, each in packages.get(("conda", subdir), ())
        )
        return distinct(file, entries)

    def select_pip(platform: Platform) -> Sequence[PipEntry]:
        check(platform.subdir)
        return list({entry.name: entry for entry in pips.get(platform.subdir, ()) if entry}.values())

    channels = (each if isinstance(each, str) else each.url for each in lock.metadata.channels)
    return replace(
        pip_listing(file, "conda-lock.yml", pip, is_whole=True),
        pip=select_pip,
        conda=select_conda if any(manager == "conda" for manager, _ in packages) else None,
        pip_extent="lock",
        conda_extent="lock",
        subdirs=subdirs,
        channels=tuple(os.path.expandvars(str(each)) for each in channels),
    )


def _pip_entry(file: Pasted, line: int, package: _Package, pip: PipEntries) -> PipEntry | None:
    name, version, url = str(package.name), str(package.version), os.path.expandvars(str(package.url))
    if not re.match(r"https?://", url) or not filename_in(url).endswith((".whl", ".gz", ".bz2", ".zip")):
        return pip.located(file, line, name, version, url)
    locked = LockedFile(filename_in(url), url.partition("#")[0], str(package.hash.get("sha256") or ""))
    return release(file, line, name, version, [locked])
