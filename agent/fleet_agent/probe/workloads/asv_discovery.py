"""Finds an asv suite's benchmarks one by one. asv_runner's own search ends at the first that it cannot load."""

import contextlib
import importlib
import inspect
import itertools
import os
import pkgutil
import traceback
from types import ModuleType
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Tuple

from asv_runner._aux import update_sys_path
from asv_runner.discovery import _get_benchmark

from ..messages import Listed
from .benchmarks import missing
from .parameter_names import steady, told_apart

_LAST_LINES = 8


class Place(NamedTuple):
    """Where a function is defined. `holder` is its class, or empty."""

    module: str
    holder: str
    function: str

    def load(self) -> Any:
        """Returns asv_runner's object for the function, or None if that is no benchmark."""
        module = importlib.import_module(self.module)
        holder = getattr(module, self.holder) if self.holder else None
        return _get_benchmark(self.function, module, holder, getattr(holder if self.holder else module, self.function))


class Finder:
    def __init__(self, path: str, shipped: str) -> None:
        # Names are relative to the outermost package, even if only a part of it is wanted.
        root = path if os.path.isdir(path) else os.path.dirname(path)
        while os.path.isfile(os.path.join(os.path.dirname(root), "__init__.py")) and root != shipped:
            root = os.path.dirname(root)
        self.root = root
        update_sys_path(root)
        path = path if os.path.isdir(path) else os.path.splitext(path)[0]
        self._top = os.path.relpath(path, os.path.dirname(root)).replace(os.sep, ".")
        self._places: Dict[str, Place] = {}

    def list(self) -> List[Listed]:
        return [*self._search(self._top)]

    def find(self, name: str) -> Tuple[Any, Place]:
        """Returns the benchmark with its parameters chosen. Imports only its module, if the name tells which."""
        for place in self._choices(name):
            found = place.load()
            names = _names(found) if found else []
            if name in names:
                found.set_param_idx(names.index(name))
                return found, place
        raise missing(name)

    def _choices(self, name: str) -> Iterator[Place]:
        *parts, function = name.partition("(")[0].split(".")
        for modules, holder in ((parts, ""), (parts[:-1], "".join(parts[-1:]))):
            if modules and os.path.isfile(f"{os.path.join(self.root, *modules)}.py"):
                place = Place(".".join([os.path.basename(self.root), *modules]), holder, function)
                module = importlib.import_module(place.module)
                if callable(getattr(getattr(module, holder, None) if holder else module, function, None)):
                    yield place
        if not self._places:
            self.list()
        with contextlib.suppress(KeyError):
            yield self._places[name]

    def _search(self, name: str) -> Iterator[Listed]:
        try:
            module = importlib.import_module(name)
        except BaseException:
            yield _failure(name.partition(".")[2] or name)
            return
        for place in _functions(module, name):
            yield from self._entries(place)
        for inner in pkgutil.iter_modules(getattr(module, "__path__", []), f"{name}."):
            yield from self._search(inner.name)

    def _entries(self, place: Place) -> List[Listed]:
        try:
            found: Optional[Any] = place.load()
            if found is None:
                return []
            names, timeout = _names(found), float(max(found.timeout or 0, found.setup_cache_timeout or 0))
        except Exception:
            return [_failure(".".join(filter(None, [place.module.partition(".")[2], place.holder, place.function])))]
        for name in names:
            self._places.setdefault(name, place)
        return [Listed(name=name, timeout=timeout) for name in names]


def _functions(module: ModuleType, name: str) -> Iterator[Place]:
    for attribute, value in [item for item in vars(module).items() if not item[0].startswith("_")]:
        if inspect.isfunction(value):
            yield Place(name, "", attribute)
        elif inspect.isclass(value) and not inspect.isabstract(value):
            methods = inspect.getmembers(value, lambda each: inspect.isfunction(each) or inspect.ismethod(each))
            yield from (Place(name, attribute, method) for method, _ in methods)


def _names(found: Any) -> List[str]:
    """Returns a name for each combination of the parameters, as asv prints it."""
    combinations = itertools.product(*(told_apart(map(steady, values)) for values in found.params))
    return [f"{found.name}({', '.join(values)})" if values else found.name for values in combinations]


def _failure(name: str) -> Listed:
    return Listed(name=name, error=traceback.format_exc().splitlines()[-_LAST_LINES:])
