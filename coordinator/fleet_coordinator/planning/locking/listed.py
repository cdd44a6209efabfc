"""Locks the packages that an `environment` lists for pip, each at its own file or version, without resolving."""

from dataclasses import dataclass, replace
from typing import Self

from packaging.requirements import Requirement

from fleet_coordinator.analysis.facts.conda import provided
from fleet_coordinator.packages import sources
from fleet_coordinator.packages.caches import wait_for_all
from fleet_coordinator.packages.dependencies import applicable, requires_dist
from fleet_coordinator.packages.resolution.failures import IndexUnreachable
from fleet_coordinator.packages.resolution.query import Pin, Query
from fleet_coordinator.packages.sources.source import Locked, SourceContext
from fleet_coordinator.packages.targets import Target, best_wheels
from fleet_coordinator.spec.environments.listing import Listing, PipEntry
from fleet_coordinator.spec.settings.requirements import Request
from fleet_coordinator.spec.settings.resolved import Settings
from fleet_coordinator.spec.settings.wheels import Wheel
from fleet_proto.errors import FleetError, HostError

# `pip freeze` leaves these out.
_INSTALLERS = ("pip", "setuptools", "wheel")


@dataclass(frozen=True)
class ListedPackages:
    listing: Listing | None
    # The entries that the spec's own requirements, wheels and conda specs do not replace.
    entries: list[PipEntry]

    @classmethod
    def read(cls, listing: Listing | None, settings: Settings, context: SourceContext) -> Self:
        entries = listing.pip(context.target.platform) if listing else ()
        replaced = {name for name, request in settings.requests.items() if not request.is_default}
        replaced.update(provided(each for each in context.base if each.conda.name in settings.conda_specs))
        return cls(listing, [entry for entry in entries if entry.name not in replaced])

    @property
    def pinned(self) -> dict[str, PipEntry]:
        is_whole = self.listing and self.listing.pip_extent != "wishes"
        return {each.name: each for each in self.entries if is_whole and each.version and each.request.requirements}

    def under(self, settings: Settings) -> Settings:
        """Returns the settings with the entries as their earliest layer."""
        requests = {entry.name: _with_hashes(entry) for entry in self.entries}
        return replace(settings, requests=settings.requests | requests, order=[*requests, *settings.order])

    def with_indexes(self, context: SourceContext) -> SourceContext:
        own = {entry.name: entry.index for entry in self.entries if entry.index}
        return replace(context, indexes=replace(context.indexes, by_project=own | context.indexes.by_project))

    async def lock(self, context: SourceContext, built: set[str]) -> list[Locked]:
        """`built` are the projects that the cell has built from source instead."""
        entries = [entry for name, entry in self.pinned.items() if name not in built]
        pins = {entry.name: pin for entry in entries if (pin := self._locked_file(entry, context.target))}
        others = [entry for entry in entries if entry.name not in pins]
        texts = tuple(sorted(text for entry in others for text in entry.request.requirements))
        try:
            found = await context.resolver.resolve(
                Query(texts, context.indexes, context.target, with_dependencies=False)
            )
        except IndexUnreachable:
            raise
        except FleetError as error:
            words = " ".join([error.message, *error.last_lines]).replace("=", " ").replace("`", " ").split()
            where = next((f"{self._where(entry)}: " for entry in others if entry.name in words), "")
            hint = "remove that line, or give the package in the spec's `requirements` or `wheel`"
            raise FleetError(where + error.message, hint if where else error.hint, error.last_lines) from None
        fetching = [*(_fetch(pin, context) for pin in pins.values()), *(sources.lock(pin, context) for pin in found)]
        return await wait_for_all(fetching)

    def lacking(self, locked: list[Locked], present: set[str], context: SourceContext) -> dict[str, str]:
        """Returns the requirements that a list omits, as a pasted one may, each with a note unless that is usual."""
        found: dict[str, str] = {}
        for package in (each.package for each in locked if self.listing and self.listing.pip_extent == "list"):
            texts = requires_dist(context.files.path(package.wheel.sha256))
            for needed in (
                each for each in applicable(texts, context.target.platform.markers) if each.name not in present
            ):
                note = f"{self._where(self.pinned[package.name])}: {package.name} needs {needed.name}, which was added"
                found[str(needed)] = "" if needed.name in _INSTALLERS else note
        return found

    def _where(self, entry: PipEntry) -> str:
        assert self.listing
        return self.listing.where(entry.line)

    def _locked_file(self, entry: PipEntry, target: Target) -> Pin | None:
        """Returns the lock's file for the target, or None if an index has to say where that is."""
        wheels = {Wheel.named(f.filename, f.url, f.sha256): f for f in entry.files if f.filename.endswith(".whl")}
        sdists = [file for file in entry.files if not file.filename.endswith((".whl", ".egg", ".exe"))]
        file = next((wheels[wheel] for wheel in best_wheels(wheels, target)[::-1]), sdists[0] if sdists else None)
        if entry.files and file is None:
            raise FleetError(
                f"{self._where(entry)}: {entry.name} {entry.version} has no file for Python {target.python} "
                f"on {target.arch} with {target.libc} {target.libc_version}",
                "set `python` to a version that the lock is for, or give the package in the spec's `requirements`",
            )
        return Pin(entry.name, entry.version, file.filename, file.url, file.sha256) if file and file.url else None


def _with_hashes(entry: PipEntry) -> Request:
    hashes = {file.sha256 for file in entry.files}
    return replace(entry.request, hashes=frozenset(hashes)) if hashes and all(hashes) else entry.request


async def _fetch(pin: Pin, context: SourceContext) -> Locked:
    """A lock may name a mirror that only its author can reach. The same file from the cell's indexes then serves."""
    try:
        return await sources.lock(pin, context)
    except HostError:
        raise
    except FleetError as error:
        if not (pin.sha256 and error.message.startswith("cannot download")):
            raise
        try:
            again = await sources.lock(Requirement(f"{pin.name}==={pin.version}"), context)
        except FleetError:
            raise error from None
        if pin.sha256 not in (again.package.wheel.sha256, again.sdist_sha256):
            raise
        return again
