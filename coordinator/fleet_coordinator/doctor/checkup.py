"""Runs a small real workload on each host, and keeps the results only in an in-memory store."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from fleet_coordinator.analysis.result import conclude
from fleet_coordinator.doctor.checks import Checkup, checkup_of
from fleet_coordinator.hosts.agent import Agent
from fleet_coordinator.progress import Progress
from fleet_coordinator.runs.runner import prepare_run
from fleet_coordinator.spec.load import load_spec
from fleet_coordinator.store.store import Store
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.records_pb2 import SavedHost


async def check_hosts(store: Store, names: Sequence[str], progress: Progress) -> list[Checkup]:
    """Checks the named hosts. The default is this machine and every saved host that is not behind `--via`."""
    saved = store.saved_hosts()
    names = names or ["local", *(name for name, host in saved.items() if not host.via)]
    secrets = Secrets(store.salt)
    spec = load_spec(Path(__file__).with_name("spec.toml"), secrets, hosts=names, saved=saved)
    passed: dict[str, dict[str, str]] = {name: {} for name in spec.hosts}

    with contextlib.closing(Store(store.home, in_memory=True)) as scratch:
        runner = prepare_run(spec, secrets).start(scratch, progress)

        async def connect(host: SavedHost) -> Agent:
            return await Agent.connect(host, runner.context.deployer, progress, passed=passed[host.name].__setitem__)

        runner.connect = connect
        try:
            result = conclude(await runner.run(saved))
        finally:
            for host in scratch.saved_hosts().values():
                store.save_host(host)
    cells = {cell.cell.host: cell for cell in result.cells}
    return [checkup_of(host, cells.get(name), passed[name]) for name, host in result.evidence.hosts.items()]
