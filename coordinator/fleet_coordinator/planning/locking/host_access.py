"""What locking needs from a host's agent: an interpreter, and the context in which to find packages for it."""

from dataclasses import dataclass
from typing import Any

from fleet_coordinator.context import RunContext
from fleet_coordinator.hosts.agent import Agent
from fleet_coordinator.hosts.shipping import fetch
from fleet_coordinator.packages.indexes import CellIndexes
from fleet_coordinator.packages.resolution.resolver import Resolver
from fleet_coordinator.packages.sources.source import SourceContext
from fleet_coordinator.packages.targets import Target
from fleet_coordinator.progress import Step, Working
from fleet_coordinator.spec.settings.keys import is_version
from fleet_deploy.link import Link
from fleet_proto.errors import FleetError
from fleet_proto.schema.agent_pb2 import Environment, File, FoundPython, HostFile, PythonQuery, Setup
from fleet_proto.schema.evidence_pb2 import Interpreter
from fleet_proto.schema.records_pb2 import Package
from fleet_proto.values import map_texts


@dataclass(frozen=True)
class HostPython:
    # Has the interpreter, its archive if fleet ships it, and the setup lines, but no wheels or swaps yet.
    environment: Environment
    # The packages that are installed beside the interpreter, if the cell inherits them.
    inherited: list[Package]


async def find_python(context: RunContext, agent: Agent, wanted: str, inherit: bool, setup: Setup) -> HostPython:
    """`wanted` is a version, a path, or a name on PATH. A version that the host lacks comes from conda-forge."""
    key = "python", (agent.name, wanted, inherit, setup.key)
    return await context.shared_tasks.run(key, lambda: _find(context, agent, wanted, inherit, setup))


async def _find(context: RunContext, agent: Agent, wanted: str, inherit: bool, setup: Setup) -> HostPython:
    query = PythonQuery(inherit=inherit, setup=setup, run=agent.run, salt=context.host_salt)
    query.setup.lines[:] = map(context.secrets.reveal, setup.lines)
    setattr(query, "version" if is_version(wanted) else "path", wanted)

    async def ask(link: Link) -> FoundPython:
        query.login = link.login
        return await link.stub.FindPython(query)

    if setup.lines:
        context.progress.report(Working(agent.name, Step.RUNNING_SETUP))
    found = await (agent.call_queued(ask) if setup.lines else agent.call(ask))
    if found.HasField("python"):
        inherited = [Package(name=p.name, version=p.version, origin=p.folder, inherited=True) for p in found.packages]
        return HostPython(Environment(python=found.python, setup=setup), inherited)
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


def source_context(context: RunContext, agent: Agent, python: Interpreter, settings: dict[str, Any]) -> SourceContext:
    """`settings` give the indexes, and may have placeholders for their credentials."""

    async def copy(path: str) -> File:
        file = await agent.call_queued(
            lambda link: link.stub.TakeFile(HostFile(login=link.login, run=agent.run, path=path))
        )
        await fetch(context, agent, file)
        return file

    facts = agent.welcome.facts
    return SourceContext(
        host=agent.name,
        copy_from_host=lambda path: context.shared_tasks.run(("host file", (agent.name, path)), lambda: copy(path)),
        target=Target(facts.arch, facts.libc, facts.libc_version, python.version, python.abi),
        indexes=CellIndexes.from_settings(map_texts(settings, context.secrets.reveal)),
        files=context.files,
        resolver=Resolver(context.home.cache, context.shared_tasks, context.measurement_lock),
        cache=context.home.cache,
        shared_tasks=context.shared_tasks,
        measurement_lock=context.measurement_lock,
        progress=context.progress,
    )
