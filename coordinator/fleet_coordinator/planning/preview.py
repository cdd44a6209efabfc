"""Resolves a spec's cells as far as is possible without a host or the network, for early checks and for --dry-run."""

import os
import platform
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fleet_coordinator.errors import InputError
from fleet_coordinator.planning.plans import baselines, unlocked_cell
from fleet_coordinator.spec.pools import host_of
from fleet_coordinator.spec.settings.keys import ARCHITECTURES, canonical_arch
from fleet_coordinator.spec.settings.projects import Project
from fleet_coordinator.spec.spec import Draft, Spec, check_runnable, wheel_choices
from fleet_coordinator.wording.names import full_name, listed
from fleet_proto.errors import FleetError
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.records_pb2 import Cell, SavedHost
from fleet_proto.trees.git import LocalGit
from fleet_proto.trees.snapshots import check_repository
from fleet_proto.values import from_table, to_table


@dataclass(frozen=True)
class PreviewCell:
    cell: Cell
    # For a host of unknown architecture: the settings that each one would change, or None if the cell would not run.
    if_arch: dict[str, dict[str, Any] | None]


class Preview:
    def __init__(self, spec: Spec, saved: Mapping[str, SavedHost], secrets: Secrets) -> None:
        self.spec = spec
        self._secrets = secrets
        archs = {host: _known_arch(host_of(host), saved) for host in spec.hosts}
        self._drafts = {host: spec.cells(host, arch) for host, arch in archs.items()}
        # Only for the hosts of known architecture: each draft's cell, or the reason why it cannot run there.
        self._resolved = {
            host: [self._resolve(draft, arch) for draft in self._drafts[host]] for host, arch in archs.items() if arch
        }

    def _resolve(self, draft: Draft, arch: str) -> Cell | InputError:
        cell = unlocked_cell(draft, arch, self._secrets)
        try:
            check_runnable(draft)
            choices, python = wheel_choices(self.spec, draft, arch)
        except FleetError as error:
            return InputError(f"{full_name(cell)}: {error.message}", error.hint)
        settings = from_table(cell.settings)
        # An environment, or conda's solver, may choose another Python than the default.
        if settings.keys().isdisjoint(("environment", "conda")):
            settings["python"] = python
        if choices:
            settings["wheel"] = [self._secrets.mask_urls(wheel.text) for choice in choices for wheel in choice]
        cell.settings.CopyFrom(to_table(settings))
        return cell

    def check_cells(self) -> None:
        """Refuses a spec that leaves nothing to run, or that has a cell which can run on none of its hosts."""
        errors: dict[tuple[str, int], InputError | None] = {}
        for host, drafts in self._drafts.items():
            for index, draft in enumerate(drafts):
                if host in self._resolved and isinstance(error := self._resolved[host][index], InputError):
                    errors.setdefault((draft.variant, draft.point), error)
                else:
                    errors[draft.variant, draft.point] = None
        if not errors:
            hosts = ", ".join(self.spec.hosts)
            raise InputError(f"`only` leaves nothing to run on {hosts}", "change `only`, or the hosts")
        if refusal := next(filter(None, errors.values()), None):
            raise refusal
        check_refs(
            {project for drafts in self._drafts.values() for d in drafts for project in d.settings.to_build.values()}
        )

    def check_gates(self, gates: Sequence[str]) -> None:
        """Refuses a --fail-on that would lack a comparison. A spec with a single variant is still measured."""
        spec = self.spec
        for gate in (gate for gate in gates if gate != "slower" and spec.has_suite):
            raise InputError(
                f"--fail-on {gate}: a benchmark is judged only by what it measures", "use --fail-on slower"
            )
        if not gates or len(spec.variants) == 1:
            return
        compared: list[Draft] = []
        for drafts in self._drafts.values():
            for pairing in baselines(spec, drafts):
                compared += [drafts[index] for pair in pairing.items() for index in pair]
        left_out = [name for name in spec.variants if all(draft.variant != name for draft in compared)]
        if left_out:
            raise InputError(
                f"--fail-on cannot decide: `only` leaves {listed(left_out)} uncompared on {listed(spec.hosts)}",
                "change `only` or the hosts, or leave out --fail-on",
            )
        if "first_call" in gates and all(draft.settings.is_program for draft in compared):
            raise InputError("--fail-on first_call: a script or command has no first call", "gate on `setup` instead")

    def cells(self) -> Iterator[PreviewCell]:
        """Yields what --dry-run shows. Raises the error of the first cell that cannot run."""
        for host in self.spec.hosts:
            if host not in self._resolved:
                yield from self._cells_of_unknown_arch(host)
            for cell in self._resolved.get(host, []):
                if isinstance(cell, InputError):
                    raise cell
                yield PreviewCell(cell, {})

    def _cells_of_unknown_arch(self, host: str) -> Iterator[PreviewCell]:
        by_arch = {arch: {(d.variant, d.point): d for d in self.spec.cells(host, arch)} for arch in ARCHITECTURES}
        for draft in self._drafts[host]:
            common = draft.settings.as_table(self._secrets)
            if_arch: dict[str, dict[str, Any] | None] = {}
            for arch, drafts in by_arch.items():
                if own := drafts.get((draft.variant, draft.point)):
                    table = own.settings.as_table(self._secrets)
                    if changed := {key: value for key, value in table.items() if common.get(key) != value}:
                        if_arch[arch] = changed
                else:
                    if_arch[arch] = None
            yield PreviewCell(unlocked_cell(draft, None, self._secrets), if_arch)


def check_refs(projects: Iterable[Project]) -> None:
    """Refuses a ref that a folder on this machine does not have, before any other side is built."""
    for project in (each for each in projects if each.kind == "folder" and each.ref and not each.is_on_host):
        repository = LocalGit(Path(project.location), os.environ)
        try:
            check_repository(repository)
            repository.git.resolve(project.ref)
        except FleetError as error:
            raise InputError(error.message, error.hint, error.last_lines) from None


def _known_arch(host: str, saved: Mapping[str, SavedHost]) -> str | None:
    if host == "local":
        return canonical_arch(platform.machine())
    return saved[host].facts.arch if host in saved else None
