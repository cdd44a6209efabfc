"""Records which cached files, environments and cells each run needs, so that `fleet gc` on any node keeps them."""

from __future__ import annotations

import contextlib
import os
import time
from pathlib import Path

from fleet_agent.host import leases
from fleet_agent.host.folders import Folders, plain_name
from fleet_proto.machine_folder import COLLECTING
from fleet_proto.schema.agent_pb2 import Needs

RESERVED = "reserved"


def reserve(folders: Folders, needs: Needs) -> None:
    """Adds `needs` to the run's reservation. After this returns, no garbage collection deletes any of them.

    Reserving takes no lock, so hundreds of nodes can do it at once. A collection that begins later reads the
    reservation. This function waits for one that began earlier, and writes again if that one deleted the run's folder.
    """
    # An interpreter's folder is named by the start of its archive's hash.
    names = {*needs.files, *(sha256[:16] for sha256 in needs.files), *needs.environments, *needs.cells}
    run = folders.run(needs.run)
    while True:
        with contextlib.suppress(FileNotFoundError):
            folders.make()
            run.mkdir(exist_ok=True)
            with (run / RESERVED).open("a") as file:
                file.write("".join(f"\n{plain_name(name)}\n" for name in names))
            while leases.holders(folders.leases, COLLECTING):
                time.sleep(leases.retry_delay())
            if RESERVED in os.listdir(run) and names <= reserved_by(run):
                folders.make()
                return


def reserved_by(run: Path) -> set[str]:
    """Returns the names that a run has reserved, or an empty set if the run has been released."""
    with contextlib.suppress(FileNotFoundError):
        return set((run / RESERVED).read_text().split())
    return set()


def job_lease(run: str) -> str:
    """Returns the purpose of a running job's lease. The lease keeps the run's files even if its coordinator dies."""
    return f"job-{plain_name(run)}"
