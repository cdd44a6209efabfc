"""Solves a conda environment with rattler. This runs only inside `worker.py`."""

import contextlib
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import rattler
from rattler.exceptions import InvalidMatchSpecError, SolverError

from fleet_deploy.conda.problems import Problem, Record, Solution, Wish
from fleet_proto.conda_names import build_pattern, dependency_name
from fleet_proto.privacy.secret_spans import in_urls

_Records = list[rattler.RepoDataRecord]
_PRIORITIES = {"strict": rattler.ChannelPriority.Strict, "disabled": rattler.ChannelPriority.Disabled}


class Unavailable(Exception):
    """A wish that no channel can meet, in words for the user."""


class Solver:
    def __init__(self, problem: Problem, cache: str) -> None:
        self._problem = problem
        self._index = Path(cache, "index")
        self._gateway = rattler.Gateway(cache_dir=self._index)
        self._channels = [rattler.Channel(url) for url in problem.channels]
        self._subdirs: Any = [problem.subdir, "noarch"]
        self._virtual = [
            rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString(tag))
            for name, (version, tag) in problem.virtual.items()
        ]
        self._notes: list[str] = []

    def forget_secrets(self) -> None:
        """rattler notes each index's URL in its cache, and hides a token there only if it follows the server's name."""
        secrets = [url[start:end].encode() for url in self._problem.channels for _, (start, end) in in_urls(url)]
        notes = (path for pattern in ("*.info.json", "*.shards-cache-*") for path in self._index.glob(pattern))
        for path in notes if secrets else ():
            with contextlib.suppress(FileNotFoundError):
                data = path.read_bytes()
                if any(secret in data for secret in secrets):
                    path.unlink()

    async def builds(self) -> dict[str, _Records]:
        """Returns, by name, all builds of the wished packages that this kind of system can have."""
        names = [wish.name for wish in self._problem.wishes]
        found = await self._gateway.query(self._channels, self._subdirs, names, recursive=False)
        by_name: dict[str, _Records] = {name: [] for name in names}
        foreign = {"__win", "__osx", "__linux"} - self._problem.virtual.keys()
        for record in (*map(_from_record, self._problem.kept), *(each for records in found for each in records)):
            if record.name.normalized in by_name and foreign.isdisjoint(map(dependency_name, record.depends)):
                by_name[record.name.normalized].append(record)
        return by_name

    async def solve(self) -> Solution:
        builds = await self.builds()
        wishes = self._available(builds)
        exact = [max(_matching(wish, builds), key=_is_compact) for wish in wishes if wish.version and wish.build]
        present = {wish.name for wish in wishes} | {"pip"}
        needed = {name for record in exact for name in map(dependency_name, record.depends) if name[:2] != "__"}
        # A whole list stays as it is, since the channel may have changed its packages' requirements by now.
        records = exact if len(exact) == len(wishes) and needed <= present else await self._solve_and_hold(wishes)
        return Solution([*map(to_record, records)], self._notes)

    def _available(self, builds: dict[str, _Records]) -> list[Wish]:
        """Returns the wishes as this platform can meet them. A list from another platform has other builds."""
        wishes = self._problem.wishes
        lacking = [wish for wish in wishes if not _matching(wish, builds)]
        with_builds = [wish for wish in wishes if wish.build and wish.where]
        is_foreign = self._problem.is_foreign or 3 * sum(wish in lacking for wish in with_builds) > len(with_builds)
        relaxed = (self._relaxed(wish, builds, is_foreign) if wish in lacking else wish for wish in wishes)
        return [wish for wish in relaxed if wish]

    def _relaxed(self, wish: Wish, builds: dict[str, _Records], is_foreign: bool) -> Wish | None:
        own, subdir = builds[wish.name], self._problem.subdir
        where = f"{wish.where}: " if wish.where else ""
        if wish.where and wish.build:
            for pattern in (build_pattern(wish.build), *(["*"] if is_foreign else [])):
                other = replace(wish, spec=f"{wish.name} =={wish.version} {pattern}", build="")
                if _matching(other, builds):
                    self._notes.append(f"{where}{wish.name} {wish.version} has another build than {wish.build}")
                    return other
        is_for_python = wish.name == "python" or any("python" in map(dependency_name, each.depends) for each in own)
        if wish.where and is_foreign and not is_for_python:
            self._notes.append(f"{where}{wish.name} {wish.version} is left out, since {subdir} has no such package")
            return None
        if not own:
            raise Unavailable(f"{where}the channels have no package `{wish.name}` for {subdir}")
        of_version = _matching(replace(wish, spec=f"{wish.name} {_spec(wish).version or '*'}"), builds)
        ordered = sorted(of_version or own, key=lambda each: (each.version, each.build_number), reverse=True)
        known = dict.fromkeys(str(each.build if of_version else each.version) for each in ordered)
        has = f"the newest {'builds' if of_version else 'versions'} are {', '.join(list(known)[:8])}"
        raise Unavailable(f"{where}the channels have no `{wish.spec}` for {subdir}; {has}")

    async def _solve_and_hold(self, wishes: Sequence[Wish]) -> _Records:
        """Gives each package its held version, unless that conflicts with the wishes or with the others so far."""
        specs, held = [*map(_spec, wishes)], dict(self._problem.held)
        records, pins = await self._solve(specs, []), list[str]()
        while moved := [
            r.name.normalized for r in records if held.get(r.name.normalized) not in (None, str(r.version))
        ]:
            new = [f"{name} =={held.pop(name)}" for name in sorted(moved, key=lambda name: name != "python")]
            attempts = [new]
            while attempts:
                attempt = attempts.pop()
                try:
                    records = await self._solve(specs, [*pins, *attempt])
                    pins += attempt
                except SolverError:
                    half = len(attempt) // 2
                    attempts += [attempt[half:], attempt[:half]] if half else []
        return records

    async def _solve(self, specs: Sequence[rattler.MatchSpec], pins: Sequence[str]) -> _Records:
        return await rattler.solve(
            self._channels,
            specs,
            gateway=self._gateway,
            platforms=self._subdirs,
            locked_packages=[*map(_from_record, self._problem.kept)],
            virtual_packages=self._virtual,
            channel_priority=_PRIORITIES.get(self._problem.priority, rattler.ChannelPriority.Flexible),
            constraints=[*map(rattler.MatchSpec, pins)],
        )


def _spec(wish: Wish) -> rattler.MatchSpec:
    try:
        return rattler.MatchSpec(f"{wish.channel}::{wish.spec}" if wish.channel else wish.spec)
    except InvalidMatchSpecError:
        raise Unavailable(f"{f'{wish.where}: ' if wish.where else ''}`{wish.spec}` is not a conda spec") from None


def _matching(wish: Wish, builds: dict[str, _Records]) -> _Records:
    spec = _spec(replace(wish, channel=""))
    of_channel = (each for each in builds[wish.name] if each.url.startswith(wish.channel))
    return [each for each in of_channel if spec.matches(each)]


def _is_compact(record: rattler.RepoDataRecord) -> bool:
    return record.file_name.endswith(".conda")


def to_record(record: rattler.RepoDataRecord) -> Record:
    fields = json.loads(record.to_json())
    return Record(**{name: fields[name] for name in Record.__struct_fields__ if fields.get(name) is not None})


def _from_record(record: Record) -> rattler.RepoDataRecord:
    fields = record.name, record.version, rattler.BuildString(record.build), record.build_number, record.subdir
    package = rattler.PackageRecord(*fields, depends=record.depends, constrains=record.constrains)
    channel, _, filename = record.url.rpartition("/")
    return rattler.RepoDataRecord(package, filename, record.url, re.sub(r"[^/]+$", "", channel))
