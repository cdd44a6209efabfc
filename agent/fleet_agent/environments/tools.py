"""Runs the programs that build an environment, each under a warden."""

from __future__ import annotations

import os
import shutil
import signal
from dataclasses import dataclass
from typing import Mapping

from fleet_agent.bridge import TO_START_PROGRAMS
from fleet_agent.failures import no_space
from fleet_agent.host.folders import Folders
from fleet_agent.host.leases import Lease
from fleet_agent.host.logins import Login
from fleet_agent.processes.trees import Command, run_to_end
from fleet_proto.errors import FleetError, last_lines
from fleet_proto.flocks import launcher_for

_MAX_WORKERS = 16


class BuildInterrupted(Exception):
    """The build was killed or suspended from outside. The environment is not to blame, so it can be tried again."""


@dataclass(frozen=True)
class BuildTools:
    folders: Folders
    login: Login
    # The descriptor of the machine's lock, and the lease that admits this build.
    lock: int
    lease: Lease

    @property
    def workers(self) -> int:
        return min(len(self.login.cpus) or os.cpu_count() or 1, _MAX_WORKERS)

    @property
    def variables(self) -> dict[str, str]:
        return {name: value for name, value in self.login.variables.items() if name in TO_START_PROGRAMS}

    async def run(self, *arguments: str, variables: Mapping[str, str] | None = None) -> tuple[int, str]:
        command = Command(list(arguments), dict(variables or self.variables), str(self.folders.machine))
        status, output = await run_to_end(command, self.lock)
        reports_full_disk = "No space left" in output or "quota exceeded" in output
        if status and (reports_full_disk or shutil.disk_usage(self.folders.shared).free < 1e6):
            raise no_space(self.folders)
        if status == -signal.SIGKILL or self.lease.is_lost:
            raise BuildInterrupted
        return status, output

    async def uv(self, *arguments: str) -> None:
        cache = self.folders.uv_cache
        options = ["--quiet", "--no-config", "--offline", "--color=never", f"--cache-dir={cache}"]
        status, output = await self.run(*launcher_for(cache), str(self.folders.uv), *options, *arguments)
        if status:
            raise FleetError(
                "uv could not build the environment",
                "check any wheel that it names; `fleet doctor` tries an empty environment",
                last_lines(output),
            )
