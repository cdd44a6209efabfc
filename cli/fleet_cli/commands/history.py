import itertools

import click

from fleet_cli import options


@options.command("fleet history distilbert", "fleet history distilbert --host c7g --limit 100")
@click.argument("name", type=options.NAME)
@click.option("--host", type=options.HOST, metavar="HOST", help="Only the cells of this host.")
@click.option("--variant", metavar="NAME", help="Only the cells of this variant.")
@click.option(
    "--limit", "-n", type=click.IntRange(1, 10**9), default=30, show_default=True, metavar="N", help="How many runs."
)
def history(name: str, host: str | None, variant: str | None, limit: int, as_json: bool) -> None:
    """Plot each cell over time, across the runs called NAME.

    The plot marks where packages, libraries, files, settings or the host changed.
    """
    from fleet_cli.outputs import print_result
    from fleet_cli.render.catalogue.history import history_document, history_lines
    from fleet_coordinator.analysis.history import history_of
    from fleet_coordinator.catalogue.loading import load_masked
    from fleet_coordinator.errors import InputError, suggest
    from fleet_coordinator.store.store import open_store

    with open_store() as store:
        names = {run.id: run.name for run in store.headings()}
        named = (load_masked(store, run) for run, title in names.items() if title == name)
        measured = (each for each in named if not (each.run.explains or each.run.HasField("bisection")))
        runs = list(itertools.islice(measured, limit))
    if not runs and name in names.values():
        raise InputError(f"the runs named `{name}` are all bisections", "`fleet show RUN` has each one's versions")
    if not runs:
        raise InputError(f"no run is named `{name}`", suggest(name, list(dict.fromkeys(names.values()))[:200], "names"))
    lines = history_of(reversed(runs))
    for key, wanted in (("host", host), ("variant", variant)):
        known = [getattr(line.cell, key) for line in lines]
        if wanted is not None and wanted not in known:
            raise InputError(f"those runs have no {key} `{wanted}`", suggest(wanted, known, f"{key}s"))
        lines = [line for line in lines if wanted in (None, getattr(line.cell, key))]
    print_result(as_json, lambda: history_document(name, lines), lambda: history_lines(name, lines, len(runs)))
