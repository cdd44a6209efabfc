"""Finds a cell's interpreter: one that the host has, or else one that fleet ships from conda-forge."""

from dataclasses import dataclass

from fleet_coordinator.context import RunContext
from fleet_coordinator.hosts.agent import Agent
from fleet_coordinator.progress import Step, Working
from fleet_coordinator.spec.settings.keys import is_version
from fleet_deploy.link import Link
from fleet_proto.errors import FleetError
from fleet_proto.schema.agent_pb2 import Environment, FoundPython, PythonQuery, Setup
from fleet_proto.schema.records_pb2 import Package


@dataclass(frozen=True)
class HostPython:
    # Has the interpreter, its archive if fleet ships it, and the setup lines, but no wheels or swaps yet.
    environment: Environment
    # The packages that are installed beside the interpreter, if the cell inherits them.
    inherited: list[Package]


async def find_python(context: RunContext, agent: Agent, wanted: str, inherit: bool, setup: Setup) -> HostPython:
    """`wanted` is a version, a path, or a name on the host's PATH."""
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
