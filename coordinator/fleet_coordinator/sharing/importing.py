"""`fleet import`: adds an archive's runs and files to the store, atomically, and executes nothing from it."""

import contextlib
import math
import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from fleet_coordinator.catalogue.loading import load_analysed
from fleet_coordinator.errors import InputError
from fleet_coordinator.privacy.message_fields import messages_in
from fleet_coordinator.sharing.archives import Archive, open_archive
from fleet_coordinator.store.recipe_files import files_of
from fleet_coordinator.store.store import Store
from fleet_coordinator.store.stored_runs import RunState
from fleet_proto.schema.agent_pb2 import File
from fleet_proto.schema.records_pb2 import StoredRun

# The latest plausible Unix time, in the year 5138.
_LATEST_SECONDS = 1e11


@dataclass(frozen=True)
class Imported:
    # The first is the run that the user exported.
    runs: list[str]
    new_runs: list[str]
    new_files: int
    # Runs that the store already has in an earlier state, such as before they were resumed.
    outdated_runs: list[str]


def import_archive(store: Store, path: Path, updates_to: tuple[str, RunState] | None = None) -> Imported:
    """`updates_to` is the run and state that the archive must hold.

    With it, a later state of an imported run replaces the earlier one. A run made here is never replaced.
    """
    with open_archive(path) as archive:
        states = {stored.run.id: RunState.of_run(stored) for stored in archive.runs}
        if updates_to and updates_to not in states.items():
            raise InputError(f"{path} does not hold the run that its name says", "do not trust it")
        for stored in archive.runs:
            stored.run.is_imported = True
        _check_readable(store, archive, path)
        new = [each for each in archive.runs if _is_new(store, each) or (updates_to and store.is_update(each))]
        # For a run that the store already has, take only the files that the stored copy names, not anonymised ones.
        known = [store.whole_run(stored.run.id) for stored in archive.runs if stored not in new]
        wanted = {each.sha256 for stored in (*new, *known) for each in messages_in(stored) if isinstance(each, File)}
        files = [name for name in archive.files if name in wanted and not (store.home.files / name).exists()]
        if (size := sum(map(archive.size, files))) > shutil.disk_usage(store.home.folder).free:
            hint = "free some space, or set FLEET_HOME to another folder"
            raise InputError(
                f"{path} is too large: it unpacks to {size >> 20:,} MiB, more than is free in {store.home.folder}", hint
            )
        if new or files:
            _add_to_store(store, archive, new, files)
    outdated = [stored.run.id for stored in known if RunState.of_run(stored) < states[stored.run.id]]
    return Imported(list(states), [stored.run.id for stored in new], len(files), outdated)


def _add_to_store(store: Store, archive: Archive, runs: list[StoredRun], files: list[str]) -> None:
    with tempfile.TemporaryDirectory(dir=store.home.folder, prefix="partial-") as folder:
        unpacked = {name: archive.unpack(name, Path(folder)) for name in files}
        # Keep `fleet gc` out, which would remove the files as unused until their run is stored.
        with store.blocking_new_runs():
            store.home.files.mkdir(exist_ok=True)
            for name, file in unpacked.items():
                file.replace(store.home.files / name)
            store.add_runs(runs)


def _is_new(store: Store, stored: StoredRun) -> bool:
    started = store.started(stored.run.id)
    if started not in (None, stored.started):
        raise InputError(
            f"another run has the id {stored.run.id} here", "import it with FLEET_HOME set to another folder"
        )
    return started is None


def _check_readable(store: Store, archive: Archive, path: Path) -> None:
    """Reads the runs in a scratch store first. Anyone can seal an archive, and one bad run would break listings."""
    try:
        ids = {stored.run.id for stored in archive.runs}
        for stored in archive.runs:
            _check_values(stored, ids)
        with contextlib.closing(Store(store.home, in_memory=True)) as scratch:
            scratch.add_runs(archive.runs)
            for run in ids:
                analysed = load_analysed(scratch, run)
                _ = analysed.result.warnings, analysed.explanation and analysed.explanation.answers, scratch.logs(run)
    except Exception:
        raise InputError(f"{path} holds a run that fleet cannot have written", "do not trust it") from None


def _check_values(stored: StoredRun, ids: set[str]) -> None:
    times = [stored.started, stored.ended, *(each.received for each in stored.events)]
    times += [each.time for each in stored.logs]
    hashes = (each.sha256 for each in messages_in(stored) if isinstance(each, File))
    recipes = [cell.recipe for plan in stored.plans for cell in plan.cells]
    paths = [file.path for recipe in recipes for file in files_of(recipe)]
    paths += [path for recipe in recipes for path in (recipe.folder, recipe.workload.path, recipe.program.script)]
    paths += [recipe.load.body for recipe in recipes]
    samples = (value for each in stored.events for series in each.event.result.series for value in series.samples)
    if not (
        stored.status in ("complete", "partial", "interrupted")
        and stored.run.hosts
        and (not stored.run.explains or stored.run.explains in ids - {stored.run.id})
        and all(0 <= time < _LATEST_SECONDS for time in times)
        and all(re.fullmatch(r"([0-9a-f]{64})?", sha256) for sha256 in hashes)
        and not any(path.startswith("/") or ".." in path.split("/") for path in paths)
        and all(map(math.isfinite, samples))
    ):
        raise ValueError
