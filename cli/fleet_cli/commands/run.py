from pathlib import Path

import click

from fleet_cli import exits
from fleet_cli.commands import examples, json_option, open_store


@click.command(
    epilog=examples(
        "fleet run spec.toml",
        "fleet run spec.toml --host c7g --host xeon --set threads=16 --set measure.budget=10m",
    )
)
@click.argument("path", metavar="SPEC", type=click.Path(path_type=Path, readable=False))
@click.option(
    "--host", "hosts", multiple=True, metavar="HOST", help="Run here, in place of the spec's hosts. Repeatable."
)
@click.option("--set", "sets", multiple=True, metavar="KEY=VALUE", help="Override a key of the spec. Repeatable.")
@click.option("--fail-on", type=click.Choice(["slower"]), help="Exit with 1 if a primary comparison has this verdict.")
@click.option("--dry-run", is_flag=True, help="Print the resolved cells, and touch no host.")
@json_option
def run(
    path: Path, hosts: tuple[str, ...], sets: tuple[str, ...], fail_on: str | None, dry_run: bool, as_json: bool
) -> int:
    """Measure a spec on its hosts, and compare its cells.

    Agents are deployed where they are needed. Ctrl-C stops the trials and keeps what was measured.
    """
    from fleet_cli.render import documents
    from fleet_cli.render.text import print_lines
    from fleet_coordinator.spec.load import load_spec
    from fleet_proto.secrets import Secrets

    with open_store() as store:
        secrets, saved = Secrets(store.salt), store.saved_hosts()
        spec = load_spec(path, secrets, sets, hosts, saved)
        if dry_run:
            from fleet_cli.render.preview import preview_document, preview_lines
            from fleet_coordinator.planning.preview import preview

            cells = preview(spec, saved, secrets)
            if as_json:
                documents.print_document(preview_document(spec, cells))
            else:
                print_lines(preview_lines(spec, cells))
            return exits.DONE

        from fleet_cli.interrupts import run_interruptibly
        from fleet_cli.progress import open_progress
        from fleet_cli.render.summary import summary_lines
        from fleet_coordinator.analysis.result import conclude
        from fleet_coordinator.runner import SpecRunner

        with open_progress() as progress:
            runner = SpecRunner(spec, store, secrets, progress)
            run_interruptibly(runner.run(), progress)
        result = conclude(store.load(runner.id))

    if as_json:
        documents.print_document(documents.run_document(result))
    else:
        print_lines(summary_lines(result, whole_errors=False))
    if result.evidence.status == "interrupted":
        return exits.INTERRUPTED
    if result.failed:
        return exits.FAILED
    return exits.TRIPPED if any(found.judgement.verdict == fail_on for found in result.primary) else exits.DONE
