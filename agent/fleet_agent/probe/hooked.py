"""The probe inside a Python process of a program that is being mapped or profiled. Timed programs do not load it.

Each process reports to a file named after its PID. It reports at exit, or when the agent sends REQUEST_SIGNAL,
because a job with a window may never exit.
"""

import atexit
import contextlib
import os
import signal
import sys
import time
from typing import Any, Callable, Dict, Iterable, Iterator, List, Set, Tuple

from . import process
from .channels import Reporter, read_order
from .messages import KernelTrace, Order, Report

REQUEST_SIGNAL = getattr(signal, "SIGRTMAX", signal.SIGUSR2 + 5) - 5
_LONGEST_WAIT_SECONDS = 5
_POLL_SECONDS = 0.005
_LATE_TRACE_SECONDS = 1
_MOST_PATHS = 1000

_hidden_modules: Dict[str, Any] = {}
# The PID and sys.path that were last reported.
_reported_path: List[Any] = []


def install(folder: str, import_listeners: List[Any]) -> None:
    order = read_order(folder + "/order")
    if order.maps_process:
        _on_request(lambda: _inspect(folder))
        atexit.register(_inspect, folder)
        import_listeners.append(lambda _: _report_search_path(folder))
        if not order.has_window:
            _note_overwritten_files(folder)
    elif order.mode == "stacks":
        _wait_for_sampler(folder)
        _watch_activity(folder)
    elif order.mode in ("memory", "patterns"):
        _report_at_end(order, _trace_memory(order) if order.mode == "memory" else _time_patterns())
    else:
        tracer = _KernelTracer(order) if order.mode == "kernels" else _OpTracer(order)
        atexit.register(tracer.stop)
        if order.has_window:
            _on_request(tracer.toggle)
        else:
            import_listeners.append(tracer.after_import)


def _note_overwritten_files(folder: str) -> None:
    """Two programs that write one file cannot take turns. A Python before 3.8 has no audit hooks."""
    paths: Set[str] = set()

    def on_event(event: str, arguments: Tuple[Any, ...]) -> None:
        if event == "open" and len(paths) < _MOST_PATHS and isinstance(arguments[0], (str, bytes, os.PathLike)):
            flags = arguments[2]
            if flags & (os.O_WRONLY | os.O_RDWR) and not flags & os.O_APPEND:
                paths.add(os.path.abspath(os.fsdecode(arguments[0])))

    if hasattr(sys, "addaudithook"):
        sys.addaudithook(on_event)
        atexit.register(lambda: _send(folder, Report(files=sorted(paths))))


def hide(modules: Iterable[str]) -> None:
    """Takes the probe's imports out of sys.modules, since a script may have its own modules of the same names."""
    _hidden_modules.update((name, sys.modules.pop(name)) for name in modules if not name.startswith("_"))


@contextlib.contextmanager
def _probe_imports() -> Iterator[None]:
    """Puts the hidden modules back into sys.modules while more of the probe is imported."""
    scripts_own = {name: sys.modules.get(name) for name in _hidden_modules}
    sys.modules.update(_hidden_modules)
    try:
        yield
    finally:
        for name, module in scripts_own.items():
            del sys.modules[name]
            sys.modules.update({name: module} if module else {})


def _open_reporter(folder: str) -> Reporter:
    return Reporter(os.open(f"{folder}/{os.getpid()}.report", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600))


def _send(folder: str, news: Report) -> None:
    with contextlib.closing(_open_reporter(folder)) as reporter:
        reporter.send(news)


def _on_request(answer: Callable[[], None]) -> None:
    signal.signal(REQUEST_SIGNAL, lambda *_: answer())
    signal.siginterrupt(REQUEST_SIGNAL, False)


def _wait_for_sampler(folder: str) -> None:
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    while not os.path.exists(f"{folder}/{os.getpid()}.go") and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


def _watch_activity(folder: str) -> None:
    from .profilers.activity import Watch

    watch, pid = Watch(), os.getpid()

    def report() -> None:
        if os.getpid() == pid:
            _send(folder, Report(activity=watch.activity(), search_path=process.search_path()))

    atexit.register(report)


def _trace_memory(order: Order) -> Callable[[], Report]:
    from .profilers import memory

    try:
        trace = memory.Trace(order, "peak")
    except Exception as error:
        problem = memory.problem_of(error)
        return lambda: problem
    return lambda: Report(peak_allocations=trace.peak())


def _time_patterns() -> Callable[[], Report]:
    from .profilers.patterns import PatternTimer

    timer = PatternTimer()
    return lambda: Report(patterns=timer.stop())


def _report_at_end(order: Order, finish: Callable[[], Report]) -> None:
    """Sends what `finish` returns, once: at the process's exit, or at the end of a window."""
    unreported = {os.getpid()}

    def report() -> None:
        if os.getpid() in unreported:
            unreported.clear()
            with _probe_imports():
                _send(order.folder, finish()._replace(stage="done", search_path=process.search_path()))

    atexit.register(report)
    _on_request(report)


def _report_search_path(folder: str) -> None:
    """Reports sys.path whenever it changes, in case the process ends by os._exit and is never inspected."""
    if _reported_path != [os.getpid(), *sys.path]:
        _reported_path[:] = [os.getpid(), *sys.path]
        _send(folder, Report(search_path=process.search_path()))


def _inspect(folder: str) -> None:
    reporter = _open_reporter(folder)
    reporter.send(process.state()._replace(modules=process.modules()))
    with _probe_imports():
        from . import gpus
        from .inspection.steps import inspect_process
    reporter.send(gpus.state())
    inspect_process(reporter)
    reporter.send(Report(stage="done"))


class _OpTracer:
    """Traces torch's ops from torch's import to the process's exit, or from one request of the agent to the next."""

    def __init__(self, order: Order) -> None:
        self._order = order
        self._profile: Any = None
        # The process that started the trace. A child that it forks must not stop the trace.
        self._pid = 0
        self._began = 0.0
        self._has_started = False

    def after_import(self, seconds: float) -> None:
        # The time of imports does not count as traced time.
        self._began += seconds
        self._start()

    def toggle(self) -> None:
        if self._has_started:
            self.stop()
        else:
            self._start()
        if self._profile is None:
            _send(self._order.folder, Report(stage="done"))

    def _start(self) -> None:
        if not self._has_started and hasattr(sys.modules.get("torch"), "autograd"):
            with _probe_imports():
                from .profilers import ops
            self._has_started, self._pid, self._profile = True, os.getpid(), ops.new_profile()
            self._profile.__enter__()
            self._began = time.monotonic()
            ops.set_limits(self._order.profile_seconds, ops.memory_limit(self._order.timed_peak_bytes), self.stop)

    def stop(self, cut_short: str = "") -> None:
        if self._profile is not None and self._pid == os.getpid():
            from .profilers import ops

            ops.clear_limits()
            profile, self._profile = self._profile, None
            trace = ops.end_trace(profile, time.monotonic() - self._began, cut_short)
            _send(self._order.folder, Report(stage="done", ops=trace))


def _is_unsafe_to_start_profiler(frame: Any) -> bool:
    """torch's profiler imports torch's compiler as it starts, which fails during an import or another profiler."""
    while frame and not any(part in frame.f_code.co_filename for part in ("<frozen importlib", "/torch/profiler/")):
        frame = frame.f_back
    return frame is not None


class _KernelTracer(_OpTracer):
    """Traces kernels once torch uses a GPU. Starting sooner would initialise CUDA before the script has set it up."""

    # Starting the profiler may take seconds. If the window closes meanwhile, a moment after the window is traced.
    _is_starting = _is_late = False

    def after_import(self, seconds: float) -> None:
        if not self._has_started and self._pid != os.getpid() and "torch" in sys.modules:
            with _probe_imports():
                from . import gpus

            def poll(_: int, frame: Any) -> None:
                if gpus.torch_is_at_work() and not _is_unsafe_to_start_profiler(frame):
                    signal.setitimer(signal.ITIMER_PROF, 0)
                    self._start()

            self._pid = os.getpid()
            signal.signal(signal.SIGPROF, poll)
            signal.siginterrupt(signal.SIGPROF, False)
            signal.setitimer(signal.ITIMER_PROF, _POLL_SECONDS, _POLL_SECONDS)

    def toggle(self) -> None:
        if self._is_starting:
            self._is_late = True
        else:
            super().toggle()

    def _start(self) -> None:
        with _probe_imports():
            from . import gpus
        if self._has_started or not gpus.torch_is_at_work():
            return
        self._is_starting, self._has_started, self._pid = True, True, os.getpid()
        with _probe_imports():
            from .profilers.kernels import Tracer
        tracer = Tracer()
        if tracer.problem:
            _send(self._order.folder, Report(stage="done", kernels=KernelTrace(problem=tracer.problem)))
        else:
            self._profile, self._began = tracer, time.monotonic()
            tracer.set_limits(_LATE_TRACE_SECONDS if self._is_late else self._order.profile_seconds, self.stop)
        self._is_starting = False

    def stop(self, cut_short: str = "") -> None:
        signal.setitimer(signal.ITIMER_PROF, 0)
        if self._profile is not None and self._pid == os.getpid():
            tracer, self._profile, seconds = self._profile, None, time.monotonic() - self._began
            rank = next(filter(str.isdigit, (os.environ.get(name, "") for name in ("RANK", "LOCAL_RANK"))), "")
            trace = tracer.save(self._order.folder, KernelTrace(seconds=seconds, cut_short=cut_short, rank=rank))
            _send(self._order.folder, Report(stage="done", kernels=trace))
