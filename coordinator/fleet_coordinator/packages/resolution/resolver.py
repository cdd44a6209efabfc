"""Resolves a query, and decides when its last lock can be used again."""

import contextlib
import time
from dataclasses import asdict, replace
from pathlib import Path

from fleet_coordinator.logs import log
from fleet_coordinator.measurement_lock import MeasurementLock
from fleet_coordinator.packages.caches import DiskCache, SharedTasks, file_stamp
from fleet_coordinator.packages.resolution.failures import IndexUnreachable
from fleet_coordinator.packages.resolution.query import Pin, Query, project_of
from fleet_coordinator.packages.resolution.uv import resolve_with_uv
from fleet_proto.errors import FleetError
from fleet_proto.urls import local_path

# How long a query whose requirements are all pinned keeps the same versions of their dependencies.
_LOCK_LIFETIME_SECONDS = 24 * 3600
# With a last lock to fall back on, an index that is down should cost one second and not ten.
_FEW_RETRIES = {"UV_HTTP_RETRIES": "1"}


class Resolver:
    def __init__(self, cache: Path, shared_tasks: SharedTasks, measurement_lock: MeasurementLock) -> None:
        self._cache = cache
        self._locks = DiskCache(cache / "locks")
        self._shared_tasks = shared_tasks
        self._measurement_lock = measurement_lock

    async def resolve(self, query: Query) -> list[Pin]:
        """Asks the indexes in every run, since even a pinned version may have a new build."""
        if not query.requirements and not query.wheels:
            return []
        return await self._shared_tasks.run(("resolve", query.cache_key), lambda: self._resolve_or_recall(query))

    async def guess(self, query: Query) -> list[Pin] | None:
        """Resolves a pinned query before its preferred versions are known. Returns None if unpinned, or on failure.

        The guess usually agrees with those versions, which lets cells be resolved in parallel.
        """
        if query.is_pinned:
            with contextlib.suppress(FleetError):
                return await self.resolve(query)
        return None

    async def _resolve_or_recall(self, query: Query) -> list[Pin]:
        """A pinned query falls back on its last lock when the indexes cannot be reached."""
        (last, age), began = self._last_lock(query), time.monotonic()
        is_offline = query.indexes.general.is_offline
        try:
            async with self._measurement_lock.heavy_work():
                if last and 0 <= age < _LOCK_LIFETIME_SECONDS and await self._has_same_builds(query, last):
                    return _as_unchecked(last) if is_offline else last
                pins = await resolve_with_uv(query, self._cache, _FEW_RETRIES if last else {})
        except FleetError as error:
            if not last or not (isinstance(error, IndexUnreachable) or is_offline):
                raise
            log.warning("took the last lock", reason=error.message)
            return _as_unchecked(last)
        seconds = round(time.monotonic() - began, 2)
        log.info("locked", packages=len(pins), platform=query.target.uv_platform, seconds=seconds)
        if is_offline:
            return _as_unchecked(pins)
        if query.is_pinned:
            lock = {"time": time.time(), "pins": [asdict(pin) for pin in pins], "stamps": _local_stamps(query, pins)}
            self._locks.put(query.cache_key, lock)
        return pins

    async def _has_same_builds(self, query: Query, last: list[Pin]) -> bool:
        """Reads only the index pages. A full resolution may download whole wheels to learn their dependencies."""
        named = set(map(project_of, query.requirements))
        others = [f"{pin.name}=={pin.version.partition('+')[0]}" for pin in last if pin.name not in named]
        flat = replace(query, requirements=(*query.requirements, *others), with_dependencies=False)
        try:
            return all(pin.sha256 for pin in last) and await resolve_with_uv(flat, self._cache, _FEW_RETRIES) == last
        except IndexUnreachable:
            raise
        except FleetError:
            return False

    def _last_lock(self, query: Query) -> tuple[list[Pin], float]:
        """Returns the last lock and its age in seconds. A lock is void once a local file that it used has changed."""
        lock = self._locks.get(query.cache_key)
        pins = [Pin(**pin) for pin in lock["pins"]] if lock else []
        if not lock or lock["stamps"] != _local_stamps(query, pins):
            return [], 0
        return pins, time.time() - lock["time"]


def _as_unchecked(pins: list[Pin]) -> list[Pin]:
    return [replace(pin, unchecked=not local_path(pin.url)) for pin in pins]


def _local_stamps(query: Query, pins: list[Pin]) -> list[list[int]]:
    """Stamps the local wheels and find-links folders, which can change while their names stay the same."""
    urls = [*query.indexes.general.find_links, *(pin.url for pin in pins)]
    return [file_stamp(path) for path in map(local_path, urls) if path]
