"""Whether any agent runs from a version's folder. An attached agent has a door of its own, and shows only so."""

from __future__ import annotations

import sys
import time
from pathlib import Path

from fleet_agent.bridge import STILL_WORKING
from fleet_agent.host.leases import Lease, holders
from fleet_proto.machine_folder import IN_USE


def mark(folder: Path) -> Lease:
    return Lease(folder, IN_USE)


def main(folder: str, _uv: str) -> None:
    """The last step of the bridge's `stop`. It allows a moment for an agent that is on its way out."""
    for _ in range(20):
        if not holders(Path(folder), IN_USE):
            return
        time.sleep(0.05)
    sys.exit(STILL_WORKING)
