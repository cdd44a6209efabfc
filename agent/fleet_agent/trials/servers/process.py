"""A trial's server: starts it, waits until it is ready, maps it, and ends it."""

from __future__ import annotations

import contextlib
import copy
import re
import resource
import time
from dataclasses import replace

from fleet_agent.probe.messages import Stage, Usage
from fleet_agent.probe.usage import Meter
from fleet_agent.processes import procfs
from fleet_agent.trials.context import TrialContext
from fleet_agent.trials.execution import Execution, Position
from fleet_agent.trials.failures import RAISE_TIMEOUT, Cause, Wording
from fleet_agent.trials.programs.hook import Hook
from fleet_agent.trials.programs.maps import Mapper
from fleet_agent.trials.programs.timing import live_counters
from fleet_agent.trials.programs.trial import hint_from
from fleet_agent.trials.servers import ports, requests
from fleet_agent.trials.servers.requests import Endpoint
from fleet_agent.trials.steps import Outcome
from fleet_proto.errors import FleetError
from fleet_proto.schema.evidence_pb2 import TrialFailure, TrialResult

_PORT = re.compile(r"\$PORT\b|\$\{PORT\}")
_LONGEST_LINE = 4096
# The wait between two looks is this share of the time so far, within these seconds.
_POLL_SHARE, _POLL_SECONDS = 0.01, (0.004, 0.25)
_ANSWER_SECONDS = 5
# A server that is not ready for a known reason is given up once it has used under this share of a CPU for this long.
_IDLE, _IDLE_SECONDS = 0.03, 5
# A server that drops a request, or whose client fails, may be about to exit, which is the better explanation.
DYING_SECONDS = 1
# A server that is ready gets half as long again to fall asleep, and at least this long.
_SETTLING_SECONDS = 1
# Waking from a stop costs less CPU time than the first figure. Overdue work is watched for at most the second.
_WAKING_SECONDS, _OVERDUE_SECONDS = 0.003, 0.1


def client_cpus(context: TrialContext) -> list[int]:
    """Returns the login's CPUs that the server does not have, or the server's if there are none."""
    return [cpu for cpu in context.login.cpus if cpu not in context.cpus] or context.cpus


class ServerProcess:
    def __init__(self, context: TrialContext, given_port: int = 0) -> None:
        self._context, self._server = context, context.trial.recipe.server
        self.endpoint = Endpoint("127.0.0.1", given_port or ports.free_port())
        # Set once the server is ready.
        self.ready_seconds = 0.0
        # Why fleet gave the server up while it was still running.
        self._problem: FleetError | None = None
        self._failure_kind = TrialFailure.KIND_RAISED
        self._mapper, self._has_ended_well = Mapper(), False
        self._awaited = re.compile(self._server.ready_pattern) if self._server.ready_pattern else None
        self._partial_line = ""
        self._reports = context.trial.map_process or context.mode in ("memory", "ops", "kernels")
        # What the server has yet to do to be ready, as the end of a sentence.
        self._lack = ""

        # The metrics and the window are the client's.
        trial = copy.deepcopy(context.trial)
        trial.recipe.ClearField("metrics")
        trial.recipe.ClearField("window")
        own, port, program = replace(context, trial=trial), str(self.endpoint.port), self._server.program
        self.hook = Hook(own, loads_probe=self._reports, is_endless=True)
        words = ["/bin/sh", "-c", program.line] if program.line else [_PORT.sub(port, w) for w in program.command]
        variables = {**self.hook.variables, "PORT": port}
        self.execution = Execution(own, [*trial.recipe.wrap, *words], variables, self._locate, watch=self._on_output)
        self.meter = Meter(context.cpus, self.execution.pids, lambda: live_counters(self.execution.pids()))

    @property
    def is_well(self) -> bool:
        return self.execution.is_running() and not self._problem

    def _locate(self) -> Position:
        stage: Stage = "sample" if self.ready_seconds else "setup"
        return Position(stage, 0)

    def _on_output(self, data: bytes) -> None:
        if self._awaited:
            lines = re.split(r"[\r\n]", self._partial_line + data.decode(errors="replace"))
            self._partial_line = lines[-1][-_LONGEST_LINE:]
            if any(self._awaited.search(line[-_LONGEST_LINE:]) for line in lines):
                self._awaited = None

    async def until_ready(self) -> None:
        execution, (shortest, longest) = self.execution, _POLL_SECONDS
        checked, used = time.monotonic(), 0.0
        while self.is_well:
            self._lack, hint = await self._what_is_lacking()
            now = time.monotonic()
            if not self._lack:
                self.ready_seconds = now - execution.began
                execution.renew_timeout()
                return
            if not hint or now - checked > _IDLE_SECONDS:
                before, used, checked = used, procfs.cpu_seconds(execution.pids()), now
                if hint and used - before < _IDLE * _IDLE_SECONDS and execution.is_running():
                    self._problem = FleetError(f"the server is idle and not ready: {self._lack}", hint)
            await execution.until(seconds=min(max(shortest, _POLL_SHARE * (now - execution.began)), longest))

    async def _what_is_lacking(self) -> tuple[str, str]:
        """Returns why the server is not ready, if it is not, and a remedy unless waiting may be enough."""
        port, path = self.endpoint.port, self._server.ready_path
        every = ports.listeners(self.execution.pids())
        on_port = [each for each in every if each.port == port and each.address]
        if not all(each.is_own for each in on_port):
            hint = "fleet loads only a server among the command's own processes, so run it directly"
            return f"its port, {port}, is held by a process outside the trial", hint
        if not on_port:
            others = sorted({str(each.port) for each in every if each.is_own})
            if others:
                hint = "have it listen on 127.0.0.1 and $PORT, which fleet chooses"
                return f"it listens on port {', '.join(others)}, and not on 127.0.0.1:{port}", hint
            return f"it did not open its port, {port}", ""
        self.endpoint = Endpoint(on_port[0].address, port)
        if self._awaited:
            return f"no line of its output matched {self._awaited.pattern}", ""
        if path:
            request = requests.encoded(self.endpoint, "GET", path, self._context.trial.recipe.load.headers)
            reply = await requests.send(self.endpoint, request, _ANSWER_SECONDS)
            if not reply.status:
                return f"it did not answer {path}", ""
            if not reply.is_success:
                hint = "let `ready` name a path that answers with 200, or leave it out" if reply.status < 500 else ""
                return f"it answers {path} with status {reply.status}", hint
        return "", ""

    async def settle(self) -> None:
        """The first worker makes a server ready, and its other workers may still be starting."""
        await self._until_asleep(max(_SETTLING_SECONDS, (time.monotonic() - self.execution.began) / 2))
        self.execution.renew_timeout()

    async def resume(self) -> float:
        """Continues a stopped server. Returns the CPU time of any work that it then does without a request."""
        if not self.execution.pauses.is_paused:
            return 0
        before = self._cpu_seconds()
        self.execution.resume()
        await self._until_asleep(_OVERDUE_SECONDS)
        used = self._cpu_seconds() - before
        return used if used > _WAKING_SECONDS else 0

    def _cpu_seconds(self) -> float:
        return sum(procfs.exact_cpu_seconds(pid) - procfs.polling_seconds(pid) for pid in self.execution.pids())

    async def _until_asleep(self, most_seconds: float) -> None:
        began, (shortest, longest) = time.monotonic(), _POLL_SECONDS
        while self.is_well and not procfs.is_asleep(self.execution.pids):
            waited = time.monotonic() - began
            if waited > most_seconds:
                return
            self.execution.renew_timeout()
            await self.execution.until(seconds=min(max(shortest, _POLL_SHARE * waited), longest))

    async def check_port(self) -> bool:
        """Returns whether the server is well, and is still the only one to listen on its port."""
        on_port = [each for each in ports.listeners(self.execution.pids()) if each.port == self.endpoint.port]
        reachable = [each for each in on_port if each.address]
        if self.is_well and not (reachable and all(each.is_own for each in reachable)):
            await self.give_up(FleetError("the server gave up its port", "`fleet logs` has its output"), may_die=True)
        return self.is_well

    async def give_up(self, problem: FleetError, may_die: bool = False, is_accident: bool = False) -> None:
        """Fails the trial with this problem, unless the server has exited by itself."""
        await self.execution.until(seconds=DYING_SECONDS if may_die else 0)
        if self.is_well:
            self._problem = problem
            self._failure_kind = TrialFailure.KIND_KILLED if is_accident else TrialFailure.KIND_RAISED

    async def end(self) -> None:
        """Has the server's processes report, if the trial asks for that, and ends them."""
        execution, context = self.execution, self._context
        execution.resume()
        execution.renew_timeout()
        self._has_ended_well = self.is_well
        if self.is_well and context.trial.map_process:
            self._mapper.look(execution.pids(), is_last=True)
            self._mapper.note_gpus(await context.gpus())
        if self.is_well and self._reports:
            await self.hook.request_reports(execution)
        # A server that has timed out is still being sampled.
        if not execution.cut_short:
            execution.terminate()
        await execution.wait()
        if context.trial.map_process:
            self._mapper.finish(self.hook)

    def outcome(self, usage: Usage | None, details: TrialResult) -> Outcome:
        """For a server that has been ended."""
        execution, mapper, lines = self.execution, self._mapper, self.execution.last_lines()
        if self._problem and not execution.exit_report.excess_memory:
            error = self._context.secrets.mask_error(FleetError(self._problem.message, self._problem.hint, lines))
            stage = self._locate().stage
            details.failure.CopyFrom(TrialFailure(kind=self._failure_kind, problem=error.problem, stage=stage))
        peak = 1024 * resource.struct_rusage(execution.exit_report.resources).ru_maxrss
        report = mapper.report._replace(batch=1, peak_rss=peak, setup=self.ready_seconds, usage=usage)
        ended_well, wording = self._has_ended_well, self._wording(lines)
        return Outcome(execution, ended_well, wording, report, mapper.processes, mapper.search_paths, details)

    def _wording(self, lines: list[str]) -> Wording:
        status = self.execution.exit_report.status
        when = "under load" if self.ready_seconds else "before it was ready"
        hint = hint_from(lines) if status else "it must stay in the foreground until fleet ends it"
        cause = Cause(TrialFailure.KIND_EXITED, f"the server exited with status {status} {when}", hint)
        if self.execution.cut_short and self._lack:
            return Wording("the server", f"{when}: {self._lack}", RAISE_TIMEOUT, cause, may_be_unstarted=True)
        return Wording("the server", when, RAISE_TIMEOUT, cause, may_be_unstarted=not self.ready_seconds)

    @classmethod
    def start(cls, context: TrialContext, resources: contextlib.AsyncExitStack, port: int = 0) -> ServerProcess:
        server = cls(context, port)
        resources.push_async_callback(server.execution.aclose)
        return server
