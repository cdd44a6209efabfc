"""What the commands that act on hosts have in common."""

from collections.abc import Callable, Coroutine
from typing import Any

from fleet_cli import exits
from fleet_cli.commands import open_store
from fleet_cli.render.hosts.listing import facts_lines, hosts_document, hosts_lines
from fleet_cli.render.text import print_lines
from fleet_cli.terminal.displays import open_progress
from fleet_cli.terminal.interrupts import run_interruptibly
from fleet_coordinator.hosts.saved import Hosts, HostState


def run_host_command(
    act: Callable[[Hosts], Coroutine[Any, Any, list[HostState]]], as_json: bool, with_facts: bool = False
) -> int:
    with open_store() as store, open_progress() as progress:
        states = run_interruptibly(act(Hosts(store, progress)), progress)
    if states is None:
        return exits.INTERRUPTED
    if as_json:
        from fleet_cli.render.documents.encoding import print_document

        print_document(hosts_document(states))
    else:
        print_lines([*hosts_lines(states), *(facts_lines(states) if with_facts else ())])
    return exits.FAILED if any(state.error for state in states) else exits.DONE
