"""Finds a cell's base: its interpreter, with the existing environment or the conda packages that come with that."""

import contextlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace

import msgspec
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from fleet_coordinator.analysis.facts.conda import is_conda
from fleet_coordinator.context import RunContext
from fleet_coordinator.hosts.agent import Agent
from fleet_coordinator.packages.conda.environments import CondaLock, in_lock_order, own_interpreter, wish_for
from fleet_coordinator.planning.locking.host_access import HostPython, conda_environments, find_python, with_packages
from fleet_coordinator.progress import Step, Working
from fleet_coordinator.spec.environments.listing import CondaEntry, Listing
from fleet_coordinator.spec.spec import Draft
from fleet_deploy.conda.packages import Unsolvable
from fleet_deploy.conda.problems import Wish
from fleet_deploy.deployer import is_local
from fleet_proto.errors import FleetError, HostError
from fleet_proto.schema.agent_pb2 import Environment, Setup
from fleet_proto.schema.records_pb2 import Package

# By package: its version, and what the cell's spec says about it.
Versions = dict[str, tuple[str, str]]


@dataclass(frozen=True)
class Base:
    python: HostPython
    # What the `environment` lists, unless that is measured where it is.
    listing: Listing | None = None
    # A sentence for each listed thing that the base lacks.
    notes: list[str] = field(default_factory=list)
    is_unchecked: bool = False
    # An existing environment's packages that were compiled for another Python than the cell's.
    misfits: list[Package] = field(default_factory=list)


class BaseFinder:
    def __init__(
        self, context: RunContext, agent: Agent, draft: Draft, setup: Setup, held: Callable[[], Awaitable[Versions]]
    ) -> None:
        """`held` waits for the conda packages of the cell that this one should agree with."""
        self._context, self._agent, self._setup, self._held = context, agent, setup, held
        self._variant, self._settings = draft.variant, draft.settings
        self._conda = conda_environments(context, agent, draft.settings.channels)

    async def find(self, python: str, is_default: bool) -> Base:
        """`python` is the version or path that the cell would have without an `environment`."""
        settings, given = self._settings, self._settings.environment
        if given and given.is_folder and (is_local(self._agent.host) or given.path is None):
            found = await find_python(self._context, self._agent, given.prefix, True, self._setup, is_prefix=True)
            return await self._existing(found)
        if settings.inherit:
            return await self._existing(await find_python(self._context, self._agent, python, True, self._setup))
        listing = given.listing if given else None
        stated = _stated_python(listing, python) if listing and is_default else python
        if settings.conda_specs or (listing and listing.conda):
            self._report()
            return self._with_conda(Environment(setup=self._setup), await self._lock(listing, stated), listing)
        if listing and stated != python and stated.count(".") > 1:
            try:
                return Base(await find_python(self._context, self._agent, stated, False, self._setup), listing)
            except HostError:
                raise
            except FleetError:
                found = await find_python(self._context, self._agent, stated.rpartition(".")[0], False, self._setup)
                return Base(
                    found, listing, [f"{listing.name}: Python is {found.environment.python.version}, not {stated}"]
                )
        return Base(await find_python(self._context, self._agent, stated, False, self._setup), listing)

    def _report(self) -> None:
        self._context.progress.report(Working(self._agent.name, Step.SOLVING_CONDA, self._variant))

    async def _existing(self, found: HostPython) -> Base:
        """An existing environment is never changed, so `conda` specs go into a copy."""
        if not self._settings.conda_specs:
            return Base(found)
        self._report()
        wishes = [*map(wish_for, self._settings.conda_specs.values())]
        lock = await self._conda.change(found.packages, wishes, found.environment.python.version)
        own = own_interpreter(lock.packages)
        is_other_abi = own is not None and own.abi != found.environment.python.abi
        compiled = (each for each in lock.packages if each.installation.is_compiled and not is_conda(each))
        misfits = [each for each in compiled if is_other_abi]
        lock = replace(lock, packages=[each for each in lock.packages if each not in misfits])
        return replace(self._with_conda(found.environment, lock, None), misfits=misfits)

    def _with_conda(self, python: Environment, lock: CondaLock, listing: Listing | None) -> Base:
        entries = listing.conda(self._conda.platform.subdir) if listing and listing.conda else ()
        requests = {entry.name: entry.spec for entry in entries} | self._settings.conda_specs
        found = with_packages(python, in_lock_order(lock.packages, requests))
        if listing and not found.environment.python.version:
            raise FleetError(f"{listing.name} has no Python", 'add conda = ["python=3.12"], or another version')
        return Base(found, listing, lock.notes, lock.is_unchecked)

    async def _lock(self, listing: Listing | None, python: str) -> CondaLock:
        settings, subdir = self._settings, self._conda.platform.subdir
        entries = listing.conda(subdir) if listing and listing.conda else ()
        on_top = {name: wish_for(spec) for name, spec in settings.conda_specs.items()}
        if settings.python:
            on_top.setdefault("python", _python_wish(settings.python))
        if not (listing and entries):
            return await self._solve_with_python(list(on_top.values()), python)
        wishes = {entry.name: _wish(entry, listing) for entry in entries}
        is_foreign = bool(listing.subdirs) and subdir not in listing.subdirs
        channels = [*listing.channels, *(entry.channel for entry in entries if entry.channel)]
        if listing.conda_extent == "wishes":
            wanted = {"python": Wish("python", "python")} | wishes | on_top
            return await self._solve(list(wanted.values()), channels, is_foreign)
        if listing.conda_extent == "lock":
            lock = await self._conda.fetch(entries)
        else:
            lock = await self._conda.solve(self._conda.problem(list(wishes.values()), channels, (), is_foreign))
        own = own_interpreter(lock.packages)
        if own and f"{own.version}.".startswith(f"{settings.python}.") and "python" not in settings.conda_specs:
            del on_top["python"]
        if not on_top:
            return lock
        changed = await self._conda.change(lock.packages, list(on_top.values()), own.version if own else f"{python}.0")
        return CondaLock(changed.packages, lock.notes, lock.is_unchecked or changed.is_unchecked)

    async def _solve_with_python(self, wishes: list[Wish], python: str) -> CondaLock:
        """Python is that of a cell without conda, if the specs allow it."""
        if any(wish.name == "python" for wish in wishes):
            return await self._solve(wishes)
        with contextlib.suppress(Unsolvable):
            return await self._solve([*wishes, _python_wish(python)])
        return await self._solve([*wishes, Wish("python", "python")])

    async def _solve(self, wishes: Sequence[Wish], channels: Sequence[str] = (), is_foreign: bool = False) -> CondaLock:
        """A package that the other cell asks for in another way, or that only it asks for, is meant to differ."""
        asked = {wish.name: wish.spec for wish in wishes if wish.where} | self._settings.conda_specs
        held = {
            name: version for name, (version, spec) in (await self._held()).items() if spec in ("", asked.get(name))
        }
        problem = self._conda.problem(wishes, channels, (), is_foreign)
        return await self._conda.solve(msgspec.structs.replace(problem, held=held))


def _python_wish(version: str) -> Wish:
    return Wish("python", f"python={version}")


def _wish(entry: CondaEntry, listing: Listing) -> Wish:
    """A build names its file well enough, and a list's channel may be another's mirror."""
    where = listing.where(entry.line)
    return Wish(entry.name, entry.spec, "" if entry.build else entry.channel, entry.version, entry.build, where)


def _stated_python(listing: Listing, default: str) -> str:
    """Returns the file's version of Python, or else the nearest to the default that its `requires-python` allows."""
    try:
        allowed = SpecifierSet(listing.requires_python)
    except InvalidSpecifier:
        return listing.python or default
    minors = sorted(range(6, 20), key=lambda minor: (abs(minor - int(default.split(".")[1])), -minor))
    fitting = (f"3.{minor}" for minor in minors if any(f"3.{minor}.{patch}" in allowed for patch in range(30)))
    return listing.python or next(fitting, default)
