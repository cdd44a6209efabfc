"""What the commands that measure have in common."""

from collections.abc import Callable, Sequence

import click

from fleet_cli import exits
from fleet_cli.render.documents.encoding import print_document
from fleet_cli.render.documents.run import run_document
from fleet_cli.render.results.gates import decision_lines
from fleet_cli.render.results.readings import run_lines
from fleet_cli.render.text import print_lines
from fleet_cli.terminal.displays import open_progress
from fleet_cli.terminal.interrupts import run_interruptibly
from fleet_coordinator.analysis.gating import decide
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.catalogue.index import find_runs
from fleet_coordinator.catalogue.loading import AnalysedRun, load_analysed
from fleet_coordinator.catalogue.queries import Query
from fleet_coordinator.progress import Progress
from fleet_coordinator.runs.driver import Driver
from fleet_coordinator.store.store import Store
from fleet_proto.privacy.secrets import Secrets


def measure(store: Store, make_driver: Callable[[Progress], Driver]) -> tuple[AnalysedRun, bool]:
    """The run, and whether it was interrupted."""
    with open_progress() as progress:
        driver = make_driver(progress)
        run_interruptibly(driver.run(store.saved_hosts()), progress)
    # Indexes it, so that no later search has many runs to catch up on.
    find_runs(store, Query(), 1)
    return load_analysed(store, driver.id), driver.was_interrupted


def explain(
    store: Store, explained: AnalysedRun, secrets: Secrets | Sequence[str], budget: float
) -> tuple[AnalysedRun, bool]:
    """`secrets` may be the --set arguments that give them again. Without a gap, the run comes back as it is."""
    from fleet_coordinator.analysis.experiments.obstacles import why_unexplained
    from fleet_coordinator.catalogue.secret_recovery import secrets_of
    from fleet_coordinator.runs.explain.explainer import Explainer, explaining_run

    run = explaining_run(explained.result, budget)
    if obstacle := why_unexplained(explained.result):
        click.echo(obstacle, err=True)
    if run is None:
        return explained, False
    known = (
        secrets if isinstance(secrets, Secrets) else secrets_of(explained.evidence, secrets, f"explain {run.explains}")
    )
    return measure(store, lambda progress: Explainer.for_new_run(run, store, known, progress))


def report(analysed: AnalysedRun, interrupted: bool, as_json: bool, gates: Sequence[str] = ()) -> int:
    if as_json:
        print_document(run_document(analysed))
    else:
        print_lines(run_lines(analysed, whole_errors=False))
    if interrupted:
        return exits.INTERRUPTED
    if analysed.failed:
        return exits.FAILED
    decision = decide(analysed.result, gates, _variants(analysed.result) if gates else ())
    for line in decision_lines(decision, analysed.result):
        click.echo(line, err=True)
    if decision.tripped:
        return exits.TRIPPED
    return exits.UNDECIDED if decision.in_doubt or decision.missing else exits.DONE


def _variants(result: Result) -> list[str]:
    """Those that the spec names. A bisection's cells are versions, and not among them."""
    from fleet_coordinator.sharing.quoting import stored_spec

    named = list(stored_spec(result.evidence.run).get("variants", ()))
    return named if all(known.cell.variant in named for known in result.cells) else []
