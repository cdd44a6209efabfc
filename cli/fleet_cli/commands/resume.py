import click

from fleet_cli import exits, options


@options.command("fleet resume last", "fleet resume 7f3a --set env.HF_TOKEN=...")
@click.argument("run", type=options.RUN)
@click.option(
    "--budget",
    metavar="TIME",
    help="More measuring time for each host. [default: the rest of the budget, or all of it again if it is spent]",
)
@options.secret
@options.fail_on
def resume(run: str, budget: str | None, sets: tuple[str, ...], gates: tuple[str, ...], as_json: bool) -> int:
    """Finish a run that was interrupted, lost a host, or ran out of budget.

    Everything that was measured is kept, including a round that a host finished while it was disconnected.
    RUN is a run's id, a unique prefix of an id, or `last` for your own newest run.
    """
    from fleet_cli.measuring import deepen, measure, report
    from fleet_coordinator.catalogue.loading import analyse, load_masked
    from fleet_coordinator.catalogue.secret_recovery import secrets_of
    from fleet_coordinator.runs.deepening import has_bisections
    from fleet_coordinator.runs.resume import is_finished, prepare_resume
    from fleet_coordinator.store.store import open_store

    seconds = None if budget is None else options.read_budget(budget)
    with open_store() as store:
        run = store.find_own_run(run)
        evidence = store.load(run)
        if is_finished(evidence):
            if seconds and not has_bisections(evidence.run):
                click.echo(f"Run {run} did not end for lack of budget, so it gets no more rounds.", err=True)
            outcome = analyse(store, evidence), False
        else:
            outcome = measure(store, prepare_resume(store, evidence, sets, seconds, gates))
        is_refused = False
        if has_bisections(evidence.run) and not (outcome[1] or evidence.run.is_imported):
            explained = load_masked(store, evidence.run.explains or run)
            analysed, interrupted, is_refused = deepen(
                store, outcome[0], lambda: secrets_of(explained, sets, f"resume {run}"), sets, seconds
            )
            outcome = analysed, interrupted
    return report(*outcome, as_json, gates) or (exits.FAILED if is_refused else exits.DONE)
