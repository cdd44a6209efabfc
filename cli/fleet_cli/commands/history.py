from pathlib import Path

import click

from fleet_cli import options

_RUNS, _BARS = 100, 30


@options.command(
    "fleet history distilbert",
    "fleet history distilbert --host c7g --limit 365",
    "fleet history numpy --select 'bench_io.*' -o history.html",
)
@click.argument("name", type=options.NAME)
@click.option("--host", type=options.HOST, metavar="HOST", help="Only the cells of this host.")
@click.option("--variant", metavar="NAME", help="Only the cells of this variant.")
@options.select
@click.option(
    "--limit",
    "-n",
    type=click.IntRange(1, 10**9),
    metavar="N",
    help=f"How many runs. By default {_RUNS}, of which the terminal draws the last {_BARS}.",
)
@options.output("It is one HTML page, with a plot for each cell.")
def history(
    name: str,
    host: str | None,
    variant: str | None,
    patterns: tuple[str, ...],
    limit: int | None,
    output: Path | None,
    as_json: bool,
) -> None:
    """Find the steps in each cell's speed, across the runs called NAME.

    Each step comes with what changed at it, and with the command that bisects or explains it.
    """
    if as_json and str(output) == "-":
        raise click.UsageError("--json and `-o -` would both write to stdout")
    from fleet_cli.outputs import print_result, write_text
    from fleet_cli.render.catalogue.history import history_lines
    from fleet_cli.render.catalogue.history_steps import steps_summary
    from fleet_cli.render.documents.history import history_document
    from fleet_cli.render.text import print_lines, print_text
    from fleet_coordinator.catalogue.histories import load_histories
    from fleet_coordinator.store.store import open_store

    with open_store() as store:
        histories, runs = load_histories(store, name, limit or _RUNS, host, variant, patterns)
    if output:
        from fleet_cli.reports.history.html import history_html

        page = history_html(name, histories)
        if str(output) == "-":
            return print_text(page.removesuffix("\n"))
        write_text(output, page)
        if not as_json:
            return print_lines([f"{output}: {steps_summary(histories)}"] if output.is_file() else [])
    return print_result(
        as_json, lambda: history_document(name, histories), lambda: history_lines(name, histories, runs, limit or _BARS)
    )
