"""Runs one trial whole, and emits the events of any trial: collected files, the library map and the result."""

from __future__ import annotations

import asyncio
import contextlib
import time
from dataclasses import replace
from typing import Iterator

import structlog

from fleet_agent.environments.swaps import checks
from fleet_agent.failures import check_space
from fleet_agent.gpus.facts import add_reason
from fleet_agent.host.facts import boot_id
from fleet_agent.host.folders import remove
from fleet_agent.host.logins import Login
from fleet_agent.libraries.hidden_modules import hidden_modules, modules_in_front
from fleet_agent.libraries.identities import Libraries
from fleet_agent.libraries.process_maps import process_map
from fleet_agent.probe.messages import Report
from fleet_agent.profiling import sources
from fleet_agent.running_job import RunningJob
from fleet_agent.trials.artifacts import kernel_traces, outbox
from fleet_agent.trials.context import TrialContext, prepare
from fleet_agent.trials.driver import run_whole
from fleet_agent.trials.peers import Peers
from fleet_agent.trials.steps import Outcome
from fleet_proto.errors import FleetError, HostError
from fleet_proto.schema.agent_pb2 import Event, KernelTrace, Trial, TrialBegan
from fleet_proto.schema.evidence_pb2 import (
    PURPOSE_PROFILE,
    ProcessMap,
    Profile,
    SourceFile,
    Sources,
    TrialFailure,
    TrialResult,
)
from fleet_proto.series import GPU_MEMORY

log = structlog.get_logger()


def begin(job: RunningJob, trial: Trial) -> TrialResult:
    job.emit(Event(trial_began=TrialBegan(trial=trial.id, cell=trial.cell)))
    return TrialResult(trial=trial.id, cell=trial.cell, purpose=trial.purpose, boot_id=boot_id(), started=time.time())


async def run_trial(
    job: RunningJob, trial: Trial, login: Login, libraries: Libraries, peers: Peers | None = None
) -> TrialResult:
    result = begin(job, trial)
    with ending(job, result):
        context = replace(prepare(job, trial, login), peers=peers)
        is_timed = context.mode == "time"
        try:
            result.gpus_before.extend(await context.gpus() if is_timed else [])
            began = time.monotonic()
            outcome = await run_whole(context, result)
            result.seconds = time.monotonic() - began
            result.gpus_after.extend(await context.gpus() if is_timed else [])
            await complete(context, outcome, result, libraries)
        finally:
            remove(context.places.scratch)
    return result


async def send_sources(job: RunningJob, trial: Trial, login: Login) -> None:
    """Answers a request for source code, which is a trial without a process."""
    with ending(job, begin(job, trial), "sources read"):
        context = prepare(job, trial, login)
        remove(context.places.scratch)
        roots, secrets = sources.recall_roots(context.roots_file), context.secrets

        def read() -> list[SourceFile]:
            return [sources.read_source(wanted, roots, secrets) for wanted in trial.wanted_sources]

        files = await asyncio.get_event_loop().run_in_executor(None, read)
        job.emit(Event(sources=Sources(cell=trial.cell, files=files)))


def send_missing_tracer(job: RunningJob, trial: Trial) -> None:
    """Stores why a cell has no profile of its memory, among the events like any other evidence."""
    profile = Profile(cell=trial.cell, subject=Profile.SUBJECT_PEAK, problems={"memory": trial.tracer_problem})
    job.emit(Event(profile=profile))


@contextlib.contextmanager
def ending(job: RunningJob, result: TrialResult, event: str = "trial ended") -> Iterator[None]:
    """Emits the result at the end of the block. An error that is the cell's fault becomes the result's failure."""
    try:
        yield
    except kernel_traces.NsysMissing as missing:
        job.emit(Event(kernels=KernelTrace(cell=result.cell, problem=str(missing))))
    except HostError:
        raise
    except FleetError as error:
        result.failure.CopyFrom(TrialFailure(kind=TrialFailure.KIND_NOT_STARTED, problem=error.problem))
    failed = result.HasField("failure")
    if failed and result.purpose != PURPOSE_PROFILE:
        check_space(job.folders, result.failure.problem)
    job.emit(Event(result=result))
    log.info(event, trial=result.trial, cell=result.cell, failed=failed, seconds=round(result.seconds, 3))


async def complete(context: TrialContext, outcome: Outcome, result: TrialResult, libraries: Libraries) -> None:
    """Sends the files and the library map of a trial that has stopped, and removes its scratch folder."""
    trial, is_timed, loop = context.trial, context.mode == "time", asyncio.get_event_loop()
    failed = result.HasField("failure")
    if is_timed and trial.recipe.collect and (trial.map_process or failed):
        await outbox.collect(context, result.started, failed)
    remove(context.places.scratch)
    result.gpus_at_work.extend(context.gpus_at_work)
    if failed:
        await loop.run_in_executor(None, add_reason, result.failure.problem, context.variables.values)
        return
    if is_timed:
        _add_gpu_memory(outcome.report, result)
    if trial.map_process:
        context.job.emit(Event(process=await loop.run_in_executor(None, _checked_map, context, outcome, libraries)))


def _checked_map(context: TrialContext, outcome: Outcome, libraries: Libraries) -> ProcessMap:
    """Raises FleetError if a library swap had no effect. The map is then not sent, so a later trial checks again."""
    report, places, variables = outcome.report, context.places, context.variables
    process = process_map(context.trial, report, outcome.processes, libraries, places, variables, context.secrets)
    packages, environment = context.package_folders(), context.trial.recipe.environment
    imported = [*modules_in_front(outcome.unseen_search_paths, packages), *report.modules]
    process.hidden.extend(hidden_modules(imported, packages, context.workspace))
    process.shadowing.extend(module.name for module in process.hidden)
    process.remarks[:], process.has_more_remarks = outcome.execution.remarks()
    checks.verify(environment, process, report, places.venv, variables.values)
    return process


def _add_gpu_memory(report: Report, result: TrialResult) -> None:
    """Uses torch's own peak. For other frameworks, uses the GPUs' memory in use, less that in use without the trial."""
    # The trials of an alternation were all absent before, and are still there afterwards unless they stopped earlier.
    without = result.gpus_after if result.HasField("turns") else result.gpus_before
    own = [gpu for gpu in without if gpu.uuid in report.gpus] or without
    peak = report.peak_gpu_memory or report.gpu_memory_in_use - sum(gpu.used_bytes for gpu in own)
    if peak > 0 and report.uses_gpu:
        result.series.add(name=str(GPU_MEMORY), samples=[peak])
