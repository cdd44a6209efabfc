"""Calls the workload over and over while the agent samples this process, and then counts its Python calls."""

import os
import select
from typing import Any, Callable, Dict, Iterable, NamedTuple

from .. import process
from ..channels import Instructions, Reporter
from ..messages import Function, Report, Turn
from .activity import Watch
from .patterns import PatternTimer
from .subnormals import SubnormalFlags

_BATCH_SECONDS = 0.05
_NOTABLE_SHARE = 0.15


class Calls(NamedTuple):
    # Makes a number of calls, and returns their seconds.
    run: Callable[[int], float]
    warm_seconds: Callable[[], float]
    # Does what `run` does, under a cProfile.Profile.
    run_counted: Callable[[Any, int], float]


def call_while_sampled(
    turns: Iterable[Turn], workload: Calls, instructions: Instructions, reporter: Reporter, watch: Watch
) -> None:
    """Calls for the length of each short turn. In any other turn, calls until the next instruction arrives."""
    run, warm_seconds, _ = workload
    calls, seconds, flags = 0, 0.0, SubnormalFlags()
    for turn in turns:
        if not calls:
            reporter.send(Report(seconds_a_call=warm_seconds(), search_path=process.search_path()))
            reporter.send(Report(stage="loop", pid=os.getpid()))
            watch.restart()
        batch = max(1, int((turn.seconds if turn.is_short else _BATCH_SECONDS) / warm_seconds()))
        is_over = False
        while not is_over:
            spent = run(batch)
            calls, seconds = calls + batch, seconds + spent
            met, flushes = flags.read()
            reporter.send(Report(seconds_a_call=seconds / calls, met_subnormals=met, flushes_subnormals=flushes))
            if turn.is_short:
                reporter.send(Report(sample=spent / batch, batch=batch))
            is_over = turn.is_short or bool(select.select([instructions.file], [], [], 0)[0])
    if calls:
        reporter.send(Report(stage="count", activity=watch.activity(calls, seconds)))
        _count_calls(workload, min(batch, 100), reporter)


def _count_calls(workload: Calls, calls: int, reporter: Reporter) -> None:
    """Counts how often each Python function runs in one call, and times the regular expressions if they matter.

    cProfile's own times are too distorted for anything but that decision.
    """
    import cProfile

    counter = cProfile.Profile(subcalls=False)
    seconds, in_patterns = workload.run_counted(counter, calls), 0.0
    counts: Dict[Function, float] = {}
    for entry in counter.getstats():
        if not isinstance(entry.code, str):
            # The name must be the one that py-spy gives the function.
            key = entry.code.co_filename, getattr(entry.code, "co_qualname", entry.code.co_name)
            counts[key] = counts.get(key, 0) + entry.callcount / calls
        elif "Pattern' objects" in entry.code:
            in_patterns += entry.inlinetime
    reporter.send(Report(call_counts=[(file, name, count) for (file, name), count in counts.items()]))
    if in_patterns > _NOTABLE_SHARE * seconds:
        timer = PatternTimer()
        workload.run(calls)
        reporter.send(Report(patterns=timer.stop(calls)))
