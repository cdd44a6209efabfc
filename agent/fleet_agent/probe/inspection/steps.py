"""Runs the inspection's steps: symbol bindings, frameworks' settings, and queries to the loaded libraries.

This runs once the trial is done, so that a crash or a hang costs only the evidence that has not been sent yet.
"""

import faulthandler
import os
import resource
import signal
from typing import Any, Callable, Dict, List

from ..channels import Reporter
from ..messages import LibraryAnswer, Report

_STEP_TIMEOUT_SECONDS = 20
_QUERY_TIMEOUT_SECONDS = 5


def inspect_process(reporter: Reporter) -> None:
    # A crash here is not the workload's, and must leave neither a traceback in its output nor a core file.
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # SIGALRM must kill the process, since a handler in Python would never run while native code hangs.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    _Inspection(reporter).run()
    signal.alarm(0)


class _Inspection:
    """Imports each step's module late, since those imports load libraries that must not appear in the library map."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._unseen: Dict[str, str] = {}
        self._bindings: List[List[str]] = []
        self._configuration: Dict[str, str] = {}
        self._answers: Dict[str, Dict[str, LibraryAnswer]] = {}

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
            self._attempt(what, step, _STEP_TIMEOUT_SECONDS)

    def _attempt(self, what: str, step: Callable[[], None], seconds: int) -> None:
        self._unseen[what] = "the process crashed, or hung for {} s, when asked".format(seconds)
        self._reporter.send(Report(unseen=self._unseen))
        signal.alarm(seconds)
        try:
            step()
            del self._unseen[what]
        except Exception as error:
            self._unseen[what] = "{}: {}".format(type(error).__name__, error)[:300]
        self._reporter.send(Report(unseen=self._unseen))

    def _bind(self) -> None:
        from .bindings import bindings

        self._bindings, unread = bindings()
        self._unseen.update(("bindings of " + os.path.basename(path), why) for path, why in unread.items())
        self._reporter.send(Report(bindings=self._bindings))

    def _configure(self, settings: Dict[str, str]) -> None:
        self._configuration.update(settings)
        self._reporter.send(Report(configuration=self._configuration))

    def _ask(self) -> None:
        from .library_queries import find_queries

        bound = {provider for caller, role, provider, _ in self._bindings if role == "openmp" and caller != provider}
        for path, component, ask in find_queries(bound):

            def step(path: str = path, component: str = component, ask: Callable[[], Any] = ask) -> None:
                self._answers.setdefault(path, {}).setdefault(component, {}).update(ask())
                self._reporter.send(Report(answers=self._answers))

            self._attempt(f"run-time facts of {component} in {os.path.basename(path)}", step, _QUERY_TIMEOUT_SECONDS)
