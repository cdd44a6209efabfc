import click

from fleet_cli.completions import HOST
from fleet_cli.options import examples, json_option


@click.command(
    epilog=examples(
        "fleet deploy c7g xeon --tag cloud",
        "fleet deploy kylin --ssh me@203.0.113.7 --folder /scratch/me",
        "fleet deploy a100 --ssh login --via 'srun --unbuffered -p gpu --gpus 1'",
    )
)
@click.argument("names", metavar="HOST...", type=HOST, nargs=-1, required=True)
@click.option("--ssh", metavar="TARGET", help="The ssh destination to save under the name HOST.")
@click.option("--via", metavar="COMMAND", help="Reach the machine with `COMMAND sh`, run here or at the --ssh target.")
@click.option("--folder", metavar="PATH", help="Keep the agent and its caches here, not in the home folder.")
@click.option("--tag", "tags", multiple=True, metavar="TAG", help="Give the hosts this tag. Repeatable.")
@click.option("--untag", "untags", multiple=True, metavar="TAG", help="Remove this tag from the hosts. Repeatable.")
@json_option
def deploy(
    names: tuple[str, ...],
    ssh: str | None,
    via: str | None,
    folder: str | None,
    tags: tuple[str, ...],
    untags: tuple[str, ...],
    as_json: bool,
) -> int:
    """Put an agent on each host, and save the host.

    HOST is a saved name, tag:TAG, or any destination that ssh accepts. A host needs only sshd: no root, Python or
    internet access. An option that is left out keeps its saved value.
    """
    from fleet_cli.host_actions import run_host_command
    from fleet_coordinator.hosts.saved import HostOptions

    return run_host_command(lambda hosts: hosts.deploy(names, HostOptions(ssh, via, folder, tags, untags)), as_json)
