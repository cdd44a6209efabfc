import click

from fleet_cli import exits
from fleet_cli.commands import examples, json_option, open_store, tag_option, with_tags
from fleet_cli.completions import HOST


@click.command(epilog=examples("fleet doctor", "fleet doctor kylin"))
@click.argument("names", metavar="[HOST]...", type=HOST, nargs=-1)
@tag_option
@json_option
def doctor(names: tuple[str, ...], tags: tuple[str, ...], as_json: bool) -> int:
    """Check each step from a login to a trial, and the noise.

    Without HOST, it checks this machine and every saved host that needs no allocation. It deploys where needed.
    """
    from fleet_cli.render.documents.encoding import print_document
    from fleet_cli.render.hosts.doctor import doctor_document, doctor_lines
    from fleet_cli.render.text import print_lines
    from fleet_cli.terminal.displays import open_progress
    from fleet_cli.terminal.interrupts import run_interruptibly
    from fleet_coordinator.doctor.checkup import check_hosts

    with open_store() as store, open_progress() as progress:
        found = run_interruptibly(check_hosts(store, with_tags(names, tags), progress), progress)
    if found is None:
        return exits.INTERRUPTED
    if as_json:
        print_document(doctor_document(found))
    else:
        print_lines(doctor_lines(found))
    return exits.FAILED if any(check.status == "failed" for host in found for check in host.checks) else exits.DONE
