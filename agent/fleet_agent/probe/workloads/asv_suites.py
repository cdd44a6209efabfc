"""Runs the benchmarks of an asv suite, which asv_runner finds and sets up."""

import contextlib
import functools
import hashlib
import importlib
import itertools
import math
import os
import pickle
import pkgutil
import subprocess
import sys
import traceback
from typing import Any, Callable, Iterator, List, Optional

from asv_runner._aux import update_sys_path
from asv_runner.benchmarks.mark import SkipNotImplemented
from asv_runner.discovery import disc_benchmarks, get_benchmark_from_name

from .. import process
from ..messages import Figure, Listed, Misuse, Order
from .benchmarks import Benchmark, Measure, Skipped, Suite, missing
from .timing import Interleaved, Stopwatch

_CACHE_FILE = "cache.pickle"
# As in asv, `setup_cache` runs in a process of its own, so that it leaves nothing in the measured one.
_MAKE_CACHE = """
import os, pickle, sys
from asv_runner.discovery import get_benchmark_from_name
root, name, file = sys.argv[1:]
with open(file + ".new", "wb") as new:
    pickle.dump(get_benchmark_from_name(root, name).do_setup_cache(), new)
os.rename(file + ".new", file)
"""
_LAST_LINES = 8


def open_suite(order: Order, work: Callable[[Suite], None]) -> None:
    work(_AsvSuite(order))


class _AsvSuite(Suite):
    def __init__(self, order: Order) -> None:
        self._path, self._caches = order.path, order.setup_caches
        # Names are relative to the outermost package, even if only a part of it is wanted.
        root = order.path if os.path.isdir(order.path) else os.path.dirname(order.path)
        while os.path.isfile(os.path.join(os.path.dirname(root), "__init__.py")) and root != order.root:
            root = os.path.dirname(root)
        self._root = root
        update_sys_path(root)

    def list(self) -> List[Listed]:
        path = self._path if os.path.isdir(self._path) else os.path.splitext(self._path)[0]
        module = os.path.relpath(path, os.path.dirname(self._root)).replace(os.sep, ".")
        listed = [*_broken_modules(module)]
        for found in disc_benchmarks(module, ignore_import_errors=True):
            timeout = float(max(found.timeout or 0, found.setup_cache_timeout or 0))
            listed += [Listed(name=name, timeout=timeout) for name in _names(found)]
        return listed

    def run(self, name: str, measure: Measure) -> None:
        found = get_benchmark_from_name(self._root, name.partition("(")[0])
        place = next((place for place, each in enumerate(_names(found)) if each == name), None)
        if place is None:
            raise missing(name)
        found.set_param_idx(place)
        arguments = found._current_params
        with self._setup_cache(found) as cache:
            if cache is not None:
                # asv_runner 0.2 has only the second method.
                getattr(found, "set_cache", found.insert_param)(cache)
                arguments = (cache, *arguments)
            try:
                if found.do_setup():
                    raise Skipped("by its `setup` or `skip_params`")
                measure(_prepared(found, functools.partial(found.func, *arguments) if arguments else found.func))
            except BaseException as error:
                with contextlib.suppress(Exception):
                    found.do_teardown()
                if isinstance(error, SkipNotImplemented):
                    raise Skipped(str(error) or "by SkipNotImplemented") from None
                raise
            found.do_teardown()

    @contextlib.contextmanager
    def _setup_cache(self, found: Any) -> Iterator[Any]:
        """Yields what `setup_cache` returned, in the folder where it ran, since it may have written files there."""
        if found.setup_cache_key is None:
            yield None
            return
        key = found.setup_cache_key.replace(self._root, "")
        folder, before = os.path.join(self._caches, hashlib.sha256(os.fsencode(key)).hexdigest()[:16]), os.getcwd()
        os.makedirs(folder, exist_ok=True)
        os.chdir(folder)
        try:
            command = [sys.executable, "-c", _MAKE_CACHE, self._root, found.name, os.path.abspath(_CACHE_FILE)]
            if not os.path.exists(_CACHE_FILE) and subprocess.call(command):
                raise Misuse("the benchmark's `setup_cache` failed", "")
            with open(_CACHE_FILE, "rb") as file:
                cache = pickle.load(file)
            yield cache
        finally:
            os.chdir(before)


def _names(found: Any) -> Iterator[str]:
    """Yields a name for each combination of the parameters, as asv prints it."""
    for values in itertools.product(*found.params):
        yield f"{found.name}({', '.join(values)})" if values else found.name


def _broken_modules(name: str) -> Iterator[Listed]:
    try:
        module = importlib.import_module(name)
    except BaseException as error:
        lines = "".join(traceback.format_exception(type(error), error, error.__traceback__)).splitlines()
        yield Listed(name=name.partition(".")[2] or name, error=lines[-_LAST_LINES:])
        return
    for inner in pkgutil.iter_modules(getattr(module, "__path__", []), f"{name}."):
        yield from _broken_modules(inner.name)


def _prepared(found: Any, call: Callable[[], Any]) -> Benchmark:
    """Like asv, this runs any `setup` again before each call, and pauses the garbage collector."""
    kind = type(found).__name__

    def after_setup(watch: Stopwatch) -> Any:
        found.redo_setup()
        return watch.time(call)

    def in_own_process(watch: Stopwatch) -> None:
        found.redo_setup()
        found.repeat, found.warmup_time, found.min_run_count = 1, 0, 1
        before = watch.seconds
        seconds = watch.time(found.do_run)["samples"][0]
        watch.seconds = before + seconds

    if kind == "TimerawBenchmark":
        return Benchmark(Interleaved(in_own_process))
    if kind == "TimeBenchmark":
        is_plain = not found._setups and found.timer.__name__ == "perf_counter"
        return Benchmark(call if is_plain else Interleaved(after_setup, found.timer), pauses_gc=True)
    if kind not in ("PeakMemBenchmark", "MemBenchmark", "TrackBenchmark"):
        raise Skipped(f"fleet does not know asv's {kind}")

    def figure() -> Figure:
        found.redo_setup()
        value = found.do_run()
        # asv's own reading may be that of the process which started this one.
        return _figure(process.peak_memory() if kind == "PeakMemBenchmark" else value, str(found.unit))

    return Benchmark(Interleaved(after_setup), figure=figure)


def _figure(value: Optional[Any], unit: str) -> Figure:
    try:
        number = math.nan if value is None else float(value)
    except (TypeError, ValueError):
        raise Misuse(f"the benchmark returned {type(value).__name__}, which is no number", "") from None
    if not 0 <= number < math.inf:
        raise Skipped(f"it returned {value}, and a ratio needs a figure of zero or more")
    return Figure(value=number, unit={"unit": "", "seconds": "s"}.get(unit, unit))
