"""Runs the benchmarks of an asv suite, which asv_runner finds and sets up."""

import contextlib
import functools
import hashlib
import math
import os
import pickle
import shutil
import subprocess
import sys
from statistics import median
from time import perf_counter
from typing import Any, Callable, Iterator, List, Optional

from asv_runner.benchmarks.mark import SkipNotImplemented

from .. import process
from ..messages import Figure, Listed, Misuse, Order
from .asv_discovery import Finder, Place
from .benchmarks import Benchmark, Measure, Skipped, Suite
from .timing import Interleaved, Stopwatch

_CACHE_FILE = "cache.pickle"
# As in asv, `setup_cache` runs in a process of its own, so that it leaves nothing in the measured one.
_MAKE_CACHE = """
import importlib, os, pickle, sys
from asv_runner import _aux, discovery
file, root, module, holder, function = sys.argv[1:]
_aux.update_sys_path(root)
module = importlib.import_module(module)
owner = getattr(module, holder) if holder else module
cache = discovery._get_benchmark(function, module, owner if holder else None, getattr(owner, function)).do_setup_cache()
with open(file + ".new", "wb") as new:
    pickle.dump(cache, new)
os.rename(file + ".new", file)
"""


def open_suite(order: Order, work: Callable[[Suite], None]) -> None:
    work(_AsvSuite(order))


class _AsvSuite(Suite):
    def __init__(self, order: Order) -> None:
        self._finder, self._caches = Finder(order.path, order.root), order.setup_caches

    def list(self) -> List[Listed]:
        return self._finder.list()

    def run(self, name: str, measure: Measure) -> None:
        found, place = self._finder.find(name)
        arguments = found._current_params
        with self._setup_cache(found, place) as cache:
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
    def _setup_cache(self, found: Any, place: Place) -> Iterator[Any]:
        """Yields what `setup_cache` returned, in the folder where it ran, since it may have written files there."""
        if found.setup_cache_key is None:
            yield None
            return
        key = found.setup_cache_key.replace(self._finder.root, "")
        folder, before = os.path.join(self._caches, hashlib.sha256(os.fsencode(key)).hexdigest()[:16]), os.getcwd()
        path = os.path.join(folder, _CACHE_FILE)
        if not os.path.exists(path):
            # An attempt that was cut short may have left files.
            shutil.rmtree(folder, ignore_errors=True)
            os.makedirs(folder, exist_ok=True)
            if subprocess.call([sys.executable, "-c", _MAKE_CACHE, path, self._finder.root, *place], cwd=folder):
                raise Misuse("the benchmark's `setup_cache` failed", "")
        os.chdir(folder)
        try:
            with open(path, "rb") as file:
                cache = pickle.load(file)
            yield cache
        finally:
            os.chdir(before)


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
        is_plain = not found._setups and found.timer is perf_counter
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
        if isinstance(value, dict) and value.keys() >= {"samples", "number"}:
            value = median(value["samples"])
        number = math.nan if value is None else float(value)
    except (TypeError, ValueError):
        raise Misuse(f"the benchmark returned {type(value).__name__}, which is no number", "") from None
    if not 0 <= number < math.inf:
        raise Skipped(f"it returned {value}, and a ratio needs a figure of zero or more")
    return Figure(value=number, unit={"unit": "", "seconds": "s"}.get(unit, unit))
