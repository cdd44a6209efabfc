import click

from fleet_cli import options


@options.command("fleet push --to s3://perf/fleet", "FLEET_REMOTE=ssh://lab/~/runs fleet push last")
@click.argument("runs", metavar="[RUN]...", nargs=-1, type=options.RUN)
@click.option("--to", metavar="URL", help="A folder, s3://BUCKET/PATH or ssh://HOST/PATH. [default: FLEET_REMOTE]")
def push(runs: tuple[str, ...], to: str | None, as_json: bool) -> int:
    """Add runs to a team's store.

    Without RUN, it adds all runs that were made here and that the store lacks. Secrets are masked as in `fleet export`.
    """
    from fleet_cli.team_actions import run_exchange
    from fleet_coordinator.sharing.team import exchange

    return run_exchange(
        to,
        lambda store, remote, progress: exchange.push(store, remote, [*map(store.find_own_run, runs)], progress),
        "Pushed {} to",
        as_json,
    )
