"""`fleet push` and `fleet pull`. An archive's name says which state of which run it holds, so none is ever changed."""

import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fleet_coordinator.errors import InputError
from fleet_coordinator.progress import Done, Progress, Step, Working
from fleet_coordinator.sharing.export import export_run
from fleet_coordinator.sharing.importing import import_archive
from fleet_coordinator.sharing.team.remotes import Remote, RemoteFailed
from fleet_coordinator.store.store import Store
from fleet_coordinator.store.stored_runs import RunState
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
    """Without `runs`, this pushes all that were made here and have ended."""
    running, imported = store.running_runs(), store.imported_runs()
    wanted = [*dict.fromkeys(runs)] or [run for run in store.run_ids()[::-1] if run not in imported]
    there, done = _states(await remote.names() or ()), Exchanged(remote.name)
    for run in wanted:
        state = store.state(run)
        assert state
        earlier = there.get((run, state.started), [])
        if earlier and earlier[0] >= state:
            done.unchanged += 1
        elif run in running and not runs:
            done.notes.append(f"run {run} is still going on, and was left for the next push")
        else:
            progress.report(Working(remote.name, Step.PUSHING, run))
            with tempfile.NamedTemporaryFile(prefix="fleet-") as file:
                try:
                    exported = export_run(store, run, file, with_wheels=False, anonymous=False)
                except InputError as error:
                    done.skipped[run] = error.message
                    continue
                file.flush()
                await remote.put(Path(file.name), _name(run, state))
            done.notes += [f"run {run}: {note}" for note in exported.notes if not note.startswith("without --wheels")]
            (done.updated_runs if earlier else done.new_runs).append(run)
    progress.report(Done(remote.name))
    return done


async def pull(store: Store, remote: Remote, progress: Progress) -> Exchanged:
    """A run whose latest archive is damaged comes in the latest state that is whole."""
    names = await remote.names()
    if names is None:
        raise InputError(f"{remote.name} has no runs", "check the address. `fleet push` makes a store")
    there, done, imported = _states(names), Exchanged(remote.name), store.imported_runs()
    before = {run: store.state(run) for run, _ in there}
    for (run, started), states in there.items():
        for state in states:
            own = store.state(run)
            if own and own.started == started and (own >= state or (before[run] and run not in imported)):
                break
            progress.report(Working(remote.name, Step.PULLING, run))
            if problem := await _take(store, remote, run, state):
                done.skipped[_name(run, state)] = problem
    for run, earlier in before.items():
        if store.state(run) != earlier:
            (done.updated_runs if earlier else done.new_runs).append(run)
        elif earlier:
            done.unchanged += 1
    if strays := [as_text(name) for name in names if not (_NAME.fullmatch(name) or name.startswith("."))]:
        done.notes.append(f"{len(strays)} of its files are not from `fleet push`, such as {strays[0]}")
    progress.report(Done(remote.name))
    return done


async def _take(store: Store, remote: Remote, run: str, state: RunState) -> str:
    """Returns why the archive could not be imported, or "" if it was."""
    with tempfile.TemporaryDirectory(prefix="fleet-") as folder:
        path = Path(folder, _name(run, state))
        try:
            await remote.get(path.name, path)
            import_archive(store, path, updates=True)
        except (InputError, RemoteFailed) as error:
            return error.message.replace(str(path), "it")
    taken = store.state(run)
    return "" if taken and taken >= state else "it does not hold the run that its name says"
