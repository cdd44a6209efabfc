"""Describes a model to the coordinator, which never runs one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable


@dataclass(frozen=True)
class Model:
    # The path of the module whose `build` function is the workload.
    file: str
    summary: str
    requirements: tuple[str, ...]
    # The dataclass of the model's params. It raises ValueError for an invalid value.
    options: Callable[..., Any]
