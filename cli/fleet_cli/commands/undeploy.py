import click

from fleet_cli.commands import examples, json_option


@click.command(epilog=examples("fleet undeploy c7g"))
@click.argument("names", metavar="HOST...", nargs=-1, required=True)
@click.option("--forget", is_flag=True, help="Only drop the saved host, for one that no longer exists.")
@json_option
def undeploy(names: tuple[str, ...], forget: bool, as_json: bool) -> int:
    """Stop each host's agent, remove its files, and forget the host.

    Past runs stay in the store.
    """
    from fleet_cli.host_command import run_host_command

    return run_host_command(lambda hosts: hosts.undeploy(names, forget), as_json)
