"""The agent's ends of its channels to a workload's probe. probe/channels.py has the other ends."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
from pathlib import Path
from typing import IO

from fleet_agent.probe.messages import Order, Report, Turn
from fleet_agent.processes.trees import Pipe, open_pipe, unlinked_file
from fleet_agent.trials.output.report import ReportReader, Samples


class Channels:
    def __init__(self, order: Order, folder: Path | None, stack: contextlib.AsyncExitStack) -> None:
        """Opens the channels until `stack` closes: as named files in `folder`, or as descriptors to be inherited."""
        names = "fleet-order", "fleet-instructions", "fleet-reports", "fleet-prompts"
        paths = [folder / name if folder else None for name in names]
        order_path, instructions_path, reports_path, prompts_path = paths
        self._reader = ReportReader()
        # Set while the probe waits for an instruction.
        self.prompted = asyncio.Event()

        order_file: IO[bytes] = stack.enter_context(order_path.open("w+b") if order_path else unlinked_file())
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
