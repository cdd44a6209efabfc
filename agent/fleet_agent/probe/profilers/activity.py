"""Watches a profiled process for what samples cannot show: its imports, garbage collections, children and threads.

Each has a wrapper or a callback of its own. An audit hook would see them too, but it also runs for every `id()`.
"""

import _thread
import functools
import gc
import os
import sys
import time
from typing import Any, Callable, Dict, List, Sequence, Tuple

from ..messages import Activity, Frame, Import, Start
from .frames import described, is_machinery, is_standard, outwards, site_of

_MOST_IMPORTS, _MOST_STARTS = 20000, 200
# By module, the functions that start a process or a thread. Some modules keep a reference of their own.
_STARTERS = {
    "os": ("fork", "system", "posix_spawn", "posix_spawnp"),
    "_posixsubprocess": ("fork_exec",),
    "subprocess": ("_fork_exec",),
    "_thread": ("start_new_thread", "start_joinable_thread"),
    "threading": ("_start_new_thread", "_start_joinable_thread"),
}


def _cpu_seconds() -> float:
    return time.clock_gettime(time.CLOCK_THREAD_CPUTIME_ID)


class Watch:
    """Installs itself for the rest of the process's life."""

    def __init__(self) -> None:
        self._collection_began = 0.0
        self.restart()
        __import__("_posixsubprocess")
        for module, names in _STARTERS.items():
            own = vars(sys.modules[module]) if module in sys.modules else {}
            # Unlike a function, a partial does not become a method when a class keeps it.
            for name in own.keys() & names:
                own[name] = functools.update_wrapper(functools.partial(self._start, name, own[name]), own[name])
        importlib = vars(sys.modules["_frozen_importlib"])
        importlib["_find_and_load"] = functools.partial(self._import, importlib["_find_and_load"])
        gc.callbacks.append(self._on_collection)

    def restart(self) -> None:
        self._began = time.perf_counter()
        self._imports: List[Import] = []
        # By thread, the places in `_imports` of the imports under way.
        self._importing: Dict[int, List[int]] = {}
        self._places: Dict[Tuple[int, str, Frame], int] = {}
        self._starts: Dict[Tuple[str, str, str, Frame], int] = {}
        self._gc_seconds = self._gc_importing_seconds = 0.0
        self._collections = self._full_collections = 0

    def activity(self, calls: int = 1, seconds: float = 0) -> Activity:
        """Returns what has happened since the start or restart, for one of `calls` calls that took `seconds` in all."""
        imports = [each.copy() for each in self._imports]
        for each in imports:
            each.update({"seconds": each["seconds"] / calls, "cpu_seconds": each["cpu_seconds"] / calls})
            each["count"] /= calls
        return Activity(
            seconds=(seconds or time.perf_counter() - self._began) / calls,
            imports=imports,
            starts=[
                Start(kind=kind, what=what, how=how, site=site, count=count / calls)
                for (kind, what, how, site), count in list(self._starts.items())
            ],
            gc_seconds=self._gc_seconds / calls,
            gc_importing_seconds=self._gc_importing_seconds / calls,
            collections=self._collections / calls,
            full_collections=self._full_collections / calls,
        )

    def _import(self, find_and_load: Callable[..., Any], name: str, *arguments: Any) -> Any:
        imports, places = self._imports, self._places
        under_way = self._importing.setdefault(_thread.get_ident(), [])
        if name in sys.modules or len(imports) >= _MOST_IMPORTS:
            return find_and_load(name, *arguments)
        parent = under_way[-1] if under_way else 0
        frame = next((each for each in outwards(sys._getframe()) if not is_machinery(each)), sys._getframe())
        site, importer = described(frame), str(frame.f_globals.get("__name__", ""))
        place = places.setdefault((parent, name, site), len(imports) + 1)
        if place > len(imports):
            blank: Any = {"seconds": 0, "cpu_seconds": 0, "count": 0, "failed": True, "file": ""}
            blank.update(module=name, parent=parent, site=site, importer=importer)
            imports.append(blank)
        entry, began, cpu_began = imports[place - 1], time.perf_counter(), _cpu_seconds()
        under_way.append(place)
        try:
            module = find_and_load(name, *arguments)
            # Asking a lazy module for an attribute would load it.
            is_plain = type(module) is type(sys)
            entry["failed"], entry["file"] = False, str(vars(module).get("__file__") or "") if is_plain else ""
            return module
        finally:
            under_way.pop()
            entry["count"] += 1
            entry["seconds"] += time.perf_counter() - began
            entry["cpu_seconds"] += _cpu_seconds() - cpu_began

    def _on_collection(self, phase: str, details: Dict[str, int]) -> None:
        if phase == "start":
            self._collection_began = time.perf_counter()
            return
        seconds = time.perf_counter() - self._collection_began
        self._gc_seconds += seconds
        if self._importing.get(_thread.get_ident()):
            self._gc_importing_seconds += seconds
        self._collections += 1
        self._full_collections += details["generation"] == 2

    def _start(self, *given: Any, **options: Any) -> Any:
        name, start, *arguments = given
        caller = sys._getframe().f_back
        if caller and len(self._starts) < _MOST_STARTS and not is_machinery(caller):
            is_thread = "thread" in name
            what = "" if not arguments else _target(arguments[0]) if is_thread else _program(name, arguments)
            key = "thread" if is_thread else "process", what, _how(name, caller), site_of(caller)
            self._starts[key] = self._starts.get(key, 0) + 1
        return start(*arguments, **options)


def _target(function: Any) -> str:
    thread = getattr(function, "__self__", None)
    target = getattr(thread, "_target", None) or (type(thread) if hasattr(thread, "_target") else function)
    return str(getattr(target, "__qualname__", ""))


def _program(starter: str, arguments: Sequence[Any]) -> str:
    """Returns a command's program, and never its arguments, which may hold secrets."""
    try:
        command = arguments[1] if "posix_spawn" in starter else arguments[0]
        words = os.fsdecode(command).split() if starter == "system" else [os.fsdecode(word) for word in command[:3]]
    except (TypeError, IndexError):
        return ""
    if words[1:2] == ["-c"] and words[0].endswith("sh"):
        words = " ".join(words[2:]).split()
    return os.path.basename(words[0]) if words and "=" not in words[0] else ""


def _how(starter: str, caller: Any) -> str:
    """Names the outermost standard module between the user's code and the start, and multiprocessing's method."""
    modules = []
    for frame in outwards(caller):
        if not is_standard(frame):
            break
        if not is_machinery(frame):
            modules.append(str(frame.f_globals.get("__name__", "")))
    methods = [module.split("_")[1] for module in modules if module.startswith("multiprocessing.popen_")]
    if methods:
        return f"multiprocessing's {methods[-1]}"
    direct = "_thread" if "thread" in starter else "fork and exec" if "exec" in starter else f"os.{starter}"
    return modules[-1] if modules else direct
