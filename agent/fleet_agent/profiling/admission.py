"""Has a trial's Python processes let py-spy read them, which Yama's default allows only with their consent.

The warden consents for the first process. Each other one does so in probe/hook.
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
_ADMIT = getattr(signal, "SIGRTMAX", 0) - 6


def with_hook(variables: Mapping[str, str], is_sampled: bool) -> dict[str, str]:
    """Consenting loads ctypes, so a trial that is timed or mapped does it only when asked, once it has timed out."""
    hooked = {**variables, "PYTHONPATH": ":".join(filter(None, [str(_HOOK), variables.get("PYTHONPATH")]))}
    if sys.platform == "linux":
        hooked["FLEET_SAMPLER"] = f"{os.getpid()}:{'now' if is_sampled else _ADMIT}"
    return hooked


def ask_for_admission(pids: Iterable[int]) -> None:
    """Python answers only between two bytecodes, so one that is stuck in native code stays closed."""
    for pid in pids:
        if procfs.is_python(pid) and procfs.catches(pid, _ADMIT):
            with contextlib.suppress(OSError):
                os.kill(pid, _ADMIT)
