"""Finds the files of an environment that no package owns, such as a hand-written .pth file or activation script."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path
from typing import Iterable, Mapping

from fleet_agent.environments.existing.conda_records import CondaRecord, records_in
from fleet_agent.environments.existing.digests import combined, digest_of, is_bytecode
from fleet_agent.environments.existing.distributions import Distribution, distributions_in, files_below
from fleet_agent.environments.sites import IN_SITE, prefix_of

# Parts the site folders in `Installation.record`, where several have loose files.
SEPARATOR = "\n"

_IN_EVERY_SITE = re.compile(r"__pycache__|README(\.txt)?|_virtualenv\..*|\.DS_Store|\.lock|\.nfs\w+")
_ACTIVATION = ("etc/conda/activate.d", "etc/conda/env_vars.d", "conda-meta/state")


def loose_in(site: Path, distributions: Iterable[Distribution], records: Iterable[CondaRecord]) -> dict[str, str]:
    """Maps the place of each loose file in a copy to its path. The arguments are the site's packages."""
    names, records = [], list(records)
    with contextlib.suppress(OSError):
        names = os.listdir(site)
    by_conda = {os.path.basename(entry) for record in records for entry in record.site_entries}
    owned = set(by_conda)
    for each in distributions:
        if each.record.name not in by_conda:
            owned.update((each.record.name, *(file.path.partition("/")[0] for file in each.files())))
    # These only lead to projects that are listed as packages, and that a copy finds by paths of their own.
    eggs = [name for name in names if name.endswith(".egg-link") or (name.endswith(".egg") and (site / name).is_dir())]
    owned.update([*eggs, "easy-install.pth"] if eggs else [])
    tops = [name for name in names if name not in owned and not _IN_EVERY_SITE.fullmatch(name)]
    files = {IN_SITE + path[len(str(site)) + 1 :]: path for top in tops for path in files_below(f"{site}/{top}")}
    prefix = prefix_of(site)
    if prefix:
        packaged = {file for record in records for file in record.files if file.startswith("etc/")}
        found = {os.path.relpath(path, prefix): path for top in _ACTIVATION for path in files_below(str(prefix / top))}
        files.update({place: path for place, path in found.items() if place not in packaged})
    return {place: path for place, path in files.items() if not is_bytecode(place)}


def loose_files_of(record: str) -> dict[str, str]:
    """Finds the loose files again, from their `Installation.record`."""
    files: dict[str, str] = {}
    for site in map(Path, record.split(SEPARATOR)):
        prefix = prefix_of(site)
        files = {**loose_in(site, distributions_in(site), records_in(prefix) if prefix else ()), **files}
    return files


def contents_of(files: Mapping[str, str]) -> str:
    return combined(f"{place} {digest_of(path) or os.path.realpath(path)}" for place, path in files.items())
