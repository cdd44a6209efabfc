"""Summarises a returned value. No large array is copied, so peak memory and the allocator are not disturbed.

Structure and exact values go into a checksum. Floating-point numbers are kept, to be compared within rounding.
"""

import sys
from collections import deque
from itertools import islice
from types import SimpleNamespace
from typing import Any, Dict, List, Optional

from ..messages import Floats, ValueDigest

_MOST_ITEMS = 20000
_MOST_FLOATS = 2048
_PICKED = 64
_MOST_BYTES = 16 * 1024 * 1024
# The checksum's modulus. hashlib is not used, since it would load OpenSSL into the process that is being mapped.
_PRIME = 2**64 - 59


def digest(value: Any, results: Optional[Dict[int, Any]] = None) -> Optional[ValueDigest]:
    """Returns the value's digest, or None if reading the value raises, which must not fail the trial.

    `results` has the result of each lazy part, by the part's id. An iterator thus counts as a list of its items.
    """
    try:
        summary = _Summary(results or {})
        summary.add(value, depth=0)
        preview = _preview(summary.finished(value))
        return ValueDigest(preview=preview, checksum="%016x" % summary.checksum, floats=summary.floats)
    except Exception:
        return None


def _is(value: Any, module: str, name: str) -> bool:
    kind = getattr(sys.modules.get(module), name, None)
    return isinstance(kind, type) and isinstance(value, kind)


def _preview(value: Any) -> str:
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        value = value.item()
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return "{}{}".format(str(value.dtype).rpartition(".")[2], list(value.shape))
    if isinstance(value, (str, bytes)):
        return repr(value) if len(value) <= 60 else "a {} of {}".format(type(value).__name__, len(value))
    if value is None or isinstance(value, (float, complex)) or (isinstance(value, int) and abs(value) < 10**60):
        return repr(value)
    if isinstance(value, (list, tuple)) and len(value) <= 4 and not any(isinstance(item, list) for item in value):
        return "({})".format(", ".join(_preview(item) for item in value))
    return "a " + type(value).__name__


class _Summary:
    def __init__(self, results: Dict[int, Any]) -> None:
        self._results = results
        self.checksum = 1
        self.floats: List[Floats] = []
        self._items = 0
        self._float_count = 0

    def finished(self, value: Any) -> Any:
        for _ in self._results:
            if id(value) not in self._results:
                break
            value = self._results[id(value)]
        return value

    def add(self, value: Any, depth: int) -> None:
        value = self.finished(value)
        self._items += 1
        if depth > 8 or self._items > _MOST_ITEMS:
            return
        if _is(value, "torch", "Tensor"):
            self._tensor(value.detach())
        elif _is(value, "numpy", "ndarray") or _is(value, "numpy", "generic"):
            self._array(value, depth)
        elif isinstance(value, (float, complex)):
            self._text("floats()")
            self._floats([value], 64)
        elif isinstance(value, int):
            self._text(hex(value))
        elif isinstance(value, str):
            self._text("str{}".format(len(value)))
            for start in range(0, min(len(value), _MOST_BYTES), 65536):
                self._text(value[start : start + 65536])
        elif isinstance(value, (bytes, bytearray)):
            self._bytes(value)
        elif isinstance(value, (dict, set, frozenset, list, tuple, range, deque)):
            self._collection(value, depth)
        elif hasattr(type(value), "__dataclass_fields__"):
            self._collection({name: getattr(value, name) for name in type(value).__dataclass_fields__}, depth)
        elif isinstance(value, SimpleNamespace):
            self._collection(vars(value), depth)
        elif hasattr(value, "__array__") and "numpy" in sys.modules:
            self._array(sys.modules["numpy"].asarray(value), depth)
        elif type(value).__module__ in ("decimal", "fractions", "datetime"):
            self._text(str(value))
        else:
            # Only the type's name is stable: a repr may hold an address, and attributes change between versions.
            self._text(type(value).__name__)

    def _collection(self, value: Any, depth: int) -> None:
        self._text("items{}".format(len(value)))
        if isinstance(value, dict):
            # Sort the keys, since strings that went through a set are in another order in each process.
            keys = sorted(value) if all(isinstance(key, str) for key in value) else value
            value = [(key, value[key]) for key in islice(keys, _MOST_ITEMS // 8)]
        elif isinstance(value, (set, frozenset)):
            value = sorted(value, key=repr) if len(value) <= _MOST_ITEMS else []
        elif isinstance(value, deque):
            value = list(islice(value, _MOST_ITEMS))
        # Take evenly spaced items, starting with the last, so that a difference late in a long list is seen.
        step = len(value) // (_MOST_ITEMS // 2) + 1
        for item in value[::-step]:
            self.add(item, depth + 1)

    def _tensor(self, tensor: Any) -> None:
        exact = not (tensor.is_floating_point() or "complex" in str(tensor.dtype))
        count = tensor.numel()
        if exact and tensor.dim() == 0:
            self._text(hex(tensor.item()))
            return
        self._text("{}{}".format("exact" if exact else "floats", tuple(tensor.shape)))
        if not count:
            return
        step = count // (_MOST_ITEMS if exact else _PICKED) + 1
        picked = tensor.take(sys.modules["torch"].arange(0, count, step, device=tensor.device)).tolist()
        if exact:
            self._text(repr(picked))
            return
        if count > _PICKED and tensor.is_floating_point():
            picked += [tensor.min().item(), tensor.max().item(), tensor.mean().item()]
        self._floats(picked, tensor.element_size() * (8 if tensor.is_floating_point() else 4))

    def _array(self, array: Any, depth: int) -> None:
        kind = array.dtype.kind
        if kind not in "fc" and array.shape == ():
            item = array.item()
            self.add(type(item).__name__ if hasattr(item, "__array__") else item, depth + 1)
            return
        self._text("{}{}".format("floats" if kind in "fc" else "exact", array.shape))
        if kind in "fc":
            picked = array.flat[:: array.size // _PICKED + 1].tolist()
            if array.size > _PICKED and kind == "f":
                picked += [float(array.min()), float(array.max()), float(array.mean())]
            self._floats(picked, array.dtype.itemsize * (8 if kind == "f" else 4))
        elif kind in "iub":
            # Hash numbers, not bytes: two versions may give the same integers in different widths.
            self._text(repr(array.flat[:: array.size // _MOST_ITEMS + 1].tolist()) + str(int(array.sum())))
        else:
            self.add(array.flat[:: array.size // _MOST_ITEMS + 1].tolist(), depth + 1)

    def _floats(self, numbers: List[Any], bits: int) -> None:
        if self._float_count < _MOST_FLOATS:
            values = [part for n in numbers for part in ((n.real, n.imag) if isinstance(n, complex) else (float(n),))]
            self._float_count += len(values)
            self.floats.append(Floats(values=values, bits=bits))

    def _text(self, text: str) -> None:
        self._bytes(text.encode("utf-8", "replace"))

    def _bytes(self, data: Any) -> None:
        view = memoryview(data)[:_MOST_BYTES]
        self.checksum = (self.checksum * 1000003 + len(data)) % _PRIME
        for start in range(0, len(view), 4096):
            self.checksum = (self.checksum * 1000003 + int.from_bytes(view[start : start + 4096], "big")) % _PRIME
