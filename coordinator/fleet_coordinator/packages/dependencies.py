"""Reads which other projects a wheel, or an installed package, needs."""

import contextlib
from collections.abc import Iterable, Mapping
from email.parser import BytesHeaderParser
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from fleet_coordinator.spec.settings.wheels import read_metadata


def requires_dist(wheel: Path) -> list[str]:
    return BytesHeaderParser().parsebytes(read_metadata(wheel)).get_all("Requires-Dist", [])


def applicable(texts: Iterable[str], markers: Mapping[str, str]) -> list[Requirement]:
    """Returns the requirements that hold on a platform without any extra, with normalised names and no markers."""
    requirements = []
    for text in texts:
        with contextlib.suppress(InvalidRequirement):
            requirement = Requirement(text)
            if not requirement.marker or requirement.marker.evaluate({**markers, "extra": ""}):
                requirement.name, requirement.marker = canonicalize_name(requirement.name), None
                requirements.append(requirement)
    return requirements
