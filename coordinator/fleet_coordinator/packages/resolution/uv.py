"""Runs uv on a query, and works around the places where uv chooses differently from pip."""

import contextlib
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import tomli

from fleet_coordinator.packages.indexes import CellIndexes
from fleet_coordinator.packages.resolution import uv_inputs
from fleet_coordinator.packages.resolution.failures import no_wheel, translate_uv_error
from fleet_coordinator.packages.resolution.query import Pin, Query, project_of
from fleet_coordinator.packages.targets import Target, best_wheels
from fleet_coordinator.spec.settings.wheels import Wheel
from fleet_deploy.indexes.configuration import Indexes
from fleet_deploy.indexes.logins import IndexLogins
from fleet_deploy.indexes.uv import UvFailed, run_uv
from fleet_proto.errors import FleetError

# An sdist that needs a compiler is refused anyway, so its build should fail at once and not after an hour.
NO_COMPILERS = dict.fromkeys(("CC", "CXX", "FC", "F77", "F90", "RUSTC", "CARGO"), "false")


async def resolve_with_uv(query: Query, cache: Path, variables: Mapping[str, str] | None = None) -> list[Pin]:
    """Asks for wheels only. While uv's answer shows something to be missing, adds that and asks again."""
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
        credentials = uv_inputs.write_project(folder, query, index_urls)
        uv_inputs.write_constraints(folder, query.inherited)
        uv_inputs.write_preferences(folder, query.preferred)
        if links:
            indexes = replace(indexes, find_links=(*indexes.find_links, uv_inputs.write_links(folder, links)))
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
