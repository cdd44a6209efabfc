from pathlib import Path

import click

from fleet_cli import options


@options.command("fleet import regression.fleet")
@click.argument("path", metavar="FILE", type=options.INPUT_FILE)
def import_(path: Path, as_json: bool) -> None:
    """Add a run that `fleet export` wrote to the store.

    No code from the archive is executed. An archive that is refused, or was already imported, changes nothing.
    """
    from fleet_cli.outputs import print_result
    from fleet_cli.render.catalogue.imports import imported_lines
    from fleet_coordinator.sharing.importing import import_archive
    from fleet_coordinator.store.store import open_store

    with open_store() as store:
        imported = import_archive(store, path)
    print_result(as_json, lambda: {"run": imported.runs[0], **vars(imported)}, lambda: imported_lines(imported))
