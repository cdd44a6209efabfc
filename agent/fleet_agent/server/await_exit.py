"""The last step of the bridge's `stop`: waits until no agent runs from a version's folder, or else fails.

The bridge cannot ask an attached agent, whose sockets are in a folder of its own. Only its lease shows that it runs.
"""

import sys
import time
from pathlib import Path

from fleet_agent.bridge import STILL_WORKING
from fleet_agent.host.leases import holders
from fleet_proto.machine_folder import IN_USE


def main(folder: str, _uv: str) -> None:
    for _ in range(20):
        if not holders(Path(folder), IN_USE):
            return
        time.sleep(0.05)
    sys.exit(STILL_WORKING)
