import click

from fleet_cli.commands import examples, json_option


@click.command(epilog=examples("fleet deploy c7g xeon", "fleet deploy c7g --ssh ubuntu@203.0.113.7"))
@click.argument("names", metavar="HOST...", nargs=-1, required=True)
@click.option("--ssh", metavar="TARGET", help="Reach the host here, and save that under the name HOST.")
@json_option
def deploy(names: tuple[str, ...], ssh: str | None, as_json: bool) -> int:
    """Put an agent on each host, and save the host.

    HOST is anything that ssh takes. It needs only sshd and Python 3.7 or later: no root, pip or network.
    """
    from fleet_cli.host_command import run_host_command

    return run_host_command(lambda hosts: hosts.deploy(names, ssh), as_json)
