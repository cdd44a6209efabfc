from pathlib import Path
from typing import TYPE_CHECKING

import click

from fleet_cli.completions import RUN
from fleet_cli.options import examples, json_option

if TYPE_CHECKING:
    from fleet_coordinator.analysis.result import Result


@click.command(epilog=examples("fleet show last", "fleet show 7f3a --libs --ops", "fleet show last --save traces/"))
@click.argument("run", type=RUN)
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
@json_option
def show(
    run: str, hotspots: bool, libs: bool, env: bool, ops: bool, kernels: bool, save: Path | None, as_json: bool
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
    from fleet_cli.render.text import print_lines
    from fleet_coordinator.catalogue.loading import load_analysed
    from fleet_coordinator.store.store import open_store

    with open_store() as store:
        analysed = load_analysed(store, store.find_run(run))
    if save:
        _save(analysed.result, store.home.files, save)
    if as_json:
        print_document(run_document(analysed))
        return
    print_lines(run_lines(analysed, whole_errors=True))
    if hotspots:
        print_lines(gaps.hotspot_lines(analysed.result, analysed.explanation))
    for wanted, lines in (
        (env, sides.environment_lines),
        (libs, sides.library_lines),
        (ops, sides.op_lines),
        (kernels, kernel_lines),
    ):
        if wanted:
            print_lines(lines(analysed.result))


def _save(result: "Result", files: Path, folder: Path) -> None:
    from fleet_cli.render.text import clean
    from fleet_coordinator.errors import InputError
    from fleet_coordinator.sharing.saving import save_files

    paths = save_files(result.cells, files, folder)
    if not paths:
        hint = "kernels are traced for cells that use a GPU, and `collect` names other files to bring back"
        raise InputError(f"run {result.evidence.run.id} has no traces or collected files to save", hint)
    for path in paths:
        click.echo(clean(f"saved {path}"), err=True)
    if any(cell.kernels and cell.kernels.files for cell in result.cells):
        click.echo("Open a trace at ui.perfetto.dev, or compare two cells' folders with `fleet diff`.", err=True)
