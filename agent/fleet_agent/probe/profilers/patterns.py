"""Times each regular expression, by watching all calls of built-in methods. That is slow, so it is seldom done."""

import sys
from time import perf_counter
from typing import Any, Dict, List, Tuple

from ..messages import Frame, PatternUse
from .frames import described, outwards

_MOST_PATTERNS, _LONGEST_PATTERN = 20, 10000


class PatternTimer:
    """Watches the calling thread from its creation until `stop`."""

    def __init__(self) -> None:
        self._uses: Dict[Tuple[str, Frame], List[float]] = {}
        # When each call of a pattern that is under way began. A replacement function may use patterns too.
        self._began: List[float] = []
        sys.setprofile(self._on_event)

    def _on_event(self, frame: Any, event: str, function: Any) -> None:
        if event[1] != "_" or type(getattr(function, "__self__", None)).__name__ not in ("Pattern", "SRE_Pattern"):
            return
        if event == "c_call":
            self._began.append(perf_counter())
        elif self._began:
            seconds = perf_counter() - self._began.pop()
            caller = next((each for each in outwards(frame) if each.f_globals.get("__name__") != "re"), frame)
            pattern = getattr(function.__self__, "pattern", "")
            key = pattern if isinstance(pattern, str) else repr(pattern), described(caller)
            use = self._uses.setdefault(key, [0, 0])
            use[:] = use[0] + 1, use[1] + seconds

    def stop(self, calls: int = 1) -> List[PatternUse]:
        sys.setprofile(None)
        costliest = sorted(self._uses.items(), key=lambda item: -item[1][1])[:_MOST_PATTERNS]
        return [
            PatternUse(pattern=pattern[:_LONGEST_PATTERN], site=site, count=count / calls, seconds=seconds / calls)
            for (pattern, site), (count, seconds) in costliest
        ]
