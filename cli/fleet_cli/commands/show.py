import click

from fleet_cli.commands import examples, json_option, open_store


@click.command(epilog=examples("fleet show last", "fleet show 7f3a --libs --ops"))
@click.argument("run")
@click.option("--hotspots", is_flag=True, help="Add all hotspots, findings and differences of every gap.")
@click.option("--libs", is_flag=True, help="Add the libraries that each cell had loaded, and their bindings.")
@click.option("--env", is_flag=True, help="Add each cell's settings, packages, variables, threads and configuration.")
@click.option("--ops", is_flag=True, help="Add the time of each torch op.")
@json_option
def show(run: str, hotspots: bool, libs: bool, env: bool, ops: bool, as_json: bool) -> None:
    """Show a run's verdicts, and its cells side by side.

    RUN is an id, a unique prefix of one, or `last`. The JSON document always holds all of the additions.
    """
    from fleet_cli.render import documents, gaps, sides
    from fleet_cli.render.readings import reading_lines
    from fleet_cli.render.text import print_lines
    from fleet_coordinator.readings import read

    with open_store() as store:
        reading = read(store, store.find_run(run))
    if as_json:
        documents.print_document(documents.run_document(reading))
        return
    print_lines(reading_lines(reading, whole_errors=True))
    if hotspots:
        print_lines(gaps.hotspot_lines(reading.result, reading.explanation))
    for wanted, lines in ((env, sides.environment_lines), (libs, sides.library_lines), (ops, sides.op_lines)):
        if wanted:
            print_lines(lines(reading.result))
