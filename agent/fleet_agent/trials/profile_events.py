"""Emits a trial's profiles, and remembers where their files are, for a later request of sources."""

from __future__ import annotations

import asyncio
from typing import Callable, Sequence

from fleet_agent.probe.messages import Allocation, Observed, Report
from fleet_agent.profiling import sources
from fleet_agent.profiling.code_table import CodePlaces
from fleet_agent.profiling.profiles import ProfileBuilder, SampledCode
from fleet_agent.profiling.sampling import Sampler
from fleet_agent.profiling.stacks import CALLING, SETTING_UP
from fleet_agent.trials.context import TrialContext
from fleet_proto.errors import as_text
from fleet_proto.schema.agent_pb2 import Event
from fleet_proto.schema.evidence_pb2 import Profile

_LONGEST_PATTERN = 300


async def _send(context: TrialContext, code: SampledCode, add: Callable[[ProfileBuilder], None], rest: Profile) -> None:
    """Emits the profile that `add` builds, merged with the `rest`."""

    def build() -> Profile:
        places = CodePlaces(context.package_folders(), context.workspace, context.folder, code.path)
        builder = ProfileBuilder(places, code)
        add(builder)
        profile = builder.finish()
        sources.remember_roots(context.roots_file, builder.table.roots)
        return profile

    try:
        profile = await asyncio.get_event_loop().run_in_executor(None, build)
    except (OSError, ValueError) as error:
        problem = as_text(f"the samples could not be read: {error}")
        profile = Profile(problems={"python": problem, "native": problem})
    profile.MergeFrom(rest)
    profile.cell = context.trial.cell
    for use in profile.activity.patterns:
        use.pattern = context.secrets.mask_known(use.pattern)[:_LONGEST_PATTERN]
    context.job.emit(Event(profile=profile))


async def send_samples(context: TrialContext, sampler: Sampler, code: SampledCode, details: Profile) -> None:
    await sampler.symbolize()
    await _send(context, code, lambda builder: builder.add_samples(sampler.samples), details)


async def send_observed(context: TrialContext, report: Report) -> None:
    """Emits the profiles of a workload's set-up and first call, if the probe took them."""

    async def send(observed: Observed, callers: tuple[str, ...], details: Profile) -> None:
        code = SampledCode(report.search_path, callers=callers, activities=[observed["activity"]])
        await _send(context, code, lambda builder: builder.add_observed(observed), details)

    if report.observed_setup:
        await send(report.observed_setup, SETTING_UP, Profile(subject=Profile.SUBJECT_SETUP))
    if report.observed_first_call:
        await send(report.observed_first_call, CALLING, Profile(of_first_call=True))


async def send_allocations(context: TrialContext, reports: Sequence[Report], callers: tuple[str, ...]) -> None:
    code = SampledCode(search_path(reports), callers=callers)

    async def send(found: list[Sequence[Allocation]], details: Profile) -> None:
        await _send(context, code, lambda builder: builder.add_allocations(found), details)

    peaks = [report.peak_allocations for report in reports if report.peak_allocations is not None]
    problems = (report.tracer_problem for report in reports if report.tracer_problem)
    missing = {} if peaks else {"memory": as_text(next(problems, "no Python process reported its allocations"))}
    await send(peaks, Profile(subject=Profile.SUBJECT_PEAK, problems=missing))
    kept = [report.kept_allocations for report in reports if report.kept_allocations is not None]
    if kept:
        await send(kept, Profile(subject=Profile.SUBJECT_GROWTH))


async def send_patterns(context: TrialContext, reports: Sequence[Report]) -> None:
    code = SampledCode(search_path(reports), patterns=[use for report in reports for use in report.patterns])
    await _send(context, code, lambda builder: None, Profile(subject=Profile.SUBJECT_PATTERNS))


def search_path(reports: Sequence[Report]) -> list[str]:
    return [*dict.fromkeys(folder for report in reports for folder in report.search_path)]
