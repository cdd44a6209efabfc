from dataclasses import replace
from pathlib import Path

import click

from fleet_cli import options


@options.command("fleet show last", "fleet show 7f3a --libs --ops", "fleet show last --save traces/")
@click.argument("run", type=options.RUN)
@options.select
@click.option("--hotspots", is_flag=True, help="Add all hotspots, findings and differences of every gap.")
@click.option("--libs", is_flag=True, help="Add the libraries that each cell had loaded, and their bindings.")
@click.option("--env", is_flag=True, help="Add each cell's settings, packages, variables, threads and configuration.")
@click.option("--ops", is_flag=True, help="Add the time of each torch op.")
@click.option("--kernels", is_flag=True, help="Add the time of each GPU kernel.")
@click.option(
    "--save",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Save the kernel traces, for Perfetto, and collected files.",
)
def show(
    run: str,
    patterns: tuple[str, ...],
    hotspots: bool,
    libs: bool,
    env: bool,
    ops: bool,
    kernels: bool,
    save: Path | None,
    as_json: bool,
) -> None:
    """Show a run's verdicts, and its cells side by side.

    RUN is a run's id, a unique prefix of an id, or `last`. With --json, everything that the options add is included.
    """
    from fleet_cli.render.diagnosis import gaps
    from fleet_cli.render.diagnosis.kernels import kernel_lines
    from fleet_cli.render.documents.encoding import print_document
    from fleet_cli.render.documents.run import run_document
    from fleet_cli.render.results import sides
    from fleet_cli.render.results.runs import run_lines
    from fleet_cli.render.text import clean, print_lines
    from fleet_coordinator.catalogue.loading import load_analysed, load_for_reader
    from fleet_coordinator.errors import InputError
    from fleet_coordinator.sharing.saving import save_files
    from fleet_coordinator.store.store import open_store

    with open_store() as store:
        analysed = (load_analysed if as_json or save else load_for_reader)(store, store.find_run(run))
    analysed = replace(analysed, result=analysed.result.selected(patterns))
    result = analysed.result
    if save:
        paths = save_files(result.cells, store.home.files, save)
        if not paths:
            hint = "kernels are traced for cells that use a GPU, and `collect` names other files to bring back"
            raise InputError(f"run {result.evidence.run.id} has no traces or collected files to save", hint)
        for path in paths:
            click.echo(clean(f"saved {path}"), err=True)
        if any(cell.kernels and cell.kernels.files for cell in result.cells):
            click.echo("Open a trace at ui.perfetto.dev, or compare two cells' folders with `fleet diff`.", err=True)
    if as_json:
        print_document(run_document(analysed))
        return
    print_lines(run_lines(analysed, whole=True))
    if hotspots:
        print_lines(gaps.hotspot_lines(result, analysed.explanation))
    if env:
        print_lines(sides.environment_lines(result.as_whole))
    if libs:
        print_lines(sides.library_lines(result.as_whole))
    if ops:
        print_lines(sides.op_lines(result))
    if kernels:
        print_lines(kernel_lines(result))
