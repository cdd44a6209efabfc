"""Finds a project's repository, and reads its tree once in a run, so that all cells and hosts build the same."""

import asyncio
import base64
import hashlib
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote, urlsplit

from fleet_coordinator.packages.caches import DiskCache
from fleet_coordinator.packages.files import check_hash
from fleet_coordinator.packages.projects.mirrors import Mirror, clone_submodule, without_login
from fleet_coordinator.packages.projects.sdists import read_sdist
from fleet_coordinator.packages.sources.source import SourceContext
from fleet_coordinator.progress import Step, Working
from fleet_coordinator.spec.settings.projects import Project
from fleet_proto.errors import FleetError
from fleet_proto.schema.agent_pb2 import GitAnswer, SourceTree
from fleet_proto.trees.contents import Contents
from fleet_proto.trees.git import Git, LocalGit
from fleet_proto.trees.snapshots import Snapshot, check_repository, read_snapshot
from fleet_proto.urls import as_url

T = TypeVar("T")
# How long a thread waits for a host's git. Without a limit, it would outlive an interrupted run.
_HOST_GIT_SECONDS = 300
# Where fleet's output is redirected to. In the project's folder, such a file would make every run's tree a new one.
_OWN_OUTPUT = Path("/dev/stdout"), Path("/dev/stderr")


def store_of(project: Project) -> str:
    """Names the blob store in which hosts keep the project's files."""
    return hashlib.sha256(os.fsencode(without_login(project.location))).hexdigest()[:16]


def title_of(project: Project) -> str:
    """Names a project whose own name is not known yet."""
    last = unquote(urlsplit(project.location).path if "://" in project.location else project.location).rstrip("/")
    return project.name or last.rpartition("/")[2].removesuffix(".git") or project.location


async def in_thread(context: SourceContext, work: Callable[[], T]) -> T:
    async with context.measurement_lock.heavy_work():
        return await asyncio.to_thread(work)


async def _local_repository(project: Project, context: SourceContext, refs: Sequence[str]) -> LocalGit:
    if project.kind == "folder":
        return LocalGit(Path(project.location), os.environ)
    context.progress.report(Working(context.host, Step.CLONING, without_login(project.location)))
    return await in_thread(context, partial(Mirror(project.location, context.cache).update, *refs))


async def open_repository(project: Project, context: SourceContext, refs: Sequence[str]) -> Git:
    """Returns git for a project, for use in a thread. A URL's clone is brought up to date, and gets the refs."""
    if not project.is_on_host:
        repository = await _local_repository(project, context, refs)
        await in_thread(context, partial(check_repository, repository))
        return repository.git
    loop, folder = asyncio.get_running_loop(), project.location.removeprefix("host:")

    def ask(arguments: Sequence[str], stdin: bytes) -> GitAnswer:
        return asyncio.run_coroutine_threadsafe(context.access.ask_git(folder, arguments, stdin), loop).result(
            _HOST_GIT_SECONDS
        )

    return Git(ask, project.location)


async def read_tree(project: Project, context: SourceContext) -> Snapshot:
    where = context.host if project.is_on_host else ""
    key = where, project.origin, project.ref, context.builds.left_out if not project.ref else ()
    return await context.shared_tasks.run_as_own(("tree", key), lambda: _read(project, context))


async def _read(project: Project, context: SourceContext) -> Snapshot:
    if project.kind == "sdist":
        return await _read_sdist(project, context)
    if project.is_on_host:
        folder = os.path.join(project.location.removeprefix("host:"), project.subdirectory)
        snapshot = Snapshot(await context.access.read_tree(folder, project.ref, store_of(project)), Contents())
    else:
        repository = await _local_repository(project, context, [project.ref] if project.ref else [])
        clone, left_out = (
            partial(clone_submodule, context.cache),
            (context.home, *_OWN_OUTPUT, *context.builds.left_out),
        )
        read = partial(read_snapshot, repository, project.ref, project.subdirectory, clone, left_out)
        snapshot = await in_thread(context, read)
    if is_changeable(snapshot.tree):
        DiskCache(context.cache / "trees").put(
            snapshot.tree.id, base64.b64encode(snapshot.tree.SerializeToString()).decode()
        )
    return snapshot


async def _read_sdist(project: Project, context: SourceContext) -> Snapshot:
    name = title_of(Project("sdist", project.location))
    if project.is_on_host:
        file = await context.access.copy(project.location.removeprefix("host:"))
        check_hash(project.location, file.sha256, project.sha256)
    else:
        url = as_url(project.location, Path("/"))
        file = await context.files.fetch(url, name, project.sha256, context.indexes.urls)
    return await in_thread(context, partial(read_sdist, context.files.path(file.sha256), name, project.subdirectory))


def is_changeable(tree: SourceTree) -> bool:
    return tree.is_modified or not tree.HasField("commit")


async def read_earlier_tree(project: Project, tree_id: str, context: SourceContext) -> Snapshot:
    """Returns a working tree as an earlier run listed it. Only the host may still have the files that have changed."""
    now = await read_tree(project, context)
    if now.tree.id == tree_id:
        return now
    if saved := DiskCache(context.cache / "trees").get(tree_id):
        return Snapshot(SourceTree.FromString(base64.b64decode(saved)), now.contents)
    raise FleetError(f"{project.origin} has changed since the run built it", "start a new run")
