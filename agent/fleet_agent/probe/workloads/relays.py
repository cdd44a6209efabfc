"""A relay: two probes on one CPU hand the turn straight to each other, with a byte through a FIFO.

A change of sides then takes microseconds, where one through the agent takes a millisecond, and the machine's speed has
less time to change. Nobody stops the waiting side, so this suits only calls that use one thread throughout.
"""

import contextlib
import os
from typing import Iterator, List

from ..messages import Turn
from .timing import Timer

_GO_ON, _STOP = b".", b"!"


def run_relay(timer: Timer, turn: Turn) -> List[float]:
    """Returns one sample for each cycle."""
    own, other = (os.open(path, os.O_RDWR) for path in turn.batons)
    samples: List[float] = []
    spent = 0.0
    try:
        with _pinned(turn.cpu):
            if turn.most_samples:
                # The leader begins once the other side is on the CPU, and decides when to end.
                while os.read(own, 1) and len(samples) < turn.most_samples:
                    if spent >= turn.seconds and len(samples) >= turn.fewest_samples:
                        break
                    samples.append(timer.one_sample())
                    spent += timer.elapsed
                    os.write(other, _GO_ON)
                os.write(other, _STOP)
            else:
                while os.write(other, _GO_ON) and os.read(own, 1) == _GO_ON:
                    samples.append(timer.one_sample())
    finally:
        os.close(own)
        os.close(other)
    return samples


@contextlib.contextmanager
def _pinned(cpu: int) -> Iterator[None]:
    allowed = os.sched_getaffinity(0)
    if cpu in allowed:
        os.sched_setaffinity(0, {cpu})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)
