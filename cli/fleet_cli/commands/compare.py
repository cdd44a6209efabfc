import click

from fleet_cli.completions import RUN
from fleet_cli.options import examples, json_option


@click.command(epilog=examples("fleet compare 7f3a last", "fleet compare 7f3a:nightly 91bc:c7g/release/threads=16"))
@click.argument("baseline", metavar="RUN[:CELL]", type=RUN)
@click.argument("candidate", metavar="RUN[:CELL]", type=RUN)
@click.option("--hotspots", is_flag=True, help="Add all hotspots, findings and differences of every gap.")
@json_option
def compare(baseline: str, candidate: str, hotspots: bool, as_json: bool) -> None:
    """Compare the cells of two runs, the baseline first.

    Cells are matched by their host, variant and matrix point. CELL chooses some by any of those, between slashes.
    The verdicts are unpaired, so the load at each time is part of them.
    """
    from fleet_cli.render.diagnosis import gaps
    from fleet_cli.render.documents.encoding import print_document
    from fleet_cli.render.documents.run import run_document
    from fleet_cli.render.results.comparisons import comparison_lines
    from fleet_cli.render.text import print_lines
    from fleet_coordinator.analysis.across_runs import compare_runs
    from fleet_coordinator.catalogue.loading import AnalysedRun, load_analysed
    from fleet_coordinator.store.store import open_store

    runs, _, cells = zip(*(word.partition(":") for word in (baseline, candidate)), strict=True)
    with open_store() as store:
        first, second = (load_analysed(store, store.find_run(run), with_explanation=False).result for run in runs)
    result = compare_runs(first, second, *cells)
    if as_json:
        print_document(run_document(AnalysedRun(result.evidence, result)))
    else:
        print_lines([*comparison_lines(result), *(gaps.hotspot_lines(result, None) if hotspots else ())])
