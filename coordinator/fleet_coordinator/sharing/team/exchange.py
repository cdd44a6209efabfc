"""`fleet push` and `fleet pull`. An archive's name says which state of which run it holds, so none is ever changed."""

import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fleet_coordinator.errors import InputError
from fleet_coordinator.progress import Done, Progress, Step, Working
from fleet_coordinator.sharing.export import StillRunning, export_run, related_runs
from fleet_coordinator.sharing.importing import import_archive
from fleet_coordinator.sharing.team.remotes import Remote, RemoteFailed
from fleet_coordinator.store.store import Store
from fleet_coordinator.store.stored_runs import RunState
from fleet_coordinator.wording.names import listed
from fleet_proto.errors import as_text

_NAME = re.compile(r"([0-9a-f]{8})-(\d{1,15})-(\d{1,12})-(\d{1,15})\.fleet")


@dataclass
class Exchanged:
    store: str
    # The runs that the other side lacked, those that it had in an earlier state, and how many it had already.
    new_runs: list[str] = field(default_factory=list)
    updated_runs: list[str] = field(default_factory=list)
    unchanged: int = 0
    # From a run's id, or an archive's name, to the reason why it was left out.
    skipped: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def _name(run: str, state: RunState) -> str:
    return f"{run}-{state.started}-{state.events}-{state.ended}.fleet"


def _states(names: Sequence[str]) -> dict[tuple[str, int], list[RunState]]:
    """Returns each run's states, the latest first. Two members' runs may have one id, but not one start too."""
    states: dict[tuple[str, int], list[RunState]] = {}
    for found in filter(None, map(_NAME.fullmatch, names)):
        state = RunState(*map(int, found.groups()[1:]))
        states.setdefault((found[1], state.started), []).append(state)
    return {key: sorted(states[key], reverse=True) for key in sorted(states, key=lambda key: key[1])}


async def push(store: Store, remote: Remote, runs: Sequence[str], progress: Progress) -> Exchanged:
    """Pushes `runs` with their explanations and bisections, or else all runs that were made here and have ended."""
    imported = store.imported_runs()
    named = dict.fromkeys(related for run in runs for related in related_runs(store, run))
    wanted = [*named] or [run for run in store.run_ids()[::-1] if run not in imported]
    there, done = _states(await remote.names() or ()), Exchanged(remote.name)
    runs_by_note: dict[str, list[str]] = {}
    for run in wanted:
        state = store.state(run)
        assert state
        earlier = there.get((run, state.started), [])
        if earlier and earlier[0] >= state:
            done.unchanged += 1
            continue
        progress.report(Working(remote.name, Step.PUSHING, run))
        try:
            notes = await _send(store, remote, run, state)
        except InputError as error:
            if isinstance(error, StillRunning) and not runs:
                done.notes.append(f"run {run} was left for the next push, since {error.message}")
            else:
                done.skipped[run] = error.message
            continue
        for note in notes:
            runs_by_note.setdefault(note, []).append(run)
        (done.updated_runs if earlier else done.new_runs).append(run)
    done.notes += [f"run{'s' * (len(ids) > 1)} {listed(ids, 3)}: {note}" for note, ids in runs_by_note.items()]
    progress.report(Done(remote.name))
    return done


async def _send(store: Store, remote: Remote, run: str, state: RunState) -> list[str]:
    """Returns the notes on what the archive leaves out."""
    with tempfile.NamedTemporaryFile(prefix="fleet-") as file:
        exported = export_run(store, run, file, with_wheels=False, anonymous=False, offers_wheels=False)
        if store.state(run) != state:
            raise StillRunning(f"run {run} was resumed meanwhile", "push it again")
        file.flush()
        await remote.put(Path(file.name), _name(run, state))
    return exported.notes


async def pull(store: Store, remote: Remote, progress: Progress) -> Exchanged:
    """A run whose latest archive is damaged comes in the latest state that is whole."""
    names = await remote.names()
    if names is None:
        raise InputError(f"{remote.name} has no runs", "check the address. `fleet push` makes a store")
    there, done = _states(names), Exchanged(remote.name)
    before = set(store.run_ids())
    made_here = before - store.imported_runs()
    # An archive also brings the runs that are related to its own.
    taken: list[str] = []
    for (run, started), states in there.items():
        for state in states:
            own = store.state(run)
            if own and own.started == started and (own >= state or run in made_here):
                if own < state:
                    done.notes.append(f"the store has a later state of run {run}, which was made here and so stays")
                done.unchanged += own >= states[0] and run not in taken
                break
            progress.report(Working(remote.name, Step.PULLING, run))
            try:
                taken += await _take(store, remote, run, state)
                break
            except InputError as error:
                done.skipped[_name(run, state)] = error.message
    for run in dict.fromkeys(taken):
        (done.updated_runs if run in before else done.new_runs).append(run)
    if done.skipped:
        done.notes.append("to mend a damaged archive, delete it from the store, and have its run pushed again")
    if strays := [as_text(name) for name in names if not (_NAME.fullmatch(name) or name.startswith("."))]:
        done.notes.append(f"files that are not from `fleet push` were ignored: {listed(sorted(strays), 3)}")
    progress.report(Done(remote.name))
    return done


async def _take(store: Store, remote: Remote, run: str, state: RunState) -> list[str]:
    """Returns the runs that were added or updated. An InputError concerns only this archive."""
    with tempfile.TemporaryDirectory(prefix="fleet-") as folder:
        path = Path(folder, _name(run, state))
        try:
            await remote.get(path.name, path)
        except RemoteFailed as error:
            # If the whole store is out of reach, this ends the pull.
            await remote.names()
            raise InputError(error.message, error.hint) from None
        try:
            return import_archive(store, path, updates_to=(run, state)).new_runs
        except InputError as error:
            raise InputError(error.message.replace(str(path), "it"), error.hint) from None
