"""What each run needs of a host, so that no collection takes it, on whichever node that runs."""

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
    """Once this returns, whatever of it is there stays. It blocks while a collection chooses what to take.

    Reserving takes no lock, so hundreds of nodes can do it at once. A collection that begins later reads the
    reservation, and one that began earlier is waited for. That one may have removed the run's folder.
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
                time.sleep(leases.pause())
            if RESERVED in os.listdir(run) and names <= reserved_by(run):
                folders.make()
                return


def reserved_by(run: Path) -> set[str]:
    """Nothing, if the run has been released meanwhile."""
    with contextlib.suppress(FileNotFoundError):
        return set((run / RESERVED).read_text().split())
    return set()


def at_work(run: str) -> str:
    """The purpose of a job's lease. A round goes on after its coordinator has died, and still needs its files."""
    return f"job-{plain_name(run)}"
