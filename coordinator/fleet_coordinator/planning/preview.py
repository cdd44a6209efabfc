"""A spec's cells as far as they can be resolved without touching a host or the network."""

import platform
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fleet_coordinator.errors import InputError
from fleet_coordinator.planning.plans import references, unlocked_cell
from fleet_coordinator.spec.settings.keys import ARCHITECTURES, canonical_arch
from fleet_coordinator.spec.spec import Draft, Spec, check_runnable, wheel_choices
from fleet_coordinator.wording.names import full_name, listed
from fleet_proto.errors import FleetError
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.records_pb2 import Cell, SavedHost
from fleet_proto.values import from_table, to_table


@dataclass(frozen=True)
class Preview:
    cell: Cell
    # For a host not yet seen: the settings that each architecture would change, or None if the cell would not run.
    if_arch: dict[str, dict[str, Any] | None]


def _known_arch(host: str, saved: dict[str, SavedHost]) -> str | None:
    return canonical_arch(platform.machine()) if host == "local" else saved[host].facts.arch if host in saved else None


def check_ahead(spec: Spec, saved: dict[str, SavedHost], secrets: Secrets) -> None:
    """Refuse a spec that leaves nothing to run, or has a cell that can run on none of its hosts."""
    errors: dict[tuple[str, int], InputError | None] = {}
    for host in spec.hosts:
        arch = _known_arch(host, saved)
        for draft in spec.cells(host, arch):
            try:
                if arch:
                    _resolved(spec, draft, arch, secrets)
                errors[draft.variant, draft.point] = None
            except InputError as error:
                errors.setdefault((draft.variant, draft.point), error)
    if not errors:
        raise InputError(f"`only` leaves nothing to run on {', '.join(spec.hosts)}", "change `only`, or the hosts")
    if refusal := next(filter(None, errors.values()), None):
        raise refusal


def check_gates(spec: Spec, saved: dict[str, SavedHost], gates: Sequence[str]) -> None:
    """Refuse a --fail-on that is sure to lack a comparison of variants. One variant alone is still measured."""
    if not gates or len(spec.variants) == 1:
        return
    compared: list[Draft] = []
    for host in spec.hosts:
        drafts = spec.cells(host, _known_arch(host, saved))
        for pairing in references(spec, drafts):
            compared += [drafts[place] for pair in pairing.items() for place in pair]
    left_out = [name for name in spec.variants if all(draft.variant != name for draft in compared)]
    if left_out:
        raise InputError(
            f"--fail-on cannot decide: `only` leaves {listed(left_out)} uncompared on {listed(spec.hosts)}",
            "change `only` or the hosts, or leave out --fail-on",
        )
    if "first_call" in gates and all(draft.settings.script or draft.settings.command for draft in compared):
        raise InputError("--fail-on first_call: a script or command has no first call", "gate on `setup` instead")


def preview(spec: Spec, saved: dict[str, SavedHost], secrets: Secrets) -> list[Preview]:
    previews = []
    for host in spec.hosts:
        arch = _known_arch(host, saved)
        if arch:
            previews += [Preview(_resolved(spec, draft, arch, secrets), {}) for draft in spec.cells(host, arch)]
            continue
        by_arch = {name: {(d.variant, d.point): d for d in spec.cells(host, name)} for name in ARCHITECTURES}
        for draft in spec.cells(host, None):
            common = draft.settings.as_table(secrets)
            if_arch: dict[str, dict[str, Any] | None] = {}
            for name, drafts in by_arch.items():
                own = drafts.get((draft.variant, draft.point))
                table = own.settings.as_table(secrets) if own else {}
                changed = {key: value for key, value in table.items() if common.get(key) != value} if own else None
                if changed != {}:
                    if_arch[name] = changed
            previews.append(Preview(unlocked_cell(draft, None, secrets), if_arch))
    return previews


def _resolved(spec: Spec, draft: Draft, arch: str, secrets: Secrets) -> Cell:
    cell = unlocked_cell(draft, arch, secrets)
    try:
        check_runnable(draft)
        choices, python = wheel_choices(spec, draft, arch)
    except FleetError as error:
        raise InputError(f"{full_name(cell)}: {error.message}", error.hint) from None
    settings = from_table(cell.settings) | {"python": python}
    if choices:
        settings["wheel"] = [secrets.mask_urls(wheel.text) for choice in choices for wheel in choice]
    cell.settings.CopyFrom(to_table(settings))
    return cell
