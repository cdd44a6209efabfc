"""The subject of a bisection, which is a package, a project or the package of a library, and its versions."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from fleet_coordinator.analysis.experiments.bisection import subject_name
from fleet_coordinator.errors import InputError
from fleet_coordinator.packages import sources
from fleet_coordinator.packages.sources.source import Release, SourceContext
from fleet_coordinator.runs.bisect import conda_subjects
from fleet_coordinator.spec.settings.libraries import CondaSpec, LibraryReference
from fleet_coordinator.spec.settings.projects import WORKING_TREE, Project, checked_project
from fleet_coordinator.spec.settings.requirements import Request
from fleet_coordinator.spec.settings.resolved import Settings
from fleet_coordinator.spec.spec import Draft
from fleet_coordinator.spec.values import Field
from fleet_coordinator.wording.names import listed
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.records_pb2 import Bisection

_LIBRARY_FORM = (
    "write it as pypi:PROJECT#FILE or conda:PACKAGE#FILE, after PATTERN= if it replaces a file of another name"
)


def read_package(text: str) -> Bisection:
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        requirement = None
    if requirement is None or requirement.specifier or requirement.url or requirement.marker:
        raise InputError(f"`{text}` is not a package's name", "give its versions as --good and --bad")
    return Bisection(package=canonicalize_name(requirement.name), extras=sorted(requirement.extras))


def read_library(text: str) -> Bisection:
    found = re.fullmatch(r"(?:([^=#]+)=)?(pypi|conda):([\w.-]+)#(.+)", text.strip())
    if not found:
        raise InputError(f"`{text}` names no library that has versions", _LIBRARY_FORM)
    pattern, channel, package, file = found.groups()
    name = canonicalize_name(package) if channel == "pypi" else package.lower()
    return Bisection(library=Bisection.Library(channel=channel, package=name, file=file, pattern=pattern or ""))


def read_repo(text: str, secrets: Secrets) -> Project:
    try:
        project = checked_project(Field(text, "--repo", (), Path.cwd()), text, Path.cwd())
    except InputError as error:
        raise secrets.mask_error(error) from None
    if project.kind == "sdist" or not text:
        reason = f"{secrets.mask_urls(text)} is an sdist, which has no commits" if text else "the value is empty"
        raise InputError(f"--repo: {reason}", "give a git URL, or a clone's folder")
    return project


def project_of(draft: Draft) -> Project:
    """Returns the project whose commits are searched when no option names another subject."""
    project = draft.settings.project
    if project is None:
        hint = 'add project = "." to the spec, or name a package with --package'
        raise InputError(f"{draft.variant} has no `project` whose commits could be searched", hint)
    if project.kind == "sdist":
        raise InputError("`project` is an sdist, which has no commits", "give its git repository as `project`")
    return project


def _extras(record: Bisection, settings: Settings) -> str:
    request = settings.requests.get(record.package, Request())
    extras = {*record.extras, *(extra for text in request.requirements for extra in Requirement(text).extras)}
    return f"[{','.join(sorted(extras))}]" if extras else ""


def with_commit(record: Bisection, project: Project, settings: Settings, version: str, is_beside: bool) -> Settings:
    """Returns the settings with the project at one commit. With `is_beside`, a spec's other `project` stays."""
    ref = record.commits[version].hash or WORKING_TREE
    if settings.project and settings.project.origin == project.origin:
        return settings.with_layer({"ref": ref})
    project = replace(project, name=record.package, extras=_extras(record, settings))
    if settings.project and is_beside:
        return settings.with_layer({"requests": {record.package: Request(source=project.at(ref))}})
    return settings.with_layer({"project": project, "ref": ref})


def with_version(record: Bisection, settings: Settings, version: str) -> Settings:
    """Returns the settings with the subject at one version.

    For a library, every library that the settings take from the same package gets that version. If there is none,
    or the user gave a pattern, the library is added as a replacement.
    """
    if record.conda_name:
        return conda_subjects.with_version(record, settings, version)
    if record.package:
        request = Request(requirements=(f"{record.package}{_extras(record, settings)}=={version}",))
        return settings.with_layer({"requests": {record.package: request}})
    library = record.library

    def at_version(file: str) -> LibraryReference:
        return LibraryReference.parse(f"{library.channel}:{library.package}=={version}#{file}")

    def has_same_package(other: LibraryReference) -> bool:
        return other.kind == library.channel and re.split(r"[^\w.-]", other.where)[0] == library.package

    def pinned(other: LibraryReference) -> LibraryReference:
        return at_version(other.file) if has_same_package(other) else other

    replacements = {pattern: pinned(other) for pattern, other in settings.replace_libraries.items()}
    if library.pattern or not any(map(has_same_package, (*settings.preload, *replacements.values()))):
        replacements[library.pattern or library.file.rpartition("/")[2]] = at_version(library.file)
    return settings.with_layer({"preload": [*map(pinned, settings.preload)], "replace_libraries": replacements})


async def find_releases(record: Bisection, context: SourceContext) -> list[Release]:
    """Returns the releases of the bisected package, oldest first."""
    name = subject_name(record)
    wanted = CondaSpec(name) if record.library.channel == "conda" else Requirement(name)
    return await sources.choose(wanted, context).releases()


def _is_version(release: Release, wanted: str, exactly: bool) -> bool:
    try:
        found, asked = Version(release.version), Version(wanted)
    except InvalidVersion:
        return release.version == wanted
    return found == asked if exactly or asked.local else Version(found.public) == asked


def _index_of(releases: Sequence[Release], name: str, wanted: str) -> int:
    """Returns the index of the wanted version. 2.1 also matches 2.1+cpu, if there is no other build of 2.1."""
    for exactly in (True, False):
        indices = [index for index, release in enumerate(releases) if _is_version(release, wanted, exactly)]
        if len(indices) == 1:
            obstacle = releases[indices[0]].obstacle
            if obstacle and obstacle != "yanked":
                usable = [release.version for release in releases if not release.obstacle]
                hint = f"those that have one are {listed(usable[::-1], 12)}" if usable else "set another `python`"
                raise InputError(f"{name} {wanted} has {obstacle}", hint)
            return indices[0]
        if indices:
            raise InputError(
                f"{name} {wanted} has several builds", f"name one of {listed([releases[i].version for i in indices])}"
            )
    raise InputError(
        f"{name} has no version {wanted}", f"it has {listed([release.version for release in releases[::-1]], 12)}"
    )


def fill_range(record: Bisection, releases: Sequence[Release]) -> None:
    """Records the versions from the good end to the bad end. Pre-releases count only if an end is a pre-release."""
    name = subject_name(record)
    if not releases:
        raise InputError(f"no package is called `{name}`", "check its name, and the indexes that the spec names")
    good, bad = (_index_of(releases, name, version) for version in (record.good, record.bad))
    if good == bad:
        raise InputError(f"--good and --bad are both {releases[good].version}", "give two versions")
    ends = releases[good], releases[bad]
    record.is_newest_first = good > bad

    def label(release: Release) -> str:
        """Returns the local version label, such as "cpu", without any commit hash."""
        return re.sub(r"\.?g?(it)?[0-9a-f]{7,}.*", "", release.version.partition("+")[2])

    ordered = list(releases[::-1] if good > bad else releases)
    # From 2.1+cpu to 2.3+cu121, the first step is 2.1+cu121, which tests the change of label alone.
    relabelled = [each for each in releases if each.version.partition("+")[0] == ends[0].version.partition("+")[0]]
    between = ordered[ordered.index(ends[0]) + 1 : ordered.index(ends[1])]
    record.versions.append(ends[0].version)
    for release in dict.fromkeys([*(relabelled if label(ends[0]) != label(ends[1]) else []), *between]):
        if (
            release in ends
            or (release.is_prerelease and not any(end.is_prerelease for end in ends))
            or label(release) != label(ends[1])
        ):
            continue
        if release.obstacle:
            record.passed_over[release.version] = release.obstacle
        else:
            record.versions.append(release.version)
    record.versions.append(ends[1].version)
