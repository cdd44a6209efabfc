"""The probe inside a Python process of a script or command, when the program is mapped or profiled, and not timed.

It reports to a file named after its pid. The agent asks with a signal, since a job that has a window never exits.
"""

import atexit
import json
import os
import signal
import sys
import time
from typing import Any, Callable, Dict, Iterable, List

from .. import process
from ..pipe import Pipe

ASK = getattr(signal, "SIGRTMAX", signal.SIGUSR2 + 5) - 5
_LONGEST_WAIT_SECONDS = 5
_POLL_SECONDS = 0.005
_LATE_SECONDS = 1

_hidden: Dict[str, Any] = {}
_noted_path: List[Any] = []


def install(mode: str, folder: str, listeners: List[Any]) -> None:
    with open(folder + "/order") as file:
        order = json.load(file)
    if mode == "map":
        _answer_with(lambda: _inspect(_open(folder)))
        atexit.register(lambda: _inspect(_open(folder)))
        listeners.append(lambda _: _note_path(folder))
    elif mode == "stacks":
        _wait_for_sampler(folder)
    else:
        tracer = (_KernelTracer if mode == "kernels" else _Tracer)(folder, order)
        atexit.register(tracer.stop)
        if order["window"]:
            _answer_with(tracer.toggle)
        else:
            listeners.append(tracer.imported)


def hide(modules: Iterable[str]) -> None:
    """A script may have a module of its own by the name of one that the probe has imported."""
    _hidden.update((name, sys.modules.pop(name)) for name in modules if not name.startswith("_"))


def _load(name: str) -> Any:
    """One of the probe's modules, with the hidden ones in their places meanwhile."""
    theirs = {other: sys.modules.get(other) for other in _hidden}
    sys.modules.update(_hidden)
    try:
        return __import__("_fleet_probe." + name, fromlist=["*"])
    finally:
        for other, module in theirs.items():
            del sys.modules[other]
            sys.modules.update({other: module} if module else {})


def _open(folder: str) -> Pipe:
    return Pipe(os.open("{}/{}.facts".format(folder, os.getpid()), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600))


def _answer_with(answer: Callable[[], None]) -> None:
    signal.signal(ASK, lambda *_: answer())
    signal.siginterrupt(ASK, False)


def _wait_for_sampler(folder: str) -> None:
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    sign = "{}/{}.go".format(folder, os.getpid())
    while not os.path.exists(sign) and time.monotonic() < deadline:
        time.sleep(0.005)


def _note_path(folder: str) -> None:
    """For a process that will never be inspected, as a worker that ends with os._exit."""
    if _noted_path != [os.getpid(), *sys.path]:
        _noted_path[:] = [os.getpid(), *sys.path]
        pipe = _open(folder)
        pipe.send(search_path=process.search_path())
        pipe.close()


def _inspect(pipe: Pipe) -> None:
    state = process.state()
    modules, inspection = process.modules(), _load("inspection.steps")
    pipe.send(frameworks=[name for name in ["torch"] if name in sys.modules], **state)
    pipe.send(modules=modules, **_load("gpus").state())
    inspection.report(pipe)
    pipe.enter("done")


class _Tracer:
    """Traces torch's ops from its import to the process's exit, or from one signal to the next."""

    def __init__(self, folder: str, order: Dict[str, Any]) -> None:
        self._folder = folder
        self._order = order
        self._profile: Any = None
        self._pid = 0
        self._began = 0.0
        self._has_run = False

    def imported(self, seconds: float) -> None:
        self._began += seconds
        self._start()

    def toggle(self) -> None:
        if self._has_run:
            self.stop()
        else:
            self._start()
        if self._profile is None:
            _open(self._folder).enter("done")

    def _start(self) -> None:
        if not self._has_run and hasattr(sys.modules.get("torch"), "autograd"):
            ops = _load("profilers.ops")
            self._has_run, self._pid, self._profile = True, os.getpid(), ops.new_profile()
            self._profile.__enter__()
            self._began = time.monotonic()
            ops.bound(self._order["profile_seconds"], ops.most_bytes(self._order["peak_rss"]), self.stop)

    def stop(self, cut_short: str = "") -> None:
        if self._profile is not None and self._pid == os.getpid():
            op_events, ops = _load("profilers.op_events"), _load("profilers.ops")
            ops.unbound()
            profile, self._profile, seconds = self._profile, None, time.monotonic() - self._began
            profile.__exit__(None, None, None)
            rows = op_events.op_rows(op_events.events_of(profile), {})
            trace = {"calls": 1, "seconds": seconds, "ops": rows, "cut_short": cut_short}
            _open(self._folder).enter("done", trace=trace)


def _is_in_the_way(frame: Any) -> bool:
    """torch's profiler imports the compiler as it starts. That fails amid the job's own import, or own profiler."""
    while frame and not any(part in frame.f_code.co_filename for part in ("<frozen importlib", "/torch/profiler/")):
        frame = frame.f_back
    return frame is not None


class _KernelTracer(_Tracer):
    """Starts once torch is at work on a GPU. Any sooner, it would start CUDA before the script has set it up."""

    # Starting the profiler may take seconds. If the window closes meanwhile, some of what follows it is traced.
    _is_starting = _is_late = False

    def imported(self, seconds: float) -> None:
        if not self._has_run and self._pid != os.getpid() and "torch" in sys.modules:
            self._pid, self._gpus = os.getpid(), _load("gpus")
            signal.signal(signal.SIGPROF, lambda _, frame: self._poll(frame))
            signal.siginterrupt(signal.SIGPROF, False)
            signal.setitimer(signal.ITIMER_PROF, _POLL_SECONDS, _POLL_SECONDS)

    def toggle(self) -> None:
        if self._is_starting:
            self._is_late = True
        else:
            super().toggle()

    def _poll(self, frame: Any) -> None:
        if self._gpus.torch_is_at_work() and not _is_in_the_way(frame):
            signal.setitimer(signal.ITIMER_PROF, 0)
            self._start()

    def _start(self) -> None:
        if self._has_run or not _load("gpus").torch_is_at_work():
            return
        self._is_starting, self._has_run, self._pid = True, True, os.getpid()
        tracer = _load("profilers.kernels").Tracer()
        if tracer.problem:
            _open(self._folder).enter("done", kernels={"problem": tracer.problem})
        else:
            self._profile, self._began = tracer, time.monotonic()
            tracer.bound(_LATE_SECONDS if self._is_late else self._order["profile_seconds"], self.stop)
        self._is_starting = False

    def stop(self, cut_short: str = "") -> None:
        signal.setitimer(signal.ITIMER_PROF, 0)
        if self._profile is not None and self._pid == os.getpid():
            tracer, self._profile, seconds = self._profile, None, time.monotonic() - self._began
            rank = next(filter(str.isdigit, (os.environ.get(name, "") for name in ("RANK", "LOCAL_RANK"))), "")
            trace = dict(tracer.save(self._folder), seconds=seconds, cut_short=cut_short, rank=rank)
            _open(self._folder).enter("done", kernels=trace)
