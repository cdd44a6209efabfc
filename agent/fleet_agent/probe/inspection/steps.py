"""What only the living process can tell: its bindings, its libraries' own answers, and its frameworks' settings.

This runs once the trial is done, so that a crash or a hang costs only the evidence that has not been sent yet.
"""

import faulthandler
import os
import resource
import signal
from typing import Any, Callable, Dict, List

from ..pipe import Pipe

_SECONDS_A_STEP = 20
_SECONDS_A_QUESTION = 5


def report(pipe: Pipe) -> None:
    # A crash here is not the workload's, and must leave neither a traceback in its output nor a core file.
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # A handler in Python would never run while native code hangs.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    _Inspection(pipe).run()
    signal.alarm(0)


class _Inspection:
    """Its modules are imported late, because they load libraries that the workload may not have."""

    def __init__(self, pipe: Pipe) -> None:
        self._pipe = pipe
        self._unseen: Dict[str, str] = {}
        self._bindings: List[List[str]] = []
        self._configuration: Dict[str, str] = {}
        self._answers: Dict[str, Dict[str, Any]] = {}

    def run(self) -> None:
        from . import configuration

        steps: Dict[str, Callable[[], None]] = {}
        # Bindings come first, since any call into a library may resolve a slot that the workload never used.
        if os.path.exists("/proc/self/maps"):
            steps["bindings"] = self._bind
        for name, read in configuration.sources():
            steps[name + "'s configuration"] = lambda read=read: self._configure(read())  # type: ignore[misc]
        if "bindings" in steps:
            steps["libraries' run-time versions, kernels and threads"] = self._ask
        self._unseen = dict.fromkeys(steps, "the process had ended in an earlier step")
        for what, step in steps.items():
            self._attempt(what, step, _SECONDS_A_STEP)

    def _attempt(self, what: str, step: Callable[[], None], seconds: int) -> None:
        self._unseen[what] = "the process crashed, or hung for {} s, when asked".format(seconds)
        self._pipe.send(unseen=self._unseen)
        signal.alarm(seconds)
        try:
            step()
            del self._unseen[what]
        except Exception as error:
            self._unseen[what] = "{}: {}".format(type(error).__name__, error)[:300]
        self._pipe.send(unseen=self._unseen)

    def _bind(self) -> None:
        from .bindings import bindings

        self._bindings, unread = bindings()
        self._unseen.update(("bindings of " + os.path.basename(path), why) for path, why in unread.items())
        self._pipe.send(bindings=self._bindings)

    def _configure(self, settings: Dict[str, str]) -> None:
        self._configuration.update(settings)
        self._pipe.send(configuration=self._configuration)

    def _ask(self) -> None:
        from .library_queries import questions

        bound = {provider for caller, role, provider, _ in self._bindings if role == "openmp" and caller != provider}
        for path, component, ask in questions(bound):

            def step(path: str = path, component: str = component, ask: Callable[[], Any] = ask) -> None:
                self._answers.setdefault(path, {}).setdefault(component, {}).update(ask())
                self._pipe.send(answers=self._answers)

            self._attempt(
                "run-time facts of {} in {}".format(component, os.path.basename(path)), step, _SECONDS_A_QUESTION
            )
