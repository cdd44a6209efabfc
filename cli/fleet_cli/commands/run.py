from pathlib import Path

import click

from fleet_cli import exits, options


@options.command(
    "fleet run spec.toml", "fleet run spec.toml --host c7g --tag x86 --set threads=16 --set measure.budget=10m"
)
@click.argument("path", metavar="SPEC", type=options.INPUT_FILE)
@options.hosts("the spec's")
@options.tag
@options.override
@options.select
@click.option("--explain", "explains", is_flag=True, help="Then prove the cause of any gap, as `fleet explain` does.")
@options.fail_on
@click.option("--dry-run", is_flag=True, help="Print the resolved cells, without connecting to any host.")
def run(
    path: Path,
    hosts: tuple[str, ...],
    tags: tuple[str, ...],
    sets: tuple[str, ...],
    patterns: tuple[str, ...],
    explains: bool,
    gates: tuple[str, ...],
    dry_run: bool,
    as_json: bool,
) -> int:
    """Measure a spec on its hosts, and compare its cells.

    Agents are deployed where they are needed. Ctrl-C stops the trials and keeps what was measured.
    """
    from fleet_cli.render.text import print_lines
    from fleet_coordinator.planning.preview import Preview
    from fleet_coordinator.spec.load import load_spec
    from fleet_coordinator.store.store import open_store
    from fleet_proto.privacy.secrets import Secrets

    with open_store() as store:
        secrets, saved = Secrets(store.salt), store.saved_hosts()
        spec = load_spec(path, secrets, options.with_select(sets, patterns), options.with_tags(hosts, tags), saved)
        preview = Preview(spec, saved, secrets)
        preview.check_cells()
        preview.check_gates(gates)
        spec.measure.gates.extend(gates)
        if dry_run:
            from fleet_cli.render.results.preview import print_preview

            print_preview(preview, as_json)
            return exits.DONE

        from dataclasses import replace

        from fleet_cli.measuring import explain, measure, report
        from fleet_cli.render.results.runs import run_lines
        from fleet_coordinator.runs.runner import prepare_run

        measured, interrupted = measure(store, prepare_run(spec, secrets))
        if interrupted or not explains:
            return report(measured, interrupted, as_json, gates)
        analysed, interrupted = explain(store, measured, lambda: secrets, options.read_budget(options.DEFAULT_BUDGET))
    if analysed is not measured and not as_json:
        print_lines([*run_lines(replace(measured, explanation=analysed.explanation), whole=False), ""])
    status = report(analysed, interrupted, as_json, gates)
    return exits.FAILED if measured.failed and not interrupted else status
