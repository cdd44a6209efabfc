"""Fills in the records of a bisection's legs among commits."""

import contextlib
import zipfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TypeVar

from fleet_coordinator.analysis.experiments.bisection import Bisection, subject_name
from fleet_coordinator.analysis.experiments.descents import Culprit, Narrowing, newer_of
from fleet_coordinator.context import RunContext
from fleet_coordinator.hosts.shipping import wheel_of
from fleet_coordinator.packages.projects import releases
from fleet_coordinator.packages.sources import trees
from fleet_coordinator.packages.sources.source import SourceContext
from fleet_coordinator.privacy.files import masked_file
from fleet_coordinator.progress import Step, Working
from fleet_coordinator.runs.bisect import commits
from fleet_coordinator.spec.settings.projects import WORKING_TREE, Project
from fleet_proto.errors import FleetError
from fleet_proto.schema import records_pb2
from fleet_proto.schema.records_pb2 import Cell
from fleet_proto.trees.git import Git
from fleet_proto.values import from_table

T = TypeVar("T")
# An end that starts with this is a release.
RELEASE_MARK = "=="


def later_leg(narrows: Narrowing, parent: records_pb2.Bisection) -> records_pb2.Bisection:
    """Returns a new leg's record. A part of its parent's commits is known at once, and any others need git."""
    leg = records_pb2.Bisection(package=parent.package, extras=parent.extras, narrows=narrows)
    leg.project, leg.good, leg.bad = parent.project or parent.repo, narrows.before, narrows.after
    if narrows.reason == Narrowing.REASON_RELEASE:
        leg.good, leg.bad = RELEASE_MARK + narrows.before, RELEASE_MARK + narrows.after
    elif narrows.reason != Narrowing.REASON_MERGE:
        commits.copy_range(leg, parent, narrows.before, narrows.after, narrows.reason == Narrowing.REASON_STEP)
    return leg


class CommitLegs:
    def __init__(self, context: RunContext, sources: SourceContext, released: Mapping[str, Cell]) -> None:
        """`released` has, by version, the cells whose wheels may tell a release's commit."""
        self._context, self._sources, self._released = context, sources, released

    async def _ask(self, location: str, refs: list[str], work: Callable[[Git], T]) -> T:
        project = Project.parse(self._context.secrets.reveal(location))
        git = await trees.open_repository(project, self._sources, refs)
        return await trees.in_thread(self._sources, partial(work, git))

    async def check(self, location: str) -> None:
        await self._ask(location, [], lambda git: git.resolve("HEAD"))

    async def _wheel(self, cell: Cell | None, name: str) -> Path | None:
        package = cell and next((each for each in cell.lock.packages if each.name == name), None)
        if cell and package:
            with contextlib.suppress(FleetError):
                return await wheel_of(self._context, package, cell)
        return None

    async def list_commits(self, record: records_pb2.Bisection, parent: Bisection | None) -> None:
        name = subject_name(record)
        self._context.progress.report(Working(self._sources.host, Step.LISTING_COMMITS, name))
        if parent and record.narrows.reason == Narrowing.REASON_MERGE:
            await self._ask(record.project, [record.narrows.parent], partial(_list_branch, record, parent))
            return
        versions = {
            end: end.removeprefix(RELEASE_MARK) for end in (record.good, record.bad) if end.startswith(RELEASE_MARK)
        }
        wheels = {end: await self._wheel(self._released.get(version), name) for end, version in versions.items()}
        if not record.project:
            record.project = next(filter(None, (releases.repository_of(each) for each in wheels.values() if each)), "")
        if not record.project:
            raise FleetError(f"the wheels of {name} name no repository", f"give it as --repo {name}=URL")
        hashes = {end: releases.recorded_hashes(wheels[end], version) for end, version in versions.items()}

        def find(git: Git, end: str) -> str:
            if end in versions:
                return releases.commit_of(git, name, versions[end], hashes[end])
            return end if end == WORKING_TREE else git.resolve(end)

        def fill(git: Git) -> None:
            good, bad = find(git, record.good), find(git, record.bad)
            if versions and good == bad:
                # That is an answer: two wheels of one commit can differ only by their builds.
                record.base = good[:7]
            else:
                commits.fill_path(record, git, good, bad)

        named = [end for end in (record.good, record.bad) if end not in versions and end != WORKING_TREE]
        recorded = [each for own in hashes.values() for each in own]
        await self._ask(record.project, [*named, *recorded, *(["HEAD"] if versions else [])], fill)
        for commit in record.commits.values():
            commit.subject = self._context.secrets.mask(commit.subject)

    async def sift(self, record: records_pb2.Bisection, ends: list[Cell]) -> None:
        """The ends have been built by now, so their wheels tell the package's name, and what it installs."""
        built = [package for cell in ends for package in cell.lock.packages if package.origin == record.project]
        record.package = record.package or next((package.name for package in built), "")
        installed: set[str] = set()
        for wheel in filter(None, [await self._wheel(cell, record.package) for cell in ends]):
            with zipfile.ZipFile(wheel) as archive:
                installed.update(archive.namelist())

        def work(git: Git) -> None:
            prefix = git.line_if_any("rev-parse", "--show-prefix") + Project.parse(record.project).subdirectory
            settings = " ".join(str(from_table(package.build.settings)) for package in built)
            commits.sift(record, git, prefix.strip("/"), installed, settings.replace("\\n", " "))

        await self._ask(record.project, commits.end_hashes(record), work)

    async def read_diff(self, record: records_pb2.Bisection, culprit: Culprit) -> None:
        newer = newer_of(culprit.leg)
        parent, commit = (record.commits[name].hash for name in sorted(culprit.neighbours, key=newer.__eq__))
        refs = commits.end_hashes(record)
        diff = await self._ask(record.project, refs, lambda git: commits.diff_of(git, parent, commit))
        record.diff = masked_file("commit.diff", diff, self._context.secrets)


def _list_branch(record: records_pb2.Bisection, parent: Bisection, git: Git) -> None:
    """Lists what a merge brought in. The leg gets no versions if that is one commit, with the merge's files."""
    bad = parent.neighbours[1]
    merge, tip = parent.record.commits[newer_of(parent)], record.narrows.parent
    on_path = {commit.hash for commit in parent.record.commits.values()}
    own = next(each for each in merge.parents if each in on_path)
    base = commits.common_ancestor(git, own, tip, f"the parents of {merge.hash[:7]}")
    record.good, record.bad = (base, tip) if newer_of(parent) == bad else (tip, base)
    commits.fill_path(record, git, record.good, record.bad)
    trees_of = git.lines("rev-parse", f"{merge.hash}^{{tree}}", f"{tip}^{{tree}}")
    if base == own and len(git.commits(tip, f"^{own}")) == 1 and trees_of[0] == trees_of[1]:
        del record.versions[:]
        record.obstacle = "the merge adds nothing to its one commit"
