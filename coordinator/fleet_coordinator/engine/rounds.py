"""Turns the record of a round into what its agent is sent: the trials, and how they alternate."""

from fleet_coordinator.analysis import profiling
from fleet_coordinator.analysis.hotspots.wanted_sources import wanted_sources
from fleet_coordinator.analysis.statistics import brevity, methods
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.evidence.series import LONG_CALLS
from fleet_coordinator.hosts.jobs import with_secrets
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.agent_pb2 import Round, Trial
from fleet_proto.schema.evidence_pb2 import PROFILER_SOURCES, PROFILER_STACKS, PURPOSE_PROFILE, PURPOSE_TIMING
from fleet_proto.schema.records_pb2 import JobRecord
from fleet_proto.series import PEAK_RSS, SETUP


def round_of(evidence: PlanEvidence, record: JobRecord, secrets: Secrets, can_alternate: bool) -> Round:
    made = Round(trials=[_trial(evidence, record, cell, secrets) for cell in record.cells])
    if can_alternate and record.purpose == PURPOSE_TIMING:
        made.alternations.extend(
            methods.timing(evidence, group) for group in methods.alternating(evidence, record.cells)
        )
    elif can_alternate and record.profiler == PROFILER_STACKS:
        made.alternations.extend(profiling.alternations(evidence, record.cells))
    return made


def _trial(evidence: PlanEvidence, record: JobRecord, cell: str, secrets: Secrets) -> Trial:
    known = evidence.cells[cell]
    is_timed = record.purpose == PURPOSE_TIMING
    long_seconds = brevity.long_seconds(evidence, cell) if is_timed else 0
    is_brief = is_timed and not long_seconds and brevity.is_plain(evidence, cell)
    trial = Trial(
        id=f"{record.id}.{cell[:8]}",
        cell=cell,
        purpose=record.purpose,
        recipe=with_secrets(known.cell.recipe, secrets),
        timeout_seconds=evidence.plan.measure.timeout_seconds,
        memory_bytes=evidence.plan.measure.memory_bytes,
        map_process=known.process is None and is_timed,
        long_calls=LONG_CALLS if long_seconds else 0,
        long_seconds=long_seconds,
        is_brief=is_brief,
        is_steady=is_brief and brevity.is_steady(known),
        times_second_call=is_brief and brevity.needs_no_warm_up(known),
        watch_gpus=known.process is None or known.uses_gpu,
    )
    if record.purpose == PURPOSE_PROFILE:
        bounds = profiling.bounds(evidence, known, record.profiler)
        trial.profiler, trial.profile_seconds = record.profiler, bounds.seconds
        trial.timeout_seconds, trial.memory_bytes = bounds.timeout_seconds, bounds.memory_bytes
        trial.timed_peak_bytes = round(known.typical(PEAK_RSS) or 0)
        trial.timed_setup_seconds = known.typical(SETUP) or 0
        trial.needs_nsys = not known.runs_torch
        if record.profiler == PROFILER_STACKS:
            trial.joins_stacks = profiling.joins_stacks(evidence, known)
            trial.profiles_setup = profiling.needs_setup(evidence, known)
        elif record.profiler == PROFILER_SOURCES:
            trial.wanted_sources.extend(wanted_sources(evidence, known))
    return trial
