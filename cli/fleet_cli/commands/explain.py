import click

from fleet_cli import exits
from fleet_cli.completions import RUN
from fleet_cli.options import budget_option, examples, json_option, read_budget, secret_option


@click.command(epilog=examples("fleet explain last", "fleet explain 7f3a --budget 2h --json"))
@click.argument("run", type=RUN)
@budget_option
@secret_option
@json_option
def explain(run: str, budget: str, sets: tuple[str, ...], as_json: bool) -> int:
    """Prove the cause of a run's gaps by experiment.

    fleet moves packages, variables, params, threads, affinity, Python and single libraries from the fast side to the
    slow side until the gap closes. It also tries the remedies that it suggested.
    RUN is a run's id, a unique prefix of an id, or `last`.
    """
    from fleet_cli import measuring
    from fleet_coordinator.catalogue.loading import load_analysed
    from fleet_coordinator.catalogue.secret_recovery import secrets_of
    from fleet_coordinator.errors import InputError
    from fleet_coordinator.runs.resume import refuse_if_imported
    from fleet_coordinator.store.store import open_store

    seconds = read_budget(budget)
    with open_store() as store:
        found = store.find_run(run)
        found = store.record(found).explains or found
        explained = load_analysed(store, found, with_explanation=False)
        refuse_if_imported(explained.evidence.run)
        if explained.evidence.status == "running":
            raise InputError(f"run {found} is still going on", "explain it when it has ended")
        analysed, interrupted = measuring.explain(
            store, explained, lambda: secrets_of(explained.evidence, sets, f"explain {found}"), seconds
        )
    status = measuring.report(analysed, interrupted, as_json)
    return exits.DONE if analysed is explained else status
