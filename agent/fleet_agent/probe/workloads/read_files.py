"""Notes the files that a workload's first call reads with Python's `open`, so that the agent can guard them."""

import builtins
import contextlib
import functools
import io
import os
from typing import Any, Iterator, Optional, Set

_MOST_PATHS = 1000


@contextlib.contextmanager
def noting_reads(paths: Optional[Set[str]]) -> Iterator[None]:
    """Adds to `paths`, unless that is None. An audit hook would serve too, but could never be removed."""
    if paths is None:
        yield
        return
    original, noted, is_active = builtins.open, paths, True

    class Watched:
        """Not a function, which would become a method in a class that keeps `open` as an attribute."""

        def __call__(self, file: Any, mode: str = "r", *arguments: Any, **options: Any) -> Any:
            opened = original(file, mode, *arguments, **options)
            if is_active and "r" in mode and not isinstance(file, int) and len(noted) < _MOST_PATHS:
                noted.add(os.path.abspath(os.fsdecode(file)))
            return opened

    watched: Any = functools.update_wrapper(Watched(), original)
    builtins.open = io.open = watched
    try:
        yield
    finally:
        # A module that has copied `open` meanwhile keeps the wrapper.
        is_active = False
        for module in (builtins, io):
            if module.open is watched:
                vars(module)["open"] = original
