"""Frees all that no run has reserved, on this machine or on another that shares its home."""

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

from fleet_agent.environments.venvs import READY, building
from fleet_agent.host import leases
from fleet_agent.host.folders import Folders, remove
from fleet_agent.host.reservations import RESERVED, at_work, reserved_by
from fleet_agent.server.spool import read_spool
from fleet_proto.flocks import flock
from fleet_proto.machine_folder import COLLECTING, LOCK_FILE, MACHINE_FOLDER, MADE_BY_FLEET, SHARED_FOLDER
from fleet_proto.schema.agent_pb2 import Collected

# A coordinator that died never releases its run, so a reservation ends when the run has been silent this long.
_RESERVATION_SECONDS = 24 * 3600
_SPOOL_SECONDS = 7 * 24 * 3600
# A folder that is still being unpacked has been written to more recently than this.
_ABANDONED_SECONDS = 600
_CACHED = ("files", "wheels", "envs", "caches", "pythons")


def _children(folder: Path) -> list[Path]:
    """Another node may remove the folder at any moment."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return list(folder.iterdir())
    return []


def _made_in(folder: Path) -> list[Path]:
    """What fleet has made in one of its folders. That may be a link to a disk with other files on it."""
    patterns = MADE_BY_FLEET[folder.name]
    return [path for path in _children(folder) if any(fnmatch.fnmatchcase(path.name, each) for each in patterns)]


def _text(file: Path) -> str:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return file.read_text(errors="replace")
    return ""


def _trial_files(run: Path) -> set[str]:
    """The traces and collected files that a run's spooled events name, of which this may be the only copy."""
    events = (event for spool in _children(run / "events") for event in read_spool(spool))
    return {file.sha256 for event in events for file in (*event.kernels.files, *event.collected.files)}


def _age(path: Path) -> float:
    """Since it, or anything straight in it, last changed."""
    with contextlib.suppress(OSError):
        return time.time() - max(entry.lstat().st_mtime for entry in (path, *_children(path)))
    return 0


def _is_being_deployed(agent: Path) -> bool:
    return not (agent / "start").exists() and _age(agent) < _ABANDONED_SECONDS


def _is_idle(agent: Path) -> bool:
    """Stops an agent of another version if it has nothing to do."""
    if not (agent / "start").exists():
        return not _is_being_deployed(agent)

    def start(command: str) -> bool:
        return subprocess.run(["sh", str(agent / "start"), command], capture_output=True).returncode == 0

    return not start("check") or start("stop")


class _Census:
    """What the runs and agents of all machines need, read while nothing more can be reserved."""

    def __init__(self, folders: Folders, machines: list[Path], ended_runs: set[str], asked: float) -> None:
        self._folders = folders
        self._machines = machines
        self._jobs = {leases.purpose_of(path) for path in leases.all_leases(folders.leases) if leases.is_live(path)}
        runs = [run for machine in machines for run in _made_in(machine / "runs")]
        self.live = [run for run in runs if self._is_live(run, ended_runs, asked)]
        self._ended = [run for run in runs if run not in self.live]
        self._expired = [run for run in self._ended if _age(run) > _SPOOL_SECONDS]
        self._kept = {name for run in self.live for name in reserved_by(run)}
        self._kept.update(name for run in self._ended if run not in self._expired for name in _trial_files(run))

    def _is_live(self, run: Path, ended_runs: set[str], asked: float) -> bool:
        """A run that had ended when the collection was asked for may have been resumed while that waited."""
        if at_work(run.name) in self._jobs:
            return True
        try:
            renewed = (run / RESERVED).stat().st_mtime
        except (FileNotFoundError, NotADirectoryError):
            return False
        return _age(run) <= _RESERVATION_SECONDS and (run.name.partition("-")[0] not in ended_runs or renewed > asked)

    def unwanted(self, idle_agents: list[Path]) -> Iterator[Path]:
        yield from idle_agents
        yield from self._expired
        # A run's events are small, and may hold a round that `fleet resume` has yet to take.
        spooled = (run for run in self._ended if run not in self._expired)
        yield from (part for run in spooled for part in _children(run) if part.name != "events")

        agents = [each for machine in self._machines for each in _made_in(machine / "agents")]
        agents = [agent for agent in agents if agent not in idle_agents]
        pythons = self._pythons_in_use(agents)
        busy = {run.parent.parent for run in self.live}
        for folder in (self._folders.shared, *self._machines):
            # Only this machine is held. On another, an agent of the first release may be building, with no lease.
            if folder in busy and folder != self._folders.machine:
                continue
            if folder != self._folders.shared:
                yield from _made_in(folder / "uv")
            for path in (path for name in _CACHED for path in _made_in(folder / name)):
                # An environment's name goes on after its key.
                is_reserved = path.name.partition("-")[0] in self._kept
                if not (is_reserved or path in pythons or _is_arriving(path, folder in busy)):
                    yield path

    def _pythons_in_use(self, agents: list[Path]) -> set[Path]:
        """An interpreter is also needed by the agents that run on it, and by reserved environments made from it."""
        shared, own = _made_in(self._folders.pythons), [_made_in(machine / "pythons") for machine in self._machines]
        venvs = (venv for folder in (self._folders.shared, *self._machines) for venv in _made_in(folder / "envs"))
        users = [venv / "pyvenv.cfg" for venv in venvs if venv.name.partition("-")[0] in self._kept]
        mentions = "".join(map(_text, [*users, *(agent / "start" for agent in agents)]))
        of_machines = mentions.replace(f"/{SHARED_FOLDER}/pythons/", " ")
        is_deploying = any(map(_is_being_deployed, agents))
        return {
            *(python for python in shared if is_deploying or f"/{python.name}/" in mentions),
            *(python for pythons in own for python in pythons if f"/{python.name}/" in of_machines),
        }


def _is_arriving(path: Path, is_machine_busy: bool) -> bool:
    if path.name.startswith("partial-"):
        # The first release's are no leases, and belong to a run of their machine.
        return is_machine_busy or leases.is_live(path)
    # An interpreter that is being unpacked.
    return ".partial-" in path.name and _age(path) < _ABANDONED_SECONDS


def _machines(folders: Folders) -> list[Path]:
    named = (path for path in _children(folders.machine.parent) if fnmatch.fnmatchcase(path.name, MACHINE_FOLDER))
    return sorted({folders.machine, *(path for path in named if (path / "agents").is_dir())})


def _lock_out_others(folders: Folders, held: contextlib.ExitStack) -> list[Path]:
    """So that no reservation is granted between reading them and moving the rest. Returns the machines' folders."""
    lease = leases.try_alone(folders.leases, COLLECTING)
    while lease is None:
        time.sleep(leases.pause())
        lease = leases.try_alone(folders.leases, COLLECTING)
    held.enter_context(lease)
    machines = _machines(folders)
    for machine in machines:
        with contextlib.suppress(FileNotFoundError):
            flock(held.enter_context((machine / LOCK_FILE).open("r+b")).fileno(), fcntl.LOCK_EX)
    return machines


def collect(folders: Folders, ended_runs: set[str], asked: float) -> Collected:
    """The caller holds the machine, so no build or trial is under way on this one."""
    trash = folders.shared / "trash"
    idle = [agent for agent in _made_in(folders.agent.parent) if agent != folders.agent and _is_idle(agent)]
    folders.make()
    with contextlib.ExitStack() as held:
        machines = _lock_out_others(folders, held)
        census = _Census(folders, machines, ended_runs, asked)
        unwanted = list(census.unwanted(idle))
        for cache in _made_in(folders.uv_cache.parent):
            no_build = leases.try_alone(folders.leases, building(cache))
            if no_build:
                held.enter_context(no_build)
                unwanted.append(cache)
        moved, stuck = _move(unwanted, trash)
        freed = _size(stuck)
        for path in stuck:
            remove(path / READY)
            remove(path)
    freed += _size(moved)
    for folder in (trash, *(machine / "trash" for machine in machines)):
        for path in _made_in(folder):
            remove(path)
        with contextlib.suppress(OSError):
            folder.rmdir()
    return Collected(freed_bytes=freed, kept_runs=sorted({run.name.partition("-")[0] for run in census.live}))


def _move(paths: list[Path], trash: Path) -> tuple[list[Path], list[Path]]:
    """Returns the new places, and the paths that stayed.

    Moving is quick and whole, but even that takes space, and a full disk is when people collect.
    """
    moved, stuck = [], []
    for path in paths:
        place = trash / os.urandom(8).hex()
        try:
            trash.mkdir(exist_ok=True)
            path.rename(place)
            moved.append(place)
        except OSError:
            stuck.append(path)
    return moved, stuck


def _size(paths: list[Path]) -> int:
    """Only files with no link elsewhere give their space back."""
    links: dict[int, int] = {}
    freed = 0
    for top in paths:
        walk = () if top.is_symlink() else os.walk(top)
        for path in (top, *(Path(parent, name) for parent, folders, files in walk for name in folders + files)):
            with contextlib.suppress(OSError):
                found = path.lstat()
                links[found.st_ino] = links.get(found.st_ino, 0) + 1
                if stat.S_ISDIR(found.st_mode) or links[found.st_ino] == found.st_nlink:
                    freed += found.st_blocks * 512
    return freed
