"""The built-in workloads.

A model is an ordinary workload that a run ships and keeps like any other. This package travels with it, so its modules
run on Python 3.7, import their frameworks only inside functions, and import nothing else of fleet.
"""

from __future__ import annotations

from . import hf_distilbert
from .model import Model

CATALOGUE: dict[str, Model] = {"hf_DistilBert": hf_distilbert.MODEL}
