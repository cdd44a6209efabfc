"""Warms a workload up, and takes samples of its time."""

import gc
import math
import sys
from itertools import repeat
from time import perf_counter
from typing import Any, Callable, Dict, List, MutableSequence, Optional

from .. import gpus
from ..channels import Reporter
from ..messages import Report, Turn
from .lazy import Finisher

_MOST_SAMPLES = 20
# Short calls are batched until a batch takes this long, so that reading the clock adds nothing measurable.
_BATCH_SECONDS = 0.001
_WARM_UP_SECONDS = 0.02
# Just-in-time compilers often specialise on the second or third call.
_WARM_UP_CALLS = 3
_LONGEST_WARM_UP_SECONDS = 0.5
# A sweep only looks for gaps, so its warm-ups are this many times shorter, and its batches are short too.
_BRIEF_SHORTENING, _BRIEF_BATCH_SECONDS = 20, 0.0003

# One function for each GPU in use, which returns when that GPU is idle.
_gpu_waits: List[Callable[[], Any]] = []


def _find_new_gpus() -> bool:
    """Updates `_gpu_waits`, and returns whether the process has started to use more GPUs."""
    before, _gpu_waits[:] = len(_gpu_waits), gpus.waits()
    return len(_gpu_waits) > before


def finished_at(value: Any) -> float:
    """Waits for a call's work, also on GPUs that the call was the first to use, and returns the clock's time."""
    _wait_for_devices(value)
    ended = perf_counter()
    if not _find_new_gpus():
        return ended
    _wait_for_devices(value)
    return perf_counter()


def _wait_for_devices(value: Any) -> None:
    """Returns when the work that a call queued on GPUs, or in JAX, has been done."""
    for wait in _gpu_waits:
        wait()
    block = getattr(sys.modules.get("jax"), "block_until_ready", None)
    if block:
        block(value)


class Phases:
    """A callable that calls a workload's phases in order, and adds up the time of each."""

    def __init__(self, calls: Dict[str, Callable[[], Any]]) -> None:
        self._calls = list(calls.items())
        self._seconds = dict.fromkeys(calls, 0.0)

    def __call__(self) -> Dict[str, Any]:
        values, began = {}, perf_counter()
        for name, call in self._calls:
            values[name] = call()
            _wait_for_devices(values[name])
            ended = perf_counter()
            self._seconds[name] += ended - began
            began = ended
        return values

    def take(self, calls: int) -> Dict[str, float]:
        """Returns each phase's seconds per call, and resets the totals."""
        seconds, self._seconds = self._seconds, dict.fromkeys(self._seconds, 0.0)
        return {name: spent / calls for name, spent in seconds.items()}


class Stopwatch:
    """Times the measured part of each call of an Interleaved benchmark."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self.seconds = 0.0
        # While profiling: when each timed part began and ended, and a cProfile.Profile that sees only those parts.
        self.spans: Optional[MutableSequence[float]] = None
        self.counter: Any = None

    def time(self, call: Callable[[], Any]) -> Any:
        clock, waits = self._clock, _gpu_waits or "jax" in sys.modules
        if waits:
            _wait_for_devices(None)
        if self.counter:
            self.counter.enable()
        entered, began = perf_counter(), clock()
        value = call()
        if waits:
            _wait_for_devices(value)
        ended = clock()
        if self.counter:
            self.counter.disable()
        if self.spans is not None:
            self.spans.extend((entered, perf_counter()))
        self.seconds += ended - began
        return value


class Interleaved:
    """A benchmark with work between its calls that must not be timed. `once` gives its measured part to the watch."""

    def __init__(self, once: Callable[[Stopwatch], Any], clock: Callable[[], float] = perf_counter) -> None:
        self.once, self.watch = once, Stopwatch(clock)

    def __call__(self) -> Any:
        return self.once(self.watch)


class Timer:
    def __init__(self, call: Callable[[], Any], reporter: Reporter, pauses_gc: bool = False) -> None:
        self._call = call
        self._reporter = reporter
        self._pauses_gc = pauses_gc
        self.watch = call.watch if isinstance(call, Interleaved) else None
        self.batch = 1
        self._has_sampled = False
        self.calls = 0
        # How long the last `run` took, with anything between its calls. This time paces the warm-up and the turns.
        self.elapsed = 0.0
        # The part of all samples' elapsed time that was not timed.
        self.untimed = 0.0
        # The elapsed time of a warm call; 0 before the warm-up.
        self.seconds_a_call = 0.0
        # The timed seconds of a call in the fastest `run` so far.
        self.fastest = math.inf

    def run(self, calls: int) -> float:
        """Makes that many calls, and returns the seconds that they took together."""
        is_paused = self._pauses_gc and gc.isenabled()
        if is_paused:
            gc.disable()
        if self.watch:
            self.watch.seconds = 0
        try:
            self.elapsed = self._repeat(calls)
        finally:
            if is_paused:
                gc.enable()
        seconds = self.watch.seconds if self.watch else self.elapsed
        self.fastest = min(self.fastest, seconds / calls) if calls else self.fastest
        return seconds

    def _repeat(self, calls: int) -> float:
        call, loop = self._call, repeat(None, calls)
        self.calls += calls
        if isinstance(call, Finisher):
            began = perf_counter()
            call.repeat(calls, _wait_for_devices if _gpu_waits or "jax" in sys.modules else id)
        elif _gpu_waits or "jax" in sys.modules:
            began = perf_counter()
            for _ in loop:
                _wait_for_devices(call())
        else:
            began = perf_counter()
            for _ in loop:
                call()
        return perf_counter() - began

    def one_sample(self) -> float:
        return self.run(self.batch) / self.batch

    def warm_up(self, is_brief: bool = False) -> None:
        """Calls the workload until it is warm, and finds the batch size on the way."""
        spent, batches = 0.0, 0
        shortening, least = (_BRIEF_SHORTENING, _BRIEF_BATCH_SECONDS) if is_brief else (1, _BATCH_SECONDS)
        while True:
            self._reporter.send(Report(stage="warm_up", batch=self.batch))
            seconds = self.run(self.batch)
            if self.calls == 1:
                self._reporter.send(Report(second_call=seconds))
            spent += self.elapsed * shortening
            batches += 1
            if self.elapsed < least:
                self.batch *= 2
            elif spent >= (_WARM_UP_SECONDS if batches >= _WARM_UP_CALLS else _LONGEST_WARM_UP_SECONDS):
                break
        self.seconds_a_call = self.elapsed / self.batch
        if self.watch:
            self._reporter.send(Report(timed_share=min(1, seconds / self.elapsed)))
        # In a pipeline over several GPUs, the first call may not have reached the last GPU.
        if _gpu_waits:
            finished_at(None)

    def sample(self, turn: Turn) -> None:
        """Takes the samples of one turn, and reports each as soon as it is taken."""
        seconds = self._first_batch()
        if self.elapsed < _BATCH_SECONDS / 4 and not self._has_sampled:
            # The warm-up ended on one slow call, such as a late compilation, and so chose too small a batch.
            self.warm_up()
            seconds = self._first_batch()
        self._has_sampled = True
        samples, total = 0, 0.0
        while True:
            self._reporter.send_sample(seconds / self.batch, self._take_phases())
            samples, total = samples + 1, total + self.elapsed
            self.untimed += max(0, self.elapsed - seconds)
            if self._has_enough(turn, samples, total):
                return
            seconds = self.run(self.batch)

    def _first_batch(self) -> float:
        self._reporter.send_sampling(self.batch)
        self._take_phases()
        return self.run(self.batch)

    def _has_enough(self, turn: Turn, samples: int, seconds: float) -> bool:
        if samples * self.batch < turn.long_calls and seconds < turn.long_seconds:
            return False
        if turn.is_short:
            return seconds >= turn.seconds
        if samples >= _MOST_SAMPLES or not self.seconds_a_call:  # Without a warm-up, one call is the only sample.
            return True
        affordable = _MOST_SAMPLES if self.seconds_a_call < 1 else 3 if self.seconds_a_call < 10 else 1
        return seconds >= turn.seconds and samples >= min(turn.fewest_samples, affordable)

    def _take_phases(self) -> Dict[str, float]:
        return self._call.take(self.batch) if isinstance(self._call, Phases) else {}
