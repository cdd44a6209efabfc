"""Adapts a stored cell to a host for a rerun. Its files and versions stay, and its interpreter is found again."""

from collections.abc import Sequence

from fleet_coordinator.analysis.facts.conda import comes_with_python, is_native
from fleet_coordinator.context import RunContext
from fleet_coordinator.hosts.agent import Agent
from fleet_coordinator.hosts.shipping import ensure_cached
from fleet_coordinator.packages.conda.environments import in_lock_order
from fleet_coordinator.packages.indexes import INDEX_KEYS
from fleet_coordinator.packages.sources.source import SourceContext
from fleet_coordinator.planning.locking.generators import add_generator
from fleet_coordinator.planning.locking.host_access import (
    HostPython,
    conda_environments,
    find_python,
    source_context,
    with_packages,
)
from fleet_coordinator.planning.locking.relocking import already_locked, relock
from fleet_coordinator.planning.locking.swaps import lock_swap
from fleet_coordinator.planning.recipes import make_environment
from fleet_coordinator.spec.settings.libraries import LibraryReference
from fleet_proto.errors import FleetError
from fleet_proto.schema.agent_pb2 import Environment
from fleet_proto.schema.records_pb2 import Cell, Lock, Package
from fleet_proto.values import from_table

_CREDENTIALS_HINT = "its server's credentials are not stored; give the address with them again, as --set {}=URL"


async def adapt_cell(context: RunContext, agent: Agent, cell: Cell, twins: Sequence[Cell]) -> None:
    """Changes the cell in place. `twins` are the cells of the same variant and matrix point on all stored hosts."""
    if not cell.HasField("recipe"):
        raise FleetError("it was never locked, so there is nothing to repeat", "mend its spec, and use `fleet run`")
    for file in cell.recipe.files:
        if not context.files.has(file.sha256):
            hint = "import an archive that has it, or use `fleet run`"
            raise FleetError(f"its file {file.path} is not in the store", hint)
    settings, stored = from_table(cell.settings), cell.recipe.environment
    python = await _base(context, agent, cell, twins)
    cell.ClearField("unchecked")  # A rerun wants the stored builds, whatever their indexes have now.
    sources = source_context(context, agent, python, settings, cell.variant)

    installed = (package for package in cell.lock.packages if not comes_with_python(package))
    packages = {each.name: await _package(context, sources, each, cell, twins) for each in installed}
    requests = {package.name: package.request for package in cell.lock.packages}
    kept = [each for each in python.packages if is_native(each) or each.name not in packages]
    lock = Lock(packages=in_lock_order([*kept, *packages.values()]))
    for package in lock.packages:
        if package.inherited:
            package.request = requests.get(package.name, "")
        package.origin = context.secrets.mask_urls(package.origin)
    swaps = list(stored.swaps)
    if cell.arch != sources.target.arch:
        swaps = [(await lock_swap(each.pattern, LibraryReference.parse(each.source), sources)).swap for each in swaps]
    del cell.lock.packages[:]
    cell.lock.packages.extend(lock.packages)
    cell.recipe.environment.CopyFrom(make_environment(python.environment, lock, swaps))
    await add_generator(cell.recipe, sources)


async def _base(context: RunContext, agent: Agent, cell: Cell, twins: Sequence[Cell]) -> HostPython:
    """An existing environment is read again. Conda's packages stay, or are found again for another platform."""
    settings, stored = from_table(cell.settings), cell.recipe.environment
    inherits, minor = bool(settings.get("inherit")), ".".join(stored.python.version.split(".")[:2])
    if stored.python.prefix:
        named = settings["environment"]
        prefix = named.removeprefix("host:").strip() if named.startswith("host:") else stored.python.prefix
        return await find_python(context, agent, prefix, True, stored.setup, is_prefix=True)
    python = Environment(setup=stored.setup, activates=stored.activates)
    if not stored.python.is_conda:
        # With `conda` and without conda's Python, this is a copy of a venv, which keeps that venv's interpreter.
        is_copy = "conda" in settings
        wanted = settings.get("python") or ("python3" if inherits else stored.python.path if is_copy else minor)
        found = await find_python(context, agent, wanted, inherits, stored.setup)
        if not stored.parts:
            return found
        python = found.environment
    conda = conda_environments(context, agent, [*map(context.secrets.reveal, settings.get("channels", ()))])
    for twin in (cell, *twins):
        own = [each for each in twin.lock.packages if comes_with_python(each)]
        if own and all(each.conda.subdir in (conda.platform.subdir, "noarch", "") for each in own):
            for package in (each for each in own if not each.inherited):
                await ensure_cached(context, package.wheel, [twin])
            return with_packages(python, own)
    changed = await conda.change(cell.lock.packages, [], stored.python.version)
    return with_packages(python, [each for each in changed.packages if comes_with_python(each)])


async def _package(
    context: RunContext, sources: SourceContext, package: Package, cell: Cell, twins: Sequence[Cell]
) -> Package:
    """A wheel that the user gave is never replaced by an index's release of the same version."""
    target = sources.target
    found = already_locked(package, target, twins)
    if package.HasField("build") and not (found and context.files.has(found.wheel.sha256)):
        return await _built_again(context, sources, package)
    if found is None and package.kept:
        raise FleetError(
            f"{package.wheel.path} does not fit this host's {target.arch} and Python {target.python}",
            "a rerun has only the wheels that were stored; choose a host that they fit, or use `fleet run`",
        )
    if found is None:
        return await _from_index(context, sources, package, cell)
    try:
        await ensure_cached(context, found.wheel, [Cell(settings=cell.settings, lock=Lock(packages=[found]))])
        return found
    except FleetError as error:
        if found.kept:
            hint = "it was left out of an archive, or removed by `fleet gc --wheels`; import one made with --wheels"
            raise FleetError(
                f"the store does not have {found.wheel.path}, and cannot fetch it again: {error.message}",
                _CREDENTIALS_HINT.format("wheel") if context.secrets.cannot_reveal(found.origin) else hint,
            ) from None
    # The stored URL may be that of a mirror which only the run's first user can reach.
    again = await _from_index(context, sources, found, cell)
    if again.wheel.path == found.wheel.path and again.wheel.sha256 != found.wheel.sha256:
        raise FleetError(f"the index now has another build of {found.wheel.path}", "use `fleet run` to lock it anew")
    return again


async def _built_again(context: RunContext, sources: SourceContext, package: Package) -> Package:
    """A folder that an imported run names is somebody else's, whatever this machine has at that path."""
    repeated = context.store.record(context.recorder.run).repeats
    is_path = package.origin.startswith(("/", "host:", "git+file:")) and not package.build.is_release
    if is_path and context.store.record(repeated).is_imported:
        raise FleetError(
            f"{package.wheel.path} was built from {package.origin}, and the store has no wheel of it for this host",
            "import an archive made with --wheels, and choose a host that they fit",
        )
    return await relock(package, sources, context.secrets)


async def _from_index(context: RunContext, sources: SourceContext, package: Package, cell: Cell) -> Package:
    try:
        return await relock(package, sources, context.secrets)
    except FleetError as error:
        settings = from_table(cell.settings)
        if not context.secrets.cannot_reveal(str([settings.get(key) for key in INDEX_KEYS])):
            raise
        message = f"cannot fetch {package.name} {package.version} again: {error.message}"
        raise FleetError(message, _CREDENTIALS_HINT.format("index_url")) from None
