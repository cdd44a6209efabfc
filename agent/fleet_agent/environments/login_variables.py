"""Chooses the few variables of a login that every trial gets: the user's identity, and what selects or finds a GPU."""

from __future__ import annotations

import os
import re
from typing import Mapping

from fleet_agent.bridge import EMULATOR_VARIABLES
from fleet_proto.privacy.private_variables import CHOOSES_OR_FINDS_GPU

LIBRARY_PATH = "LD_LIBRARY_PATH"

_USER_VARIABLES = ("HOME", "USER", "LOGNAME", "LANG")
_DRIVERS = ("libcuda.so.1", "libnvidia-ml.so.1")
_ACTIVE_ENVIRONMENT = re.compile(r"VIRTUAL_ENV|CONDA_PREFIX(_\d+)?")


def kept_variables(login: Mapping[str, str], inherits: bool) -> dict[str, str]:
    """Returns the login's variables that a trial keeps. A cell that `inherits` packages keeps their libraries too."""
    kept = {
        name: value
        for name, value in login.items()
        if name in (*_USER_VARIABLES, *EMULATOR_VARIABLES) or CHOOSES_OR_FINDS_GPU.fullmatch(name)
    }
    folders = [
        folder
        for folder in _library_folders(login)
        if inherits or _holds_driver(folder) or not _is_in_python_environment(folder, login)
    ]
    if folders:
        kept[LIBRARY_PATH] = ":".join(folders)
    return kept


def with_drivers(library_path: str, login: Mapping[str, str]) -> str:
    """Appends the login's GPU driver folders to a spec's LD_LIBRARY_PATH, so that setting it cannot hide the GPU."""
    own = library_path.split(":")
    drivers = [folder for folder in _library_folders(login) if folder not in own and _holds_driver(folder)]
    return ":".join(filter(None, [library_path, *drivers]))


def _library_folders(login: Mapping[str, str]) -> list[str]:
    """Returns the absolute entries of LD_LIBRARY_PATH. Any other entry would point into the trial's folder."""
    return [folder for folder in login.get(LIBRARY_PATH, "").split(":") if os.path.isabs(folder)]


def _holds_driver(folder: str) -> bool:
    return any(os.path.exists(os.path.join(folder, name)) for name in _DRIVERS)


def _is_in_python_environment(folder: str, login: Mapping[str, str]) -> bool:
    """Spots other environments' folders. On LD_LIBRARY_PATH, their libtorch or cuDNN would replace the cell's own."""
    real = os.path.realpath(folder) + "/"
    prefixes = [value for name, value in login.items() if value and _ACTIVE_ENVIRONMENT.fullmatch(name)]
    is_in_prefix = any(real.startswith(os.path.realpath(prefix) + "/") for prefix in prefixes)
    return is_in_prefix or bool(re.search("/(site|dist)-packages/", real))
