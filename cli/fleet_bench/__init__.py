"""fleet from Python: run, explain and bisect, and read past runs. This module's `__all__` is all that is public.

FLEET_HOME chooses the store, as it does for the command.
"""

from fleet_bench._runs import Comparison, Run, bisect, explain, load, run, runs
from fleet_coordinator.sharing.samples import Sample
from fleet_proto.errors import FleetError

__all__ = ["Comparison", "FleetError", "Run", "Sample", "bisect", "explain", "load", "run", "runs"]
