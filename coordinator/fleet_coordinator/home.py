"""Where the coordinator keeps its state."""

import os
from dataclasses import dataclass
from pathlib import Path

from fleet_coordinator.errors import InputError


@dataclass(frozen=True)
class Home:
    folder: Path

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

    @property
    def store(self) -> Path:
        return self.folder / "fleet.sqlite"

    @property
    def index(self) -> Path:
        """The search index of past runs. It is only a cache, but slow to rebuild, so `fleet gc` leaves it."""
        return self.folder / "index.sqlite"

    @property
    def running(self) -> Path:
        """The folder that holds a locked file for each running run."""
        return self.folder / "running"

    @property
    def files(self) -> Path:
        """The folder of the wheels, workloads and traces that runs refer to, each named by its SHA-256."""
        return self.folder / "files"

    @property
    def cache(self) -> Path:
        """The folder that `fleet gc` deletes. It is one level down, since users keep their own caches in cache/."""
        return self.folder / "cache" / "made-by-fleet"

    @property
    def local_agent(self) -> Path:
        return self.folder / "agent"
