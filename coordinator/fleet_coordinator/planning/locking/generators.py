"""Gets the load generator for a host's platform. It is never installed into a cell's environment."""

import tempfile
from functools import partial
from pathlib import Path

from fleet_coordinator.context import RunContext
from fleet_coordinator.hosts.agent import Agent
from fleet_coordinator.packages.caches import DiskCache
from fleet_coordinator.packages.libraries.containers import CondaPrefix
from fleet_coordinator.packages.libraries.dependencies import take_with_dependencies
from fleet_coordinator.packages.sources.source import SourceContext
from fleet_coordinator.progress import Step, Working
from fleet_deploy.conda import packages
from fleet_proto.errors import FleetError
from fleet_proto.schema.agent_pb2 import File, Load, Recipe

# The agent's script is written for this release.
_GENERATOR = "wrk=4.2"
# The architecture, the libc and its version.
_Platform = tuple[str, str, str]


async def add_generator(recipe: Recipe, context: SourceContext) -> None:
    """Replaces any generator that the recipe has, which may be another platform's, or a stranger's."""
    target = context.target
    if recipe.HasField("server") and target.libc == "macos":
        raise FleetError("a `server` can be measured only on Linux", "keep this variant off the host with `only`")
    if recipe.HasField("load"):
        files = await _generator(context, context.host, (target.arch, target.libc, target.libc_version), context.cache)
        del recipe.load.generator[:]
        recipe.load.generator.extend(files)


async def client_generator(context: RunContext, agent: Agent) -> list[File]:
    """Returns the generator for a host that only sends the load."""
    facts = agent.welcome.facts
    return await _generator(context, agent.name, (facts.arch, facts.libc, facts.libc_version), context.home.cache)


async def _generator(context: RunContext | SourceContext, host: str, platform: _Platform, cache: Path) -> list[File]:
    key = repr((_GENERATOR, packages.channel(), *platform))
    take = partial(_recall_or_take, context, host, platform, cache, key)
    return await context.shared_tasks.run(("generator", key), take)


async def _recall_or_take(
    context: RunContext | SourceContext, host: str, platform: _Platform, downloads: Path, key: str
) -> list[File]:
    """Returns no files if conda-forge has no build for the platform."""
    (arch, libc, _), cache = platform, DiskCache(downloads / "libraries")
    if cached := cache.get(key):
        files = list(Load.FromString(bytes.fromhex(cached)).generator)
        if all(context.files.has(file.sha256) for file in files):
            return files
    if (libc, arch) not in packages.SUBDIRS:
        return []
    context.progress.report(Working(host, Step.GETTING_LIBRARY, "wrk"))
    downloads.mkdir(parents=True, exist_ok=True)
    async with context.measurement_lock.heavy_work():
        with tempfile.TemporaryDirectory(dir=downloads, prefix="partial-") as folder:
            try:
                unpacked = await packages.unpack(_GENERATOR, *platform, downloads, Path(folder))
            except packages.Unsolvable:
                return []
            prefix, path = CondaPrefix(context.files, unpacked), str(unpacked.prefix / "bin" / "wrk")
            taken = await take_with_dependencies(context.files, prefix, path, "wrk", arch, is_program=True)
    files = [taken.library, *taken.companions]
    cache.put(key, Load(generator=files).SerializeToString().hex())
    return files
