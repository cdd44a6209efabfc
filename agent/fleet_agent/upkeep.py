"""Reservations, and freeing all that no run has reserved. The agents of all versions keep to this one scheme."""

from __future__ import annotations

import contextlib
import fcntl
import fnmatch
import os
import stat
import subprocess
import time
from pathlib import Path
from typing import Iterator

from fleet_agent.environments import READY
from fleet_agent.folders import Folders, remove
from fleet_agent.spool import read_spool
from fleet_proto.agent_pb2 import Collected, Needs
from fleet_proto.machine_folder import LOCK_FILE, MADE_BY_FLEET

# A coordinator that died never releases its run, so a reservation ends when the run has been silent this long.
_RESERVATION_SECONDS = 24 * 3600
_SPOOL_SECONDS = 7 * 24 * 3600
# A folder that is still being unpacked has been written to more recently than this.
_ABANDONED_SECONDS = 600


@contextlib.contextmanager
def _alone(folders: Folders) -> Iterator[None]:
    """Nothing is reserved between the reading of the reservations and the moving of what they leave."""
    with (folders.machine / LOCK_FILE).open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def reserve(folders: Folders, needs: Needs) -> None:
    # An interpreter's folder is named by the start of its archive's hash.
    names = {*needs.files, *(sha256[:16] for sha256 in needs.files), *needs.environments, *needs.cells}
    with _alone(folders):
        folders.run(needs.run).mkdir(parents=True, exist_ok=True)
        with (folders.run(needs.run) / "reserved").open("a") as file:
            file.write("".join(f"\n{name}\n" for name in names))


def _children(folder: Path) -> list[Path]:
    return list(folder.iterdir()) if folder.is_dir() else []


def _made_in(folder: Path) -> list[Path]:
    """What fleet has made in one of the machine's folders. That may be a link to a disk with other files on it."""
    patterns = MADE_BY_FLEET[folder.name]
    return [path for path in _children(folder) if any(fnmatch.fnmatchcase(path.name, each) for each in patterns)]


def _trial_files(run: Path) -> set[str]:
    """The traces and collected files that a run's spooled events name, of which this may be the only copy."""
    events = (event for spool in _children(run / "events") for event in read_spool(spool))
    return {file.sha256 for event in events for file in (*event.kernels.files, *event.collected.files)}


def _age(path: Path) -> float:
    """Since it, or anything straight in it, last changed."""
    with contextlib.suppress(OSError):
        return time.time() - max(entry.lstat().st_mtime for entry in (path, *_children(path)))
    return 0


def _is_arriving(path: Path) -> bool:
    if path.name.startswith("partial-"):
        try:
            with path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError:
            return True
        return False
    # One that a shell is unpacking has no lock.
    return ".partial-" in path.name and _age(path) < _ABANDONED_SECONDS


def _is_idle(agent: Path) -> bool:
    """Stops an agent of another version if it has nothing to do."""
    if not (agent / "start").exists():
        return _age(agent) > _ABANDONED_SECONDS

    def start(command: str) -> bool:
        return subprocess.run(["sh", str(agent / "start"), command], capture_output=True).returncode == 0

    return not start("check") or start("stop")


def _is_live(run: Path, ended_runs: set[str], asked: float) -> bool:
    """A run that had ended when the collection was asked for may have been resumed while that waited."""
    reserved = run / "reserved"
    if not reserved.exists() or _age(run) > _RESERVATION_SECONDS:
        return False
    return run.name.partition("-")[0] not in ended_runs or reserved.stat().st_mtime > asked


def collect(folders: Folders, ended_runs: set[str], asked: float) -> Collected:
    """The caller holds the machine, so no build or trial is under way."""
    trash = folders.machine / "trash"
    unwanted = [agent for agent in _made_in(folders.agent.parent) if agent != folders.agent and _is_idle(agent)]
    with _alone(folders):
        live = [run for run in _made_in(folders.runs) if _is_live(run, ended_runs, asked)]
        kept = {name for run in live for file in run.glob("reserved") for name in file.read_text().split()}
        # An interpreter is also needed by the agents that run on it, and by reserved environments made from it.
        users = [agent / "start" for agent in _made_in(folders.agent.parent) if agent not in unwanted]
        users += [venv / "pyvenv.cfg" for venv in _children(folders.environments) if venv.name in kept]
        mentions = "".join(file.read_text(errors="replace") for file in users if file.exists())

        for run in (run for run in _made_in(folders.runs) if run not in live):
            if _age(run) > _SPOOL_SECONDS:
                unwanted.append(run)
            else:
                # Its events are small, and may hold a round that `fleet resume` has yet to take.
                unwanted += [part for part in _children(run) if part.name != "events"]
                kept |= _trial_files(run)
        unwanted += _made_in(folders.uv_cache)
        for folder in (folders.files, folders.wheels, folders.environments, folders.caches, folders.pythons):
            for path in _made_in(folder):
                needed = path.name in kept or (folder == folders.pythons and f"/{path.name}/" in mentions)
                if not needed and not _is_arriving(path):
                    unwanted.append(path)
        freed = _size(unwanted)
        for path in unwanted:
            # Moving is quick and whole, but even that takes space, and a full disk is when people collect.
            try:
                trash.mkdir(exist_ok=True)
                path.rename(trash / os.urandom(8).hex())
            except OSError:
                remove(path / READY)
                remove(path)
    for path in _made_in(trash):
        remove(path)
    with contextlib.suppress(OSError):
        trash.rmdir()
    return Collected(freed_bytes=freed, kept_runs=sorted({run.name.partition("-")[0] for run in live}))


def _size(paths: list[Path]) -> int:
    """Only files with no link elsewhere give their space back."""
    links: dict[int, int] = {}
    freed = 0
    for top in paths:
        for path in (top, *top.rglob("*")) if top.is_dir() and not top.is_symlink() else (top,):
            with contextlib.suppress(OSError):
                found = path.lstat()
                links[found.st_ino] = links.get(found.st_ino, 0) + 1
                if stat.S_ISDIR(found.st_mode) or links[found.st_ino] == found.st_nlink:
                    freed += found.st_blocks * 512
    return freed
