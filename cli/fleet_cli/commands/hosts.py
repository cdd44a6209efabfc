import click

from fleet_cli.commands import examples, json_option


@click.command(epilog=examples("fleet hosts"))
@json_option
def hosts(as_json: bool) -> int:
    """Show this machine and the saved hosts side by side.

    Each is reached now, all at once. Nothing is deployed.
    """
    from fleet_cli.host_command import run_host_command

    return run_host_command(lambda hosts: hosts.survey(), as_json)
