"""What all of a run's hosts share."""

from dataclasses import dataclass

from fleet_coordinator.home import Home
from fleet_coordinator.progress import Progress
from fleet_coordinator.quiet import Quiet
from fleet_coordinator.store.recorder import Recorder
from fleet_proto.errors import FleetError
from fleet_proto.secrets import Secrets


@dataclass(frozen=True)
class Workbench:
    home: Home
    recorder: Recorder
    progress: Progress
    quiet: Quiet
    secrets: Secrets

    def masked(self, error: FleetError) -> FleetError:
        mask = self.secrets.mask
        return FleetError(mask(error.message), mask(error.hint), map(mask, error.last_lines))
