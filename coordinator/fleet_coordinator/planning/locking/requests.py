"""What a cell asks of the resolver, once its host's interpreter is known."""

from collections.abc import Sequence

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from fleet_coordinator.spec.settings.requirements import Request
from fleet_coordinator.spec.settings.resolved import Settings
from fleet_proto.schema.evidence_pb2 import InheritedPackage


def split_requests(settings: Settings, inherited: Sequence[InheritedPackage]) -> tuple[tuple[str, ...], dict[str, str]]:
    """The requirements to install, and the inherited versions that stay in view.

    An inherited package is shadowed only by a `wheel`, or by a requirement of the spec's own that it does not meet.
    """
    kept = {
        package.name: package.version
        for package in inherited
        if package.name not in settings.requests or _meets(package.version, settings.requests[package.name])
    }
    wanted = (request for project, request in settings.requests.items() if project not in kept)
    return tuple(sorted(text for request in wanted for text in request.requirements)), kept


def _meets(version: str, request: Request) -> bool:
    if request.default or request.wheels:
        return request.default
    specifiers = [Requirement(text).specifier for text in request.requirements]
    try:
        return all(specifier.contains(Version(version), prereleases=True) for specifier in specifiers)
    except InvalidVersion:
        return not any(specifiers)


def request_text(settings: Settings, project: str) -> str:
    """All that the spec says of a project. Empty for a dependency that it does not name."""
    request = settings.requests.get(project, Request())
    asked = [*(wheel.url for wheel in request.wheels), *request.requirements]
    if request.requirements:
        asked += [settings.index_url or "", *(settings.extra_index_urls or ()), *(settings.find_links or ())]
    return " ".join(filter(None, [*asked, settings.sources.get(project)]))
