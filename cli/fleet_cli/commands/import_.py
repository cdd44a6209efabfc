from pathlib import Path

import click

from fleet_cli.options import examples, json_option


@click.command("import", epilog=examples("fleet import regression.fleet"))
@click.argument("path", metavar="FILE", type=click.Path(path_type=Path, readable=False))
@json_option
def import_(path: Path, as_json: bool) -> None:
    """Take in a run that `fleet export` wrote.

    It runs nothing, and an archive that is refused, or is here already, changes nothing.
    """
    from fleet_cli.render.catalogue.imports import imported_lines
    from fleet_cli.render.documents.encoding import print_document
    from fleet_cli.render.text import print_lines
    from fleet_coordinator.sharing.importing import import_archive
    from fleet_coordinator.store.store import open_store

    with open_store() as store:
        imported = import_archive(store, path)
    if as_json:
        print_document({"run": imported.runs[0], **vars(imported)})
    else:
        print_lines(imported_lines(imported))
