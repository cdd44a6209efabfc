"""Gets py-spy the permission to read a trial's Python processes, which by Yama's default each process must grant.

The warden grants it for the first process. Every other process grants it in probe/hook/sitecustomize.py.
"""

from __future__ import annotations

import contextlib
import os
import signal
import sys
from pathlib import Path
from typing import Iterable, Mapping

from fleet_agent.processes import procfs

_HOOK = Path(__file__).parents[1] / "probe" / "hook"
ADMISSION_SIGNAL = getattr(signal, "SIGRTMAX", 0) - 6


def with_hook(variables: Mapping[str, str], is_sampled: bool) -> dict[str, str]:
    """Returns the variables with the hook added.

    Granting the permission loads ctypes, so a trial that is not sampled grants it only on a signal, after a timeout.
    """
    hooked = {**variables, "PYTHONPATH": ":".join(filter(None, [str(_HOOK), variables.get("PYTHONPATH")]))}
    if sys.platform == "linux":
        hooked["FLEET_SAMPLER"] = f"{os.getpid()}:{'now' if is_sampled else ADMISSION_SIGNAL}"
    return hooked


def signal_pythons(pids: Iterable[int], number: int) -> list[int]:
    """Signals the Python processes that have a handler for the signal, and returns their PIDs.

    A process that is stuck in native code never runs its handler.
    """
    handling = [pid for pid in pids if procfs.is_python(pid) and procfs.catches(pid, number)]
    for pid in handling:
        with contextlib.suppress(OSError):
            os.kill(pid, number)
    return handling
