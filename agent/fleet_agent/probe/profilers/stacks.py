"""Calls the workload over and over while the agent samples this process, and then counts its Python calls."""

import os
import sys
from typing import Any, Callable, Dict, List, Tuple

from ..pipe import Pipe
from .subnormals import Subnormals

_BATCH_SECONDS = 0.05


def keep_calling(run: Callable[[int], float], seconds_a_call: float, stop_file: str, pipe: Pipe) -> None:
    batch = max(1, int(_BATCH_SECONDS / seconds_a_call))
    subnormals = Subnormals()
    pipe.enter("loop", pid=os.getpid(), path=[os.path.abspath(path) for path in sys.path], warm_call=seconds_a_call)
    calls, seconds = 0, 0.0
    while not os.path.exists(stop_file):
        seconds += run(batch)
        calls += batch
        pipe.send(looped=[calls, seconds], subnormals=subnormals.read())
    pipe.enter("count")
    pipe.send(counts=_count_calls(run, min(batch, 100)))


def _count_calls(run: Callable[[int], float], calls: int) -> List[Any]:
    """Each Python function's file, name, and calls in one call of the workload. cProfile's times are too distorted."""
    import cProfile

    counter = cProfile.Profile(subcalls=False, builtins=False)
    counter.runcall(run, calls)
    counts: Dict[Tuple[str, str], float] = {}
    for entry in counter.getstats():
        if not isinstance(entry.code, str):
            # As py-spy names it.
            key = entry.code.co_filename, getattr(entry.code, "co_qualname", entry.code.co_name)
            counts[key] = counts.get(key, 0) + entry.callcount / calls
    return [[file, name, count] for (file, name), count in counts.items()]
