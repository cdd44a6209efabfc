"""Has a host build a wheel: ships the files that it lacks, follows the job, and fetches the wheel."""

import asyncio
import contextlib
import copy
import json
import os
import tempfile
import zipfile
from collections.abc import Sequence
from typing import IO

from fleet_coordinator.context import RunContext
from fleet_coordinator.hosts.agent import Agent
from fleet_coordinator.hosts.jobs import follow_job, with_secrets
from fleet_coordinator.hosts.shipping import fetch, ship
from fleet_coordinator.logs import log
from fleet_coordinator.progress import Caution, Compiling, Step
from fleet_coordinator.wording.names import listed
from fleet_proto.errors import FleetError, HostError, as_text, last_lines
from fleet_proto.schema.agent_pb2 import Blobs, BuiltWheel, Event, File, Finished, Job, Needs, SourceTree, WheelBuild
from fleet_proto.schema.records_pb2 import Cell, JobRecord
from fleet_proto.trees.contents import Contents
from fleet_proto.values import map_texts

_ATTEMPTS = 4


def _pack(contents: Contents, ids: Sequence[str], file: IO[bytes]) -> set[str]:
    """Writes a zip of the blobs, and returns the ids of those that could not be read."""
    with zipfile.ZipFile(file, "w") as archive:
        for blob, data in contents.read(ids):
            archive.writestr(zipfile.ZipInfo(blob), data, zipfile.ZIP_DEFLATED, 1)
        return set(ids) - set(archive.namelist())


class HostBuild:
    def __init__(self, context: RunContext, agent: Agent, title: str, variant: str) -> None:
        """`title` names what is built, and `variant` the cell that asks for it."""
        self._context, self._agent, self._title, self._variant = context, agent, title, variant

    async def run(self, stored: WheelBuild, contents: Contents) -> BuiltWheel:
        """`stored` has placeholders for its secrets."""
        context, agent = self._context, self._agent
        for _ in range(_ATTEMPTS):
            request = copy.deepcopy(stored)
            await self._ship(request, contents)
            request.recipe.CopyFrom(with_secrets(stored.recipe, context.secrets))
            request.config_settings = json.dumps(map_texts(json.loads(stored.config_settings), context.secrets.reveal))
            built = await self._follow(request)
            if built and not built.lacks_blobs:
                if built.filename:
                    await fetch(context, agent, File(path=built.filename, sha256=built.sha256, size=built.size))
                return built
        raise HostError(
            f"the build of {self._title} was lost {_ATTEMPTS} times", "look for the cause in the host's log"
        )

    async def _ship(self, request: WheelBuild, contents: Contents) -> None:
        context, agent = self._context, self._agent
        await agent.call(lambda link: link.stub.Reserve(Needs(run=agent.run, environments=[request.store])))
        wanted = Blobs(store=request.store, ids={entry.blob for entry in (*request.tree.entries, *request.beside)})
        missing = (await agent.call(lambda link: link.stub.FindBlobs(wanted))).ids
        if missing:
            with tempfile.TemporaryFile(dir=context.home.folder) as file:
                async with context.measurement_lock.heavy_work():
                    unread = await asyncio.to_thread(_pack, contents, missing, file)
                self._do_without(request.tree, unread, contents)
                file.seek(0)
                request.new_blobs.CopyFrom(await context.files.add(f"the sources of {self._title}", file, Step.COPYING))
            log.info("packed sources", host=agent.name, files=len(missing) - len(unread), of=len(wanted.ids))
        await ship(
            context, agent, [Cell(id=request.store, recipe=request.recipe)], [request.new_blobs] if missing else []
        )

    def _do_without(self, tree: SourceTree, unread: set[str], contents: Contents) -> None:
        """Some mirrors drop large files, which few builds need. Any other file that cannot be read has changed."""
        names = [as_text(os.fsdecode(entry.path)) for entry in tree.entries if entry.blob in unread]
        if not all(map(contents.is_in_git, unread)):
            raise FleetError(f"{listed(names, 3)} has changed since the run read {self._title}", "start a new run")
        if names:
            text = f"git lacks the contents of {listed(names, 3)}, so the project is built without them"
            self._context.progress.report(Caution(self._agent.name, text))
            log.warning("files left out", host=self._agent.name, files=listed(names, 20))
            kept = [entry for entry in tree.entries if entry.blob not in unread]
            del tree.entries[:]
            tree.entries.extend(kept)
            tree.id += "".join(sorted(unread))

    async def _follow(self, request: WheelBuild) -> BuiltWheel | None:
        """Returns None if the agent lost the job."""
        context, agent, results = self._context, self._agent, []

        def on_event(event: Event) -> None:
            if event.HasField("waiting"):
                agent.wait_clock.waiting(event.waiting.ahead)
                return
            agent.wait_clock.stop()
            if event.HasField("built"):
                results.append(event.built)
            elif event.HasField("output"):
                context.progress.report(Compiling(agent.name, self._title, "".join(last_lines(event.output.text, 1))))

        record = JobRecord(id=f"0.{os.urandom(6).hex()}", host=agent.name, variant=self._variant)
        context.recorder.job(record)
        try:
            finished = await follow_job(context, agent, record.id, Job(wheel=request), on_event, contextlib.nullcontext)
        finally:
            agent.wait_clock.stop()
        if finished.outcome == Finished.OUTCOME_FAILED:
            error = FleetError.from_problem(finished.problem)
            if not isinstance(error, HostError):
                error.message = f"cannot build {self._title}: {error.message}"
            raise error
        return results[0] if results else None
