import click

from fleet_cli import options


@options.command("fleet pull --from s3://perf/fleet", "FLEET_REMOTE=/shared/runs fleet pull")
@click.option(
    "--from", "source", metavar="URL", help="A folder, s3://BUCKET/PATH or ssh://HOST/PATH. [default: FLEET_REMOTE]"
)
def pull(source: str | None, as_json: bool) -> int:
    """Fetch the runs of a team's store.

    No code from them is executed. A damaged archive is skipped, and a run that was made here is never replaced.
    """
    from fleet_cli.team_actions import run_exchange
    from fleet_coordinator.sharing.team import exchange

    return run_exchange(source, exchange.pull, "Pulled {} from", as_json)
