import click

from fleet_cli import exits
from fleet_cli.commands import examples, json_option, open_store, tag_option, with_tags


@click.command(epilog=examples("fleet gc", "fleet gc kylin"))
@click.argument("names", metavar="[HOST]...", nargs=-1)
@tag_option
@json_option
def gc(names: tuple[str, ...], tags: tuple[str, ...], as_json: bool) -> int:
    """Free the caches here and on hosts.

    Stored runs keep their wheels and files, and a running run keeps all that it needs. Without HOST, it cleans this
    machine and every saved host that needs no allocation.
    """
    from fleet_cli.interrupts import run_interruptibly
    from fleet_cli.progress import open_progress
    from fleet_cli.render.documents import print_document
    from fleet_cli.render.gc import gc_document, gc_lines
    from fleet_cli.render.text import print_lines
    from fleet_coordinator import upkeep
    from fleet_coordinator.hosts import Hosts

    chosen = with_tags(names, tags)
    with open_store() as store, open_progress() as progress:
        states = run_interruptibly(Hosts(store, progress).collect(chosen), progress)
        if states is None:
            return exits.INTERRUPTED
        here = upkeep.collect(store) if any(state.host.name == "local" for state in states) else None
    if as_json:
        print_document(gc_document(here, states))
    else:
        print_lines(gc_lines(here, states))
    return exits.FAILED if any(state.error for state in states) else exits.DONE
