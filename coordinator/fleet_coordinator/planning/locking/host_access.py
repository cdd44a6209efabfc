"""What locking needs from a host's agent: an interpreter, and the context in which to find packages for it."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fleet_coordinator.analysis.facts.conda import is_conda, provided
from fleet_coordinator.context import RunContext
from fleet_coordinator.hosts.agent import Agent
from fleet_coordinator.hosts.builds import HostBuild
from fleet_coordinator.hosts.shipping import fetch
from fleet_coordinator.packages.conda.environments import CondaEnvironments, own_interpreter
from fleet_coordinator.packages.conda.solutions import Solutions
from fleet_coordinator.packages.indexes import CellIndexes
from fleet_coordinator.packages.resolution.resolver import Resolver
from fleet_coordinator.packages.sources.source import BuildContext, SourceContext
from fleet_coordinator.packages.targets import Target
from fleet_coordinator.planning.recipes import make_environment
from fleet_coordinator.progress import Step, Working
from fleet_coordinator.spec.load import DEFAULT_TIMEOUT_SECONDS
from fleet_coordinator.spec.settings.keys import is_version
from fleet_deploy.link import Link
from fleet_proto.errors import FleetError
from fleet_proto.schema.agent_pb2 import (
    BuiltWheel,
    Environment,
    File,
    FoundPython,
    GitAnswer,
    GitQuestion,
    HostFile,
    Needs,
    PythonQuery,
    Setup,
    SourceTree,
    TreeQuery,
    WheelBuild,
)
from fleet_proto.schema.evidence_pb2 import InheritedPackage
from fleet_proto.schema.records_pb2 import Lock, Package
from fleet_proto.trees.contents import Contents
from fleet_proto.values import map_texts


@dataclass(frozen=True)
class HostPython:
    # Has the interpreter, its archive if fleet ships it, and the setup lines, but no wheels or swaps yet.
    environment: Environment
    # The packages that come with the interpreter: those that the cell inherits, and conda's.
    packages: list[Package]


async def find_python(
    context: RunContext, agent: Agent, wanted: str, inherit: bool, setup: Setup, is_prefix: bool = False
) -> HostPython:
    """`wanted` is a version, a path, a name on PATH, or with `is_prefix` the folder of an environment.

    A version that the host lacks comes from conda-forge.
    """
    key = "python", (agent.name, wanted, inherit, setup.key, is_prefix)
    return await context.shared_tasks.run(key, lambda: _find(context, agent, wanted, inherit, setup, is_prefix))


def with_packages(python: Environment, packages: Sequence[Package]) -> HostPython:
    """Returns an environment of fleet's own with these packages, in which any inherited ones are copies.

    Conda's Python among the packages takes the place of the interpreter.
    """
    environment = copy.deepcopy(python)
    environment.activates |= bool(python.python.prefix) or any(is_conda(p) and not p.inherited for p in packages)
    for name in ("package_folders", "packages_identity", "prefix"):
        environment.python.ClearField(name)
    if own := own_interpreter(packages):
        environment.python.CopyFrom(own)
        environment.ClearField("python_archive")
    return HostPython(environment, list(packages))


def _inherited(found: InheritedPackage) -> Package:
    conda = found.conda if found.HasField("conda") else None
    package = Package(name=found.name, version=found.version, origin=found.folder, inherited=True, conda=conda)
    package.installation.CopyFrom(found.installation)
    return package


async def _find(
    context: RunContext, agent: Agent, wanted: str, inherit: bool, setup: Setup, is_prefix: bool
) -> HostPython:
    query = PythonQuery(inherit=inherit, setup=setup, run=agent.run, salt=context.host_salt)
    query.setup.lines[:] = map(context.secrets.reveal, setup.lines)
    setattr(query, "prefix" if is_prefix else "version" if is_version(wanted) else "path", wanted)

    async def ask(link: Link) -> FoundPython:
        query.login = link.login
        return await link.stub.FindPython(query)

    if setup.lines:
        context.progress.report(Working(agent.name, Step.RUNNING_SETUP))
    found = await (agent.call_queued(ask) if setup.lines else agent.call(ask))
    if found.HasField("python"):
        return HostPython(Environment(python=found.python, setup=setup), [*map(_inherited, found.packages)])
    missing = f"this host has no Python {wanted} (it has {', '.join(found.present)})"
    if inherit:
        raise FleetError(f"{missing}, so there is none to inherit from", "give the interpreter's path as `python`")
    facts = agent.welcome.facts
    context.progress.report(Working(agent.name, Step.GETTING_PYTHON, wanted))
    try:
        async with context.measurement_lock.heavy_work():
            packed = await context.deployer.pythons.packed(wanted, facts.arch, facts.libc, facts.libc_version)
    except FleetError as error:
        raise FleetError(f"{missing}, and {error.message}", error.hint, error.last_lines) from None
    archive = await context.files.fetch(packed.archive.as_uri(), f"python-{packed.version}.tar.gz", packed.sha256)
    return HostPython(Environment(python=packed.interpreter, python_archive=archive, setup=setup), [])


@dataclass(frozen=True)
class _Access:
    """The `HostAccess` of one cell."""

    context: RunContext
    agent: Agent
    python: HostPython
    pass_env: Sequence[str]
    variant: str
    stall_seconds: float

    async def copy(self, path: str) -> File:
        async def take() -> File:
            file = await self.agent.call_queued(
                lambda link: link.stub.TakeFile(HostFile(login=link.login, run=self.agent.run, path=path))
            )
            await fetch(self.context, self.agent, file)
            return file

        return await self.context.shared_tasks.run(("host file", (self.agent.name, path)), take)

    async def ask_git(self, folder: str, arguments: Sequence[str], stdin: bytes) -> GitAnswer:
        return await self.agent.call(
            lambda link: link.stub.AskGit(
                GitQuestion(login=link.login, folder=folder, arguments=arguments, input=stdin)
            )
        )

    async def read_tree(self, folder: str, ref: str, store: str) -> SourceTree:
        agent = self.agent
        await agent.call(lambda link: link.stub.Reserve(Needs(run=agent.run, environments=[store])))
        return await agent.call_queued(
            lambda link: link.stub.ReadTree(TreeQuery(login=link.login, folder=folder, ref=ref, store=store))
        )

    async def build(self, request: WheelBuild, tools: Sequence[Package], contents: Contents, title: str) -> BuiltWheel:
        request = copy.deepcopy(request)
        request.stall_seconds = request.stall_seconds or self.stall_seconds
        request.recipe.pass_env.extend(self.pass_env)
        packages = {package.name: package for package in (*self.python.packages, *tools)}
        lock = Lock(packages=[packages[name] for name in sorted(packages)])
        environment = make_environment(self.python.environment, lock, ())
        asked = request.tree.id, request.recipe.SerializeToString(deterministic=True), request.config_settings
        key = self.agent.name, asked, tuple(request.met_needs), environment.key, tuple(environment.setup.lines)
        request.recipe.environment.CopyFrom(environment)
        build = HostBuild(self.context, self.agent, title, self.variant)
        return await self.context.shared_tasks.run_as_own(("build", key), lambda: build.run(request, contents))


def conda_environments(context: RunContext, agent: Agent, channels: Sequence[str]) -> CondaEnvironments:
    solutions = Solutions(context.home.cache, context.shared_tasks, context.measurement_lock)
    facts = agent.welcome.facts
    return CondaEnvironments(facts, channels, context.files, context.home.cache, solutions, context.secrets)


def source_context(
    context: RunContext,
    agent: Agent,
    python: HostPython,
    settings: dict[str, Any],
    variant: str,
    stall_seconds: float = DEFAULT_TIMEOUT_SECONDS,
) -> SourceContext:
    """`settings` give the indexes, and `build` with placeholders for its secrets."""
    facts, interpreter = agent.welcome.facts, python.environment.python
    revealed = map_texts(settings, context.secrets.reveal)
    return SourceContext(
        host=agent.name,
        access=_Access(context, agent, python, settings.get("pass_env", ()), variant, stall_seconds),
        builds=BuildContext(settings.get("build", {}), bool(settings.get("project")), provided(python.packages)),
        target=Target(facts.arch, facts.libc, facts.libc_version, interpreter.version, interpreter.abi),
        indexes=CellIndexes.from_settings(revealed),
        conda=conda_environments(context, agent, revealed.get("channels", ())),
        base=python.packages,
        files=context.files,
        resolver=Resolver(context.home.cache, context.shared_tasks, context.measurement_lock),
        home=context.home.folder,
        cache=context.home.cache,
        shared_tasks=context.shared_tasks,
        measurement_lock=context.measurement_lock,
        progress=context.progress,
    )
