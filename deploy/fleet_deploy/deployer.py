"""From a host's address to a link with its agent, deploying the agent where it is absent."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import Path
from typing import Protocol

from fleet_deploy import install
from fleet_deploy.bundle import Bundles, agent_version
from fleet_deploy.link import Link
from fleet_deploy.shell import Shell, local_shell
from fleet_deploy.survey import Machine, survey_machine, survey_python
from fleet_proto.errors import FleetError
from fleet_proto.records_pb2 import SavedHost

FOLDER_IN_HOME = ".fleet-agent"


class Report(Protocol):
    def __call__(self, text: str, done: int = 0, total: int = 0, /) -> None: ...


class NotDeployed(FleetError):
    pass


def is_local(host: SavedHost) -> bool:
    return not host.ssh


class Deployer:
    def __init__(
        self, local_folder: Path, cache: Path, heavy: Callable[[], AbstractAsyncContextManager[None]] = nullcontext
    ) -> None:
        """`heavy` is entered around work that would disturb a measurement on this machine."""
        self._local_folder = local_folder
        self._bundles = Bundles(cache)
        self._heavy = heavy

    async def connect(self, host: SavedHost, report: Report, deploy: bool = True) -> Link:
        shell = await _open_shell(host)
        try:
            machine = await survey_machine(shell)
            version = install.local_version() if is_local(host) else agent_version()
            folder = f"{self._machine_folder(host, machine)}/agents/{version}"
            if not await install.is_installed(shell, folder):
                if is_local(host):
                    await install.install_local(shell, folder)
                elif deploy:
                    await self._deploy(shell, machine, folder, report)
                else:
                    raise NotDeployed("this version's agent is not deployed", f"run `fleet deploy {host.name}`")
            return await Link.open(shell, folder)
        except BaseException:
            await shell.close()
            raise

    async def undeploy(self, host: SavedHost) -> None:
        shell = await _open_shell(host)
        try:
            await install.uninstall(shell, self._machine_folder(host, await survey_machine(shell)))
        finally:
            await shell.close()

    def _machine_folder(self, host: SavedHost, machine: Machine) -> str:
        return f"{self._local_folder if is_local(host) else f'{machine.home}/{FOLDER_IN_HOME}'}/{machine.key}"

    async def _deploy(self, shell: Shell, machine: Machine, folder: str, report: Report) -> None:
        python, platform = await survey_python(shell, machine)
        async with self._heavy():
            report(f"assembling the agent for {platform.arch} and Python {platform.python}")
            archive = await self._bundles.archive(platform)
            size = archive.stat().st_size
            await install.install(
                shell, folder, python, archive, lambda sent: report("deploying the agent", sent, size)
            )


async def _open_shell(host: SavedHost) -> Shell:
    if is_local(host):
        return await local_shell()
    from fleet_deploy.ssh import ssh_shell  # A run on this machine alone never pays for importing asyncssh.

    return await ssh_shell(host.ssh)
