"""Sends one job to an agent, and stores its events until it has finished."""

import asyncio
import contextlib
from collections.abc import Callable

from fleet_coordinator.engine.agent import Agent, HostLost
from fleet_coordinator.engine.workbench import Workbench
from fleet_deploy.link import Link
from fleet_proto.agent_pb2 import Event, Finished, Job, JobName, WatchRequest
from fleet_proto.records_pb2 import JobRecord

_CANCEL_SECONDS = 10


async def run_job(
    bench: Workbench, agent: Agent, record: JobRecord, job: Job, on_event: Callable[[Event], None]
) -> Finished:
    """If this is cancelled, so is the job, and what it had measured is stored."""
    name = JobName(run=bench.recorder.run, job=record.id)
    job.name.CopyFrom(name)
    job.salt = bench.secrets.salt
    bench.recorder.job(record)
    last = 0

    async def watch(link: Link) -> Finished:
        nonlocal last
        async for event in link.stub.Watch(WatchRequest(name=name, after=last)):
            last = event.number
            if bench.recorder.event(record.id, event):
                on_event(event)
            if event.HasField("finished"):
                return event.finished
        raise HostLost("the agent ended a job's events early", "run again")

    async def start_and_watch(link: Link) -> Finished:
        if not last:
            job.login = link.login
            await link.stub.Start(job)
        return await watch(link)

    async def cancel_and_watch(link: Link) -> Finished:
        await link.stub.Cancel(name)
        return await watch(link)

    try:
        return await agent.call(start_and_watch)
    except BaseException:
        with contextlib.suppress(Exception):
            await asyncio.wait_for(agent.call(cancel_and_watch), _CANCEL_SECONDS)
        raise
