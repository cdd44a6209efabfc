"""Chooses a listing's packages where no host is known, as for `fleet diff` and `fleet init`."""

import platform
import re
from collections.abc import Sequence
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet

from fleet_coordinator.spec.environments.listing import CondaEntry, Listing, PipEntry
from fleet_coordinator.spec.environments.platforms import own_subdir, platform_of

_PYTHONS = tuple(f"3.{minor}" for minor in range(6, 21))


@dataclass(frozen=True)
class Contents:
    listing: Listing
    # The platform and the Python that the packages were chosen for.
    subdir: str
    python: str
    conda: Sequence[CondaEntry]
    pip: Sequence[PipEntry]


def contents_of(listings: Sequence[Listing]) -> list[Contents]:
    """Uses one platform and one Python for all listings where they allow it, and this machine's by preference."""
    subdirs = [own_subdir(), *(subdir for listing in listings for subdir in listing.subdirs)]
    subdirs.sort(key=lambda subdir: sum(not _has(listing, subdir) for listing in listings))
    chosen = [next(subdir for subdir in subdirs if _has(listing, subdir)) for listing in listings]
    condas = [each.conda(subdir) if each.conda else () for each, subdir in zip(listings, chosen, strict=True)]
    stated = [_stated_python(listing, conda) for listing, conda in zip(listings, condas, strict=True)]
    pythons = [*filter(None, stated), platform.python_version(), *_PYTHONS]
    # A range such as ">=3.12.4" or "==3.12.4" may allow none of those.
    pythons += re.findall(r"3\.\d+\.\d+", " ".join(listing.requires_python for listing in listings))
    pythons.sort(key=lambda python: sum(not _allows(listing, python) for listing in listings))
    found = []
    for listing, subdir, conda, own in zip(listings, chosen, condas, stated, strict=True):
        candidates = [own, *(each for each in pythons if each.startswith(f"{own}."))] if own else pythons
        python = next((each for each in candidates if _allows(listing, each)), candidates[0])
        found.append(Contents(listing, subdir, python, conda, listing.pip(platform_of(subdir, python))))
    return found


def _has(listing: Listing, subdir: str) -> bool:
    return not listing.subdirs or subdir in listing.subdirs


def _allows(listing: Listing, python: str) -> bool:
    return SpecifierSet(listing.requires_python).contains(python, prereleases=True)


def _stated_python(listing: Listing, conda: Sequence[CondaEntry]) -> str:
    found = (re.match(r"python[= ]+(\d\.\d+(\.\d+)?)", entry.spec) for entry in conda)
    return next((each[1] for each in found if each), listing.python)
