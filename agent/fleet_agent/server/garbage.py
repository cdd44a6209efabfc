"""A host's part of `fleet gc`: deletes what no run has reserved, for every machine that shares this home folder."""

from __future__ import annotations

import asyncio
import contextlib
import fnmatch
import os
import stat
import subprocess
import time
from pathlib import Path
from typing import Iterator

from fleet_agent.environments.venvs import READY, build_lease
from fleet_agent.host import leases
from fleet_agent.host.folders import Folders, remove
from fleet_agent.host.reservations import RESERVED, job_lease, reserved_by
from fleet_agent.server.spool import read_spool
from fleet_proto.machine_folder import COLLECTING, MACHINE_FOLDER, MADE_BY_FLEET
from fleet_proto.protocol import returned_files
from fleet_proto.schema.agent_pb2 import Collected

# A coordinator that died never releases its run, so a reservation ends when the run has been silent this long.
_RESERVATION_SECONDS = 24 * 3600
# How long the events of an ended run are kept for `fleet resume`.
_SPOOL_SECONDS = 7 * 24 * 3600
# A half-unpacked folder counts as abandoned when nothing has been written to it for this long.
_ABANDONED_SECONDS = 600
_CACHED = ("files", "wheels", "envs", "parts", "caches", "pythons", "sources", "builds")


def _children(folder: Path) -> list[Path]:
    """Lists a folder, which another node may remove at any moment."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return list(folder.iterdir())
    return []


def _made_in(folder: Path) -> list[Path]:
    """Lists only the entries that fleet made, since the folder may be a link to a disk with the user's files."""
    patterns = MADE_BY_FLEET[folder.name]
    return [path for path in _children(folder) if any(fnmatch.fnmatchcase(path.name, each) for each in patterns)]


def _text(file: Path) -> str:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return file.read_text(errors="replace")
    return ""


def _returned_by(run: Path) -> set[str]:
    """Returns the hashes of the files that a run's jobs returned. The coordinator may not have fetched them yet."""
    events = (event for spool in _children(run / "events") for event in read_spool(spool))
    return {file.sha256 for event in events for file in returned_files(event)}


def _age(path: Path) -> float:
    """Returns the seconds since the path, or any of its direct children, last changed."""
    with contextlib.suppress(OSError):
        return time.time() - max(entry.lstat().st_mtime for entry in (path, *_children(path)))
    return 0


def _is_being_deployed(agent: Path) -> bool:
    return not (agent / "start").exists() and _age(agent) < _ABANDONED_SECONDS


def _stop_if_idle(agent: Path) -> bool:
    """Stops the agent of another version unless it is busy. Returns whether its folder can be deleted."""
    if not (agent / "start").exists():
        return not _is_being_deployed(agent)

    def start(command: str) -> bool:
        return subprocess.run(["sh", str(agent / "start"), command], capture_output=True).returncode == 0

    return not start("check") or start("stop")


class _Inventory:
    """What the runs and agents of all machines still need. It is read while no new reservation can be granted."""

    def __init__(self, folders: Folders, machines: list[Path], ended_runs: set[str], asked: float) -> None:
        self._folders = folders
        self._machines = machines
        self._jobs = {leases.purpose_of(path) for path in leases.holders(folders.leases, "*")}
        runs = [run for machine in machines for run in _made_in(machine / "runs")]
        self.live = [run for run in runs if self._is_live(run, ended_runs, asked)]
        ended = [run for run in runs if run not in self.live]
        self._expired = [run for run in ended if _age(run) > _SPOOL_SECONDS]
        self._resumable = [run for run in ended if run not in self._expired]
        self._kept = {name for run in self.live for name in reserved_by(run)}
        self._kept.update(name for run in self._resumable for name in _returned_by(run))

    def _is_live(self, run: Path, ended_runs: set[str], asked: float) -> bool:
        if job_lease(run.name) in self._jobs:
            return True
        try:
            renewed = (run / RESERVED).stat().st_mtime
        except (FileNotFoundError, NotADirectoryError):
            return False
        # A run in `ended_runs` was resumed if its reservation is newer than the request to collect, made at `asked`.
        return _age(run) <= _RESERVATION_SECONDS and (run.name.partition("-")[0] not in ended_runs or renewed > asked)

    def unwanted(self, idle_agents: list[Path]) -> Iterator[Path]:
        yield from idle_agents
        yield from self._expired
        # A run's events are small, and may hold a round that `fleet resume` has not fetched yet.
        yield from (part for run in self._resumable for part in _children(run) if part.name != "events")

        agents = [each for machine in self._machines for each in _made_in(machine / "agents")]
        agents = [agent for agent in agents if agent not in idle_agents]
        pythons = self._pythons_in_use(agents)
        busy = {run.parent.parent for run in self.live}
        for folder in (self._folders.shared, *self._machines):
            # The first release kept its caches in each machine's folder. Only this machine is locked, so on another
            # machine with a live run those caches may be in use.
            if folder in busy and folder != self._folders.machine:
                continue
            if folder != self._folders.shared:
                yield from (*_made_in(folder / "uv"), *_made_in(folder / "building"))
            for path in (path for name in _CACHED for path in _made_in(folder / name)):
                # An environment's folder is named KEY-PLATFORM.
                is_reserved = path.name.partition("-")[0] in self._kept
                if not (is_reserved or path in pythons or _is_being_written(path)):
                    yield path

    def _pythons_in_use(self, agents: list[Path]) -> set[Path]:
        """Returns the shipped interpreters that an agent runs on, or that a reserved environment was made from."""
        venvs = (venv for venv in _made_in(self._folders.environments) if venv.name.partition("-")[0] in self._kept)
        users = [*(venv / "pyvenv.cfg" for venv in venvs), *(agent / "start" for agent in agents)]
        mentions = "".join(map(_text, users))
        is_deploying = any(map(_is_being_deployed, agents))
        shared = {each for each in _made_in(self._folders.pythons) if is_deploying or f"/{each.name}/" in mentions}
        # A resumed run of the first release may still use an interpreter in its machine's folder.
        old = (python for machine in self._machines for python in _made_in(machine / "pythons"))
        return shared | {python for python in old if "/".join(python.parts[-3:]) in mentions}


def _is_being_written(path: Path) -> bool:
    """Tells whether the path is a file that is being received, or an interpreter that is being unpacked."""
    if path.name.startswith("partial-"):
        return leases.is_live(path)
    return ".partial-" in path.name and _age(path) < _ABANDONED_SECONDS


def _machines(folders: Folders) -> list[Path]:
    named = (path for path in _children(folders.machine.parent) if fnmatch.fnmatchcase(path.name, MACHINE_FOLDER))
    return sorted({folders.machine, *(path for path in named if (path / "agents").is_dir())})


def collect(folders: Folders, ended_runs: set[str], asked: float) -> Collected:
    """Deletes all that is not needed. The caller holds the machine's lock, so no build or trial is running here."""
    trash = folders.shared / "trash"
    idle = [agent for agent in _made_in(folders.agent.parent) if agent != folders.agent and _stop_if_idle(agent)]
    folders.make()
    with contextlib.ExitStack() as held:
        # This lease keeps out other collections, and makes new reservations wait.
        held.enter_context(asyncio.run(leases.alone(folders.leases, COLLECTING)))
        machines = _machines(folders)
        inventory = _Inventory(folders, machines, ended_runs, asked)
        unwanted = list(inventory.unwanted(idle))
        for cache in _made_in(folders.uv_cache.parent):
            no_build = leases.try_alone(folders.leases, build_lease(cache))
            if no_build:
                held.enter_context(no_build)
                unwanted.append(cache)
        moved, stuck = _move_to_trash(unwanted, trash)
        freed = _freed_bytes(stuck)
        for path in stuck:
            remove(path / READY)
            remove(path)
    freed += _freed_bytes(moved)
    for folder in (trash, *(machine / "trash" for machine in machines)):
        for path in _made_in(folder):
            remove(path)
        with contextlib.suppress(OSError):
            folder.rmdir()
    return Collected(freed_bytes=freed, kept_runs=sorted({run.name.partition("-")[0] for run in inventory.live}))


def _move_to_trash(paths: list[Path], trash: Path) -> tuple[list[Path], list[Path]]:
    """Moves paths into the trash, and returns their new paths and the paths that could not be moved.

    A rename is quick and atomic, so reservations are blocked only briefly. On a full disk, even a rename can fail.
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


def _freed_bytes(paths: list[Path]) -> int:
    """Returns the bytes that deleting the paths frees. A file with a hard link elsewhere frees none."""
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
