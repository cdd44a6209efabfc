import click

from fleet_cli import options


@options.command("fleet hosts", "fleet hosts c7g xeon", "fleet hosts --tag arm --json")
@click.argument("names", metavar="[HOST]...", type=options.HOST, nargs=-1)
@options.tag
def hosts(names: tuple[str, ...], tags: tuple[str, ...], as_json: bool) -> int:
    """Show this machine and the saved hosts side by side.

    fleet connects to all hosts at once, and deploys nothing. A host behind a scheduler is shown as it was last seen.
    """
    from fleet_deploy.ssh.background_import import start_importing_asyncssh

    start_importing_asyncssh()
    from fleet_cli.host_actions import run_host_command

    return run_host_command(lambda hosts: hosts.survey(options.with_tags(names, tags)), as_json, with_facts=True)
