"""Works out what a cell asks of the resolver, once the packages that it inherits are known."""

from collections.abc import Sequence

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from fleet_coordinator.spec.settings.requirements import Request
from fleet_coordinator.spec.settings.resolved import Settings
from fleet_proto.schema.records_pb2 import Package


def split_requests(settings: Settings, inherited: Sequence[Package]) -> tuple[tuple[str, ...], dict[str, str]]:
    """Returns the requirements to install, and the versions of the inherited packages that the cell keeps.

    An inherited package is replaced only by a `wheel`, or by a requirement in the spec that it does not meet.
    """
    kept = {
        package.name: package.version
        for package in inherited
        if package.name not in settings.requests or _meets(package.version, settings.requests[package.name])
    }
    wanted = (request for project, request in settings.requests.items() if project not in kept)
    return tuple(sorted(text for request in wanted for text in request.requirements)), kept


def _meets(version: str, request: Request) -> bool:
    if request.is_model_default or request.wheels:
        return request.is_model_default
    specifiers = [Requirement(text).specifier for text in request.requirements]
    try:
        return all(specifier.contains(Version(version), prereleases=True) for specifier in specifiers)
    except InvalidVersion:
        return not any(specifiers)


def request_text(settings: Settings, project: str) -> str:
    """Returns everything that the spec says about a project. It is empty for a dependency that the spec omits."""
    request = settings.requests.get(project, Request())
    asked = [*(wheel.url for wheel in request.wheels), *request.requirements]
    if request.requirements:
        asked += [settings.index_url or "", *(settings.extra_index_urls or ()), *(settings.find_links or ())]
    return " ".join(filter(None, [*asked, settings.sources.get(project)]))
