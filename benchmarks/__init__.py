"""Speed and memory targets. Each module measures fleet beside its reference, and exits with 1 if a target is missed."""

import contextlib
import sys
import tempfile
import time
from pathlib import Path

from tests.rig.fleet import COMMAND, Fleet, stop_agents


@contextlib.contextmanager
def fresh_fleet(home=None, command=COMMAND):
    home = home and home.resolve()
    with tempfile.TemporaryDirectory(prefix="fleet-benchmark-") as folder:
        try:
            yield Fleet(Path(folder), home, command)
        finally:
            stop_agents(Path(folder))
            if home:
                stop_agents(home)


def timed(fleet, *arguments):
    """The JSON document of a command, and the seconds that the whole command took."""
    began = time.perf_counter()
    outcome = fleet(*arguments, "--json", timeout=3600)
    return outcome.json, time.perf_counter() - began


class Targets:
    def __init__(self):
        self._missed = 0

    def __enter__(self):
        return self

    def check(self, met, text):
        print("met   " if met else "MISSED", text, flush=True)
        self._missed += not met

    def __exit__(self, kind, *_):
        if kind is None and self._missed:
            sys.exit(1)
