import sys
from functools import partial

import click

from fleet_cli import options


@options.command("fleet rerun last", "fleet rerun 7f3a --host c7g --set env.HF_TOKEN=...")
@click.argument("run", type=options.RUN)
@options.hosts("the run's own")
@options.tag
@click.option("--load-host", metavar="HOST", help="Send a server's load from this host, in place of the run's own.")
@options.secret
@click.option("--yes", "-y", is_flag=True, help="Do not ask before an imported run's code is executed.")
@options.fail_on
def rerun(
    run: str,
    hosts: tuple[str, ...],
    tags: tuple[str, ...],
    load_host: str | None,
    sets: tuple[str, ...],
    yes: bool,
    gates: tuple[str, ...],
    as_json: bool,
) -> int:
    """Repeat a run with its stored packages and files.

    Neither the spec nor the wheels' URLs have to exist any more.
    RUN is a run's id, a unique prefix of an id, or `last`.
    """
    from fleet_cli.measuring import measure, report
    from fleet_cli.render.catalogue.imports import execution_notice
    from fleet_coordinator.catalogue.loading import load_analysed
    from fleet_coordinator.runs.driver import PreparedRun
    from fleet_coordinator.runs.rerun import Rerunner, plans_with_secrets, rerun_record
    from fleet_coordinator.store.store import open_store

    with open_store() as store:
        source = load_analysed(store, store.find_run(run), with_explanation=False, with_traces=False).result.evidence
        record = rerun_record(source, options.with_tags(hosts, tags), store.saved_hosts(), load_host)
        plans, secrets = plans_with_secrets(source, sets, f"rerun {source.run.id}")
        for plan in plans:
            plan.measure.gates[:], plan.measure.earlier_seconds = gates, 0
        if source.run.is_imported:
            notice = execution_notice(source.run, plans, record.hosts, store.home, record.load_host)
            click.echo("\n".join(notice), err=True)
            if not yes and sys.stdin.isatty() and sys.stderr.isatty():
                click.confirm("Execute it?", abort=True, err=True)
        analysed, interrupted = measure(store, PreparedRun(record, secrets, partial(Rerunner, plans=plans)))
    return report(analysed, interrupted, as_json, gates)
