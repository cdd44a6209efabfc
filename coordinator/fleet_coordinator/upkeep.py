"""Frees the coordinator's own caches."""

import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from fleet_coordinator.store.store import Store
from fleet_proto.agent_pb2 import File
from fleet_proto.values import files_of

# A file system's clock may lag the one that dates a run.
_SLACK_SECONDS = 2


@dataclass(frozen=True)
class Freed:
    bytes: int
    # While any run is going on, the cache folder stays, since a lock or an agent may be in the making there.
    running: list[str]
    # By a run's id: the names of the stored wheels that it has lost.
    lost_wheels: dict[str, list[str]]


def stored_wheels(store: Store) -> dict[str, list[File]]:
    """By a run's id: those that `fleet gc --wheels` would take from it. A running run keeps its own."""
    wheels: dict[str, dict[str, File]] = {}
    running, needed = store.claimed_runs(), set()
    for run, plan in store.all_plans():
        for package in (package for cell in plan.cells for package in cell.lock.packages if package.kept):
            if run in running:
                needed.add(package.wheel.sha256)
            elif (store.home.files / package.wheel.sha256).exists():
                wheels.setdefault(run, {})[package.wheel.sha256] = package.wheel
    found = {run: [file for file in files.values() if file.sha256 not in needed] for run, files in wheels.items()}
    return {run: files for run, files in found.items() if files}


def collect(store: Store, with_wheels: bool = False) -> Freed:
    """Runs keep their wheels, files and traces. Packages from an index go, unless a running run has used them."""
    home, freed = store.home, 0
    with store.no_run_begins():
        running = store.claimed_runs()
        kept: set[str] = set()
        wheels = stored_wheels(store) if with_wheels else {}
        for run, plan in store.all_plans():
            for cell in plan.cells:
                cache = {package.wheel.sha256 for package in cell.lock.packages if with_wheels or not package.kept}
                kept |= {file.sha256 for file in files_of(cell.recipe)} - (set() if run in running else cache)
        kept |= {file.sha256 for file in store.all_trial_files()}
        since = min(running.values()) - _SLACK_SECONDS if running else time.time() + _SLACK_SECONDS
        for file in home.files.iterdir() if home.files.exists() else ():
            if file.name not in kept and _changed(file) < since:
                freed += _size(file)
                file.unlink(missing_ok=True)
        if not running and home.cache.exists():
            freed += sum(map(_size, home.cache.rglob("*")))
            shutil.rmtree(home.cache, ignore_errors=True)
    lost = {
        run: [file.path for file in files if not (home.files / file.sha256).exists()] for run, files in wheels.items()
    }
    return Freed(freed, list(running), {run: names for run, names in lost.items() if names})


def _changed(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except FileNotFoundError:
        return time.time()


def _size(path: Path) -> int:
    try:
        stat = path.lstat()
    except FileNotFoundError:
        return 0
    return stat.st_blocks * 512 // (1 if path.is_dir() else stat.st_nlink)
