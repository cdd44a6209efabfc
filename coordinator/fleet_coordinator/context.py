"""What all of a run's hosts share."""

import asyncio

from fleet_coordinator.home import Home
from fleet_coordinator.logs import log
from fleet_coordinator.measurement_lock import MeasurementLock
from fleet_coordinator.packages.caches import SharedTasks
from fleet_coordinator.packages.files import Files
from fleet_coordinator.privacy.agents import host_salt
from fleet_coordinator.progress import Progress
from fleet_coordinator.store.recorder import Recorder
from fleet_deploy.deployer import Deployer
from fleet_proto.errors import FleetError, HostError
from fleet_proto.privacy.secrets import Secrets

_TRANSFERS_AT_ONCE = 12


class RunContext:
    def __init__(self, home: Home, recorder: Recorder, progress: Progress, secrets: Secrets) -> None:
        self.home = home
        self.recorder = recorder
        self.progress = progress
        self.secrets = secrets
        self.host_salt = host_salt(home)
        self.measurement_lock = MeasurementLock()
        self.shared_tasks = SharedTasks()
        self.files = Files(home, progress, self.measurement_lock)
        self.deployer = Deployer(home.local_agent, home.cache, progress.ask, self.measurement_lock.heavy_work)
        self.transfers = asyncio.Semaphore(_TRANSFERS_AT_ONCE)

    def to_user_error(self, failure: Exception) -> FleetError:
        """Free of secrets. Even a bug of fleet's own should cost only the cell or host that met it."""
        if isinstance(failure, OSError) and failure.strerror:
            where = failure.filename or self.home.folder
            failure = HostError(f"on the coordinator, {where}: {failure.strerror}", "check its space and permissions")
        if not isinstance(failure, FleetError):
            log.error("unexpected error", exc_info=failure)
            hint = f"this is a bug in fleet; `fleet logs {self.recorder.run}` has the details for a report"
            failure = FleetError(f"unexpected {type(failure).__name__}: {failure}", hint)
        return self.secrets.mask_error(failure)
