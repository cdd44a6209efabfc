"""Puts conda's and pip's packages into one form, and decides whether two of them differ."""

import re
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from packaging.utils import canonicalize_version

from fleet_coordinator.spec.environments.addresses import public_urls, without_secrets
from fleet_coordinator.spec.environments.conda_entries import SUBDIR, project_in
from fleet_coordinator.spec.environments.contents import Contents
from fleet_coordinator.spec.environments.listing import CondaEntry, PipEntry
from fleet_coordinator.spec.environments.poetry_ranges import allows


@dataclass(frozen=True)
class Package:
    # As its file calls it.
    name: str
    # "conda" or "pip". Empty if the file does not say, as for its Python.
    manager: str
    version: str = ""
    # Without an exact version: the range that the file allows, which may be empty.
    allowed: str = ""
    # For conda. It may be a pattern, as "*mkl".
    build: str = ""
    # A channel or an index, if the file names one.
    channel: str = ""
    # The folder, repository or file of a package that comes from no index.
    source: str = ""
    hashes: frozenset[str] = frozenset()

    @property
    def is_pure(self) -> bool:
        """Whether this is one of conda's builds for every platform, which has the same code as the wheel."""
        return bool(re.fullmatch(r"pyh\w+|py_\d+", self.build))

    def text(self, names_manager: bool, name: str) -> str:
        """`name` is the row's, which may be the other side's name for the same project."""
        origin = self.source or self.channel or (self.manager if names_manager else "")
        version = self.version or self.allowed or ("" if self.source else "any version")
        own_name = "" if name == self.name or self.manager != "conda" else self.name
        return " ".join(filter(None, (own_name, version, self.build, f"({origin})" if version and origin else origin)))


def channel_name(channel: str) -> str:
    """Names a channel alike whether the file gives its name, its URL or a mirror's."""
    channel = re.sub(rf"/({SUBDIR}|noarch)$", "", public_urls(channel).rstrip("/"))
    if re.search(r"(^|/)pkgs/(main|r|free|msys2)$", channel):
        return "defaults"
    named = re.fullmatch(r"https?://.*/([^/]+/label/[^/]+)", channel) or re.fullmatch(r"https?://.*/([^/]+)", channel)
    return without_secrets(named[1] if named else channel)


def _of_conda(entry: CondaEntry) -> Package:
    allowed = entry.spec[len(entry.name) :].strip()
    parts = re.fullmatch(r"([^\s\[]*?[\w*])[= ]([\w.+*]+)", allowed)
    allowed, build = parts.groups() if parts else (allowed, "")
    # One `=` allows every version that starts so.
    allowed = re.sub(r"^=([\w.+!]+?)(\.?\*)?$", r"\1.*", allowed).removeprefix("=*").removeprefix("*")
    hashes = frozenset(filter(None, [entry.sha256]))
    allowed, channel = "" if entry.version else public_urls(allowed), channel_name(entry.channel)
    return Package(entry.name, "conda", entry.version, allowed, entry.build or build, channel, hashes=hashes)


def _of_pip(entry: PipEntry) -> Package:
    request = entry.request
    source = replace(request.source, name="", sha256="", extras="").text if request.source else ""
    ranges = (re.sub(r"^[\w.-]+(\[.*\])?", "", each) for each in request.requirements if not entry.version)
    hashes = request.hashes | {wheel.sha256 for wheel in request.wheels if wheel.sha256}
    name, index, source = (without_secrets(text) if ":" in text else text for text in (entry.name, entry.index, source))
    manager = "" if entry.is_stand_in else "pip"
    return Package(name, manager, entry.version, ",".join(filter(None, ranges)), "", index, source, hashes)


def packages_of(contents: Contents) -> dict[str, Package]:
    """Returns the packages by project. pip installs after conda, so its package is the one that is imported."""
    listing, packages = contents.listing, dict[str, Package]()
    if listing.python:
        is_exact = listing.python.count(".") > 1
        packages["python"] = Package("python", "", *((listing.python, "") if is_exact else ("", f"{listing.python}.*")))
    names = {entry.name for entry in contents.conda}
    for package in map(_of_conda, contents.conda):
        # conda's `matplotlib` only adds a GUI to `matplotlib-base`, and both may be installed.
        project = project_in(package.name)
        key = package.name if project != package.name and project in names and "library" not in project else project
        earlier = packages.get(key)
        if earlier and not package.version:
            package = replace(earlier, allowed=",".join(filter(None, (earlier.allowed, package.allowed))))
        packages[key] = package
    for name, version in listing.omitted.items():
        packages[name] = Package(name, "pip", version, source="a local folder")
    return packages | {package.name: package for package in map(_of_pip, contents.pip)}


def differ(one: Package, other: Package) -> bool | None:
    """Returns None if a file leaves the version open, and its range allows what the other file has."""
    patterns = [each.build for each in (one, other) if each.build]
    if len(patterns) == 2 and not (fnmatchcase(*patterns) or fnmatchcase(*patterns[::-1])):
        return True
    if one.channel and other.channel and one.manager == other.manager and one.channel != other.channel:
        return True
    if one.source != other.source:
        return True
    are_of_two_managers = {one.manager, other.manager} == {"conda", "pip"}
    if not (one.version or other.version):
        return are_of_two_managers or (one.allowed, one.build) != (other.allowed, other.build)
    exact, loose = (one, other) if one.version else (other, one)
    if loose.version and canonicalize_version(loose.version) != canonicalize_version(exact.version):
        return True
    # `conda env export --no-builds` writes an installed version as a range, such as `numpy=2.2.6`.
    if not (loose.version or loose.source or loose.allowed == f"{exact.version}.*"):
        return None if allows(loose.allowed, exact.version) else True
    if are_of_two_managers:
        return not (one.is_pure or other.is_pure)
    return bool(one.hashes and other.hashes and one.hashes.isdisjoint(other.hashes))
