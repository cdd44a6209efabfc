"""What the coordinator knows of a model without running it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable


@dataclass(frozen=True)
class Model:
    # The module's file, whose `build` is the workload.
    file: str
    summary: str
    requirements: tuple[str, ...]
    # A dataclass of the params, which raises ValueError for a wrong one.
    options: Callable[..., Any]
