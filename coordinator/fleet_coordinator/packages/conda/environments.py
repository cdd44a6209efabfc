"""Locks a set of conda packages for one host: from specs, from a lock's files, or by changing another such set."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from fleet_coordinator.analysis.facts.conda import BLAS_SWITCH, depended_on, dependencies, is_conda, is_native, provided
from fleet_coordinator.packages.caches import wait_for_all
from fleet_coordinator.packages.conda.archives import fetch_package
from fleet_coordinator.packages.conda.platforms import CondaPlatform
from fleet_coordinator.packages.conda.solutions import Solutions
from fleet_coordinator.packages.files import Files
from fleet_coordinator.spec.environments.listing import CondaEntry
from fleet_deploy.conda.channels import configured_channels
from fleet_deploy.conda.problems import Problem, Record, Wish
from fleet_proto.conda_names import bare_channel, build_pattern, dependency_name, main_project, package_names
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.evidence_pb2 import HostFacts, Interpreter
from fleet_proto.schema.records_pb2 import Package


@dataclass(frozen=True)
class CondaLock:
    packages: list[Package]
    # A sentence for each entry of a file that is not there as it is listed.
    notes: list[str] = field(default_factory=list)
    is_unchecked: bool = False


def wish_for(spec: str) -> Wish:
    channel, _, rest = spec.rpartition("::")
    return Wish(dependency_name(rest), rest.strip(), channel.strip())


@dataclass(frozen=True)
class CondaEnvironments:
    facts: HostFacts
    # The spec's `channels`, which outrank any others.
    channels: Sequence[str]
    files: Files
    cache: Path
    solutions: Solutions
    secrets: Secrets

    @cached_property
    def platform(self) -> CondaPlatform:
        return CondaPlatform.of(self.facts)

    def channels_of(self, packages: Iterable[Package]) -> list[str]:
        """Returns the packages' channels, with the token that a file gave them if that is still known."""
        found: dict[str, str] = {}
        for package in (each for each in packages if each.conda.channel):
            bare, url = package.conda.channel, self.secrets.reveal(package.origin).rsplit("/", 2)[0]
            has_token = url != bare == bare_channel(url) and not self.secrets.cannot_reveal(url)
            found[bare] = url if has_token else found.get(bare, bare)
        return list(found.values())

    def problem(
        self, wishes: Sequence[Wish], named: Sequence[str], kept: Sequence[Package] = (), is_foreign: bool = False
    ) -> Problem:
        """`named` are a file's channels. The channels of the `kept` packages count too."""
        configured = configured_channels()
        named = [*named, *self.channels_of(kept)]
        urls = configured.urls(self.channels) or configured.searched(named)
        own = {wish.channel: configured.urls([wish.channel])[0] for wish in wishes if wish.channel}
        return Problem(
            list(dict.fromkeys([*urls, *own.values()])),
            configured.priority,
            self.platform.subdir,
            self.platform.virtual,
            [Wish(**vars(wish) | {"channel": own.get(wish.channel, "")}) for wish in wishes],
            [_record(each, urls[0]) for each in kept],
            is_foreign=is_foreign,
        )

    async def solve(self, problem: Problem, kept: Sequence[Package] = ()) -> CondaLock:
        solution, is_unchecked = await self.solutions.solve(problem)
        known = {(each.conda.name, each.conda.version, each.conda.build): each for each in kept}

        async def package(record: Record) -> Package:
            if earlier := known.get((record.name, record.version, record.build)):
                return earlier
            found = await fetch_package(self.files, self.cache, record.url, record.sha256, record.md5)
            # The channel corrects the requirements that a package was built with.
            found.conda.depends[:], found.conda.constrains[:] = record.depends, record.constrains
            return found

        return CondaLock(await wait_for_all(map(package, solution.records)), solution.notes, is_unchecked)

    async def fetch(self, entries: Sequence[CondaEntry]) -> CondaLock:
        mirrored = configured_channels().mirrored
        fetching = (fetch_package(self.files, self.cache, mirrored(e.url), e.sha256, e.md5) for e in entries)
        return CondaLock(await wait_for_all(fetching))

    async def change(self, packages: Sequence[Package], wishes: Sequence[Wish], python: str) -> CondaLock:
        """Meets the wishes, and keeps all else if it can. Packages that do not fit this host or `python` get others.

        The other packages, which are pip's, stay and are never installed by conda as well. An environment without
        conda's Python does not get one.
        """
        own, others = [each for each in packages if is_conda(each)], [each for each in packages if not is_conda(each)]
        kept = [each for each in own if self.fits(each, python)]
        needed = depended_on(own) - {BLAS_SWITCH}
        roots = (each for each in own if not is_native(each) or each.conda.name not in needed or _is_python(each))
        wanted = {"python": Wish("python", f"python {python.rpartition('.')[0]}.*")}
        wanted |= {each.conda.name: self._wish_to_keep(each, python) for each in roots}
        wanted |= {wish.name: wish for wish in wishes}
        lock = await self.solve(self.problem(list(wanted.values()), self.channels_of(own), kept), kept)

        asked = {wish.name for wish in wishes}
        replaced = provided(each for each in lock.packages if each.conda.name in asked)
        others = [each for each in others if each.name not in replaced]
        has_python, of_pip = "python" in asked or any(map(_is_python, own)), provided(others)
        usable = [p for p in lock.packages if main_project(p.conda) not in of_pip and (has_python or not _is_python(p))]
        tops = [each for each in usable if each.conda.name in wanted]
        rest = dependencies(tops, (each for each in usable if each.conda.name not in wanted))
        return CondaLock(in_lock_order([*tops, *rest, *others]), lock.notes, lock.is_unchecked)

    def _wish_to_keep(self, package: Package, python: str) -> Wish:
        """The solver favours a package that fits, so its name is enough."""
        name, fits = package.conda.name, self.fits(package, python)
        if name == BLAS_SWITCH and not fits:
            return Wish(name, f"{name} * {build_pattern(package.conda.build)}")
        return Wish(name, name) if fits and name != "python" else self.wish_to_have(package, python)

    def wish_to_have(self, package: Package, python: str) -> Wish:
        """Asks for this very build, or if that does not fit, for its version and flavour."""
        conda = package.conda
        build = conda.build if self.fits(package, python) else build_pattern(conda.build)
        return Wish(conda.name, f"{conda.name} =={conda.version} {build}")

    def fits(self, package: Package, python: str) -> bool:
        if not is_conda(package) or _is_python(package):
            return not is_conda(package) or package.conda.subdir == self.platform.subdir
        from fleet_coordinator.packages.conda.matching import fits_python

        conda = package.conda
        is_for_host = conda.subdir in (self.platform.subdir, "noarch", "")
        return is_for_host and fits_python(conda.name, conda.version, conda.depends, python)


def _is_python(package: Package) -> bool:
    return package.conda.name == "python"


def _record(package: Package, channel: str) -> Record:
    conda = package.conda
    url = f"{channel}/{conda.subdir}/{conda.name}-{conda.version}-{conda.build}.conda"
    fields = conda.name, conda.version, conda.build, conda.subdir, url, conda.build_number
    return Record(*fields, list(conda.depends), list(conda.constrains))


def in_lock_order(packages: Iterable[Package], requests: Mapping[str, str] | None = None) -> list[Package]:
    """Returns copies in the order of a lock, with names and versions for conda's. `requests` are by conda's names."""
    copies = [*map(copy.deepcopy, packages)]
    own = [each for each in copies if is_conda(each)]
    names = package_names([each.conda for each in own], {each.name for each in copies if not is_conda(each)})
    for package, name in zip(own, names, strict=True):
        package.name, package.version = name, package.conda.projects.get(name, package.conda.version)
        package.request = (requests or {}).get(package.conda.name, package.request)
    return sorted(copies, key=lambda package: package.name)


def own_interpreter(packages: Iterable[Package]) -> Interpreter | None:
    """Describes the interpreter that the conda package `python` installs, if that is among the packages."""
    python = next(filter(_is_python, packages), None)
    if python is None:
        return None
    conda, (major, minor) = python.conda, python.conda.version.split(".")[:2]
    flags = "t" if conda.build.endswith(f"cp{major}{minor}t") else "m" if (int(major), int(minor)) < (3, 8) else ""
    return Interpreter(
        path=f"conda's python {conda.version} {conda.build}",
        version=conda.version,
        abi=f"cp{major}{minor}{flags}",
        identity=python.wheel.sha256 or python.installation.contents,
        is_conda=True,
    )
