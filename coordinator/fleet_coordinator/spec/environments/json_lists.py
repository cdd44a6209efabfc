"""Reads `pip list --format=json` and `conda list --json`."""

import json

import msgspec

from fleet_coordinator.spec.environments.conda_entries import from_row
from fleet_coordinator.spec.environments.conda_lists import conda_listing
from fleet_coordinator.spec.environments.listing import Listing
from fleet_coordinator.spec.environments.pasted import Pasted
from fleet_coordinator.spec.environments.pip_entries import PipEntries
from fleet_coordinator.spec.environments.pip_lists import add_installed
from fleet_coordinator.spec.environments.structured import shaped


class _Row(msgspec.Struct):
    name: str
    version: str
    editable_project_location: str = ""
    latest_version: str = ""
    build_string: str = ""
    channel: str = ""


def read_json(file: Pasted) -> Listing:
    try:
        document = json.loads(file.text)
    except (ValueError, RecursionError) as error:
        cause = f"broken JSON: {getattr(error, 'msg', 'a value is too large')}"
        raise file.error(
            getattr(error, "lineno", 0), cause, "save the command's whole output, and nothing else"
        ) from None
    # micromamba puts the list into an object, beside its log.
    document = document.get("packages") if isinstance(document, dict) else document
    rows, pip, conda = shaped(file, 0, document, list[_Row], "pip or conda"), PipEntries(), []
    for row in rows:
        if row.latest_version:
            raise file.error(0, "this lists only outdated packages", "give the output of a plain `pip list`")
        if row.build_string or row.channel:
            conda.append(from_row(file, 0, [row.name, row.version, row.build_string, row.channel], pip))
        else:
            add_installed(pip, file, 0, row.name, row.version, row.editable_project_location)
    return conda_listing(file, "conda list" if conda else "pip list", list(filter(None, conda)), pip)
