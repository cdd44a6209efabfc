from typing import Any

import click

from fleet_cli import options


@options.command(
    "fleet deploy c7g xeon --tag cloud",
    "fleet deploy kylin --ssh me@203.0.113.7 --folder /scratch/me",
    "fleet deploy a100 --ssh login --via 'srun --unbuffered -p gpu --gpus 1'",
)
@click.argument("names", metavar="HOST...", type=options.HOST, nargs=-1, required=True)
@click.option("--ssh", metavar="TARGET", help="The ssh destination to save under the name HOST.")
@click.option("--via", metavar="COMMAND", help="Reach the machine with `COMMAND sh`, run here or at the --ssh target.")
@click.option("--folder", metavar="PATH", help="Keep the agent and its caches here, not in the home folder.")
@click.option("--tag", "tags", multiple=True, metavar="TAG", help="Give the hosts this tag. Repeatable.")
@click.option("--untag", "untags", multiple=True, metavar="TAG", help="Remove this tag from the hosts. Repeatable.")
def deploy(names: tuple[str, ...], as_json: bool, **settings: Any) -> int:
    """Put an agent on each host, and save the host.

    HOST is a saved name, tag:TAG, or any destination that ssh accepts. A host needs only sshd: no root, Python or
    internet access. An option that is left out keeps its saved value.
    """
    from fleet_cli.host_actions import run_host_command
    from fleet_coordinator.hosts.saved import HostOptions

    return run_host_command(lambda hosts: hosts.deploy(names, HostOptions(**settings)), as_json)
