"""The probe's ends of its channels to the agent. They are separate from stdout, so printing cannot corrupt them."""

import json
import os
import time
from typing import Dict, Mapping, Optional, Union

from .messages import Order, Report, Turn

_EMPTY = Report()


def read_order(source: Union[str, int]) -> Order:
    with open(source) as file:
        return Order(**json.load(file))


class Reporter:
    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._descriptor = descriptor
        self._pid = os.getpid()

    def send(self, news: Report) -> None:
        """Sends the fields that are set. Send a stage before entering it, so that a crash or a hang can be placed."""
        fields = {name: value for name, value, default in zip(Report._fields, news, _EMPTY) if value is not default}
        if news.stage:
            fields["since"] = time.monotonic()
        self._write(fields)

    def send_sample(self, seconds: float, phases: Dict[str, float]) -> None:
        """Does what send() would, with less work, since code that runs between samples can change their speed.

        On a Zen 3, merely building a Report between samples slowed a 5-microsecond call of sum() by a factor of 1.5.
        """
        self._write({"stage": "sample", "since": time.monotonic(), "sample": seconds, "phases": phases})

    def send_sampling(self, batch: int) -> None:
        self._write({"stage": "sample", "since": time.monotonic(), "batch": batch})

    def send_turn_end(self, queued: float, cpu: int, untimed: float) -> None:
        self._write({"stage": "report", "since": time.monotonic(), "queued": queued, "cpu": cpu, "untimed": untimed})

    def _write(self, fields: Mapping[str, object]) -> None:
        if os.getpid() != self._pid:  # The workload forked, and its child has returned into the probe.
            os._exit(0)
        data = json.dumps(fields).encode() + b"\n"
        while data:
            data = data[os.write(self._descriptor, data) :]

    def close(self) -> None:
        os.close(self._descriptor)


class Instructions:
    """Receives turns from the agent.

    The agent reads reports only a few times a second, so as not to disturb the timing. The probe therefore writes
    a prompt to a pipe of its own whenever it starts to wait, and the agent reads that pipe at once.
    """

    def __init__(self, descriptor: int, prompts: int) -> None:
        for each in (descriptor, prompts):
            os.set_inheritable(each, False)
        # Unbuffered, so that select() on this file tells whether an instruction is waiting.
        self.file = os.fdopen(descriptor, "rb", buffering=0)
        self._prompts = prompts

    def next_turn(self) -> Optional[Turn]:
        """Waits for the next instruction. Returns None for an empty line, which means "stop"."""
        os.write(self._prompts, b"\n")
        # The agent sends one instruction for each prompt, in one write.
        line = self.file.read(4096).strip()
        return Turn(**json.loads(line)) if line else None
