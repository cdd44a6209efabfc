import click

from fleet_cli.commands import examples, json_option, open_store


@click.command(epilog=examples("fleet runs", "fleet runs --limit 100 --json"))
@click.option(
    "--limit", "-n", type=click.IntRange(1, 10**9), metavar="N", help="List so many. [default: 20, or all with --json]"
)
@json_option
def runs(limit: int | None, as_json: bool) -> None:
    """List past runs, the newest first."""
    from fleet_cli.render.documents import print_document
    from fleet_cli.render.runs import runs_document, runs_lines
    from fleet_cli.render.text import print_lines
    from fleet_coordinator.readings import read

    with open_store() as store:
        every = store.run_ids()
        results = (read(store, run, with_explanation=False) for run in every[: limit or (None if as_json else 20)])
        if as_json:
            print_document(runs_document(results))
        else:
            print_lines(runs_lines(results, len(every)))
