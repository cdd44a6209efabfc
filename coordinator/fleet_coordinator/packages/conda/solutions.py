"""Has a conda environment solved, and decides when its last solution can be used again."""

import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from fleet_coordinator.logs import log
from fleet_coordinator.measurement_lock import MeasurementLock
from fleet_coordinator.packages.caches import DiskCache, SharedTasks, file_stamp
from fleet_coordinator.wording.names import listed
from fleet_deploy.conda import packages
from fleet_deploy.conda.channels import configured_channels
from fleet_deploy.conda.packages import ChannelFailed, Unsolvable
from fleet_deploy.conda.problems import Problem, Record, Solution
from fleet_proto.conda_names import bare_channel
from fleet_proto.errors import last_lines
from fleet_proto.urls import local_path

# The public channels change every few minutes and take seconds to read, but never replace a build.
_LIFETIME_SECONDS = 24 * 3600
_CONFLICT_LINES = 40


class Solved(NamedTuple):
    solution: Solution
    # The channels could not be reached, so this is the last known solution.
    is_unchecked: bool = False


class Solutions:
    def __init__(self, cache: Path, shared_tasks: SharedTasks, measurement_lock: MeasurementLock) -> None:
        self._cache = cache
        self._known = DiskCache(cache / "locks")
        self._shared_tasks = shared_tasks
        self._measurement_lock = measurement_lock

    async def solve(self, problem: Problem) -> Solved:
        key = msgspec.json.encode(problem).decode()
        return await self._shared_tasks.run(("conda environment", key), lambda: self._recall_or_solve(problem, key))

    async def builds(self, problem: Problem) -> list[Record]:
        """Returns all builds of the problem's one package, the oldest first."""
        return (await self._ask("list_records", problem)).records

    async def _recall_or_solve(self, problem: Problem, key: str) -> Solved:
        """A channel of the user's own is asked in every run, since it may have a new build."""
        last, stamps = self._known.get(key), _local_stamps(problem)
        known = _with_logins(last["solution"], problem.channels) if last and last["stamps"] == stamps else None
        are_steady = all(local_path(url) or configured_channels().is_public(url) for url in problem.channels)
        if known and are_steady and 0 <= time.time() - last["time"] < _LIFETIME_SECONDS:
            return Solved(known)
        try:
            solution = await self._ask("solve_environment", problem)
        except ChannelFailed:
            if known is None:
                raise
            return Solved(known, is_unchecked=True)
        text = _without_logins(solution, problem.channels)
        self._known.put(key, {"time": time.time(), "stamps": stamps, "solution": text})
        return Solved(_with_logins(text, problem.channels))

    async def _ask(self, function: str, problem: Problem) -> Solution:
        began = time.monotonic()
        async with self._measurement_lock.heavy_work():
            done = await packages.call_worker([function], self._cache, msgspec.json.encode(problem).decode())
        channels = listed([bare_channel(url) for url in problem.channels], 4)
        errors = done.stderr.strip()
        for url in problem.channels:
            errors = errors.replace(url, bare_channel(url))
        if done.returncode == packages.UNAVAILABLE:
            raise Unsolvable(errors.rpartition("\n")[2], f"correct it, or add to `channels`, which are {channels}")
        if done.returncode == packages.UNSOLVABLE:
            message = f"the conda environment cannot be solved for {problem.subdir}"
            lines = [*errors.splitlines()[:_CONFLICT_LINES], *_other_sides(errors, problem)]
            raise Unsolvable(message, "loosen one of the specs in this conflict", lines)
        if done.returncode:
            hint = "check their addresses and tokens. To use others, set `channels`"
            raise ChannelFailed(f"cannot read the conda channels {channels}", hint, last_lines(errors, 4))
        log.info("asked conda's channels", subdir=problem.subdir, seconds=round(time.monotonic() - began, 2))
        return msgspec.json.decode(done.stdout, type=Solution)


def _other_sides(conflict: str, problem: Problem) -> list[str]:
    """The solver says that a dependency has no candidates even if it has some, which another wish excludes."""
    lacking = re.findall(r"─ (\S+) .*no candidates", conflict)
    return [f"{wish.name} is asked for as `{wish.spec}`" for wish in problem.wishes if wish.name in lacking]


def _local_stamps(problem: Problem) -> list[list[int]]:
    folders = filter(None, map(local_path, problem.channels))
    return [file_stamp(each / subdir / "repodata.json") for each in folders for subdir in (problem.subdir, "noarch")]


def _without_logins(solution: Solution, channels: Sequence[str]) -> str:
    text = msgspec.json.encode(solution).decode()
    for url in channels:
        text = text.replace(f'"{url}/', f'"{bare_channel(url)}/')
    return text


def _with_logins(text: str, channels: Sequence[str]) -> Solution:
    for url in channels:
        text = text.replace(f'"{bare_channel(url)}/', f'"{url}/')
    return msgspec.json.decode(text, type=Solution)
