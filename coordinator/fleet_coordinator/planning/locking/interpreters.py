"""A cell's interpreter: one that the host has, or else one shipped from conda-forge."""

from dataclasses import dataclass

from fleet_coordinator.context import RunContext
from fleet_coordinator.hosts.agent import Agent
from fleet_coordinator.packages.caches import Once
from fleet_coordinator.spec.settings.keys import is_version
from fleet_deploy.link import Link
from fleet_proto.errors import FleetError
from fleet_proto.schema.agent_pb2 import Environment, FoundPython, PythonQuery, Setup
from fleet_proto.schema.evidence_pb2 import InheritedPackage


@dataclass(frozen=True)
class Chosen:
    # With the interpreter and any archive of it, but no wheels yet.
    environment: Environment
    inherited: list[InheritedPackage]


class Interpreters:
    def __init__(self, context: RunContext) -> None:
        self._context = context
        self._answers: Once[Chosen] = Once()

    async def choose(self, agent: Agent, wanted: str, inherit: bool, setup: Setup) -> Chosen:
        """`wanted` is a version, a path, or a name on the host's PATH."""
        return await self._answers.get(
            (agent.name, wanted, inherit, setup.key), lambda: self._choose(agent, wanted, inherit, setup)
        )

    async def _choose(self, agent: Agent, wanted: str, inherit: bool, setup: Setup) -> Chosen:
        context = self._context
        query = PythonQuery(inherit=inherit, setup=setup, run=agent.run, salt=context.host_salt)
        query.setup.lines[:] = map(context.secrets.reveal, setup.lines)
        setattr(query, "version" if is_version(wanted) else "path", wanted)

        async def ask(link: Link) -> FoundPython:
            query.login = link.login
            return await link.stub.FindPython(query)

        if setup.lines:
            context.progress.show(agent.name, "running the setup lines")
        found = await (agent.call_in_turn(ask) if setup.lines else agent.call(ask))
        if found.HasField("python"):
            return Chosen(Environment(python=found.python), list(found.packages))
        lacks = f"this host has no Python {wanted} (it has {', '.join(found.present)})"
        if inherit:
            raise FleetError(f"{lacks}, so there is none to inherit from", "give the interpreter's path as `python`")
        facts = agent.welcome.facts
        context.progress.show(agent.name, f"getting Python {wanted} from conda-forge, since the host has none")
        try:
            async with context.measurement_lock.heavy_work():
                packed = await context.deployer.pythons.packed(wanted, facts.arch, facts.libc, facts.libc_version)
        except FleetError as error:
            raise FleetError(f"{lacks}, and {error.message}", error.hint, error.last_lines) from None
        archive = await context.files.fetch(packed.archive.as_uri(), f"python-{packed.version}.tar.gz", packed.sha256)
        return Chosen(Environment(python=packed.interpreter, python_archive=archive), [])
