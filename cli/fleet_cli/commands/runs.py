from collections.abc import Callable
from typing import Any

import click

from fleet_cli import options
from fleet_cli.options import F

_SHOWN = 20


def _filter(option: str, field: str, text: str, kind: Any = click.STRING) -> Callable[[F], F]:
    return click.option(option, field, multiple=True, type=kind, metavar=option[2:].upper(), help=text)


@options.command(
    "fleet runs",
    "fleet runs --library libomp --arch aarch64",
    'fleet runs --package "torch>=2.2,<2.4" --verdict slower --since 30d --json',
)
@_filter("--name", "names", "The run's name.", options.NAME)
@_filter("--host", "hosts", "A cell ran on this host.", options.HOST)
@_filter("--arch", "architectures", "x86_64 or aarch64.")
@_filter("--model", "models", "A cell ran this model.")
@_filter("--package", "packages", "A cell had this package, as torch or torch==2.3.0.")
@_filter("--library", "libraries", "A cell loaded this library, as libomp or 'cublas<12'.")
@_filter("--verdict", "verdicts", "slower, faster, same or inconclusive; for memory, larger or smaller.")
@_filter("--status", "statuses", "running, complete, partial or interrupted.")
@click.option("--since", metavar="WHEN", help="Started on or after this date, or within 12h, 7d or 4w.")
@click.option("--until", metavar="WHEN", help="Started on or before this date.")
@click.option(
    "--limit",
    "-n",
    type=click.IntRange(1, 10**9),
    metavar="N",
    help="How many runs to list. [default: 20, or all with --json]",
)
def runs(limit: int | None, as_json: bool, **filters: Any) -> None:
    """List past runs, the newest first.

    The filters on cells must all match the same cell. Names may hold shell wildcards. A repeated filter matches either
    value, except that a repeated --package or --library needs both.
    """
    from fleet_cli.outputs import print_result
    from fleet_cli.render.catalogue.runs import runs_document, runs_lines
    from fleet_coordinator.catalogue.index import find_runs
    from fleet_coordinator.catalogue.queries import Query
    from fleet_coordinator.store.store import open_store

    def warn() -> None:
        click.echo("Indexing stored runs, which is done once.", err=True)

    query, is_filtered, most = Query(**filters), any(filters.values()), limit or (None if as_json else _SHOWN)
    with open_store() as store:
        # With a filter, one extra match tells whether there are older ones.
        found = find_runs(store, query, most + 1 if most and is_filtered else most, warn)
        older = len(found[most:]) if is_filtered else store.count_runs() - len(found)
    print_result(as_json, lambda: runs_document(found[:most]), lambda: runs_lines(found[:most], older, is_filtered))
