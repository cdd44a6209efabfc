"""Traces allocations with memray, which sees Python's objects and native code's `malloc` and `mmap` alike."""

import contextlib
import gc
import importlib
import os
import sys
from typing import Any, Callable, Dict, Iterable, Iterator, List, Tuple

from ..channels import Reporter
from ..messages import Allocation, Frame, Order, Report

_MOST_STACKS, _MOST_FRAMES = 2000, 1000
_MOST_CALLS, _GROWTH_SECONDS = 200, 1.0


@contextlib.contextmanager
def _importing_from(folder: str) -> Iterator[None]:
    """Lets the block import fleet's copy of memray, which is not in the cell's environment."""
    before = set(sys.modules)
    sys.path.insert(0, folder)
    try:
        yield
    finally:
        sys.path.remove(folder)
        # The cell may have its own versions of memray's dependencies.
        for name in set(sys.modules) - before:
            if not name.startswith("memray") and str(getattr(sys.modules[name], "__file__", "")).startswith(folder):
                del sys.modules[name]


class Trace:
    """Traces from its creation until `peak` or `kept` is called."""

    def __init__(self, order: Order, name: str) -> None:
        self._path = os.path.join(order.folder, f"fleet-{os.getpid()}-{name}.memray")
        with _importing_from(order.tracer):
            self._memray = memray = importlib.import_module("memray")
            form = memray.FileFormat.AGGREGATED_ALLOCATIONS
            self._tracker = memray.Tracker(self._path, trace_python_allocators=True, file_format=form)
        self._tracker.__enter__()

    def _stop(self) -> Any:
        self._tracker.__exit__(None, None, None)
        return self._memray.FileReader(self._path)

    def peak(self) -> List[Allocation]:
        return self._by_stack(self._stop().get_high_watermark_allocation_records(), 1)

    def kept(self, calls: int) -> List[Allocation]:
        gc.collect()
        return self._by_stack(self._stop().get_leaked_allocation_records(), calls)

    def _by_stack(self, records: Iterable[Any], calls: int) -> List[Allocation]:
        sizes: Dict[Tuple[Tuple[Frame, ...], bool], float] = {}
        for record in sorted(records, key=lambda record: -record.size)[: 10 * _MOST_STACKS]:
            # Without `max_stacks`, memray drops as many outer frames as there were when it was started.
            stack = tuple((file, name, line) for name, file, line in reversed(record.stack_trace(_MOST_FRAMES)))
            key = stack, record.allocator == self._memray.AllocatorType.MMAP
            sizes[key] = sizes.get(key, 0) + record.size / calls
        largest = sorted(sizes.items(), key=lambda item: -item[1])[:_MOST_STACKS]
        return [(stack, size, is_mapped) for (stack, is_mapped), size in largest]


def problem_of(error: Exception) -> Report:
    return Report(stage="done", tracer_problem=f"memray does not run here: {type(error).__name__}: {error}"[:300])


def trace_growth(order: Order, run: Callable[[int], float], seconds_a_call: float, reporter: Reporter) -> None:
    """Reports what one warm call leaves behind, even after a garbage collection."""
    calls = max(2, min(_MOST_CALLS, int(_GROWTH_SECONDS / seconds_a_call)))
    trace = Trace(order, "growth")
    run(calls)
    reporter.send(Report(kept_allocations=trace.kept(calls)))
