"""What `fleet push` and `fleet pull` have in common."""

from collections.abc import Awaitable, Callable, Iterator

from fleet_cli import exits
from fleet_cli.host_actions import run_with_progress
from fleet_cli.outputs import print_result
from fleet_cli.render.errors import warning_line
from fleet_cli.render.text import clean, print_notes
from fleet_coordinator.progress import Progress
from fleet_coordinator.sharing.team.exchange import Exchanged
from fleet_coordinator.sharing.team.remotes import Remote, open_remote
from fleet_coordinator.store.store import Store
from fleet_coordinator.wording.names import listed
from fleet_coordinator.wording.units import counted

_Exchange = Callable[[Store, Remote, Progress], Awaitable[Exchanged]]


def run_exchange(address: str | None, exchange: _Exchange, verb: str, as_json: bool) -> int:
    """`verb` starts the result's sentence, and has {} for the runs."""

    async def work(store: Store, progress: Progress) -> Exchanged:
        async with open_remote(address, store.saved_hosts(), progress) as remote:
            return await exchange(store, remote, progress)

    done = run_with_progress(work)
    print_notes(done.notes)
    print_result(as_json, lambda: vars(done), lambda: _lines(done, verb))
    return exits.FAILED if done.skipped else exits.DONE


def _lines(done: Exchanged, verb: str) -> Iterator[str]:
    runs = [*done.new_runs, *(f"{run} (a later state)" for run in done.updated_runs)]
    text = f"{verb.format(counted(len(runs), 'run'))} {done.store}{f': {listed(runs, 8)}' if runs else ''}."
    yield clean(text + (f" Both already had {counted(done.unchanged, 'run')}." if done.unchanged else ""))
    yield from (warning_line(f"{name} was skipped: {reason}") for name, reason in done.skipped.items())
