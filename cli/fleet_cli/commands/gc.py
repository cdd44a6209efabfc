import click

from fleet_cli import exits, options


@options.command("fleet gc", "fleet gc kylin", "fleet gc --wheels --dry-run")
@click.argument("names", metavar="[HOST]...", type=options.HOST, nargs=-1)
@options.tag
@click.option(
    "--wheels", is_flag=True, help="Also remove wheels that cannot be fetched again, and say which runs lose them."
)
@click.option("--dry-run", is_flag=True, help="With --wheels: only list the wheels that each run would lose.")
def gc(names: tuple[str, ...], tags: tuple[str, ...], wheels: bool, dry_run: bool, as_json: bool) -> int:
    """Free the caches on this machine and on hosts.

    Stored runs keep their files and, without --wheels, every wheel that could not be downloaded again. A running run
    keeps all that it needs. Without HOST, this cleans the local machine and every saved host not behind a scheduler.
    """
    from fleet_cli.host_actions import run_with_progress
    from fleet_cli.outputs import print_result
    from fleet_cli.render.hosts.gc import gc_document, gc_lines, lost_lines
    from fleet_coordinator.hosts.saved import Hosts, HostState
    from fleet_coordinator.progress import Progress
    from fleet_coordinator.store import garbage
    from fleet_coordinator.store.store import Store

    chosen = options.with_tags(names, tags)
    if dry_run and not wheels:
        raise click.UsageError("--dry-run goes with --wheels")
    if dry_run:
        lost = run_with_progress(garbage.irreplaceable_wheels)
        print_result(
            as_json,
            lambda: gc_document(garbage.Freed(0, [], lost), []),
            lambda: lost_lines(lost, "would lose") or ["No run has stored wheels to lose."],
        )
        return exits.DONE

    async def collect(store: Store, progress: Progress) -> tuple[garbage.Freed | None, list[HostState]]:
        """Cleans the coordinator before the hosts, since on a full disk the local agent may need that space."""
        hosts = Hosts(store, progress)
        includes_here = any(host.name == "local" for host in hosts.known(chosen))
        here = await garbage.collect(store, progress, wheels) if wheels or includes_here else None
        return here, await hosts.collect(chosen)

    here, states = run_with_progress(collect)
    print_result(as_json, lambda: gc_document(here, states), lambda: gc_lines(here, states))
    return exits.FAILED if any(state.error for state in states) else exits.DONE
