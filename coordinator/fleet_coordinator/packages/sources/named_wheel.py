"""A wheel that the spec names by a path, a URL or host:PATH."""

from fleet_coordinator.packages.files import check_hash
from fleet_coordinator.packages.sources.source import Locked, Source
from fleet_coordinator.spec.settings.wheels import Wheel
from fleet_proto.schema.records_pb2 import Package


class NamedWheelSource(Source[Wheel]):
    async def lock(self) -> Locked:
        wheel, context = self.wanted, self.context
        if wheel.url.startswith("host:"):
            file = await context.access.copy(wheel.url.removeprefix("host:"))
            check_hash(wheel.url, file.sha256, wheel.sha256)
        else:
            file = await context.files.fetch_verified(wheel.url, wheel.filename, wheel.sha256, context.indexes.urls)
        package = Package(name=wheel.project, version=wheel.version, wheel=file, origin=wheel.url, kept=True)
        return Locked(package, file.sha256)
