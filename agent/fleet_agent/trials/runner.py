"""Runs one trial of a round, and emits its events: the beginning, collected files, the library map and the result."""

from __future__ import annotations

import asyncio
import time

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
from fleet_agent.running_job import RunningJob
from fleet_agent.trials.artifacts import kernel_traces, outbox
from fleet_agent.trials.context import TrialContext, prepare
from fleet_agent.trials.driver import run_whole
from fleet_agent.trials.steps import Outcome
from fleet_proto.errors import FleetError, HostError
from fleet_proto.schema.agent_pb2 import Event, KernelTrace, Trial, TrialBegan
from fleet_proto.schema.evidence_pb2 import PURPOSE_PROFILE, ProcessMap, TrialFailure, TrialResult
from fleet_proto.series import GPU_MEMORY

log = structlog.get_logger()


async def run_trial(job: RunningJob, trial: Trial, login: Login, libraries: Libraries) -> None:
    job.emit(Event(trial_began=TrialBegan(trial=trial.id, cell=trial.cell)))
    result = TrialResult(trial=trial.id, cell=trial.cell, purpose=trial.purpose, boot_id=boot_id(), started=time.time())
    try:
        await _measure(prepare(job, trial, login), result, libraries)
    except kernel_traces.NsysMissing as missing:
        job.emit(Event(kernels=KernelTrace(cell=trial.cell, problem=str(missing))))
    except HostError:
        raise
    except FleetError as error:
        result.failure.CopyFrom(TrialFailure(kind=TrialFailure.KIND_NOT_STARTED, problem=error.problem))
    failed = result.HasField("failure")
    if failed and trial.purpose != PURPOSE_PROFILE:
        check_space(job.folders, result.failure.problem)
    job.emit(Event(result=result))
    log.info("trial ended", trial=trial.id, cell=trial.cell, failed=failed, seconds=round(result.seconds, 3))


async def _measure(context: TrialContext, result: TrialResult, libraries: Libraries) -> None:
    trial, is_timed, loop = context.trial, context.mode == "time", asyncio.get_event_loop()
    result.gpus_before.extend(await context.gpus() if is_timed else [])
    began, since = time.monotonic(), time.time()
    try:
        outcome = await run_whole(context, result)
        result.seconds, failed = time.monotonic() - began, result.HasField("failure")
        if is_timed and trial.recipe.collect and (trial.map_process or failed):
            await outbox.collect(context, since, failed)
    finally:
        remove(context.places.scratch)
    result.gpus_after.extend(await context.gpus() if is_timed else [])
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
    checks.verify(environment, process, report, places.venv, variables.values)
    return process


def _add_gpu_memory(report: Report, result: TrialResult) -> None:
    """Uses torch's own peak. For other frameworks, uses the growth of the GPUs' memory since the trial began."""
    before = [gpu for gpu in result.gpus_before if gpu.uuid in report.gpus] or result.gpus_before
    peak = report.peak_gpu_memory or report.gpu_memory_in_use - sum(gpu.used_bytes for gpu in before)
    if peak > 0 and report.uses_gpu:
        result.series.add(name=str(GPU_MEMORY), samples=[peak])
