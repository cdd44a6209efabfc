"""Checks conda's match specs against locked packages. Importing this loads rattler, which a warm run does not need."""

import functools
from collections.abc import Iterable

import rattler
from rattler.exceptions import InvalidMatchSpecError, InvalidVersionError

from fleet_coordinator.analysis.facts.conda import is_conda
from fleet_proto.conda_names import dependency_name
from fleet_proto.schema.records_pb2 import Package


@functools.cache
def _matches(spec: str, version: str, build: str | None) -> bool:
    """With no build, only the version counts. What cannot be read is taken to match."""
    try:
        wanted = rattler.MatchSpec(spec)
        if build is None:
            return rattler.VersionSpec(str(wanted.version or "*")).matches(rattler.Version(version))
        return wanted.matches(rattler.PackageRecord(dependency_name(spec), version, rattler.BuildString(build), 0, ""))
    except (InvalidMatchSpecError, InvalidVersionError):
        return True


def meets(package: Package, spec: str) -> bool:
    if is_conda(package):
        return _matches(spec, package.conda.version, package.conda.build)
    return _matches(spec, package.version, None)


def fits_python(name: str, version: str, depends: Iterable[str], python: str) -> bool:
    """Whether a package was built for this minor version of Python, or for any."""
    if name == "python_abi":
        return python.startswith(f"{version}.")
    return all(_matches(spec, python, None) for spec in depends if dependency_name(spec) in ("python", "python_abi"))
