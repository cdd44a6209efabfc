"""Takes a stored cell to a host. Its packages and files stay; only its interpreter is found anew."""

from collections.abc import Sequence

from fleet_coordinator.context import RunContext
from fleet_coordinator.hosts.agent import Agent
from fleet_coordinator.hosts.shipping import have
from fleet_coordinator.packages.targets import Target
from fleet_coordinator.planning.locking.interpreters import Interpreters
from fleet_coordinator.planning.locking.relocking import at_hand, from_index
from fleet_coordinator.planning.swaps import Swapper
from fleet_proto.errors import FleetError
from fleet_proto.schema.records_pb2 import Cell, Lock, Package
from fleet_proto.values import environment_key, from_table, map_texts


class Repeats:
    def __init__(self, context: RunContext) -> None:
        self._context = context
        self._interpreters = Interpreters(context)
        self._swapper = Swapper(context)

    async def fit(self, cell: Cell, agent: Agent, twins: Sequence[Cell]) -> None:
        """In place. `twins` are the same variant and matrix point on all of the stored run's hosts."""
        if not cell.HasField("recipe"):
            raise FleetError("it was never locked, so there is nothing to repeat", "mend its spec, and use `fleet run`")
        for file in (file for file in cell.recipe.files if not self._context.files.has(file.sha256)):
            raise FleetError(
                f"its file {file.path} is not in the store", "import an archive that has it, or use `fleet run`"
            )
        settings, environment, facts = from_table(cell.settings), cell.recipe.environment, agent.welcome.facts
        inherits, minor = bool(settings.get("inherit")), ".".join(environment.python.version.split(".")[:2])
        wanted = settings.get("python") or ("python3" if inherits else minor)
        chosen = await self._interpreters.choose(agent, wanted, inherits, environment.setup)
        cell.ClearField("unchecked")  # A repeat wants the stored builds, whatever their indexes have now.
        for field in ("python", "python_archive", "wheels"):
            environment.ClearField(field)
        environment.MergeFrom(chosen.environment)

        target = Target.of(facts, environment.python)
        packages = [await self._package(each, cell, target, twins) for each in cell.lock.packages if not each.inherited]
        environment.wheels.extend(package.wheel for package in packages)
        own, requests = {package.name for package in packages}, {each.name: each.request for each in cell.lock.packages}
        packages += [
            Package(
                name=each.name,
                version=each.version,
                origin=each.folder,
                inherited=True,
                request=requests.get(each.name, ""),
            )
            for each in chosen.inherited
            if each.name not in own
        ]
        del cell.lock.packages[:]
        cell.lock.packages.extend(sorted(packages, key=lambda package: package.name))
        for swap in environment.swaps if cell.arch != facts.arch else ():
            revealed = map_texts(settings, self._context.secrets.reveal)
            swap.CopyFrom(await self._swapper.swap(agent, swap.pattern, swap.source, environment.python, revealed))
        environment.key = environment_key(environment)

    async def _package(self, package: Package, cell: Cell, target: Target, twins: Sequence[Cell]) -> Package:
        """An index's release of the same version is never taken for a wheel of the user's own."""
        found = at_hand(package, target, twins)
        if found is None and package.kept:
            raise FleetError(
                f"{package.wheel.path} does not fit this host's {target.arch} and Python {target.python}",
                "a rerun has only the wheels that were stored; choose a host that they fit, or use `fleet run`",
            )
        found = Package.FromString((found or await self._from_index(package, cell, target)).SerializeToString())
        try:
            await have(self._context, found.wheel, [Cell(settings=cell.settings, lock=Lock(packages=[found]))])
        except FleetError as error:
            if not found.kept:
                # It may have come through a mirror that only its first user reaches.
                return await self._same_from_index(found, cell, target)
            raise FleetError(
                f"the store does not have {found.wheel.path}, and cannot fetch it again: {error.message}",
                self._credentials_hint("wheel", found.origin)
                or "it was left out of an archive, or removed by `fleet gc --wheels`; import one made with --wheels",
            ) from None
        return found

    def _credentials_hint(self, key: str, text: str) -> str:
        """Empty unless an address in the text has credentials that are no longer known."""
        hint = f"its server's credentials are not stored; give the address with them again, as --set {key}=URL"
        return hint * self._context.secrets.unknown_in(text)

    async def _from_index(self, package: Package, cell: Cell, target: Target) -> Package:
        try:
            return await from_index(self._context, package, target, cell)
        except FleetError as error:
            settings = from_table(cell.settings)
            indexes = [settings.get(key) for key in ("index_url", "extra_index_urls", "find_links", "sources")]
            if hint := self._credentials_hint("index_url", str(indexes)):
                raise FleetError(
                    f"cannot fetch {package.name} {package.version} again: {error.message}", hint
                ) from None
            raise

    async def _same_from_index(self, package: Package, cell: Cell, target: Target) -> Package:
        found = await self._from_index(package, cell, target)
        if found.wheel.path == package.wheel.path and found.wheel.sha256 != package.wheel.sha256:
            raise FleetError(
                f"the index now has another build of {package.wheel.path}", "use `fleet run` to lock it anew"
            )
        return found
