import click

from fleet_cli.commands import examples, json_option, open_store


@click.command(epilog=examples("fleet show last", "fleet show 7f3a --libs --ops"))
@click.argument("run")
@click.option("--libs", is_flag=True, help="Add the libraries that each cell had loaded.")
@click.option("--env", is_flag=True, help="Add each cell's settings, packages and variables.")
@click.option("--ops", is_flag=True, help="Add the time of each torch op.")
@json_option
def show(run: str, libs: bool, env: bool, ops: bool, as_json: bool) -> None:
    """Show a run's verdicts, and its cells side by side.

    RUN is an id, a unique prefix of one, or `last`. The JSON document always holds all three additions.
    """
    from fleet_cli.render import documents, sides
    from fleet_cli.render.summary import summary_lines
    from fleet_cli.render.text import print_lines
    from fleet_coordinator.analysis.result import conclude

    with open_store() as store:
        result = conclude(store.load(store.find_run(run)))
    if as_json:
        documents.print_document(documents.run_document(result))
        return
    print_lines(summary_lines(result, whole_errors=True))
    for wanted, lines in ((env, sides.environment_lines), (libs, sides.library_lines), (ops, sides.op_lines)):
        if wanted:
            print_lines(lines(result))
