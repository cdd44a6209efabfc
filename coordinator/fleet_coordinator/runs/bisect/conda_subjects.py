"""A conda package as the subject of a bisection. Its versions are written VERSION or VERSION=BUILD."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from fleet_coordinator.analysis.facts.conda import is_conda
from fleet_coordinator.errors import InputError
from fleet_coordinator.packages.sources.conda import is_prerelease
from fleet_coordinator.packages.sources.source import SourceContext
from fleet_coordinator.spec.settings.resolved import Settings
from fleet_coordinator.wording.names import listed
from fleet_deploy.conda.problems import Record, Wish
from fleet_proto.conda_names import build_pattern, normalised
from fleet_proto.schema.records_pb2 import Bisection


def recognise(record: Bisection, settings: Settings, context: SourceContext) -> None:
    """Makes the bisection conda's if the cell has the package from there, or if an end names a build."""
    own = (each for each in context.base if is_conda(each))
    package = next((each for each in own if record.package in (each.name, normalised(each.conda.name))), None)
    if package and record.package not in settings.requests:
        record.package, record.conda_name = package.name, package.conda.name
        record.conda_build = build_pattern(package.conda.build)
    elif "=" in record.good + record.bad:
        record.conda_name, record.conda_build = record.package, "*"


def with_version(record: Bisection, settings: Settings, version: str) -> Settings:
    number, _, build = version.partition("=")
    spec = f"{record.conda_name}=={number}={build or record.conda_build}"
    return settings.with_layer({"conda_specs": {record.conda_name: spec}, "requests": {record.package: None}})


async def fill_range(record: Bisection, settings: Settings, context: SourceContext) -> None:
    """Bare versions keep the flavour of the cell's own build. If an end names a build, each build is a version."""
    from fleet_coordinator.packages.conda.matching import fits_python

    name, conda, listing = record.conda_name, context.conda, settings.environment
    named = listing.listing.channels if listing and not listing.is_folder else ()
    channels = [*named, *conda.channels_of(context.base)]
    builds = await conda.solutions.builds(conda.problem([Wish(name, name)], channels))
    if not builds:
        raise InputError(f"no conda package is called `{name}`", "check its name, and the spec's `channels`")
    ends = [_end(name, text, builds) for text in (record.good, record.bad)]
    if named_builds := [end.partition("=")[2] for end in ends if "=" in end]:
        record.conda_build = build_pattern(named_builds[-1])
    python = context.target.python
    usable = [
        b
        for b in builds
        if fnmatchcase(b.build, record.conda_build) and fits_python(b.name, b.version, b.depends, python)
    ]
    if named_builds:
        # A bare end stands for its newest build.
        newest = {each.version: _label(each) for each in usable}
        ends = [newest.get(end, end) for end in ends]
    label = _label if named_builds else lambda each: each.version
    every, fitting = list(dict.fromkeys(map(label, builds))), set(map(label, usable))
    for end in (end for end in ends if "=" not in end and end not in fitting):
        hint = f"those that have one are {listed(list(dict.fromkeys(each.version for each in usable[::-1])), 12)}"
        raise InputError(f"{name} {end} has no build {record.conda_build} for Python {python}", hint)
    good, bad = map(every.index, ends)
    if good == bad:
        raise InputError(f"--good and --bad are both {ends[0]}", "give two versions, or two builds as VERSION=BUILD")
    record.is_newest_first = good > bad
    between = every[bad + 1 : good][::-1] if good > bad else every[good + 1 : bad]
    between = [each for each in between if not is_prerelease(each) or any(map(is_prerelease, ends))]
    between = [each for each in between if each in fitting or not named_builds]
    record.path.extend([ends[0], *between, ends[1]])
    record.versions.extend(each for each in record.path if each in fitting or each in ends)
    for version in (each for each in between if each not in fitting):
        record.passed_over[version] = f"no such build for Python {python.rpartition('.')[0]}"


def _label(build: Record) -> str:
    return f"{build.version}={build.build}"


def _end(name: str, text: str, builds: Sequence[Record]) -> str:
    """Returns an end as the channel spells it. A build may be a pattern, which means its newest match."""
    version, _, pattern = text.strip().lstrip("=").partition("=")
    of_version = [each for each in builds if each.version in (version, f"{version}.0")]
    if not of_version:
        versions = list(dict.fromkeys(each.version for each in reversed(builds)))
        raise InputError(f"{name} has no version {version}", f"it has {listed(versions, 12)}")
    if not pattern:
        return of_version[-1].version
    if not (matching := [each for each in of_version if fnmatchcase(each.build, pattern)]):
        known = [each.build for each in reversed(of_version)]
        raise InputError(f"{name} {version} has no build {pattern}", f"it has {listed(known, 12)}")
    return _label(matching[-1])
