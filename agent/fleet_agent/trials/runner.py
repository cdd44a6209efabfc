"""One trial: its folders and variables, its process tree, and the events that tell what became of it."""

from __future__ import annotations

import asyncio
import os
import tempfile
import time
from pathlib import Path
from typing import Any, Callable

import structlog

from fleet_agent.environments import venvs
from fleet_agent.environments.inherited import packages_identity
from fleet_agent.environments.swaps import checks
from fleet_agent.environments.swaps.versions import verify_versions
from fleet_agent.environments.variables import Places, trial_variables
from fleet_agent.failures import check_space
from fleet_agent.gpus.facts import add_reason
from fleet_agent.host.facts import available_memory, boot_id
from fleet_agent.host.folders import Folders, plain_name, remove
from fleet_agent.host.logins import Login
from fleet_agent.libraries.hidden_modules import hidden_modules, modules_in_front
from fleet_agent.libraries.identities import Libraries
from fleet_agent.libraries.owners import package_folders
from fleet_agent.libraries.process_maps import process_map
from fleet_agent.trials import workspace
from fleet_agent.trials.artifacts import outbox
from fleet_agent.trials.executions import Site
from fleet_agent.trials.programs.trial import ProgramTrial
from fleet_agent.trials.workloads.trial import WorkloadTrial
from fleet_proto.errors import FleetError, HostError
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.protocol import GPU_MEMORY
from fleet_proto.schema.agent_pb2 import Event, Job, Trial, TrialBegan
from fleet_proto.schema.evidence_pb2 import PURPOSE_PROFILE, ProcessMap, TrialFailure, TrialResult

log = structlog.get_logger()


class TrialRunner:
    def __init__(
        self,
        folders: Folders,
        libraries: Libraries,
        job: Job,
        trial: Trial,
        login: Login,
        emit: Callable[[Event], None],
    ) -> None:
        self._folders = folders
        self._libraries = libraries
        self._run_name = job.name.run
        self._trial = trial
        self._recipe = trial.recipe
        self._login = login
        self._emit = emit
        self._workspace = folders.run(job.name.run) / "cells" / plain_name(trial.cell)
        self._secrets = Secrets(job.salt)
        self._secrets.adopt(job.secrets)

    async def run(self, lock: int) -> None:
        trial = self._trial
        self._emit(Event(trial_began=TrialBegan(trial=trial.id, cell=trial.cell)))
        result = TrialResult(
            trial=trial.id, cell=trial.cell, purpose=trial.purpose, boot_id=boot_id(), started=time.time()
        )
        try:
            await self._run(self._site(lock), result)
        except HostError:
            raise
        except FleetError as error:
            result.failure.CopyFrom(TrialFailure(kind=TrialFailure.KIND_NOT_STARTED, problem=error.problem))
        if result.HasField("failure") and trial.purpose != PURPOSE_PROFILE:
            check_space(self._folders, result.failure.problem)
        self._emit(Event(result=result))
        failed = result.HasField("failure")
        log.info("trial ended", trial=trial.id, cell=trial.cell, failed=failed, seconds=round(result.seconds, 3))

    async def _run(self, site: Site, result: TrialResult) -> None:
        trial, is_timed = self._trial, self._trial.purpose != PURPOSE_PROFILE
        result.gpus_before.extend(await site.gpus() if is_timed else [])
        began, since = time.monotonic(), time.time()
        try:
            facts = await (ProgramTrial(site) if self._recipe.HasField("program") else WorkloadTrial(site)).run(result)
            result.seconds = time.monotonic() - began
            if is_timed and self._recipe.collect and (trial.map_process or result.HasField("failure")):
                await outbox.collect(site, since, result.HasField("failure"))
        finally:
            remove(site.places.scratch)
        result.gpus_after.extend(await site.gpus() if is_timed else [])
        result.gpus_at_work.extend(site.gpus_at_work)
        if result.HasField("failure"):
            await asyncio.get_event_loop().run_in_executor(
                None, add_reason, result.failure.problem, site.variables.values
            )
        elif is_timed:
            _add_gpu_memory(facts, result)
        if self._trial.map_process and not result.HasField("failure"):
            self._emit(Event(process=await asyncio.get_event_loop().run_in_executor(None, self._map, site, facts)))

    def _site(self, lock: int) -> Site:
        trial, cpus = self._trial, self._cpus()
        self._prepare()
        folder = self._start_folder()
        cache = self._folders.caches / plain_name(trial.cell)
        cache.mkdir(exist_ok=True)
        # Not under fleet's folder, which may be on a file server, and too deep for the sockets of multiprocessing.
        temporary = self._login.variables.get("TMPDIR", "")
        scratch = tempfile.mkdtemp(prefix="fleet-", dir=temporary if os.access(temporary, os.W_OK) else None)
        places = Places(venvs.folder_of(self._folders, self._recipe.environment), Path(scratch), cache)
        available = int(0.9 * available_memory())
        memory = trial.memory_bytes or available
        return Site(
            run=self._run_name,
            trial=trial,
            folders=self._folders,
            login=self._login,
            lock=lock,
            places=places,
            variables=trial_variables(
                self._recipe, self._login, places, len(cpus) or os.cpu_count() or 1, self._secrets
            ),
            cpus=cpus,
            memory_limit=min(memory, available or memory) if trial.purpose == PURPOSE_PROFILE else memory,
            workspace=self._workspace,
            folder=folder,
            secrets=self._secrets,
            emit=self._emit,
        )

    def _cpus(self) -> list[int]:
        usable, asked = self._login.cpus, list(self._recipe.cpus)
        if asked and not usable:
            raise FleetError("this system cannot set CPU affinity", "remove `cpus` for this host")
        absent = [str(cpu) for cpu in asked if cpu not in usable]
        if absent:
            raise FleetError(
                f"`cpus` asks for CPU {absent[0]}, which this login cannot use",
                f"choose among its {len(usable)} CPUs, numbered from {usable[0]} to {usable[-1]}",
            )
        return asked or usable

    def _prepare(self) -> None:
        if not venvs.is_built(self._folders, self._recipe.environment):
            raise HostError("a cell's environment was removed during the run", "`fleet resume` builds it again")
        python = self._recipe.environment.python
        if python.package_folders and packages_identity(python.package_folders) != python.packages_identity:
            raise FleetError("the inherited packages have changed since the run began", "start a new run")
        workspace.restore(self._folders, self._workspace, self._recipe.files)

    def _start_folder(self) -> Path:
        own, cwd = workspace.inside(self._workspace, self._recipe.folder), self._recipe.cwd
        own.mkdir(parents=True, exist_ok=True)
        home = Path(self._login.variables.get("HOME", "/"))
        choices = [home / cwd[2:]] if cwd == "~" or cwd.startswith("~/") else [own / cwd, home / cwd]
        found = next((folder for folder in choices if folder.is_dir()), None)
        if found is None:
            raise FleetError(
                f"`cwd` names {choices[-1]}, which is no folder on this host",
                "it is the host's path; to ship a folder of your own, name it in `files` too",
            )
        return found

    def _map(self, site: Site, facts: dict[str, Any]) -> ProcessMap:
        """One that fails its check is never sent, since a cell that has a map is not mapped, or checked, again."""
        process = process_map(self._trial, facts, self._libraries, site.places, site.variables, self._secrets)
        packages = package_folders(site.places.venv, self._recipe.environment.python)
        imported = [*modules_in_front(facts["unseen_imports"], packages), *facts["modules"]]
        process.hidden.extend(hidden_modules(imported, packages, site.workspace))
        process.shadowing.extend(module.name for module in process.hidden)
        checks.verify(self._recipe.environment, process, site.places.venv)
        answers = facts.get("answers", {})
        verify_versions(self._recipe.environment, process, answers, site.places.venv, site.variables.values)
        return process


def _add_gpu_memory(facts: dict[str, Any], result: TrialResult) -> None:
    """torch knows its own peak. For others, it is the most that the GPUs were seen to gain."""
    before = [gpu for gpu in result.gpus_before if gpu.uuid in facts.get("gpus", ())] or result.gpus_before
    peak = facts.get("peak_gpu_memory") or facts.get("gpu_memory_in_use", 0) - sum(gpu.used_bytes for gpu in before)
    if peak > 0 and facts.get("uses_gpu"):
        result.series.add(name=GPU_MEMORY, samples=[peak])
