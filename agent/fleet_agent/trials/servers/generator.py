"""Sends a trial's `load` to its server, with wrk."""

from __future__ import annotations

import array
import asyncio
import contextlib
import json
import os
import resource
import shutil
import signal
import tempfile
from pathlib import Path
from typing import NamedTuple

from fleet_agent.bridge import TO_START_PROGRAMS
from fleet_agent.host.file_cache import cached
from fleet_agent.probe.messages import ValueDigest
from fleet_agent.probe.workloads.digest import digest
from fleet_agent.processes.trees import Command, Pipe, ProcessTree
from fleet_agent.trials import workspace
from fleet_agent.trials.context import TrialContext
from fleet_agent.trials.servers import requests
from fleet_agent.trials.servers.process import ServerProcess, client_cpus
from fleet_agent.trials.servers.requests import Reply
from fleet_agent.trials.servers.wrk_script import SCRIPT
from fleet_proto.errors import FleetError, last_lines

_LONGEST_PREVIEW, _LONGEST_ERROR = 60, 200


class Burst(NamedTuple):
    """One run of the generator. For each request: when its connection was free, and when it was due, sent and answered.

    `free` is 0 for the first request of a connection.
    """

    free: array.array[float]
    due: array.array[float]
    sent: array.array[float]
    answered: array.array[float]
    cpu_seconds: float


class Generator:
    def __init__(self, context: TrialContext) -> None:
        """Raises FleetError if the host has no generator."""
        self._context, self._load = context, context.trial.recipe.load
        self._variables = {name: value for name, value in context.login.variables.items() if name in TO_START_PROGRAMS}
        self._program = self._install()
        self._folder = Path(tempfile.mkdtemp(prefix="fleet-", dir=context.places.scratch))
        (self._folder / "script.lua").write_text(SCRIPT)

    def _install(self) -> str:
        context = self._context
        if not self._load.generator:
            found = shutil.which("wrk", path=context.login.variables.get("PATH", ""))
            if not found:
                raise FleetError(
                    "conda-forge has no wrk for this host, and there is none on its PATH",
                    "install wrk 4 there, or use a client of your own in place of `load`",
                )
            return found
        # Not in the scratch folder, whose file system may forbid programs.
        folder, (program, *libraries) = context.workspace.with_suffix(".generator"), self._load.generator
        folder.mkdir(exist_ok=True)
        for file in (program, *libraries):
            path = workspace.inside(folder, file.path)
            if not (os.access(path, os.X_OK) and path.stat().st_size == file.size):
                shutil.copyfile(cached(context.job.folders, file.sha256), path)
                path.chmod(0o700)
        self._variables["LD_LIBRARY_PATH"] = str(folder)
        return str(folder / program.path)

    async def first_request(self, server: ServerProcess) -> ValueDigest | None:
        """Sends the load's request once, and returns a digest of the reply's body. This comes before any `run`."""
        load = self._load
        try:
            body = workspace.inside(self._context.workspace, load.body).read_bytes() if load.body else b""
        except OSError as error:
            raise FleetError(f"the `body`, {load.body}, cannot be read: {error.strerror}", "ship it again") from None
        headers = dict(load.headers)
        if load.body.endswith(".json") and "content-type" not in map(str.lower, headers):
            headers["Content-Type"] = "application/json"
        request = requests.encoded(server.endpoint, load.method, load.path, headers, body)
        (self._folder / "request").write_bytes(request)
        reply = await requests.send(server.endpoint, request)
        if not reply.is_success:
            await self._fail(server, reply, "")
            return None
        try:
            value = digest(json.loads(reply.body))
        except (ValueError, RecursionError):
            value = digest(reply.body)
        if value:
            value["preview"] = self._excerpt(reply.body, _LONGEST_PREVIEW) or "an empty body"
        return value

    async def run(self, server: ServerProcess, seconds: float, rate: float = 0, connections: int = 0) -> Burst | None:
        """Loads the server for `seconds`, or with 0 until `stop`. Returns None if the server has failed."""
        if not await server.check_port():
            return None
        context, folder, count = self._context, self._folder, str(connections or self._load.connections)
        times, failure = folder / "times", folder / "failure"
        times.write_bytes(b"")
        options = f"--threads={count}", f"--connections={count}", "--duration=1000h", f"--script={folder}/script.lua"
        arguments = [self._program, *options, server.endpoint.url, "--", str(folder), count, str(seconds), str(rate)]
        command, output = Command(arguments, self._variables, str(folder), client_cpus(context)), bytearray()
        server.execution.renew_timeout()
        with contextlib.closing(Pipe(output.extend)) as pipe:
            tree = ProcessTree(command, pipe, context.job.lock)
            ended, event = asyncio.ensure_future(tree.wait()), asyncio.Event()
            ended.add_done_callback(lambda _: event.set())
            try:
                await server.execution.until(event)
            finally:
                tree.stop()
                await asyncio.wait([ended])
        if failure.exists():
            status, _, body = failure.read_bytes().partition(b" ")
            await self._fail(server, Reply(int(status), body), " under load")
        elif ended.result() or not times.stat().st_size:
            said = "".join(last_lines(output.decode(errors="replace"))[-1:]) or f"status {ended.result()}"
            problem = FleetError(f"the load generator failed: {said}", "try fewer `connections`, or your own client")
            await server.give_up(problem, may_die=True, is_accident=ended.result() == -signal.SIGKILL)
        if not server.is_well:
            return None
        values, used = array.array("d", times.read_bytes()), resource.struct_rusage(tree.exit_report.resources)
        return Burst(values[0::4], values[1::4], values[2::4], values[3::4], used.ru_utime + used.ru_stime)

    def stop(self) -> None:
        (self._folder / "stop").touch()

    async def _fail(self, server: ServerProcess, reply: Reply, when: str) -> None:
        asked, said = f"{self._load.method} {self._load.path}", self._excerpt(reply.body, _LONGEST_ERROR)
        what = f"answered {asked} with status {reply.status}" if reply.status else f"gave no HTTP reply to {asked}"
        if 300 <= reply.status < 400:
            hint = "fleet follows no redirect, so give the final path in load.path"
        elif 400 <= reply.status < 500 and not when:
            hint = "check the `path`, `method`, `headers` and `body` of `load`"
        else:
            hint = "a server that fails requests is not timed; `fleet logs` has its output"
        problem = FleetError(f"the server {what}{when}" + (f": {said}" if said else ""), hint)
        await server.give_up(problem, may_die=not reply.status)

    def _excerpt(self, body: bytes, length: int) -> str:
        """Masks before it cuts, since half a secret would not be recognised."""
        text = " ".join(self._context.secrets.mask(body[:4096].decode(errors="replace")).split())
        return text if len(text) <= length else f"{text[:length]}…"
