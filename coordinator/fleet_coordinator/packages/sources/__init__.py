"""The places that packages come from, one in each file. `source.py` has their interface.

To add a source, subclass `Source` in a new file here, add the type that asks for it to `Wanted`, and give that type
a case in `choose`.
"""

from dataclasses import replace
from typing import Any

from packaging.requirements import Requirement

from fleet_coordinator.packages.resolution.query import Pin
from fleet_coordinator.packages.sources.built import Buildable, BuiltSource, settings_for
from fleet_coordinator.packages.sources.conda import CondaSource
from fleet_coordinator.packages.sources.index import IndexSource
from fleet_coordinator.packages.sources.named_wheel import NamedWheelSource
from fleet_coordinator.packages.sources.source import Locked, Source, SourceContext
from fleet_coordinator.spec.settings.libraries import CondaSpec
from fleet_coordinator.spec.settings.projects import Project
from fleet_coordinator.spec.settings.wheels import Wheel

# The ways to ask for a package.
Wanted = Requirement | Pin | Wheel | CondaSpec | Buildable


def choose(wanted: Wanted, context: SourceContext) -> Source[Any]:
    match wanted:
        case Requirement() | Pin():
            return IndexSource(wanted, context)
        case Wheel():
            return NamedWheelSource(wanted, context)
        case CondaSpec():
            return CondaSource(wanted, context)
        case Buildable():
            return BuiltSource(wanted, context, lock)


async def lock(wanted: Wanted, context: SourceContext) -> Locked:
    """Locks a package at its source. Hosts install only wheels, so an sdist that the source returns is built."""
    locked = await choose(wanted, context).lock()
    if not locked.is_sdist:
        return locked
    sdist = locked.package
    project = Project("sdist", sdist.origin, name=sdist.name, sha256=sdist.wheel.sha256)
    built = await lock(Buildable(project, settings_for(context.builds, is_project=False)), context)
    built.package.build.is_release = True
    return replace(built, is_unchecked=locked.is_unchecked, sdist_sha256=sdist.wheel.sha256)
