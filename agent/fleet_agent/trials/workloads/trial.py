"""The steps of a workload's trial. Its one process can take any number of turns."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
from pathlib import Path
from typing import Sequence

from fleet_agent.probe import __main__ as probe
from fleet_agent.probe.messages import Order, Report, Stage, Turn
from fleet_agent.processes.trees import Pipe, open_pipe, unlinked_file
from fleet_agent.trials import workspace
from fleet_agent.trials.execution import Execution, Position
from fleet_agent.trials.failures import RAISE_TIMEOUT, Cause, Wording
from fleet_agent.trials.output.report import ReportReader, Samples
from fleet_agent.trials.steps import LiveTrial, Outcome
from fleet_proto.schema.evidence_pb2 import TrialFailure
from fleet_proto.values import from_table

_WHEN: dict[Stage, str] = {
    "": "before set-up",
    "setup": "during set-up",
    "first_call": "in its first call",
    "finish": "while the iterator or awaitable from its first call was run to its end",
    "warm_up": "while warming up",
    "sample": "while it was timed",
    "trace": "while its ops were traced",
    "kernels": "while its kernels were traced",
    "loop": "while it was sampled",
    "count": "while its calls were counted",
    "report": "after timing",
}


class _Channels:
    """The agent's ends of its channels to the probe. probe/channels.py has the other ends."""

    def __init__(self, order: Order, folder: Path | None, stack: contextlib.AsyncExitStack) -> None:
        """Opens the channels until `stack` closes: as named files in `folder`, or as descriptors to be inherited."""
        names = "fleet-order", "fleet-instructions", "fleet-reports", "fleet-prompts"
        paths = [folder / name if folder else None for name in names]
        order_path, instructions_path, reports_path, prompts_path = paths
        self._reader = ReportReader()
        # Set while the probe waits for an instruction.
        self.prompted = asyncio.Event()

        order_file = stack.enter_context(order_path.open("w+b") if order_path else unlinked_file())
        order_file.write(json.dumps(order._asdict()).encode())
        order_file.seek(0)
        probes_end, self._instructions = open_pipe(instructions_path)
        stack.callback(os.close, probes_end)
        stack.callback(os.close, self._instructions)
        self._reports = stack.enter_context(contextlib.closing(Pipe(self._reader.add, path=reports_path)))
        prompts = Pipe(lambda _: self.prompted.set(), eager=True, path=prompts_path)
        stack.callback(prompts.close)

        self.descriptors = [] if folder else [order_file.fileno(), probes_end, self._reports.writing, prompts.writing]
        self.arguments = [*map(str, self.descriptors or paths)]

    def report(self) -> Report:
        """Returns all that the probe has reported so far."""
        self._reports.read()
        return self._reader.report

    def take_samples(self) -> Samples:
        self._reports.read()
        return self._reader.take_samples()

    def instruct(self, turn: Turn | None) -> None:
        """Sends a turn, or "stop" for None."""
        self.prompted.clear()
        os.write(self._instructions, (json.dumps(turn._asdict()).encode() if turn else b"") + b"\n")


class WorkloadTrial(LiveTrial):
    """Is ready once the workload has been set up and called once. The first turn begins with the warm-up."""

    async def start(self) -> None:
        self._launch(self._context.variables.values)

    def _order(self) -> Order:
        context, workload = self._context, self._context.trial.recipe.workload
        return context.order(context.places.scratch)._replace(
            path=str(workspace.inside(context.workspace, workload.path)),
            function=workload.function,
            params=from_table(workload.params),
            framework=workload.framework,
            benchmarks=[*filter(None, [workload.benchmark])],
            root=str(context.workspace),
            setup_caches=str(context.workspace.with_suffix(".setup-caches")),
        )

    def _launch(self, variables: dict[str, str], profiler: Sequence[str] = ()) -> None:
        context, order, scratch = self._context, self._order(), self._context.places.scratch
        wrappers = [*context.trial.recipe.wrap, *profiler]
        # A wrapper such as srun or sudo closes the descriptors that it does not know, so the probe then gets paths.
        self._channels = channels = _Channels(order, scratch if wrappers else None, self._resources)
        # -u, because the last lines before a crash or a hang would be lost in a buffer.
        arguments = [*wrappers, context.python, "-u", probe.__file__, *channels.arguments]
        self._execution = Execution(context, arguments, variables, self._locate, channels.descriptors)
        self._resources.push_async_callback(self._execution.aclose)

    async def ready(self) -> None:
        await self._execution.until(self._channels.prompted)

    async def take_turn(self, turn: Turn) -> Samples:
        self._instruct(turn)
        await self._execution.until(self._channels.prompted)
        return self._channels.take_samples()

    async def stop(self) -> Outcome:
        execution = self._execution
        self._instruct(None)
        await execution.wait()
        report = self._channels.report()
        await self._send_profile(report)
        # After "done" the probe only inspects the process, and a timeout there costs no measurement.
        is_cut_short = execution.cut_short is not None and execution.last_stage != "done"
        # The workload's worker processes search the same path, but what they import is not seen.
        workers_paths = [report.search_path] if execution.exit_report.tree_memory else []
        ended_well = self._had_enough or (report.stage == "done" and not is_cut_short)
        return Outcome(execution, ended_well, self._wording(report), report, unseen_search_paths=workers_paths)

    async def _send_profile(self, report: Report) -> None:
        """A timed trial has no profile. The classes in profiles.py override this."""

    def _instruct(self, turn: Turn | None) -> None:
        if self._execution.is_running():
            self._channels.instruct(turn)
            self._execution.resume()

    def _locate(self) -> Position:
        report = self._channels.report()
        if report.stage not in ("first_call", "warm_up", "sample"):
            return Position(report.stage, 0)
        # Of the calls in a batch, only the mean time is known.
        return Position(report.stage, max(0, self._execution.pauses.since(report.since) / max(1, report.batch)))

    def _wording(self, report: Report) -> Wording:
        execution, stage = self._execution, self._execution.last_stage
        when, subject = (
            _WHEN.get(stage, ""),
            "benchmark" if self._context.trial.recipe.workload.framework else "workload",
        )
        if report.error:
            message = report.error["message"].replace("{when}", when, 1)
            cause = Cause(TrialFailure.KIND_RAISED, message, report.error["hint"])
        else:
            message = f"the {subject} exited with status {execution.exit_report.status} {when}, and gave no timings"
            hint = f"a {subject} must return from each call, and not end its process"
            cause = Cause(TrialFailure.KIND_EXITED, message, hint)
        timeout_hint = f"if that has no end, do not return it; {RAISE_TIMEOUT}" if stage == "finish" else RAISE_TIMEOUT
        may_be_unstarted = bool(self._context.trial.recipe.wrap) and not stage
        return Wording(f"the {subject}", when, timeout_hint, cause, may_be_unstarted)
