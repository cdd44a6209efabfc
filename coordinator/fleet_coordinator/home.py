"""Where the coordinator keeps its state."""

import os
from pathlib import Path

from fleet_coordinator.errors import InputError


class Home:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.store = folder / "fleet.sqlite"
        # The search index of past runs. It is only a cache, but slow to rebuild, so `fleet gc` leaves it.
        self.index = folder / "index.sqlite"
        # Holds a locked file for each running run.
        self.running = folder / "running"
        # Holds the wheels, workloads and traces that runs refer to, each named by its SHA-256.
        self.files = folder / "files"
        # `fleet gc` deletes this folder. It is one level down, since users keep their own caches in cache/.
        self.cache = folder / "cache" / "made-by-fleet"
        self.local_agent = folder / "agent"

    @classmethod
    def find(cls) -> "Home":
        chosen = os.environ.get("FLEET_HOME")
        if not chosen:
            from platformdirs import user_data_dir

            chosen = user_data_dir("fleet")
        folder = Path(chosen).expanduser().absolute()
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"cannot use {folder} for fleet's state: {error.strerror}",
                "set FLEET_HOME to a folder that you can write",
            ) from None
        return cls(folder)
