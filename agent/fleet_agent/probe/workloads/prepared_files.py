"""Finds the files that a workload writes in its set-up and reads in its calls.

If two live trials use one such path, both end up reading what the later one wrote. Only Python's `open` is watched.
"""

import builtins
import contextlib
import functools
import io
import os
from typing import Any, Iterator, List, Set


class PreparedFiles:
    def __init__(self, is_watched: bool) -> None:
        self._is_watched = is_watched
        self._written: Set[str] = set()
        self._read: Set[str] = set()

    def noting_writes(self) -> "contextlib.AbstractContextManager[None]":
        return _noting(self._written, "wx+" if self._is_watched else "")

    def noting_reads(self) -> "contextlib.AbstractContextManager[None]":
        return _noting(self._read, "r" if self._written else "")

    def paths(self) -> List[str]:
        return sorted(self._written & self._read)


@contextlib.contextmanager
def _noting(paths: Set[str], modes: str) -> Iterator[None]:
    """Adds each path that is opened with one of the letters of `modes`."""
    original, wanted = builtins.open, set(modes)
    if not wanted:
        yield
        return

    class Watched:
        """Not a function, which would become a method in a class that keeps `open` as an attribute."""

        def __call__(self, file: Any, mode: str = "r", *arguments: Any, **options: Any) -> Any:
            opened = original(file, mode, *arguments, **options)
            if wanted.intersection(mode) and not isinstance(file, int):
                paths.add(os.path.realpath(os.fsdecode(file)))
            return opened

    watched: Any = functools.update_wrapper(Watched(), original)
    builtins.open = io.open = watched
    try:
        yield
    finally:
        # A module that has copied `open` meanwhile keeps the wrapper, which then notes nothing.
        wanted.clear()
        for module in (builtins, io):
            if module.open is watched:
                vars(module)["open"] = original
