"""Warming up and taking samples."""

import sys
from itertools import repeat
from time import perf_counter
from typing import Any, Callable, Dict, List

from .. import gpus
from ..pipe import Pipe
from .lazy import Finisher

SAMPLES = 20
# Shorter calls are batched up to this length, beside which reading the clock costs nothing.
BATCH_SECONDS = 0.001
# Slow calls get fewer samples, to stay near this.
SAMPLING_SECONDS = 1.0
BRIEF_SAMPLING_SECONDS = 0.05
WARM_UP_SECONDS = 0.02
# Just-in-time compilers often specialise on the second or third call.
WARM_UP_CALLS = 3
LONGEST_WARM_UP_SECONDS = 0.5
ALIKE = 1.25


_gpu_waits: List[Callable[[], Any]] = []


def find_gpus() -> bool:
    """Whether there are more to wait for than before."""
    before, _gpu_waits[:] = len(_gpu_waits), gpus.waits()
    return len(_gpu_waits) > before


def ended_at(value: Any) -> float:
    """The moment at which the work of a call had been done, even on a GPU that it was the first to use."""
    wait_for_devices(value)
    ended = perf_counter()
    if not find_gpus():
        return ended
    wait_for_devices(value)
    return perf_counter()


def wait_for_devices(value: Any) -> None:
    """Return when the work that a call queued has been done."""
    for wait in _gpu_waits:
        wait()
    block = getattr(sys.modules.get("jax"), "block_until_ready", None)
    if block:
        block(value)


class Phases:
    """Calls each in turn, and adds up its seconds."""

    def __init__(self, calls: Dict[str, Callable[[], Any]]) -> None:
        self._calls = list(calls.items())
        self._seconds = dict.fromkeys(calls, 0.0)

    def __call__(self) -> Dict[str, Any]:
        values, began = {}, perf_counter()
        for name, call in self._calls:
            values[name] = call()
            wait_for_devices(values[name])
            ended = perf_counter()
            self._seconds[name] += ended - began
            began = ended
        return values

    def take(self, calls: int) -> Dict[str, float]:
        """Each one's seconds a call, since this was last asked."""
        seconds, self._seconds = self._seconds, dict.fromkeys(self._seconds, 0.0)
        return {name: spent / calls for name, spent in seconds.items()}


class Timer:
    def __init__(self, call: Callable[[], Any], pipe: Pipe, is_brief: bool = False) -> None:
        self._is_brief = is_brief
        self._call = call
        self._pipe = pipe
        self._batch = 1
        self._warming: List[float] = []
        self._sampled_calls, self._sampled_seconds = 0, 0.0
        self.calls = 0

    def run(self, calls: int) -> float:
        """The seconds that so many calls take."""
        call, loop = self._call, repeat(None, calls)
        self.calls += calls
        if isinstance(call, Finisher):
            began = perf_counter()
            call.repeat(calls, wait_for_devices if _gpu_waits or "jax" in sys.modules else id)
        elif _gpu_waits or "jax" in sys.modules:
            began = perf_counter()
            for _ in loop:
                wait_for_devices(call())
        else:
            began = perf_counter()
            for _ in loop:
                call()
        return perf_counter() - began

    def warm_up(self) -> float:
        """Finds the batch size on the way, and returns the seconds of one warm call."""
        spent, batches = 0.0, 0
        while True:
            self._pipe.enter("warm_up", batch=self._batch)
            seconds = self.run(self._batch)
            if self.calls == 1:
                self._pipe.send(second_call=seconds)
            self._warming.append(seconds)
            spent += seconds
            batches += 1
            if seconds < BATCH_SECONDS:
                self._batch *= 2
            elif spent >= (WARM_UP_SECONDS if batches >= WARM_UP_CALLS else LONGEST_WARM_UP_SECONDS):
                # A pipeline's first call may not reach its last GPU.
                if _gpu_waits:
                    ended_at(None)
                return seconds / self._batch

    def sample(self, seconds_a_call: float, most: int = SAMPLES, settled: bool = False) -> None:
        enough = BRIEF_SAMPLING_SECONDS if self._is_brief else SAMPLING_SECONDS
        fewest = 5 if seconds_a_call < 1 and not self._is_brief else 3 if seconds_a_call < 10 else 1
        self._pipe.enter("sample", batch=self._batch)
        self._phases()
        for taken in range(1, most + 1):
            seconds = self.run(self._batch)
            if taken == 1 and seconds < BATCH_SECONDS / 4 and not settled:
                # The warm-up ended on one slow call, such as a late compilation, and so chose too small a batch.
                self.sample(self.warm_up(), settled=True)
                return
            self._report(seconds)
            if self._sampled_seconds >= enough and (taken >= fewest or self._is_confirmed(seconds)):
                return

    def sample_on(self, calls: int, seconds: float) -> None:
        """Until the samples hold that many calls or seconds in all."""
        while self._sampled_calls < calls and self._sampled_seconds < seconds:
            self._report(self.run(self._batch))

    def _report(self, seconds: float) -> None:
        self._sampled_calls += self._batch
        self._sampled_seconds += seconds
        self._pipe.enter("sample", sample=seconds / self._batch, phases=self._phases())

    def _is_confirmed(self, seconds: float) -> bool:
        """In a brief trial, the warm-up's last two calls stand in for further samples where they agree with one."""
        three = [*self._warming[-2:], seconds]
        return self._is_brief and len(three) == 3 and max(three) <= ALIKE * min(three)

    def _phases(self) -> Dict[str, float]:
        return self._call.take(self._batch) if isinstance(self._call, Phases) else {}
