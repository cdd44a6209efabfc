"""Lists the packages in some folders of sys.path, so that each project appears once: as conda's, or else as pip's."""

from __future__ import annotations

from pathlib import Path
from typing import Sequence

from fleet_agent.environments.existing import loose_files
from fleet_agent.environments.existing.conda_records import CondaRecord, records_in
from fleet_agent.environments.existing.distributions import Distribution, Metadata, distributions_in
from fleet_agent.environments.sites import prefix_of
from fleet_proto.conda_names import LOOSE_FILES, main_project, package_names
from fleet_proto.errors import as_text
from fleet_proto.schema.evidence_pb2 import InheritedPackage, Installation


class Inventory:
    def __init__(self, sites: Sequence[str], paths: Sequence[str]) -> None:
        """`paths` is sys.path, and `sites` are the site folders in it."""
        self._sites = list(sites)
        self._distributions = {folder: distributions_in(folder) for folder in paths}
        self._records = {site: records_in(prefix) for site, prefix in zip(sites, map(prefix_of, sites)) if prefix}
        self._projects: dict[str, tuple[Distribution, Metadata]] = {}
        self._conda: dict[str, tuple[str, CondaRecord]] = {}
        for folder in paths:
            self._add(folder)
        names = package_names([record.build for _, record in self._conda.values()], self._projects)
        self._conda = dict(zip(names, self._conda.values()))

    def _add(self, folder: str) -> None:
        """Adds the packages that no earlier folder hides."""
        records = [record for record in self._records.get(folder, ()) if not record.was_replaced()]
        by_conda = {Path(entry).name for record in records for entry in record.site_entries}
        installed = {project: record.installed for record in records for project in record.build.projects}
        hidden = {project for _, record in self._conda.values() for project in record.build.projects}
        for each in self._distributions[folder]:
            metadata = None if each.record.name in by_conda else each.metadata()
            # Metadata that is older than conda's was left behind by the version that conda overwrote.
            if metadata and metadata.name not in hidden and _time_of(each) >= installed.get(metadata.name, 0):
                self._projects.setdefault(metadata.name, (each, metadata))
        for record in records:
            if main_project(record.build) not in self._projects:
                self._conda.setdefault(record.build.name, (folder, record))

    def conda_packages(self) -> dict[str, CondaRecord]:
        return {name: record for name, (_, record) in self._conda.items()}

    def packages(self) -> list[InheritedPackage]:
        packages = []
        for each, (name, version, requires) in self._projects.values():
            installation = _installation(each.record, each.contents())
            installation.requires.extend(map(as_text, requires))
            installation.is_compiled = any(
                ".cpython-" in file.path and file.path.endswith(".so") for file in each.files()
            )
            installation.is_direct = (each.record / "direct_url.json").exists()
            folder = as_text(str(each.folder))
            packages.append(InheritedPackage(name=name, version=version, folder=folder, installation=installation))
        for name, (site, record) in self._conda.items():
            project = main_project(record.build)
            package = InheritedPackage(
                name=name,
                version=record.build.projects[project] if project else record.build.version,
                folder=as_text(site if project else str(record.prefix)),
                conda=record.build,
                installation=_installation(record.path, record.contents()),
            )
            packages.append(package)
        return [*packages, *self._loose()]

    def _loose(self) -> list[InheritedPackage]:
        sites: list[str] = []
        files: dict[str, str] = {}
        for site in self._sites:
            found = loose_files.loose_in(Path(site), self._distributions[site], self._records.get(site, ()))
            if found:
                sites.append(site)
                files = {**found, **files}
        if not sites:
            return []
        installation = _installation(loose_files.SEPARATOR.join(sites), loose_files.contents_of(files))
        return [InheritedPackage(name=LOOSE_FILES, folder=as_text(sites[0]), installation=installation)]


def _time_of(distribution: Distribution) -> float:
    return distribution.record.lstat().st_mtime


def _installation(record: Path | str, contents: str) -> Installation:
    return Installation(record=as_text(str(record)), contents=contents)
