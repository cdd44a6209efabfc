import click

from fleet_cli import options


@options.command("fleet logs last", "fleet logs 7f3a --host c7g --variant nightly")
@click.argument("run", type=options.RUN)
@click.option("--host", metavar="HOST", type=options.HOST, help="Only the lines of this host.")
@click.option("--variant", metavar="NAME", help="Only the lines of this variant.")
@options.select
def logs(run: str, host: str | None, variant: str | None, patterns: tuple[str, ...], as_json: bool) -> None:
    """Print the output of a run's builds and trials, and fleet's own log.

    RUN is a run's id, a unique prefix of an id, or `last`.
    """
    from fleet_cli.outputs import print_result
    from fleet_cli.render.catalogue.logs import log_lines, log_records
    from fleet_coordinator.analysis.result import conclude
    from fleet_coordinator.catalogue.loading import load_logs
    from fleet_coordinator.errors import InputError, suggest
    from fleet_coordinator.store.store import open_store

    with open_store() as store:
        evidence, entries = load_logs(store, store.find_run(run))
    records = log_records(evidence, entries)
    variants = [cell.variant for plan in evidence.plans for cell in plan.plan.cells]
    hosts = [*evidence.run.hosts, *(plan.plan.membership.member for plan in evidence.member_plans)]
    for key, wanted, known in (("host", host, hosts), ("variant", variant, variants)):
        if wanted is not None:
            if wanted not in known:
                raise InputError(f"run {evidence.run.id} has no {key} `{wanted}`", suggest(wanted, known, f"{key}s"))
            records = [record for record in records if wanted in (record[key], key == "host" and record["group"])]
    if patterns:
        names = {known.cell.benchmark for known in conclude(evidence).selected(patterns).cells}
        records = [record for record in records if record["benchmark"] in names]
    print_result(as_json, lambda: {"run": evidence.run.id, "logs": records}, lambda: log_lines(records))
