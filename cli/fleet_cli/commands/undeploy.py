import click

from fleet_cli import options


@options.command("fleet undeploy c7g", "fleet undeploy --tag cloud --forget")
@click.argument("names", metavar="HOST...", type=options.HOST, nargs=-1)
@options.tag
@click.option("--forget", is_flag=True, help="Forget the host without connecting, if it no longer exists.")
def undeploy(names: tuple[str, ...], tags: tuple[str, ...], forget: bool, as_json: bool) -> int:
    """Remove each host's agents and files, and forget the host.

    Past runs stay in the store.
    """
    if not names and not tags:
        raise click.UsageError("Name a host, or give --tag.")
    from fleet_cli.host_actions import run_host_command

    return run_host_command(lambda hosts: hosts.undeploy(options.with_tags(names, tags), forget), as_json)
