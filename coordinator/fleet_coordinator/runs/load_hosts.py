"""Chooses the host from which a rerun's load comes."""

from collections.abc import Mapping

from fleet_coordinator.errors import InputError
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.spec.load_hosts import load_host
from fleet_coordinator.wording.names import listed
from fleet_proto.schema.records_pb2 import Cell, SavedHost
from fleet_proto.values import from_table, to_table


def repeated_load_host(source: RunEvidence, wanted: str | None, saved: Mapping[str, SavedHost]) -> str:
    """Returns the host that replaces the stored ones, or "" if those stay."""
    run = source.run
    loads = [[cell.recipe.load for cell in plan.plan.cells if cell.recipe.HasField("load")] for plan in source.plans]
    if wanted is None:
        # An imported run must not choose which hosts this user logs in to.
        named = {host for plan in source.all_plans for cell in plan.plan.cells for host in _hosts_in(cell)}
        unknown = sorted(named - {"", "local", *saved})
        if run.is_imported and unknown:
            message = f"run {run.id} was imported, and its client's host {listed(unknown, 3)} is not saved here"
            raise InputError(message, "choose one with --load-host; the server's own host will do")
        return ""
    if not any(loads):
        raise InputError(f"run {run.id} has no `load`", "remove --load-host")
    if any(len({load.host for load in each}) > 1 for each in loads):
        hint = "save its clients' hosts under their names with `fleet deploy`, and remove --load-host"
        raise InputError(f"run {run.id} compares loads from different hosts", hint)
    return load_host(wanted, saved)


def _hosts_in(cell: Cell) -> tuple[str, str]:
    """A rerun follows the recipe, and its hybrids follow the settings. In an archive, the two need not agree."""
    load = from_table(cell.settings).get("load")
    return cell.recipe.load.host, str(load.get("host", "")) if isinstance(load, dict) else ""


def move_load(cell: Cell, host: str) -> None:
    settings = from_table(cell.settings)
    if isinstance(settings.get("load"), dict):
        settings["load"]["host"] = host
        cell.settings.CopyFrom(to_table(settings))
    if cell.recipe.HasField("load"):
        cell.recipe.load.host = host
