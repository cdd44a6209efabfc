"""Finishes the lazy parts of a call's result, so that their work is timed: iterators, awaitables and futures."""

import gc
import io
import itertools
import sys
import warnings
from collections import UserDict, UserList, deque
from itertools import islice
from time import perf_counter
from types import MappingProxyType, SimpleNamespace
from typing import Any, Callable, Dict, Iterable, Iterator, List, Tuple

from ..messages import Misuse

_DEEPEST = 8
_MOST_SEARCHED, _MOST_TYPED = 20000, 10**6
_MOST_ITEMS = 10**8
# Limits on the items kept from the first call's iterators, for the digest. More would show in the peak memory.
_MOST_KEPT_ITEMS = 10000
_MOST_KEPT_BYTES = 2 << 20
_ENDLESS = (itertools.count, itertools.cycle)
_PLAIN = frozenset([int, float, complex, bool, str, bytes, type(None)])
# Iterators over ranges do no work, and the garbage collector does not track them, so their age is unknown.
_RANGE_ITERATORS = (type(iter(range(0))), type(iter(range(2**64))))
_NOTHING = object()

_loop: Any = None


def _event_loop() -> Any:
    """Returns the trial's only event loop. Connections and locks belong to the loop that first used them."""
    global _loop
    if _loop is None or _loop.is_closed():
        import asyncio

        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", DeprecationWarning)
                _loop = asyncio.get_event_loop()
        except RuntimeError:
            _loop = None
        if _loop is None or _loop.is_closed():
            _loop = asyncio.new_event_loop()
            asyncio.set_event_loop(_loop)
    return _loop


def await_all(awaitables: List[Any]) -> List[Any]:
    """Runs the awaitables concurrently, and returns their results."""
    import asyncio

    async def gather() -> List[Any]:
        return [await awaitables[0]] if len(awaitables) == 1 else await asyncio.gather(*awaitables)

    loop = next((each._loop for each in awaitables if isinstance(each, asyncio.Future)), None) or _event_loop()
    return loop.run_until_complete(gather())


def _is_a(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _kind(value: Any) -> str:
    """Returns "future", "awaitable", "iterator" or "async iterator", or "" for a value that is not lazy."""
    kind = type(value)
    if kind in _PLAIN or kind.__module__ == "unittest.mock":
        return ""
    is_future = _is_a(value, "concurrent.futures._base", "Future")
    if (is_future or _is_a(value, "asyncio", "Future")) and value.cancelled():
        return ""
    if is_future or _is_a(value, "multiprocessing.pool", "ApplyResult"):
        return "future"
    if hasattr(kind, "__await__"):
        return "awaitable"
    if isinstance(value, (io.IOBase, itertools.repeat, *_ENDLESS, *_RANGE_ITERATORS)) or hasattr(kind, "readline"):
        return ""
    if hasattr(kind, "__next__") and hasattr(kind, "__iter__"):
        return "iterator"
    return "async iterator" if hasattr(kind, "__anext__") and hasattr(kind, "__aiter__") else ""


def _contents(value: Any) -> Iterable[Any]:
    """Returns the items of a container, a namespace or a dataclass. Other objects are not searched."""
    if isinstance(value, (list, tuple, set, frozenset, deque, UserList, type({}.values()), type({}.items()))):
        return value
    if isinstance(value, (dict, UserDict, MappingProxyType)):
        return value.values()
    if isinstance(value, SimpleNamespace):
        return vars(value).values()
    return [getattr(value, name, None) for name in getattr(type(value), "__dataclass_fields__", ())]


def _holds_lazy(value: Any) -> bool:
    """Whether the value has a lazy part. In a large container, only the first items and one of each type are tried."""
    level, left = [value], _MOST_SEARCHED
    for _ in range(_DEEPEST):
        if any(map(_kind, level)):
            return True
        firsts = itertools.chain.from_iterable(islice(_contents(each), _MOST_SEARCHED // 8) for each in level)
        every = islice(itertools.chain.from_iterable(map(_contents, level)), _MOST_TYPED)
        inner = [*islice(firsts, max(0, left)), *{type(each): each for each in every}.values()]
        level = [each for each in inner if type(each) not in _PLAIN]
        left -= len(level)
    return False


class _NewObjects:
    """Tells the objects that a call made from older objects, by freezing the older ones in the garbage collector."""

    def __init__(self) -> None:
        self._can_tell = hasattr(gc, "freeze") and not _frozen_by_workload()
        if self._can_tell:
            gc.freeze()

    def older(self, objects: List[Any]) -> List[Any]:
        asked = {id(each): each for each in objects if self._can_tell and gc.is_tracked(each)}
        for each in gc.get_objects() if asked else ():
            asked.pop(id(each), None)
        return list(asked.values())

    def close(self) -> None:
        if self._can_tell:
            gc.unfreeze()


def _frozen_by_workload() -> bool:
    # Python 3.12 starts with a few hundred frozen objects of its own.
    return gc.get_freeze_count() > 1000


def _endless() -> Misuse:
    return Misuse(
        "the timed callable returned an iterator that does not end",
        "fleet drains iterators to time their work: bound it with itertools.islice, or do not return it",
    )


def _discard(items: Iterator[Any]) -> None:
    block = getattr(sys.modules.get("jax"), "block_until_ready", None)
    deque(map(block, items) if block else items, maxlen=0)


def _size(item: Any) -> int:
    """Returns the bytes of an item and of its direct contents, such as the arrays of a batch."""
    sizes = ((getattr(each, "nbytes", None), each) for each in (item, *islice(_contents(item), 16)))
    return sum(size if isinstance(size, int) else sys.getsizeof(each) for size, each in sizes)


async def _async_list(items: Any) -> List[Any]:
    return [item async for item in items]


async def _async_discard(items: Any) -> None:
    async for _ in items:
        pass


class Finisher:
    """Wraps a callable to finish its results. Later calls are searched only as deep as the first one needed."""

    def __init__(self, call: Callable[[], Any], announce: Callable[[], None] = lambda: None) -> None:
        """`announce` is called before the first call's lazy parts are finished."""
        self._call, self._announce = call, announce
        # By id: the result's lazy parts that predate the call, such as a data loader. They are state, and left alone.
        self._state: Dict[int, Any] = {}
        # The nesting depth of the deepest lazy part; -1 if there is none.
        self._depth = -1
        self._is_coroutine = False
        # The time that this class spent on searching the first result, which is not the workload's time.
        self.own_seconds = 0.0
        # For each lazy part of the first result, by id: the part itself, and its items or value.
        self.results: Dict[int, Tuple[Any, Any]] = {}
        # False if an iterator yielded too much to keep, so that `results` is incomplete.
        self.is_whole = True

    def first_call(self) -> Any:
        began = perf_counter()
        new = _NewObjects()
        try:
            value = self._timed(self._call)
            if isinstance(value, _ENDLESS):
                raise _endless()
            self._finish_levels(value, new)
        finally:
            new.close()
        self._is_coroutine = self._depth == 0 and hasattr(value, "cr_frame")
        self.own_seconds += perf_counter() - began
        return value

    def _finish_levels(self, value: Any, new: _NewObjects) -> None:
        level = [value]
        for depth in range(2 * _DEEPEST):
            level = [each for each in level if type(each) not in _PLAIN and id(each) not in self.results]
            lazy = list({id(each): each for each in level if _kind(each)}.values())
            self._state.update((id(each), each) for each in new.older(lazy if depth else []))
            lazy = [each for each in lazy if id(each) not in self._state]
            level = [inner for each in level if not _kind(each) and _holds_lazy(each) for inner in _contents(each)]
            if lazy:
                self._announce()
                self._depth = depth
                level += self._finish_first(lazy)

    def later_calls(self) -> Callable[[], Any]:
        """Returns the callable to time from now on, which is the unwrapped one if its result was not lazy."""
        return self._call if self._depth < 0 else self

    def __call__(self) -> Any:
        value = self._call()
        level = [value]
        for depth in range(self._depth + 1):
            is_last = depth == self._depth
            found: List[Any] = []
            waiting = []
            for each in level:
                kind = "" if id(each) in self._state else _kind(each)
                if kind == "iterator":
                    (_discard if is_last else found.extend)(each)
                elif kind == "future":
                    found.append(each.result() if hasattr(each, "result") else each.get())
                elif kind:
                    waiting.append(each if kind == "awaitable" else (_async_discard if is_last else _async_list)(each))
                elif not is_last:
                    found.extend(_contents(each))
            level = found + await_all(waiting) if waiting else found
        return value, level

    def repeat(self, calls: int, wait: Callable[[Any], object]) -> None:
        """Makes that many calls. Coroutines share one run of the event loop, which costs more than a short one."""

        async def await_each() -> None:
            for _ in range(calls):
                wait(await self._call())

        if self._is_coroutine:
            await_all([await_each()])
        else:
            for _ in range(calls):
                wait(self())

    def _finish_first(self, lazy: List[Any]) -> List[Any]:
        """Finishes the parts, and returns the next level to search: their items, but one list for an async iterator."""
        found: List[Any] = []
        waiting = [each for each in lazy if _kind(each) in ("awaitable", "async iterator")]
        for each in lazy:
            if _kind(each) == "iterator":
                self.results[id(each)] = each, self._drain_first(each)
                found += self.results[id(each)][1]
            elif _kind(each) == "future":
                self.results[id(each)] = each, self._timed(each.result if hasattr(each, "result") else each.get)
                found.append(self.results[id(each)][1])
        if waiting:
            _event_loop()
            started = [each if _kind(each) == "awaitable" else self._drain_first_async(each) for each in waiting]
            for each, result in zip(waiting, self._timed(await_all, started)):
                self.results[id(each)] = each, result
                found.append(result)
        return found

    def _drain_first(self, items: Iterator[Any]) -> List[Any]:
        """Drains an iterator, and returns the items kept. Taking them in chunks keeps their sizing out of the time."""
        kept: List[Any] = []
        size = 0
        while len(kept) <= _MOST_KEPT_ITEMS and size <= _MOST_KEPT_BYTES:
            chunk = self._timed(list, islice(items, len(kept) or 1))
            if not chunk:
                return kept
            kept += chunk
            size += sum(map(_size, chunk))
        if _holds_lazy(kept):
            return kept + self._timed(list, items)  # type: ignore[no-any-return]
        self.is_whole = False
        del kept[:], chunk[:]
        self._timed(_discard, islice(items, _MOST_ITEMS))
        if next(items, _NOTHING) is not _NOTHING:
            raise _endless()
        return kept

    async def _drain_first_async(self, items: Any) -> List[Any]:
        """Drains an asynchronous iterator, and returns the items kept."""
        kept: List[Any] = []
        count = size = 0
        async for item in items:
            count += 1
            if count == len(kept) + 1:
                began = perf_counter()
                size += _size(item)
                if (count <= _MOST_KEPT_ITEMS and size <= _MOST_KEPT_BYTES) or _holds_lazy(item):
                    kept.append(item)
                self.own_seconds += perf_counter() - began
            elif count > _MOST_ITEMS:
                raise _endless()
        self.is_whole = self.is_whole and count == len(kept)
        return kept

    def _timed(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """Runs `work`, and counts its time as the workload's."""
        began = perf_counter()
        result = work(*arguments)
        self.own_seconds -= perf_counter() - began
        return result
