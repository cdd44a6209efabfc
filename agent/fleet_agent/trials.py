"""One trial: a fresh process tree with the probe in it, and the events that tell what became of it."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import signal
import tempfile
import time
from pathlib import Path
from typing import Callable

import structlog

from fleet_agent import environments, workspace
from fleet_agent.facts import available_memory, boot_id
from fleet_agent.folders import Folders, plain_name, remove
from fleet_agent.inherited import packages_identity
from fleet_agent.libraries import Libraries
from fleet_agent.logins import Login
from fleet_agent.output import FLOOD_BYTES, TrialOutput
from fleet_agent.process_maps import process_map
from fleet_agent.processes import Command, Pipe, ProcessTree, nameless_file
from fleet_agent.report import Report
from fleet_agent.variables import Places, Variables, trial_variables
from fleet_proto.agent_pb2 import Event, Job, Trial, TrialBegan
from fleet_proto.errors import FleetError, HostError
from fleet_proto.evidence_pb2 import PURPOSE_PROFILE, Output, TrialFailure, TrialResult
from fleet_proto.secrets import Secrets
from fleet_proto.values import from_table

_PROBE = Path(__file__).parent / "probe" / "__main__.py"
_WHEN = {
    "": "before set-up",
    "setup": "during set-up",
    "first_call": "in its first call",
    "warm_up": "while warming up",
    "sample": "while it was timed",
    "report": "after timing",
}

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
        self._excess_memory = 0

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
        if self._report.complete and not self._excess_memory:
            await self._emit_evidence(places, variables)
        else:
            result.failure.CopyFrom(self._failure(status))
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
            "profile": self._trial.purpose == PURPOSE_PROFILE,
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
            status = await tree.wait()
            self._excess_memory = tree.excess_memory
            return status

    async def _emit_evidence(self, places: Places, variables: Variables) -> None:
        trace = self._report.op_trace(self._trial.cell)
        if trace is not None:
            self._emit(Event(ops=trace))
        if self._trial.map_process:
            seen = self._trial, self._report.facts, self._libraries, places, variables, self._secrets
            process = await asyncio.get_event_loop().run_in_executor(None, process_map, *seen)
            self._emit(Event(process=process))

    def _failure(self, status: int) -> TrialFailure:
        failure = self._cut_short or TrialFailure(stage=self._report.stage)
        when = _WHEN.get(failure.stage, "")
        raised = self._report.facts.get("error")
        if self._excess_memory:
            failure.kind = TrialFailure.KIND_OUT_OF_MEMORY
            limit = f"{self._memory_limit / 1e6:,.0f} MB" + (
                "" if self._trial.memory_bytes else ", 90% of what was available"
            )
            message = f"the workload took {self._excess_memory / 1e6:,.0f} MB of memory {when}".strip()
            message, hint = f"{message}; its limit is {limit}", "make it smaller, or raise `memory` under [measure]"
        elif failure.kind == TrialFailure.KIND_TIMED_OUT:
            message = f"the workload timed out after {self._trial.timeout_seconds:g} s, {when}"
            hint = "if it only needs longer, raise `timeout` under [measure]"
        elif failure.kind == TrialFailure.KIND_FLOODED:
            message = f"the workload flooded its output with more than {FLOOD_BYTES >> 20} MiB, {when}"
            hint = "print less: the time would be that of printing"
        elif raised:
            failure.kind = TrialFailure.KIND_RAISED
            message, hint = raised["message"].replace("{when}", when, 1), raised["hint"]
        elif status < 0:
            from_outside = -status in (signal.SIGKILL, signal.SIGTERM)
            failure.kind = TrialFailure.KIND_KILLED if from_outside else TrialFailure.KIND_SIGNALLED
            message = f"the workload was killed by {_signal_name(-status)} {when}"
            hint = "the system may have run out of memory: see `dmesg` there" if -status == signal.SIGKILL else ""
        else:
            failure.kind = TrialFailure.KIND_EXITED
            message = f"the workload exited with status {status} {when}, and gave no timings"
            hint = "a workload must return from each call, and not end its process"
        lines = [line.replace(f"{self._workspace}/", "") for line in self._output.last_lines()]
        failure.problem.CopyFrom(FleetError(self._secrets.mask(message), hint, lines).problem)
        return failure


def _signal_name(number: int) -> str:
    try:
        name = signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
    return f"{name} (segmentation fault)" if number == signal.SIGSEGV else name
