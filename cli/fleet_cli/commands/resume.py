import click

from fleet_cli.commands import examples, fail_on_option, json_option, open_store


@click.command(epilog=examples("fleet resume last", "fleet resume 7f3a --set env.HF_TOKEN=..."))
@click.argument("run")
@click.option(
    "--set", "sets", multiple=True, metavar="KEY=VALUE", help="Give again a secret that --set gave. Repeatable."
)
@fail_on_option
@json_option
def resume(run: str, sets: tuple[str, ...], fail_on: str | None, as_json: bool) -> int:
    """Finish a run that was interrupted, or lost a host.

    All that was measured is kept, and so is a round that a host finished by itself. RUN is an id, a unique prefix of
    one, or `last`.
    """
    from fleet_cli.run_command import measure, report
    from fleet_coordinator.analysis.result import conclude
    from fleet_coordinator.resume import resume as resume_run

    with open_store() as store:
        evidence = store.load(store.find_run(run))
        if evidence.status == "complete":
            result = conclude(evidence)
        else:
            result = measure(store, lambda progress: resume_run(evidence, store, sets, progress))
    return report(result, as_json, fail_on)
