"""`fleet export`: gathers all that `fleet show` and `fleet rerun` need of a run, masks it, and writes an archive."""

import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from fleet_coordinator.catalogue.masking import mask_stored_runs
from fleet_coordinator.catalogue.secret_recovery import learn_spec_file
from fleet_coordinator.errors import InputError
from fleet_coordinator.privacy.message_fields import messages_in
from fleet_coordinator.sharing.anonymous import Aliases
from fleet_coordinator.sharing.archives import write_archive
from fleet_coordinator.sharing.contents import mask_for_input, mask_for_output, masked_copy, withhold_credentials
from fleet_coordinator.store.store import Store
from fleet_coordinator.wording.names import listed
from fleet_deploy.archives import sha256_of
from fleet_proto.protocol import returned_files
from fleet_proto.schema.agent_pb2 import File
from fleet_proto.schema.records_pb2 import Package, StoredRun


class StillRunning(InputError):
    """The run, or one that its archive would hold too, has not ended."""


@dataclass
class Exported:
    runs: list[str]
    wheels: int = 0
    # Sentences that tell the user what was changed or left out.
    notes: list[str] = field(default_factory=list)


def related_runs(store: Store, run: str) -> list[str]:
    """Returns a run, the run that it explains or its latest explanation, and their bisections."""
    related = store.record(run).explains or store.latest_explanation(run)
    deepens = store.record(run).bisection.deepens
    names = [*dict.fromkeys(filter(None, [run, related, deepens.explanation, deepens.explained]))]
    return names + [deeper for name in names for deeper in store.bisections_for(name) if deeper != run]


def export_run(
    store: Store, run: str, target: IO[bytes], with_wheels: bool, anonymous: bool, offers_wheels: bool = True
) -> Exported:
    """Exports a run with its related runs. `offers_wheels` says whether the user's command has --wheels."""
    names = related_runs(store, run)
    if running := next((name for name in names if name in store.running_runs()), None):
        raise StillRunning(f"run {running} is still going on", "export it when it has ended")
    runs, exported = [store.whole_run(name) for name in names], Exported(names)
    secrets = mask_stored_runs(runs, store.home.files)
    for stored in runs:
        learn_spec_file(stored.run, secrets)
    cells = [cell for stored in runs for plan in stored.plans for cell in plan.cells]
    packages = [package for cell in cells for package in cell.lock.packages if not package.inherited]
    swaps = [swap for cell in cells for swap in cell.recipe.environment.swaps]
    if withheld := withhold_credentials(runs, store.home.files):
        exported.notes.append(f"files that hold credentials were left out: {listed(withheld, 8)}")
    shipped = [file for cell in cells for file in cell.recipe.files]
    written = [file for r in runs for e in r.events for file in returned_files(e.event)]
    own = [*written, *shipped]
    binaries = [file for swap in swaps for file in (swap.library, *swap.companions)]
    binaries += [package.wheel for package in packages if with_wheels]
    paths = {file.sha256: store.home.files / file.sha256 for file in (*own, *binaries)}
    paths = {sha256: path for sha256, path in paths.items() if path.exists()}
    if lost := sorted({file.path for file in (*own, *binaries) if file.sha256 not in paths}):
        exported.notes.append(f"the store no longer has {listed(lost, 5)}")
    exported.wheels = len({package.wheel.sha256 for package in packages} & paths.keys())
    if offers_wheels and not with_wheels:
        exported.notes += _notes_on_absent_wheels(packages)
    # An archive without wheels should not surprise anyone with a private build's code.
    private = {package.name for package in packages if package.inherited or (package.kept and not with_wheels)}
    if quoted := sorted(private & {package for stored in runs for package in _quoted_packages(stored)}):
        exported.notes.append(f"the archive quotes hot or changed functions from {listed(quoted)}")

    aliases = None
    if anonymous:
        aliases = Aliases(runs, store.saved_hosts(), store.home.files)
        exported.notes += [
            f"`{name}` is a word of the code or its packages too, so it stays in files, paths and messages"
            for name in aliases.ambiguous_names
        ]
    if aliases and binaries:
        exported.notes.append("wheels and libraries are as they were built, and may hold names and paths")
    with tempfile.TemporaryDirectory(prefix="fleet-") as folder:
        maskers = {file.sha256: (file.path, mask_for_output(file, secrets)) for file in written}
        maskers |= {file.sha256: (file.path, mask_for_input(file, secrets)) for file in shipped}
        for sha256, (name, mask) in maskers.items():
            if sha256 not in paths:
                continue
            clean = masked_copy(paths[sha256], Path(folder), [mask, aliases.in_file] if aliases else [mask])
            if clean is None:
                exported.notes.append(f"{name} holds a secret or a name, and is binary, so it was left out")
                del paths[sha256]
            elif clean != paths[sha256]:
                exported.notes.append(f"secrets or names were replaced in {name}")
                del paths[sha256]
                paths[_refer_to(runs, sha256, clean)] = clean
        # Replace the salt, with which a reader could check guesses against the placeholders.
        salt = os.urandom(16).hex()
        for stored in runs:
            stored.run.salt = salt
            stored.status = "interrupted" if stored.status == "running" else stored.status
            if aliases:
                aliases.apply(stored)
        write_archive(target, runs, paths)
    return exported


def _notes_on_absent_wheels(packages: list[Package]) -> Iterator[str]:
    if built := sorted({package.name for package in packages if package.HasField("build")}):
        yield f"without --wheels, a rerun elsewhere can build {listed(built, 3)} only from a URL"
    if kept := sorted({package.wheel.path for package in packages if package.kept and not package.HasField("build")}):
        yield f"without --wheels, a rerun elsewhere must fetch {', '.join(kept[:3])} from where this run did"


def _refer_to(runs: list[StoredRun], old: str, path: Path) -> str:
    """Makes the records that name the hash `old` refer to the file at `path`, and returns that file's hash."""
    sha256 = sha256_of(path)
    for stored in runs:
        for file in (each for each in messages_in(stored) if isinstance(each, File) and each.sha256 == old):
            file.sha256, file.size = sha256, path.stat().st_size
    return sha256


def _quoted_packages(stored: StoredRun) -> set[str]:
    events = [each.event for each in stored.events]
    files = {source.file for event in events for source in event.sources.files if source.functions}
    hot = {function.package for event in events for function in event.profile.functions if function.file in files}
    return hot | {code.package for code in stored.run.code if any(edit.diff for edit in code.edits)}
