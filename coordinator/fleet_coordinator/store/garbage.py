"""Frees the coordinator's caches for `fleet gc`. It removes only what fleet made, as users may keep files there too."""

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

# Some file systems round modification times to two seconds.
_MTIME_SLACK_SECONDS = 2


@dataclass(frozen=True)
class Freed:
    bytes: int
    # The ids of the runs in progress. While there are any, gc leaves the cache folder alone, since they may use it.
    running: list[str]
    # By run id: the names of the removed wheels that the run cannot download again.
    lost_wheels: dict[str, list[str]]
    # The size of the wheels that were kept because they cannot be downloaded again.
    kept_wheel_bytes: int = 0


@dataclass
class _Wheel:
    # By run id: the wheel's file name in that run.
    names: dict[str, str] = field(default_factory=dict)
    # By run id: where that run would download the wheel again. None stands for an address that may not last.
    origins: dict[str, set[Origin | None]] = field(default_factory=lambda: defaultdict(set))


class _References:
    """The files that the stored runs refer to, by SHA-256."""

    def __init__(self, store: Store) -> None:
        self.running = store.running_runs()
        # Files that always stay: everything except the wheels of runs that have ended.
        self.needed = {file.sha256 for file in store.all_trial_files()}
        wheels: dict[str, _Wheel] = defaultdict(_Wheel)
        self.index_urls: set[str] = set()
        # The addresses in an imported run were chosen by a stranger, so they are never contacted.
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
        # The wheels that are on disk and may be removed.
        self.wheels = {
            sha256: wheel
            for sha256, wheel in wheels.items()
            if sha256 not in self.needed and (store.home.files / sha256).is_file()
        }

    def losses(self, served: set[Origin]) -> Iterator[tuple[str, str, str]]:
        """Yields (run, hash, name) for each wheel that a run could not download again."""
        for sha256, wheel in self.wheels.items():
            yield from (
                (run, sha256, wheel.names[run]) for run, origins in wheel.origins.items() if not origins <= served
            )


async def _served_origins(store: Store, progress: Progress) -> set[Origin]:
    references = _References(store)
    wheels = references.wheels.values()
    origins = {origin for wheel in wheels for origins in wheel.origins.values() for origin in origins if origin}
    return await still_served(origins, sorted(references.index_urls), store.home, progress)


async def irreplaceable_wheels(store: Store, progress: Progress) -> dict[str, list[str]]:
    """Returns, by run id, the names of the wheels that `fleet gc --wheels` would remove for good."""
    served, names = await _served_origins(store, progress), defaultdict(list)
    for run, _, name in _References(store).losses(served):
        names[run].append(name)
    return dict(names)


async def collect(store: Store, progress: Progress, with_wheels: bool = False) -> Freed:
    """Removes what no run needs. Wheels that cannot be downloaded again are removed only `with_wheels`."""
    home, freed = store.home, 0
    served = await _served_origins(store, progress)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(store.blocking_new_runs())
        except OSError as error:
            # Where there is no space for the lock, there is none for a new run either.
            if error.errno not in DISK_FULL_ERRNOS:
                raise
        references = _References(store)
        losses = list(references.losses(served))
        only_copies = {sha256 for _, sha256, _ in losses}
        kept = references.needed if with_wheels else references.needed | only_copies
        unwanted = (files_made(home) | references.wheels.keys()) - kept
        since = min(references.running.values(), default=math.inf) - _MTIME_SLACK_SECONDS
        for file in home.files.glob("*"):
            if file.name in unwanted or file.name.startswith(PARTIAL_PREFIX):
                freed += _remove_if_older(file, since)
        if not references.running:
            freed += _remove_cache(home.cache)
    lost = defaultdict(list)
    for run, sha256, name in losses:
        if not (home.files / sha256).exists():
            lost[run].append(name)
    return Freed(freed, list(references.running), dict(lost), sum(_size(home.files / sha256) for sha256 in only_copies))


def _remove_if_older(file: Path, since: float) -> int:
    """Returns the bytes freed. A newer file may belong to a running run, which touches files before it lists them."""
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
    """Returns the disk space of a file, shared out among its hard links."""
    try:
        stat = path.lstat()
    except FileNotFoundError:
        return 0
    return stat.st_blocks * 512 // (1 if path.is_dir() else stat.st_nlink)
