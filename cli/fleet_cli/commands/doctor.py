import click

from fleet_cli import exits, options


@options.command("fleet doctor", "fleet doctor kylin")
@click.argument("names", metavar="[HOST]...", type=options.HOST, nargs=-1)
@options.tag
def doctor(names: tuple[str, ...], tags: tuple[str, ...], as_json: bool) -> int:
    """Check each step from login to trial, and measure the noise.

    Without HOST, this checks the local machine and every saved host that is not behind a scheduler. Agents are
    deployed where they are missing.
    """
    from fleet_cli.host_actions import run_with_progress
    from fleet_cli.outputs import print_result
    from fleet_cli.render.hosts.doctor import doctor_document, doctor_lines
    from fleet_coordinator.doctor.checks import check_hosts

    found = run_with_progress(lambda store, progress: check_hosts(store, options.with_tags(names, tags), progress))
    print_result(as_json, lambda: doctor_document(found), lambda: doctor_lines(found))
    return exits.FAILED if any(check.status == "failed" for host in found for check in host.checks) else exits.DONE
