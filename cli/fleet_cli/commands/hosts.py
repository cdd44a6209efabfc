import click

from fleet_cli.completions import HOST
from fleet_cli.options import examples, json_option, tag_option, with_tags


@click.command(epilog=examples("fleet hosts", "fleet hosts c7g xeon", "fleet hosts --tag arm --json"))
@click.argument("names", metavar="[HOST]...", type=HOST, nargs=-1)
@tag_option
@json_option
def hosts(names: tuple[str, ...], tags: tuple[str, ...], as_json: bool) -> int:
    """Show this machine and the saved hosts side by side.

    fleet connects to all hosts at once, and deploys nothing. A host behind a scheduler is shown as it was last seen.
    """
    from fleet_deploy.ssh.background_import import start_importing_asyncssh

    start_importing_asyncssh()
    from fleet_cli.host_actions import run_host_command

    return run_host_command(lambda hosts: hosts.survey(with_tags(names, tags)), as_json, with_facts=True)
