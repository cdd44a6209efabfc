"""What the commands that act on hosts have in common."""

from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import click

from fleet_cli import exits
from fleet_cli.outputs import print_result
from fleet_cli.render.hosts.listing import facts_lines, hosts_document, hosts_lines
from fleet_cli.terminal.displays import open_display
from fleet_cli.terminal.interrupts import run_interruptibly
from fleet_coordinator.hosts.saved import Hosts, HostState
from fleet_coordinator.progress import Progress
from fleet_coordinator.store.store import Store, open_store

T = TypeVar("T")


def run_with_progress(work: Callable[[Store, Progress], Coroutine[Any, Any, T]]) -> T:
    """Runs the work while showing its progress. Ctrl-C cancels the work, and ends the command with no output."""
    with open_store() as store, open_display() as display:
        result = run_interruptibly(work(store, display), display)
    if result is None:
        raise click.Abort
    return result


def run_host_command(
    act: Callable[[Hosts], Coroutine[Any, Any, list[HostState]]], as_json: bool, with_facts: bool = False
) -> int:
    states = run_with_progress(lambda store, progress: act(Hosts(store, progress)))
    facts = facts_lines(states) if with_facts else ()
    print_result(as_json, lambda: hosts_document(states), lambda: [*hosts_lines(states), *facts])
    return exits.FAILED if any(state.error for state in states) else exits.DONE
