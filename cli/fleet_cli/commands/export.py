from pathlib import Path

import click

from fleet_cli import options


@options.command("fleet export last", "fleet export 7f3a --wheels --anonymous -o regression.fleet")
@click.argument("run", type=options.RUN)
@options.output("[default: fleet-ID.fleet]")
@click.option("--wheels", is_flag=True, help="Include the run's wheels, so that a rerun downloads nothing.")
@click.option("--anonymous", is_flag=True, help="Replace host names, user names, home folders and machines' ids.")
def export(run: str, output: Path | None, wheels: bool, anonymous: bool, as_json: bool) -> None:
    """Write a run, with all of its evidence, as one archive.

    `fleet import` adds the archive to another store. RUN is a run's id, a unique prefix of an id, or `last`.
    """
    from fleet_cli.outputs import writing
    from fleet_cli.render.documents.encoding import print_document
    from fleet_cli.render.text import print_lines, print_notes
    from fleet_coordinator.sharing.export import export_run
    from fleet_coordinator.store.store import open_store

    if as_json and str(output) == "-":
        raise click.UsageError("--json and the archive cannot both go to stdout; give a file to -o")
    with open_store() as store:
        found = store.find_run(run)
        path = Path("/dev/stdout") if str(output) == "-" else output or Path(f"fleet-{found}.fleet")
        with writing(path) as file:
            exported = export_run(store, found, file, wheels, anonymous)
    print_notes(exported.notes)
    if as_json:
        print_document({"run": found, "file": str(path), **vars(exported)})
    elif path.is_file() and str(output) != "-":
        print_lines([str(path)])
