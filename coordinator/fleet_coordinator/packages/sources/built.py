"""A wheel that the cell's host builds: from a folder, a commit or an sdist."""

import contextlib
import json
import zipfile
import zlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from packaging.requirements import Requirement
from packaging.version import InvalidVersion

from fleet_coordinator.packages.caches import DiskCache
from fleet_coordinator.packages.projects.build_system import BuildSystem, name_of, overridden, read_build_system
from fleet_coordinator.packages.projects.crates import crates_for
from fleet_coordinator.packages.resolution.query import Pin, Query
from fleet_coordinator.packages.sources import trees
from fleet_coordinator.packages.sources.source import BuildContext, Locked, Source, SourceContext
from fleet_coordinator.spec.settings.projects import Project
from fleet_coordinator.spec.settings.wheels import Wheel, read_metadata
from fleet_proto.errors import FleetError, HostError
from fleet_proto.schema.agent_pb2 import BuiltWheel, File, SourceTree, WheelBuild
from fleet_proto.schema.records_pb2 import Build, Package
from fleet_proto.trees.snapshots import Snapshot
from fleet_proto.values import to_table

# A back end may ask for more once it has what it first asked for.
_MOST_REQUESTS = 4
_DEFAULT_TIMEOUT_SECONDS = 6 * 3600


@dataclass(frozen=True)
class Buildable:
    project: Project
    # The part of `build` that applies, with placeholders for its secrets.
    settings: Mapping[str, Any]
    # The id of a working tree that an earlier run read, if that one is wanted.
    earlier_tree: str = ""


def settings_for(builds: BuildContext, is_project: bool) -> dict[str, Any]:
    """Beside a `project`, other packages get only the variables and the timeout. They never get its command."""
    for_all = ("env", "timeout") if builds.has_project else ("env", "timeout", "requires", "config_settings")
    return {key: value for key, value in builds.settings.items() if value and (is_project or key in for_all)}


def _title(project: Project, tree: SourceTree, name: str = "") -> str:
    name = name or trees.title_of(project)
    return name if trees.is_changeable(tree) else f"{name} at {tree.commit.hash[:7]}"


async def read_source(wanted: Buildable, context: SourceContext) -> tuple[Snapshot, BuildSystem]:
    project, earlier = wanted.project, wanted.earlier_tree
    snapshot = await (
        trees.read_earlier_tree(project, earlier, context) if earlier else trees.read_tree(project, context)
    )
    return snapshot, read_build_system(snapshot.tree, _title(project, snapshot.tree), "command" in wanted.settings)


class BuiltSource(Source[Buildable]):
    def __init__(
        self, wanted: Buildable, context: SourceContext, lock_pin: Callable[[Pin, SourceContext], Awaitable[Locked]]
    ) -> None:
        super().__init__(wanted, context)
        self._lock_pin = lock_pin

    async def lock(self) -> Locked:
        project, settings, context = self.wanted.project, self.wanted.settings, self.context
        snapshot, system = await read_source(self.wanted, context)
        tree, title = snapshot.tree, _title(project, snapshot.tree, system.name)
        if tree.id in context.builds.waiting:
            raise FleetError(f"the build of {title} requires {title} itself", "give a wheel of it in `find_links`")
        # A host's builds go in turn, so that the next knows what the back end asked for, and ships only other files.
        async with contextlib.nullcontext() if context.builds.waiting else context.shared_tasks.locks[context.host]:
            built, tools = await self._build(snapshot, system, title)
        try:
            wheel = Wheel.named(built.filename, "", built.sha256)
            read_metadata(context.files.path(built.sha256))
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError):
            hint = "a wheel is a zip archive with one METADATA file, named NAME-VERSION-PYTHON-ABI-PLATFORM.whl"
            raise FleetError(f"the build of {title} left {built.filename}, which is not a wheel", hint) from None
        if project.name not in ("", wheel.project):
            raise FleetError(f"{project.origin} builds {wheel.project}, and not {project.name}", "correct the name")
        if context.target.rank(wheel.tags) is None:
            raise FleetError(
                f"the build of {title} made {built.filename}, which does not fit this host", "check its tags"
            )
        build = Build(ref=project.ref, is_modified=tree.is_modified, tree=tree.id, tools=tools)
        build.MergeFrom(Build(commit=tree.commit if tree.HasField("commit") else None, settings=to_table(settings)))
        file = File(path=built.filename, sha256=built.sha256, size=built.size)
        package = Package(name=wheel.project, version=wheel.version, wheel=file, origin=project.origin, kept=True)
        package.build.CopyFrom(build)
        return Locked(package, file.sha256)

    async def _build(self, snapshot: Snapshot, system: BuildSystem, title: str) -> tuple[BuiltWheel, dict[str, str]]:
        """Returns the wheel, and the versions of the packages that built it."""
        context, request = self.context, await self._request(snapshot, system)
        # A back end names some requirements only on the host. They are remembered, for this tree and for the next.
        known = DiskCache(context.cache / "build-needs")
        alike = repr(
            (context.host, context.target, self.wanted.project.origin, system, "command" in self.wanted.settings)
        )
        same = repr((alike, snapshot.tree.id, self.wanted.settings))
        needs: list[str] = next((each for each in map(known.get, (same, alike)) if each is not None), [])
        for _ in range(_MOST_REQUESTS):
            requirements = overridden([*system.requires, *needs], self.wanted.settings.get("requires", ()))
            tools, inherited = await self._tools(requirements, snapshot.tree.id, title)
            request.met_needs[:] = needs
            built = await context.access.build(request, tools, snapshot.contents, title)
            if built.filename:
                known.put(same, needs)
                return built, inherited | {tool.name: tool.version for tool in tools}
            known.put(alike, needs := list(built.needs))
        raise FleetError(f"the build of {title} keeps asking for other requirements", "list them in `build.requires`")

    async def _request(self, snapshot: Snapshot, system: BuildSystem) -> WheelBuild:
        project, settings, context = self.wanted.project, self.wanted.settings, self.context
        request = WheelBuild(
            tree=snapshot.tree,
            store=trees.store_of(project),
            backend=system.backend,
            backend_path=system.backend_path,
            config_settings=json.dumps(settings.get("config_settings", {}), sort_keys=True),
            timeout_seconds=settings.get("timeout", _DEFAULT_TIMEOUT_SECONDS),
            stall_seconds=settings.get("timeout", 0),
        )
        request.recipe.env.update(settings.get("env", {}))
        request.recipe.program.line = settings.get("command", "")
        if not project.is_on_host or project.kind == "sdist":
            async with context.shared_tasks.locks["crates"], context.measurement_lock.heavy_work():
                request.beside.extend(await crates_for(snapshot, context.cache))
        return request

    async def _tools(self, requirements: Sequence[str], tree: str, title: str) -> tuple[list[Package], dict[str, str]]:
        """Locks the build's requirements. Returns them, and the versions of those that the interpreter has."""
        context, builds = self.context, self.context.builds
        inner = replace(context, builds=replace(builds, settings={}, waiting=(*builds.waiting, tree)))
        query = self._query(requirements)
        try:
            pins = await context.resolver.resolve(replace(query, preferred=await self._common_versions(query)))
            tools = [(await self._lock_pin(pin, inner)).package for pin in pins]
        except HostError:
            raise
        except FleetError as error:
            raise FleetError(
                f"the build of {title} lacks its requirements: {error.message}", error.hint, error.last_lines
            ) from None
        return tools, {name: query.inherited[name] for name in map(name_of, requirements) if name in query.inherited}

    def _query(self, requirements: Sequence[str]) -> Query:
        """An inherited package serves if it can, since an extension must be built against the torch that it gets."""
        kept = dict(self.context.builds.inherited)
        for text in requirements:
            with contextlib.suppress(InvalidVersion):
                if (name := name_of(text)) in kept and not Requirement(text).specifier.contains(kept[name], True):
                    del kept[name]
        wanted = tuple(text for text in requirements if name_of(text) not in kept)
        return Query(wanted, self.context.indexes, self.context.target, inherited=kept)

    async def _common_versions(self, own: Query) -> dict[str, str]:
        """Returns versions that suit every cell's build, so that the sides differ only where they must."""
        builds = self.context.builds
        if builds.held_tools:
            return dict(builds.held_tools)
        common = self._query(await builds.all_requirements())
        if not set(common.requirements) <= set(own.requirements):
            with contextlib.suppress(FleetError):
                return {pin.name: pin.version for pin in await self.context.resolver.resolve(common)}
        return {}
