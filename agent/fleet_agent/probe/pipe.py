"""The probe's own channel to the agent, which nothing that the workload prints can reach."""

import json
import os
import time
from typing import Any


class Pipe:
    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._descriptor = descriptor
        self._pid = os.getpid()

    def send(self, **facts: Any) -> None:
        if os.getpid() != self._pid:  # The workload forked, and its child has returned into the probe.
            os._exit(0)
        data = json.dumps(facts).encode() + b"\n"
        while data:
            data = data[os.write(self._descriptor, data) :]

    def enter(self, stage: str, **facts: Any) -> None:
        """Say what comes next, so that the agent knows where a trial was if it never speaks again."""
        self.send(stage=stage, since=time.monotonic(), **facts)

    def close(self) -> None:
        os.close(self._descriptor)
