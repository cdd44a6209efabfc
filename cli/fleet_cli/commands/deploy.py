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
@click.option("--ssh", metavar="TARGET", help="Reach the host here, and save that under the name HOST.")
@click.option("--via", metavar="COMMAND", help="Reach the machine with `COMMAND sh`, run here or at the --ssh target.")
@click.option("--folder", metavar="PATH", help="Keep the agent and its caches here, and not in the home.")
@click.option("--tag", "tags", multiple=True, metavar="TAG", help="Give the hosts this tag. Repeatable.")
@click.option("--untag", "untags", multiple=True, metavar="TAG", help="Take this tag from them. Repeatable.")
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

    HOST is a saved name, tag:TAG, or anything that ssh takes. It needs only sshd: no root, Python or network. An option
    that is left out keeps what was saved.
    """
    from fleet_cli.host_actions import run_host_command
    from fleet_coordinator.hosts.saved import Changes

    return run_host_command(lambda hosts: hosts.deploy(names, Changes(ssh, via, folder, tags, untags)), as_json)
