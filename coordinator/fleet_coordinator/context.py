"""The services that all hosts of one run share."""

import asyncio
import traceback

from fleet_coordinator.logs import log
from fleet_coordinator.machine_turns import MachineTurns
from fleet_coordinator.measurement_lock import MeasurementLock
from fleet_coordinator.packages.caches import SharedTasks
from fleet_coordinator.packages.files import Files
from fleet_coordinator.privacy.agents import host_salt
from fleet_coordinator.progress import Progress
from fleet_coordinator.store.recorder import Recorder
from fleet_coordinator.store.sqlite.database import StoreError
from fleet_coordinator.store.store import Store
from fleet_deploy.deployer import Deployer
from fleet_proto.errors import FleetError, HostError
from fleet_proto.privacy.secrets import Secrets

_TRANSFERS_AT_ONCE = 12


class RunContext:
    def __init__(self, store: Store, recorder: Recorder, progress: Progress, secrets: Secrets) -> None:
        self.store = store
        self.home = home = store.home
        self.recorder = recorder
        self.progress = progress
        self.secrets = secrets
        self.host_salt = host_salt(home)
        self.measurement_lock = MeasurementLock()
        self.machine_turns = MachineTurns()
        self.shared_tasks = SharedTasks()
        self.files = Files(home, progress, self.measurement_lock, self.shared_tasks)
        self.deployer = Deployer(home.local_agent, home.cache, progress.ask, self.measurement_lock.heavy_work)
        self.transfers = asyncio.Semaphore(_TRANSFERS_AT_ONCE)

    def to_user_error(self, failure: Exception) -> FleetError:
        """Turns any exception into an error with its secrets masked, so that even a bug fails only one cell or host."""
        if isinstance(failure, OSError) and failure.strerror:
            where = failure.filename or self.home.folder
            failure = HostError(f"on the coordinator, {where}: {failure.strerror}", "check its space and permissions")
        if not isinstance(failure, FleetError):
            log.error("unexpected error", exception="".join(traceback.format_exception(failure)).rstrip())
            hint = f"this is a bug in fleet; `fleet logs {self.recorder.run}` has the details for a report"
            failure = FleetError(f"unexpected {type(failure).__name__}: {failure}", hint)
        return self.secrets.mask_error(failure)

    def to_cell_error(self, failure: Exception) -> FleetError:
        """Like `to_user_error`, but raises the failure again if it concerns the whole host or the store."""
        if isinstance(failure, HostError | StoreError):
            raise failure
        return self.to_user_error(failure)
