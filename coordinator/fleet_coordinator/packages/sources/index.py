"""A package from a Python package index, or from a find-links page or folder."""

from packaging.requirements import Requirement

from fleet_coordinator.packages.resolution.query import Pin, Query
from fleet_coordinator.packages.sources.source import Locked, Release, Source
from fleet_proto.schema.records_pb2 import Package
from fleet_proto.urls import local_path


class IndexSource(Source[Requirement | Pin]):
    """A pin was resolved together with the rest of its cell. A requirement is resolved alone, without dependencies."""

    async def lock(self) -> Locked:
        pin = self.wanted if isinstance(self.wanted, Pin) else await self._resolve(self.wanted)
        files = self.context.files
        sha256 = pin.sha256 or (files.last_hash_at(pin.url) if pin.unchecked else "")
        if local_path(pin.url):
            # A local wheel may have been rebuilt in place, while its index page still gives the old hash.
            file = await files.fetch_verified(pin.url, pin.filename, sha256)
        else:
            file = await files.fetch(pin.url, pin.filename, sha256, self.context.indexes.urls)
        package = Package(name=pin.name, version=pin.version, wheel=file, origin=pin.url)
        return Locked(package, file.sha256, pin.unchecked, is_sdist=not pin.filename.endswith(".whl"))

    async def _resolve(self, requirement: Requirement) -> Pin:
        query = Query((str(requirement),), self.context.indexes, self.context.target, with_dependencies=False)
        (pin,) = await self.context.resolver.resolve(query)
        return pin

    async def releases(self) -> list[Release]:
        # Imported late, since only a bisection needs it and httpx is slow to import.
        from fleet_coordinator.packages.index_pages import find_uploads

        target = self.context.target
        uploads = await find_uploads(self.wanted.name, self.context.indexes, self.context.cache)
        releases = []
        for version in sorted({upload.version for upload in uploads}):
            fitting = [upload for upload in uploads if upload.version == version and upload.fits(target)]
            if fitting:
                obstacle = "yanked" if all(upload.yanked for upload in fitting) else ""
            else:
                obstacle = f"no wheel for Python {target.python.rpartition('.')[0]} on {target.arch}"
            releases.append(Release(str(version), version.is_prerelease, obstacle))
        return releases
