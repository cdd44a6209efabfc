"""Narrows what differs between a host and the median host to what none of the usual hosts has."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from fleet_coordinator.analysis.diagnosis.differences import Difference

# How likely a difference is to be a cause, before the profiles are asked. Lower is likelier.
_SETS_SPEED, _MAY_MATTER, _INCIDENTAL, _CONSEQUENCE = 0, 1, 2, 3
# Touching a hotspot lifts a difference past the next class, but a consequence never past what sets the speed.
_HOT = 1.5
_HOST_FACTS_OF_SPEED = ("cgroup CPUs", "governor", "CPUs", "cores", "NUMA nodes", "huge pages", "page size")
_INCIDENTAL_VARIABLE = re.compile(r"HOME|USER|LOGNAME|HOSTNAME|PATH|TMPDIR|LANG|LC_\w+|TZ|VIRTUAL_ENV|XDG_\w+")
_VARIABLE_OF_SPEED = re.compile(r"\w*(THREADS|OMP_|MALLOC|_CPU_|CORETYPE|DEBUG|TRACE|BLOCKING|DISABLE)\w*|LD_\w+")


class UsualHosts:
    def __init__(self, differences: Sequence[Sequence[Difference]]) -> None:
        """Takes what differs between the median host and each of the other usual hosts."""
        self._count = len(differences) + 1
        self._values: dict[tuple[str, str], Counter[str | None]] = {}
        for each in (each for own in differences for each in own):
            self._values.setdefault((each.kind, each.name), Counter())[each.candidate] += 1

    def lack(self, differences: Sequence[Difference]) -> list[Difference]:
        """Returns those of a host's differences that no usual host shares, with the likeliest cause first.

        Each gets the commonest value as its baseline. A fact that most hosts have their own value of is only a name.
        """
        own = []
        for each in differences:
            values = self._values.get((each.kind, each.name), Counter()).copy()
            values[each.baseline] += self._count - values.total()
            is_name = sum(count == 1 for count in values.values()) > max(1, self._count / 2)
            if not (values[each.candidate] or is_name):
                own.append(replace(each, baseline=values.most_common(1)[0][0]))
        return sorted(own, key=lambda each: _class_of(each) - (_HOT if each.touches_hotspot else 0))


def _class_of(difference: Difference) -> int:
    kind, name = difference.kind, difference.name
    if kind == "host":
        return _SETS_SPEED if name in _HOST_FACTS_OF_SPEED else _INCIDENTAL
    if kind == "variable" and not _VARIABLE_OF_SPEED.fullmatch(name):
        return _INCIDENTAL if _INCIDENTAL_VARIABLE.fullmatch(name) else _MAY_MATTER
    if kind in ("variable", "setting", "cpu", "gpu") or (kind, name) == ("threads", "asked"):
        return _SETS_SPEED
    return _MAY_MATTER if kind in ("package", "library") else _CONSEQUENCE
