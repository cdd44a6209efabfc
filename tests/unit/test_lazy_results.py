"""The probe does the work that a call only promises."""

import asyncio
import codecs
import dataclasses
import io
import itertools
from collections import UserDict
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.pool import ThreadPool
from unittest.mock import MagicMock

import pytest

from fleet_agent.probe.messages import Misuse
from fleet_agent.probe.workloads import lazy
from fleet_agent.probe.workloads.digest import digest
from fleet_agent.probe.workloads.lazy import Finisher


@dataclasses.dataclass
class Reply:
    status: int
    body: object


async def later(work, item):
    await asyncio.sleep(0)
    return work(item)


async def stream(work):
    for item in range(3):
        yield await later(work, item)


async def then_lazy(work):
    return map(work, range(3))


def in_pool(work):
    pool = ThreadPool(1)
    result = pool.map_async(work, range(3))
    pool.close()
    return result


# Each does `work` three times, and stands beside the value that it would give if it were not lazy.
SHAPES = {
    "map": (lambda work: map(work, range(3)), [0, 1, 2]),
    "generator": (lambda work: (work(item) for item in range(3)), [0, 1, 2]),
    "coroutines in a list": (lambda work: [later(work, item) for item in range(3)], [0, 1, 2]),
    "generator of coroutines": (lambda work: (later(work, item) for item in range(3)), [0, 1, 2]),
    "asynchronous generator": (stream, [0, 1, 2]),
    "coroutine that gives an iterator": (then_lazy, [0, 1, 2]),
    "deep in a dict": (lambda work: {"n": 3, "rows": ([map(work, range(3))],)}, {"n": 3, "rows": ([[0, 1, 2]],)}),
    "at the end of a long list": (lambda work: [*[0] * 5000, map(work, range(3))], [*[0] * 5000, [0, 1, 2]]),
    "dataclass": (lambda work: Reply(200, stream(work)), Reply(200, [0, 1, 2])),
    "iterator of iterators": (lambda work: (map(work, [item]) for item in range(3)), [[0], [1], [2]]),
    "futures": (lambda work: [ThreadPoolExecutor(1).submit(work, item) for item in range(3)], [0, 1, 2]),
    "a pool's result": (in_pool, [0, 1, 2]),
}


@pytest.fixture(autouse=True)
def _loop_is_closed_afterwards():
    yield
    if lazy._loop:
        lazy._loop.close()
        asyncio.set_event_loop(None)


@pytest.mark.parametrize("shape", SHAPES)
def test_every_call_does_its_work_and_has_the_digest_of_its_eager_twin(shape):
    make, eager = SHAPES[shape]
    done = []
    finisher = Finisher(lambda: make(lambda item: done.append(item) or item))
    value = finisher.first_call()
    assert len(done) == 3
    results = {key: result for key, (_, result) in finisher.results.items()}
    assert digest(value, results)["checksum"] == digest(eager)["checksum"]
    finisher.later_calls().repeat(2, id)
    assert len(done) == 9


def cancelled():
    future = Future()
    future.cancel()
    return future


@pytest.mark.parametrize(
    "value",
    [
        [1, (2, {"a": "b"})],
        range(3),
        {"log": io.StringIO("a")},
        codecs.getreader("utf-8")(io.BytesIO()),
        [itertools.count(), itertools.repeat(1)],
        MagicMock(),
        cancelled(),
        # These were made before the call, and so are the workload's state.
        Reply(200, iter(int, 1)),
        (1, (batch for batch in itertools.count())),
        (1, iter(range(5))),
    ],
)
def test_a_value_that_is_not_lazy_is_left_alone_and_timed_bare(value):
    def call():
        return value

    finisher = Finisher(call)
    finisher.first_call()
    assert (finisher.later_calls(), finisher.results) == (call, {})


def test_a_large_stream_is_drained_but_not_kept():
    done = []
    finisher = Finisher(lambda: (done.append(item) or bytes(100_000) for item in range(100)))
    finisher.first_call()
    assert (len(done), finisher.is_whole, [kept for _, kept in finisher.results.values()]) == (100, False, [[]])


def test_all_of_many_coroutines_are_awaited():
    done = []
    Finisher(lambda: [(item, later(done.append, item)) for item in range(25_000)]).first_call()
    assert len(done) == 25_000


@pytest.mark.parametrize("endless", [itertools.count, lambda: iter(int, 1)])
def test_an_endless_iterator_is_refused(endless, monkeypatch):
    monkeypatch.setattr(lazy, "_MOST_ITEMS", 1000)
    with pytest.raises(Misuse, match="does not end"):
        Finisher(endless).first_call()


def test_state_beside_a_lazy_result_is_left_alone_in_every_call():
    batches, done = (number for number in range(10)), []
    finisher = Finisher(lambda: UserDict(source=batches, rows={"a": map(done.append, [next(batches)])}.items()))
    finisher.first_call()
    finisher.later_calls().repeat(2, id)
    assert (done, next(batches)) == ([0, 1, 2], 3)
