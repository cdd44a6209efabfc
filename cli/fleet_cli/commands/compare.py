import click

from fleet_cli import options


@options.command(
    "fleet compare 7f3a last",
    "fleet compare 7f3a:nightly 91bc:c7g/release/threads=16",
    "fleet compare 7f3a last --select time_unique",
)
@click.argument("baseline", metavar="RUN[:CELL]", type=options.RUN)
@click.argument("candidate", metavar="RUN[:CELL]", type=options.RUN)
@click.option("--hotspots", is_flag=True, help="Add all hotspots, findings and differences of every gap.")
@options.select
def compare(baseline: str, candidate: str, hotspots: bool, patterns: tuple[str, ...], as_json: bool) -> None:
    """Compare the cells of two runs, the baseline first.

    Cells are matched by host, variant, matrix point and benchmark. CELL selects by any of these, joined by slashes.
    The two runs were measured at different times, so a change in the machine's load counts as a difference too.
    """
    from fleet_cli.outputs import print_result
    from fleet_cli.render.diagnosis import gaps
    from fleet_cli.render.documents.run import run_document
    from fleet_cli.render.results.comparisons import comparison_lines
    from fleet_coordinator.analysis.across_runs import compare_runs
    from fleet_coordinator.catalogue.loading import AnalysedRun, load_analysed
    from fleet_coordinator.store.store import open_store

    runs, _, cells = zip(*(word.partition(":") for word in (baseline, candidate)), strict=True)
    with open_store() as store:
        first, second = (load_analysed(store, store.find_run(run), with_explanation=False).result for run in runs)
    result = compare_runs(first.selected(patterns), second.selected(patterns), *cells)
    print_result(
        as_json,
        lambda: run_document(AnalysedRun(result.evidence, result)),
        lambda: [*comparison_lines(result), *(gaps.hotspot_lines(result, None) if hotspots else ())],
    )
