"""Connects to a host's agent, and first installs the agent if the host lacks it."""

import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal, Protocol

from fleet_deploy.conda.packages import PythonCache
from fleet_deploy.installation import install
from fleet_deploy.installation.bundle import BundleCache, Platform, agent_version
from fleet_deploy.installation.survey import (
    Machine,
    System,
    agents_folder,
    check_folder,
    survey_machine,
    survey_python,
    survey_system,
)
from fleet_deploy.installation.uninstall import uninstall, uninstall_shared
from fleet_deploy.link import Link
from fleet_deploy.shell import Shell, ShellEnded, local_shell
from fleet_deploy.ssh.credentials import Ask, Credentials, ask_nobody
from fleet_proto import slurm_commands
from fleet_proto.errors import FleetError
from fleet_proto.machine_folder import SHARED_FOLDER
from fleet_proto.schema.records_pb2 import SavedHost

# The Python version that is shipped to a host with none. Cells default to this version too, so they can reuse it.
_AGENT_PYTHON = f"3.{sys.version_info.minor}"

# By default srun buffers small messages indefinitely. The login's variables may also make it label or redirect them.
_PLAIN_STDIO = "SLURM_UNBUFFEREDIO=1; export SLURM_UNBUFFEREDIO; unset SLURM_LABELIO SLURM_STDINMODE SLURM_STDOUTMODE"
# Each task of an allocation names its node, and lasts until fleet closes its stdin.
_NODE_MARK = "fleet-node"
_HOLD_NODE = f"echo {_NODE_MARK} $SLURM_NODEID $SLURM_JOB_ID $SLURMD_NODENAME; exec cat >/dev/null"


class ReportProgress(Protocol):
    def __call__(self, text: str, done: int = 0, total: int = 0, /) -> None: ...


# Called with the name of a step that has succeeded ("login", "platform" or "folder"), and with what the step found.
OnStepPassed = Callable[[str, str], None]

# What to do if the host lacks this version's agent. `fleet gc` can use any version, since the protocol only grows.
DeployPolicy = Literal["as needed", "never", "use any version"]


class NotDeployed(FleetError):
    pass


@dataclass
class LeftoverFolders:
    # Folders of other cluster nodes, which the node that was reached cannot see.
    unseen: list[str] = field(default_factory=list)
    # Folders that hold files which fleet did not make.
    left: list[str] = field(default_factory=list)


def is_local(host: SavedHost) -> bool:
    return not host.ssh and not host.via


async def _install_local(shell: Shell, folder: str, deploy: DeployPolicy) -> bool:
    """Installs the local agent. If that fails (as on a full disk) and an older agent is acceptable, returns False."""
    try:
        await install.install_local(shell, folder)
    except FleetError:
        if deploy != "use any version":
            raise
        return False
    return True


class Deployer:
    def __init__(
        self,
        local_folder: Path,
        cache: Path,
        ask: Ask = ask_nobody,
        heavy: Callable[[], AbstractAsyncContextManager[None]] = nullcontext,
    ) -> None:
        """`heavy` makes a context manager that wraps work which would disturb a measurement on this machine."""
        self.pythons = PythonCache(cache)
        self._local_folder = local_folder
        self._bundles = BundleCache(cache)
        self._credentials = Credentials(ask)
        self._heavy = heavy

    async def connect(
        self,
        host: SavedHost,
        report: ReportProgress,
        deploy: DeployPolicy = "as needed",
        passed: OnStepPassed = lambda *_: None,
    ) -> Link:
        async with self._open_shell(host, report) as shell:
            machine = await survey_machine(shell)
            passed("login", machine.name)
            root = self._root(host, machine)
            version = install.local_version() if is_local(host) else agent_version()
            folder = f"{root}/{machine.key}/agents/{version}"
            if await install.is_installed(shell, root, folder):
                passed("platform", "it has an agent")
                passed("folder", root)
            elif is_local(host) and await _install_local(shell, folder, deploy):
                passed("platform", "it runs fleet")
                passed("folder", root)
            elif deploy == "as needed":
                system = await survey_system(shell)
                passed("platform", f"{system.name} on {system.arch}")
                await check_folder(shell, host, root)
                passed("folder", root)
                await self._deploy(shell, system, f"{root}/{SHARED_FOLDER}", folder, report)
            elif deploy != "never" and (other := await install.any_installed(shell, root, f"{root}/{machine.key}")):
                folder = other
            else:
                raise NotDeployed("this version's agent is not deployed", f"run `fleet deploy {host.name}`")
            return await Link.open(shell, folder, attached=bool(host.via))

    async def undeploy(self, host: SavedHost, report: ReportProgress) -> LeftoverFolders:
        async with self._open_shell(host, report) as shell:
            machine, leftovers = await survey_machine(shell), LeftoverFolders()
            folders = dict.fromkeys([f"{self._root(host, machine)}/{machine.key}", *host.machine_folders])
            for folder in folders:
                here = folder.endswith(f"/{machine.key}")
                outcome = await uninstall(shell, folder, is_this_machine=here)
                if outcome == "left":
                    leftovers.left.append(folder)
                elif outcome == "absent" and not here:
                    leftovers.unseen.append(folder)
            for shared in dict.fromkeys(f"{folder.rpartition('/')[0]}/{SHARED_FOLDER}" for folder in folders):
                if await uninstall_shared(shell, shared) == "left":
                    leftovers.left.append(shared)
        await shell.close()
        return leftovers

    @asynccontextmanager
    async def allocate(
        self, host: SavedHost, nodes: Sequence[str], report: ReportProgress
    ) -> AsyncIterator[list[SavedHost]]:
        """Holds a Slurm job of several nodes, which are `nodes` if any are given. Yields a host for each node."""
        command = slurm_commands.on_all_nodes(host.via, list(nodes))
        async with self._open_shell(SavedHost(ssh=host.ssh), report) as shell:
            report("waiting for srun")
            shell.on_error_line = lambda line: report(f"queued: {line}" if "queued" in line else line)
            try:
                await shell.enter_nested_shell(f"{_PLAIN_STDIO}; {command} sh -c '{_HOLD_NODE}'")
                lines = [await shell.next_announcement(_NODE_MARK) for _ in range(slurm_commands.node_count(host.via))]
            except ShellEnded as error:
                raise FleetError(
                    f"the job was refused: `{command}` ended without giving its nodes",
                    f"check that `{command} hostname` works, and correct it with `fleet deploy --via`",
                    error.last_lines,
                ) from None
            shell.on_error_line = None
            yield [
                SavedHost(
                    name=node, ssh=host.ssh, folder=host.folder, via=slurm_commands.within_job(host.via, job, node)
                )
                for _, job, node in sorted(map(str.split, lines), key=lambda words: int(words[0]))
            ]
        await shell.close()

    def _root(self, host: SavedHost, machine: Machine) -> str:
        return str(self._local_folder) if is_local(host) else agents_folder(host, machine)

    @asynccontextmanager
    async def _open_shell(self, host: SavedHost, report: ReportProgress) -> AsyncIterator[Shell]:
        """Yields a shell on the host, and closes it only on an error, since a link goes on using it."""
        if host.ssh:
            # Imported late, so that a purely local run loads no SSH code.
            from fleet_deploy.ssh.login import ssh_shell

            shell = await ssh_shell(host.ssh, self._credentials, report)
        else:
            shell = await local_shell()
        try:
            if host.via:
                await enter_via(shell, slurm_commands.on_one_node(host.via), report)
            yield shell
        except BaseException:
            await shell.close()
            raise

    async def _deploy(self, shell: Shell, system: System, shared: str, folder: str, report: ReportProgress) -> None:
        found = await survey_python(shell)
        async with self._heavy():
            if found:
                version, python = found
            else:
                version = _AGENT_PYTHON
                report(f"getting Python {version} from conda-forge, since the host has none for the agent")
                packed = await self.pythons.packed(version, system.arch, system.libc)
                python = await install.install_python(shell, shared, folder, packed, partial(report, "shipping Python"))
            report(f"assembling the agent for {system.arch} and Python {version}")
            archive = await self._bundles.archive(Platform(system.arch, system.libc, version))
            await install.install(shell, folder, python, archive, partial(report, "deploying the agent"))


async def enter_via(shell: Shell, command: str, report: Callable[[str], None]) -> None:
    """Moves the shell to the machine that a `--via` command such as `srun` reaches, once its job has started."""
    name = command.split()[0]

    def report_stderr(line: str) -> None:
        report(f"queued: {line}" if "queued" in line else line)

    report(f"waiting for {name}")
    shell.on_error_line = report_stderr
    try:
        await shell.enter_nested_shell(f"{_PLAIN_STDIO}; {command} sh")
        await shell.handshake(None)
    except ShellEnded as error:
        raise FleetError(
            f"the job was refused: `{command}` ended without giving a shell",
            f"check that `echo hostname | {command} sh` works, and correct it with `fleet deploy --via`",
            error.last_lines,
        ) from None
    finally:
        shell.on_error_line = None
