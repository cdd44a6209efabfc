import click

from fleet_cli.commands import examples, fail_on_option, json_option, open_store, read_budget, secret_option
from fleet_cli.completions import RUN


@click.command(epilog=examples("fleet resume last", "fleet resume 7f3a --set env.HF_TOKEN=..."))
@click.argument("run", type=RUN)
@click.option(
    "--budget",
    metavar="TIME",
    help="Further measuring time for each host. [default: what is left of its budget, or all of it again]",
)
@secret_option
@fail_on_option
@json_option
def resume(run: str, budget: str | None, sets: tuple[str, ...], gates: tuple[str, ...], as_json: bool) -> int:
    """Finish a run that was interrupted, lost a host, or ran out of budget.

    All that was measured is kept, and so is a round that a host finished by itself.
    RUN is an id, a unique prefix of one, or `last`.
    """
    from fleet_cli.measuring import measure, report
    from fleet_coordinator.catalogue.loading import load_analysed
    from fleet_coordinator.runs.resume import is_finished
    from fleet_coordinator.runs.resume import resume as resume_run

    seconds = None if budget is None else read_budget(budget)
    with open_store() as store:
        evidence = store.load(store.find_run(run))
        if is_finished(evidence):
            if seconds:
                click.echo(
                    f"Run {evidence.run.id} did not end for lack of budget, so it gets no more rounds.", err=True
                )
            outcome = load_analysed(store, evidence.run.id), False
        else:
            outcome = measure(store, lambda progress: resume_run(evidence, store, sets, seconds, gates, progress))
    return report(*outcome, as_json, gates)
