"""What the commands that measure have in common."""

from collections.abc import Callable, Mapping, Sequence

import click

from fleet_cli import exits
from fleet_cli.outputs import print_result
from fleet_cli.render.documents.run import run_document
from fleet_cli.render.results.gates import decision_lines
from fleet_cli.render.results.runs import run_lines
from fleet_cli.render.text import clean
from fleet_cli.terminal.displays import open_display
from fleet_cli.terminal.interrupts import run_interruptibly
from fleet_coordinator.analysis.gating import decide
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.catalogue.index import index_run
from fleet_coordinator.catalogue.loading import AnalysedRun, analyse
from fleet_coordinator.errors import InputError
from fleet_coordinator.runs.driver import PreparedRun
from fleet_coordinator.store.store import Store
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.series import SeriesName


def measure(store: Store, prepared: PreparedRun) -> tuple[AnalysedRun, bool]:
    """Starts a run and shows its progress. Returns what it measured, and whether it was interrupted."""
    with open_display() as display:
        driver = prepared.start(store, display)
        finished = run_interruptibly(driver.run(store.saved_hosts()), display)
    analysed = analyse(store, finished or store.load(driver.id))
    index_run(store, analysed)  # Otherwise a later `fleet runs` would have many runs to load.
    return analysed, finished is None


def explain(
    store: Store,
    explained: AnalysedRun,
    get_secrets: Callable[[], Secrets],
    budget: float,
    metric: SeriesName | None = None,
    repos: Mapping[str, str] | None = None,
    patterns: Sequence[str] = (),
) -> tuple[AnalysedRun, bool]:
    """Like `measure`, for the experiments that explain a run's gaps. Without a gap, returns `explained` itself.

    `repos` is None unless the explanation is to be deepened. `patterns` are those of --select.
    """
    from fleet_coordinator.analysis.experiments.member_candidates import pairings_for
    from fleet_coordinator.analysis.experiments.obstacles import check_series, why_unexplained
    from fleet_coordinator.analysis.experiments.suite_obstacles import why_left_out
    from fleet_coordinator.runs.explain.records import explanation_record
    from fleet_coordinator.runs.groups.explainer import make_explainer

    result = explained.result.selected(patterns)
    if metric:
        check_series(metric, result.cells, f"run {explained.evidence.run.id}")
    run = explanation_record(result, budget, metric, bool(patterns))
    obstacle = why_left_out(result, metric, bool(patterns)) if result.suite else why_unexplained(result, metric)
    pairings, unpaired = pairings_for(result, metric)
    if (pairings or unpaired) and not result.primary:
        obstacle = ""  # The members are what such a run has to explain.
    for line in filter(None, [obstacle, *unpaired]):
        click.echo(line, err=True)
    if run is None:
        return explained, False
    secrets = get_secrets()
    run.is_deep = repos is not None
    run.repos.update({name: secrets.mask_urls(url) for name, url in (repos or {}).items()})
    return measure(store, PreparedRun(run, secrets, make_explainer))


def deepen(
    store: Store,
    analysed: AnalysedRun,
    get_secrets: Callable[[], Secrets],
    sets: Sequence[str],
    budget: float | None = None,
) -> tuple[AnalysedRun, bool, bool]:
    """Runs or resumes the bisections that an explanation with --deep lacks, or a suite's survey.

    Returns that run with them, whether it was interrupted, and whether a bisection could not begin.
    A `budget` replaces the run's own.
    """
    from fleet_cli.render.errors import error_lines
    from fleet_coordinator.runs.deepening import has_bisections, pending_bisections

    if not has_bisections(analysed.evidence.run):
        return analysed, False, False
    interrupted = is_refused = False
    for subject, prepare in pending_bisections(store, analysed, get_secrets, sets, budget):
        if interrupted:
            break
        click.echo(clean(f"bisecting {subject}"), err=True)
        try:
            interrupted = measure(store, prepare())[1]
        except InputError as error:
            is_refused = True
            click.echo("\n".join(error_lines(error.problem, f"cannot bisect {subject}", True)), err=True)
    return analyse(store, store.load(analysed.evidence.run.id)), interrupted, is_refused


def report(analysed: AnalysedRun, interrupted: bool, as_json: bool, gates: Sequence[str] = ()) -> int:
    """Prints a run, and returns the command's exit status."""
    print_result(as_json, lambda: run_document(analysed), lambda: run_lines(analysed, whole=False))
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
    """Returns the spec's variants, or none if the run's cells are something else, such as a bisection's versions."""
    from fleet_coordinator.sharing.quoting import stored_spec

    named = list(stored_spec(result.evidence.run).get("variants", ()))
    return named if all(known.cell.variant in named for known in result.cells) else []
