"""Prepares what a trial needs before it starts: its folders, variables, CPUs and memory limit."""

from __future__ import annotations

import asyncio
import os
import tempfile
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable

from fleet_agent.environments import venvs
from fleet_agent.environments.inherited import packages_identity
from fleet_agent.environments.variables import Places, Variables, trial_variables
from fleet_agent.gpus.smi import gpus_now
from fleet_agent.host.facts import available_memory
from fleet_agent.host.file_cache import cached
from fleet_agent.host.folders import Folders, plain_name
from fleet_agent.host.logins import Login
from fleet_agent.libraries.owners import package_folders
from fleet_agent.probe.messages import Mode, Order
from fleet_agent.profiling.sampling import Sampler
from fleet_agent.running_job import RunningJob
from fleet_agent.trials import workspace
from fleet_agent.trials.peers import Peers
from fleet_proto.errors import FleetError, HostError
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.protocol import LONGEST_SAMPLING_SECONDS
from fleet_proto.schema.agent_pb2 import Recipe, Trial
from fleet_proto.schema.evidence_pb2 import (
    PROFILER_FIRST_CALL,
    PROFILER_KERNELS,
    PROFILER_MEMORY,
    PROFILER_OPS,
    PROFILER_PATTERNS,
    PROFILER_SETUP,
    PURPOSE_LISTING,
    PURPOSE_PROFILE,
    PURPOSE_SWEEP,
    Gpu,
    Profiler,
    Purpose,
)

# A GPU takes this long under load to reach its power limit.
_GPU_SETTLING_SECONDS = 0.5
# A server leaves one in this many CPUs to its client, up to a limit.
_CPUS_FOR_EACH_OF_CLIENT, _MOST_CLIENT_CPUS = 4, 4
_TIMING_MODES: dict[Purpose.ValueType, Mode] = {PURPOSE_LISTING: "list", PURPOSE_SWEEP: "sweep"}
_MODES: dict[Profiler.ValueType, Mode] = {
    PROFILER_OPS: "ops",
    PROFILER_FIRST_CALL: "first_call",
    PROFILER_SETUP: "setup",
    PROFILER_MEMORY: "memory",
    PROFILER_PATTERNS: "patterns",
}


@dataclass(frozen=True)
class TrialContext:
    job: RunningJob
    trial: Trial
    login: Login
    secrets: Secrets
    places: Places
    variables: Variables
    cpus: list[int]
    memory_limit: int
    # The folder with the cell's files, and the trial's working directory.
    workspace: Path
    folder: Path
    gpus_at_work: list[Gpu] = field(default_factory=list)
    # Whether the set-up runs beside those of other trials, and so is not measured.
    shares_setup: bool = False
    # The seed of the memory layout that the trials of an alternation share, or 0 for the kernel's own.
    layout: int = 0
    # For a server's client: lists the server's processes, which are sampled with the client's.
    server_pids: Callable[[], list[int]] | None = None
    # Present if the trial also runs on the other members of a group.
    peers: Peers | None = None

    @property
    def mode(self) -> Mode:
        if self.trial.purpose != PURPOSE_PROFILE:
            return _TIMING_MODES.get(self.trial.purpose, "time")
        if self.trial.profiler == PROFILER_KERNELS:
            return "nsys" if self.trial.needs_nsys else "kernels"
        return _MODES.get(self.trial.profiler, "stacks")

    @property
    def roots_file(self) -> Path:
        """Lists the folders in which the cell's profiles found its code."""
        return self.workspace.with_suffix(".roots")

    @property
    def python(self) -> str:
        return str(self.places.venv / "bin" / "python")

    def package_folders(self) -> list[Path]:
        return package_folders(self.places.venv, self.trial.recipe.environment.python)

    def collected_patterns(self) -> list[str]:
        """Returns the recipe's `collect` patterns as absolute paths."""
        return [str(self.folder / pattern) for pattern in self.trial.recipe.collect]

    def order(self, folder: Path) -> Order:
        """Returns the part of the probe's order that is the same for all kinds of trial."""
        seconds = self.trial.profile_seconds or LONGEST_SAMPLING_SECONDS
        profiles_setup = self.trial.profiles_setup or self.mode == "setup"
        order = Order(self.mode, str(folder), seconds, self.trial.map_process, profiles_setup, self._unpack_tracer())
        return order._replace(checks_growth=bool(self.trial.long_calls))

    def _unpack_tracer(self) -> str:
        """Returns a folder that holds memray, outside the cell's environment, if the trial needs it."""
        if not self.trial.tracer:
            return ""
        folder = self.places.scratch / "fleet-tracer"
        for file in self.trial.tracer:
            with zipfile.ZipFile(cached(self.job.folders, file.sha256)) as wheel:
                wheel.extractall(folder)
        return str(folder)

    async def gpus(self) -> list[Gpu]:
        """Returns the GPUs' present state, or nothing if this trial does not watch GPUs."""
        return await gpus_now(self.login.variables) if self.trial.watch_gpus else []

    async def note_gpus_at_work(self, is_running: Callable[[], bool]) -> None:
        """Notes the GPUs' state under load. Only sampled trials call this, since it would disturb a timing."""
        await asyncio.sleep(_GPU_SETTLING_SECONDS if self.trial.watch_gpus else 0)
        seen = await self.gpus() if is_running() else []
        self.gpus_at_work.extend(seen if is_running() else [])

    def sampler(self, with_times: bool = False) -> Sampler:
        # A benchmark's set-ups are told from its calls by the samples' times.
        job, with_times = self.job, with_times or bool(self.trial.recipe.workload.framework)
        sampler = Sampler(job.folders, self.login, self.places.scratch, job.lock, with_times, self.trial.joins_stacks)
        sampler.server_pids = self.server_pids
        return sampler


def prepare(job: RunningJob, trial: Trial, login: Login) -> TrialContext:
    """Raises FleetError if the trial cannot start. The caller must remove the context's scratch folder."""
    folders, recipe, secrets = job.folders, trial.recipe, Secrets(job.request.salt)
    secrets.adopt(job.request.secrets)
    cpus = _choose_cpus(trial, login)
    _check_environment(folders, recipe)
    if isinstance(login.activated, FleetError):
        raise login.activated
    files = folders.run(job.request.name.run) / "cells" / plain_name(trial.cell)
    workspace.restore(folders, files, recipe.files)
    folder = _working_directory(files, recipe, login)
    cache = folders.caches / plain_name(trial.cell)
    cache.mkdir(exist_ok=True)
    # Not under fleet's folder, which may be on a file server, and too deep for the sockets of multiprocessing.
    temporary = login.variables.get("TMPDIR", "")
    scratch = tempfile.mkdtemp(prefix="fleet-", dir=temporary if os.access(temporary, os.W_OK) else None)
    places = Places(venvs.folder_of(folders, recipe.environment), Path(scratch), cache)
    variables = trial_variables(recipe, login, places, len(cpus) or os.cpu_count() or 1, secrets)
    available = int(0.9 * available_memory())
    memory = trial.memory_bytes or available
    if trial.purpose == PURPOSE_PROFILE and available:
        memory = min(memory, available)
    return TrialContext(job, trial, login, secrets, places, variables, cpus, memory, files, folder)


def _choose_cpus(trial: Trial, login: Login) -> list[int]:
    usable, asked = login.cpus, list(trial.recipe.cpus)
    if asked and not usable:
        raise FleetError("this system cannot set CPU affinity", "remove `cpus` for this host")
    absent = [cpu for cpu in asked if cpu not in usable]
    if absent:
        raise FleetError(
            f"`cpus` asks for CPU {absent[0]}, which this login cannot use",
            f"choose among its {len(usable)} CPUs, numbered from {usable[0]} to {usable[-1]}",
        )
    has_client_here = trial.recipe.HasField("server") and (trial.client.shares_kernel or not trial.HasField("client"))
    if has_client_here and not asked and len(usable) >= _CPUS_FOR_EACH_OF_CLIENT:
        return usable[: -min(len(usable) // _CPUS_FOR_EACH_OF_CLIENT, _MOST_CLIENT_CPUS)]
    return asked or usable


def _check_environment(folders: Folders, recipe: Recipe) -> None:
    if not venvs.is_built(folders, recipe.environment):
        raise HostError("a cell's environment was removed during the run", "`fleet resume` builds it again")
    python = recipe.environment.python
    if python.package_folders and packages_identity(python.package_folders) != python.packages_identity:
        raise FleetError("the inherited packages have changed since the run began", "start a new run")


def _working_directory(files: Path, recipe: Recipe, login: Login) -> Path:
    default, cwd = workspace.inside(files, recipe.folder), recipe.cwd
    default.mkdir(parents=True, exist_ok=True)
    home = Path(login.variables.get("HOME", "/"))
    choices = [home / cwd[2:]] if cwd == "~" or cwd.startswith("~/") else [default / cwd, home / cwd]
    found = next((folder for folder in choices if folder.is_dir()), None)
    if found is None:
        raise FleetError(
            f"`cwd` names {choices[-1]}, which is no folder on this host",
            "it is the host's path; to ship a folder of your own, name it in `files` too",
        )
    return found
