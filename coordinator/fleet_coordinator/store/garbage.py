"""Frees the coordinator's own caches. FLEET_HOME may hold other files too, so only those on fleet's records go."""

import contextlib
import math
import shutil
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from fleet_coordinator.packages.files import PARTIAL_PREFIX, files_made
from fleet_coordinator.packages.origins import Origin, origin_of, published, still_served, stored_index_urls
from fleet_coordinator.progress import Progress
from fleet_coordinator.store.recipe_files import files_of
from fleet_coordinator.store.store import Store
from fleet_proto.errors import DISK_FULL_ERRNOS

# Some file systems date files only to the second, or two.
_SLACK_SECONDS = 2


@dataclass(frozen=True)
class Freed:
    bytes: int
    # While any run is going on, the cache folder stays, since a lock or an agent may be in the making there.
    running: list[str]
    # By a run's id: the names of the wheels that it has lost, and could not fetch again.
    lost_wheels: dict[str, list[str]]
    # Of such wheels that stay.
    kept_wheel_bytes: int = 0


@dataclass
class _Wheel:
    # By a run's id: its name there.
    names: dict[str, str] = field(default_factory=dict)
    # By a run's id: where that run would fetch it again. None if that place does not last.
    origins: dict[str, set[Origin | None]] = field(default_factory=lambda: defaultdict(set))

    def runs_that_need_it(self, served: set[Origin]) -> list[str]:
        return [run for run, origins in self.origins.items() if not origins <= served]


class _Holdings:
    """What the stored runs refer to, by SHA-256."""

    def __init__(self, store: Store) -> None:
        self.running = store.claimed_runs()
        # All but wheels, and the wheels of running runs.
        self.needed = {file.sha256 for file in store.all_trial_files()}
        wheels: dict[str, _Wheel] = defaultdict(_Wheel)
        self.index_urls: set[str] = set()
        # An archive's addresses are a stranger's, and are never asked.
        imported = store.imported_runs()
        for run, plan in store.all_plans():
            for cell in plan.cells:
                packages = [each for each in cell.lock.packages if not each.inherited and run not in self.running]
                others = {file.sha256 for file in files_of(cell.recipe)} - {each.wheel.sha256 for each in packages}
                self.needed |= others | {file.sha256 for file in cell.recipe.files}
                lasting = [] if run in imported else published(packages, cell)
                if lasting:
                    self.index_urls.update(stored_index_urls(cell))
                for package in packages:
                    wheel = wheels[package.wheel.sha256]
                    wheel.names[run] = package.wheel.path
                    wheel.origins[run].add(origin_of(package) if package in lasting else None)
        # The others that are still here.
        self.wheels = {
            sha256: wheel
            for sha256, wheel in wheels.items()
            if sha256 not in self.needed and (store.home.files / sha256).is_file()
        }

    def losses(self, served: set[Origin]) -> Iterator[tuple[str, str, str]]:
        """Each wheel that a run could not fetch again: the run, the wheel's hash and its name."""
        for sha256, wheel in self.wheels.items():
            yield from ((run, sha256, wheel.names[run]) for run in wheel.runs_that_need_it(served))


async def _served(store: Store, progress: Progress) -> set[Origin]:
    holdings = _Holdings(store)
    wheels = holdings.wheels.values()
    origins = {origin for wheel in wheels for origins in wheel.origins.values() for origin in origins if origin}
    return await still_served(origins, sorted(holdings.index_urls), store.home, progress)


async def stored_wheels(store: Store, progress: Progress) -> dict[str, list[str]]:
    """By a run's id: the names of those that `fleet gc --wheels` would take from it."""
    served, names = await _served(store, progress), defaultdict(list)
    for run, _, name in _Holdings(store).losses(served):
        names[run].append(name)
    return dict(names)


async def collect(store: Store, progress: Progress, with_wheels: bool = False) -> Freed:
    """Runs keep their files and traces, and unless `with_wheels`, each wheel that could not be fetched again."""
    home, freed = store.home, 0
    served = await _served(store, progress)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(store.no_run_begins())
        except OSError as error:
            # Where there is no space for the lock, there is none for a new run either.
            if error.errno not in DISK_FULL_ERRNOS:
                raise
        held = _Holdings(store)
        losses = list(held.losses(served))
        only_copies = {sha256 for _, sha256, _ in losses}
        unwanted = (files_made(home) | held.wheels.keys()) - held.needed - (set() if with_wheels else only_copies)
        since = min(held.running.values(), default=math.inf) - _SLACK_SECONDS
        for file in home.files.glob("*"):
            if file.name in unwanted or file.name.startswith(PARTIAL_PREFIX):
                freed += _remove_if_older(file, since)
        if not held.running:
            freed += _remove_cache(home.cache)
    lost = defaultdict(list)
    for run, sha256, name in losses:
        if not (home.files / sha256).exists():
            lost[run].append(name)
    return Freed(freed, list(held.running), dict(lost), sum(_size(home.files / sha256) for sha256 in only_copies))


def _remove_if_older(file: Path, since: float) -> int:
    """A running run dates each file that it uses, before its plan names any."""
    with contextlib.suppress(FileNotFoundError):
        if file.lstat().st_mtime < since:
            size = _size(file)
            file.unlink()
            return size
    return 0


def _remove_cache(cache: Path) -> int:
    if not cache.exists():
        return 0
    size = sum(map(_size, cache.rglob("*")))
    shutil.rmtree(cache, ignore_errors=True)
    with contextlib.suppress(OSError):
        cache.parent.rmdir()
    return size


def _size(path: Path) -> int:
    try:
        stat = path.lstat()
    except FileNotFoundError:
        return 0
    return stat.st_blocks * 512 // (1 if path.is_dir() else stat.st_nlink)
