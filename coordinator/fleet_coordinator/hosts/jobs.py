"""Sends one job to an agent, and stores its events until it has finished."""

import asyncio
import contextlib
from collections.abc import Callable
from copy import deepcopy

from fleet_coordinator.context import RunContext
from fleet_coordinator.evidence.trial_kinds import kind_of
from fleet_coordinator.hosts.agent import Agent, Gate
from fleet_coordinator.privacy.agents import secrets_for_agent
from fleet_deploy.link import Link
from fleet_proto.errors import HostError
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.agent_pb2 import Event, Finished, Job, JobName, Recipe, WatchRequest
from fleet_proto.values import from_table, map_texts, to_table

_CANCEL_SECONDS = 10


async def follow_job(
    context: RunContext, agent: Agent, job_id: str, job: Job | None, on_event: Callable[[Event], None], gate: Gate
) -> Finished:
    """Starts a job and follows it to its end. If `job` is None, follows one that an earlier coordinator started.

    Cancelling this call cancels the job, and stores what the job had measured.
    """
    name = JobName(run=agent.run, job=job_id)
    if job:
        recipes = [trial.recipe for trial in job.round.trials]
        if job.HasField("wheel"):
            recipes.append(job.wheel.recipe)
        job.secrets.update(context.secrets.search_terms_for(job.wheel.config_settings))
        job.secrets.update(secrets_for_agent(recipes, context.secrets, context.home.files, context.host_salt))
    last = 0 if job else context.recorder.last_event(job_id)

    async def watch(link: Link) -> Finished:
        nonlocal last
        async for event in link.stub.Watch(WatchRequest(name=name, after=last)):
            if context.recorder.event(job_id, event):
                on_event(event)
            last = event.number
            if event.HasField("finished"):
                return event.finished
        raise HostError("the agent ended a job's events early", "its log may say why")

    async def start_and_watch(link: Link) -> Finished:
        if job and not last:
            job.name.CopyFrom(name)
            job.login, job.salt = link.login, context.host_salt
            await link.stub.Start(job)
        return await watch(link)

    async def cancel_and_watch(link: Link) -> Finished:
        await link.stub.Cancel(name)
        return await watch(link)

    try:
        # A member's round cannot outlast its link, and its group holds locks that a new deployment would wait for.
        return await agent.call(start_and_watch, gate, reconnect=not (job and job.round.HasField("seat")))
    except BaseException:
        # Behind a scheduler, the agent ends with its link, and reconnecting would mean waiting in the queue again.
        with contextlib.suppress(Exception):
            await asyncio.wait_for(agent.call(cancel_and_watch, reconnect=not agent.host.via), _CANCEL_SECONDS)
        raise


def with_secrets(stored: Recipe, secrets: Secrets) -> Recipe:
    """Returns a copy of a stored recipe for the agent, with the real secrets in place of their placeholders."""
    recipe = deepcopy(stored)
    recipe.env.update({name: secrets.reveal(value) for name, value in stored.env.items()})
    recipe.workload.params.CopyFrom(to_table(map_texts(from_table(stored.workload.params), secrets.reveal)))
    if stored.workload.benchmark:
        recipe.workload.benchmark = secrets.reveal(stored.workload.benchmark)
    recipe.environment.setup.lines[:] = map(secrets.reveal, stored.environment.setup.lines)
    recipe.wrap[:] = map(secrets.reveal, stored.wrap)
    if kind_of(stored).has_command_line:
        recipe.program.line = secrets.reveal(stored.program.line)
        recipe.program.command[:] = map(secrets.reveal, stored.program.command)
        recipe.program.args[:] = map(secrets.reveal, stored.program.args)
    if stored.HasField("server"):
        recipe.server.program.line = secrets.reveal(stored.server.program.line)
        recipe.server.program.command[:] = map(secrets.reveal, stored.server.program.command)
        recipe.server.ready_path = secrets.reveal(stored.server.ready_path)
    if stored.HasField("load"):
        recipe.load.path = secrets.reveal(stored.load.path)
        recipe.load.headers.update({name: secrets.reveal(value) for name, value in stored.load.headers.items()})
    return recipe
