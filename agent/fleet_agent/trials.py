"""One trial: a fresh process tree with the probe in it, and the events that tell what became of it."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import tempfile
import time
from pathlib import Path
from typing import Callable

import structlog

from fleet_agent import environments, swaps, workspace
from fleet_agent.facts import available_memory, boot_id
from fleet_agent.folders import Folders, plain_name, remove
from fleet_agent.inherited import packages_identity
from fleet_agent.libraries import Libraries
from fleet_agent.logins import Login
from fleet_agent.output import FLOOD_BYTES, TrialOutput
from fleet_agent.owners import package_folders
from fleet_agent.process_maps import process_map
from fleet_agent.processes import Command, Pipe, ProcessTree, nameless_file
from fleet_agent.profiles import make_profile
from fleet_agent.report import Report
from fleet_agent.sampling import Sampler
from fleet_agent.trial_failures import Ending, describe
from fleet_agent.variables import Places, Variables, trial_variables
from fleet_proto.agent_pb2 import Event, Job, Trial, TrialBegan
from fleet_proto.errors import FleetError, HostError, as_text
from fleet_proto.evidence_pb2 import (
    PROFILER_OPS,
    PROFILER_STACKS,
    PURPOSE_PROFILE,
    Output,
    ProcessMap,
    Profile,
    TrialFailure,
    TrialResult,
)
from fleet_proto.protocol import LONGEST_SAMPLING_SECONDS
from fleet_proto.secrets import Secrets
from fleet_proto.values import from_table

_PROBE = Path(__file__).parent / "probe" / "__main__.py"
_PROFILERS = {PROFILER_OPS: "ops", PROFILER_STACKS: "stacks"}
_STOP_FILE = "fleet-stop"
# The rest of a slower call is not waited for, nor are its Python calls counted.
_LONGEST_COUNTED_SECONDS = 2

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
        self._trial = trial
        self._recipe = trial.recipe
        self._login = login
        self._emit = emit
        self._workspace = folders.run(job.name.run) / "cells" / plain_name(trial.cell)
        self._secrets = Secrets(job.salt)
        self._report = Report()
        self._output = TrialOutput(
            self._secrets, lambda text: emit(Event(output=Output(trial=trial.id, cell=trial.cell, text=text)))
        )
        # Set if fleet itself ended the trial.
        self._cut_short: TrialFailure | None = None
        self._memory_limit = trial.memory_bytes or int(0.9 * available_memory())
        if trial.purpose == PURPOSE_PROFILE:
            self._memory_limit = min(self._memory_limit, int(0.9 * available_memory()) or self._memory_limit)
        self._excess_memory = 0
        self._profiler = _PROFILERS[trial.profiler] if trial.purpose == PURPOSE_PROFILE else ""
        self._sampled_enough = False

    async def run(self, lock: int) -> None:
        trial = self._trial
        self._emit(Event(trial_began=TrialBegan(trial=trial.id, cell=trial.cell)))
        result = TrialResult(
            trial=trial.id, cell=trial.cell, purpose=trial.purpose, boot_id=boot_id(), started=time.time()
        )
        try:
            cpus = self._cpus()
            places = self._prepare()
        except HostError:
            raise
        except FleetError as error:
            result.failure.CopyFrom(TrialFailure(kind=TrialFailure.KIND_NOT_STARTED, problem=error.problem))
            self._emit(Event(result=result))
            return

        try:
            variables = trial_variables(
                self._recipe, self._login, places, len(cpus) or os.cpu_count() or 1, self._secrets
            )
            began = time.monotonic()
            status = await self._run_probe(places, variables, cpus, lock)
            result.seconds = time.monotonic() - began
        finally:
            remove(places.scratch)
        self._report.fill(result)
        result.value.preview = self._secrets.mask(result.value.preview)
        # The warden looks only now and then, and a short spike can fall between two looks.
        peak = self._report.facts.get("peak_rss", 0)
        self._excess_memory = self._excess_memory or (peak if 0 < trial.memory_bytes < peak else 0)
        trace = self._report.op_trace(trial.cell)
        if trace is not None:
            self._emit(Event(ops=trace))
        if self._excess_memory or not (self._report.complete or self._sampled_enough):
            result.failure.CopyFrom(self._failure(status))
        elif trial.map_process:
            try:
                process = await asyncio.get_event_loop().run_in_executor(None, self._checked_map, places, variables)
                self._emit(Event(process=process))
            except FleetError as error:
                result.failure.CopyFrom(TrialFailure(kind=TrialFailure.KIND_NOT_STARTED, problem=error.problem))
        self._emit(Event(result=result))
        log.info("trial ended", trial=trial.id, cell=trial.cell, status=status, seconds=round(result.seconds, 3))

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

    def _prepare(self) -> Places:
        if not environments.is_built(self._folders, self._recipe.environment):
            raise HostError("a cell's environment was removed during the run", "`fleet resume` builds it again")
        python = self._recipe.environment.python
        if python.package_folders and packages_identity(python.package_folders) != python.packages_identity:
            raise FleetError("the inherited packages have changed since the run began", "start a new run")
        workspace.restore(self._folders, self._workspace, self._recipe.files)
        workspace.inside(self._workspace, self._recipe.folder).mkdir(parents=True, exist_ok=True)
        cache = self._folders.caches / plain_name(self._trial.cell)
        cache.mkdir(exist_ok=True)
        # Not under fleet's folder, which may be on a file server, and too deep for the sockets of multiprocessing.
        temporary = self._login.variables.get("TMPDIR", "")
        scratch = tempfile.mkdtemp(prefix="fleet-", dir=temporary if os.access(temporary, os.W_OK) else None)
        return Places(environments.folder_of(self._folders, self._recipe.environment), Path(scratch), cache)

    async def _run_probe(self, places: Places, variables: Variables, cpus: list[int], lock: int) -> int:
        workload = self._recipe.workload
        order = {
            "path": str(workspace.inside(self._workspace, workload.path)),
            "workspace": f"{self._workspace}/",
            "function": workload.function,
            "params": from_table(workload.params),
            "profile": self._profiler,
            "profile_seconds": self._trial.profile_seconds or LONGEST_SAMPLING_SECONDS,
            "stop_file": str(places.scratch / _STOP_FILE),
            "map": self._trial.map_process,
        }

        def cut_short(kind: TrialFailure.Kind.ValueType) -> None:
            if self._cut_short is None:
                report.read()
                self._cut_short = TrialFailure(
                    kind=kind, stage=self._report.stage, seconds_in_call=self._report.seconds_in_call()
                )
                tree.stop()

        def on_output(data: bytes) -> None:
            self._output.add(data)
            if self._output.total > FLOOD_BYTES:
                cut_short(TrialFailure.KIND_FLOODED)

        with contextlib.ExitStack() as stack:
            stack.callback(self._output.finish)
            report = stack.enter_context(contextlib.closing(Pipe(self._report.add)))
            output = stack.enter_context(contextlib.closing(Pipe(on_output)))
            order_file = stack.enter_context(nameless_file())
            order_file.write(json.dumps(order).encode())
            order_file.seek(0)
            passed = [order_file.fileno(), report.writing]
            # Unbuffered, or the last lines before a crash or a hang would be lost.
            arguments = [str(places.venv / "bin" / "python"), "-u", str(_PROBE), *map(str, passed)]
            folder = str(workspace.inside(self._workspace, self._recipe.folder))
            command = Command(
                arguments, variables.values, folder, cpus, self._memory_limit, str(places.scratch), self._login.limits
            )
            tree = ProcessTree(command, output, lock, passed)
            loop = asyncio.get_event_loop()
            stack.callback(loop.call_later(self._trial.timeout_seconds, cut_short, TrialFailure.KIND_TIMED_OUT).cancel)
            status = await (self._sample(tree, report, places, lock) if self._profiler == "stacks" else tree.wait())
            self._excess_memory = tree.excess_memory
            return status

    async def _sample(self, tree: ProcessTree, report: Pipe, places: Places, lock: int) -> int:
        """Waits for the trial, and samples it once it is warm. What was sampled is kept, however the trial ends."""
        facts, sampler = self._report.facts, Sampler(self._folders, self._login, places.scratch, lock)
        ended = asyncio.ensure_future(tree.wait())
        try:
            while "pid" not in facts and not ended.done():
                await asyncio.sleep(0.02)
                report.read()
            if not ended.done():
                seconds = self._trial.profile_seconds or 1
                await sampler.sample(facts["pid"], seconds, facts["warm_call"], lambda: not ended.done())
                (places.scratch / _STOP_FILE).touch()
                if facts["warm_call"] > _LONGEST_COUNTED_SECONDS and not (ended.done() or self._cut_short):
                    self._sampled_enough = True
                    tree.stop()
                await asyncio.wait([ended])
                report.read()
                await sampler.name_addresses()
                folders = package_folders(places.venv, self._recipe.environment.python)
                seen = self._trial.cell, sampler.samples, facts, folders, self._workspace
                self._emit(Event(profile=await asyncio.get_event_loop().run_in_executor(None, make_profile, *seen)))
        except (OSError, ValueError) as error:
            problem = as_text(f"the samples could not be read: {error}")
            self._emit(Event(profile=Profile(cell=self._trial.cell, problems={"python": problem, "native": problem})))
        finally:
            tree.stop()
            await sampler.aclose()
            await asyncio.wait([ended])
        return ended.result()

    def _checked_map(self, places: Places, variables: Variables) -> ProcessMap:
        """One that fails its check is never sent, since a cell that has a map is not mapped, or checked, again."""
        process = process_map(self._trial, self._report.facts, self._libraries, places, variables, self._secrets)
        swaps.verify(self._recipe.environment, process, places.venv)
        return process

    def _failure(self, status: int) -> TrialFailure:
        failure = self._cut_short or TrialFailure(stage=self._report.stage)
        ending = Ending(status, self._report.facts.get("error"), self._excess_memory, self._memory_limit)
        message, hint = describe(failure, ending, self._trial)
        lines = [line.replace(f"{self._workspace}/", "") for line in self._output.last_lines()]
        failure.problem.CopyFrom(FleetError(self._secrets.mask(message), hint, lines).problem)
        return failure
