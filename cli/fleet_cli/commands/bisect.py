from pathlib import Path

import click

from fleet_cli import options


@options.command(
    "fleet bisect spec.toml --package scipy --good 1.14.1 --bad 1.15.2",
    "fleet bisect spec.toml --library 'conda:libopenblas#libopenblas.so.0' --good 0.3.28 --bad 0.3.21",
)
@click.argument("path", metavar="SPEC", type=options.INPUT_FILE)
@click.option("--package", metavar="NAME", help="Search this package's published wheels.")
@click.option(
    "--library", metavar="[PATTERN=]SOURCE", help="Search the versions of pypi:PROJECT#FILE or conda:PACKAGE#FILE."
)
@click.option("--good", required=True, metavar="VERSION", help="A fast version. It may be the newer one.")
@click.option("--bad", required=True, metavar="VERSION", help="A slow version.")
@click.option("--variant", metavar="NAME", help="Use this variant's settings instead of the baseline's.")
@click.option("--host", metavar="HOST", type=options.HOST, help="Measure on this host instead of the spec's first.")
@options.metric
@options.override
@options.budget
def bisect(
    path: Path,
    package: str | None,
    library: str | None,
    good: str,
    bad: str,
    variant: str | None,
    host: str | None,
    metric: str | None,
    sets: tuple[str, ...],
    budget: str,
    as_json: bool,
) -> int:
    """Find the release that changed the speed, or with --metric the memory or another series.

    fleet measures the good and the bad version, and then halves the published versions between them, building none
    from source. It ends by profiling the last good version against the first bad one.
    """
    if (package is None) == (library is None):
        raise click.UsageError("give one of --package and --library")
    from fleet_cli.measuring import measure, report
    from fleet_coordinator.runs.bisect.bisector import prepare_bisection
    from fleet_coordinator.runs.bisect.subjects import read_library, read_package
    from fleet_coordinator.spec.load import load_spec
    from fleet_coordinator.store.store import open_store
    from fleet_proto.errors import as_text
    from fleet_proto.privacy.secrets import Secrets

    seconds = options.read_budget(budget)
    record = read_library(as_text(library)) if library is not None else read_package(as_text(package or ""))
    record.good, record.bad, record.variant = (as_text(text.strip()) for text in (good, bad, variant or ""))
    record.series = str(options.read_metric(metric) or "")
    with open_store() as store:
        secrets = Secrets(store.salt)
        spec = load_spec(path, secrets, sets, [host] if host else [], store.saved_hosts())
        outcome = measure(store, prepare_bisection(spec, record, seconds, secrets))
    return report(*outcome, as_json)
