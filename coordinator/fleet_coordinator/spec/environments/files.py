"""Recognises the form of an environment file or folder, and has it read."""

from pathlib import Path

from fleet_coordinator.spec.environments.listing import Listing


def read_listing(path: Path) -> Listing:
    """Raises InputError, which names the line where there is one."""
    raise NotImplementedError
