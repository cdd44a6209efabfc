from pathlib import Path

import click

from fleet_cli import exits, options


@options.command(
    "fleet bisect spec.toml --good v1.4.0 --bad main",
    "fleet bisect spec.toml --package scipy --good 1.14.1 --bad 1.15.2",
    "fleet bisect spec.toml --package ujson --good 5.3.0 --bad 5.5.0 --repo https://github.com/ultrajson/ultrajson",
    "fleet bisect spec.toml --library 'conda:libopenblas#libopenblas.so.0' --good 0.3.28 --bad 0.3.21",
)
@click.argument("path", metavar="SPEC", type=options.INPUT_FILE)
@click.option("--package", metavar="NAME", help="Search this package's published wheels.")
@click.option(
    "--library", metavar="[PATTERN=]SOURCE", help="Search the versions of pypi:PROJECT#FILE or conda:PACKAGE#FILE."
)
@click.option("--repo", metavar="URL", help="Go on to the commits in this repository, which may be a folder.")
@click.option("--good", required=True, metavar="VERSION", help="A fast version or commit. It may be the newer one.")
@click.option("--bad", required=True, metavar="VERSION", help="A slow version or commit. `.` is the working tree.")
@click.option("--variant", metavar="NAME", help="Use this variant's settings instead of the baseline's.")
@click.option("--host", metavar="HOST", type=options.HOST, help="Measure on this host instead of the spec's first.")
@options.select
@options.metric
@options.override
@options.budget
def bisect(
    path: Path,
    package: str | None,
    library: str | None,
    repo: str | None,
    good: str,
    bad: str,
    variant: str | None,
    host: str | None,
    patterns: tuple[str, ...],
    metric: str | None,
    sets: tuple[str, ...],
    budget: str,
    as_json: bool,
) -> int:
    """Find the commit or the release that changed the speed, or with --metric the memory or another series.

    fleet measures the good and the bad end, and then halves what lies between them: the commits of the spec's
    `project`, or with --package or --library the published versions. It ends by profiling the last good one against
    the first bad one. With a suite, it compares the two ends first, and bisects one benchmark for each group of
    regressions.
    """
    if library is not None and (package is not None or repo is not None):
        raise click.UsageError("--library goes with neither --package nor --repo")
    from fleet_cli.measuring import deepen, measure, report
    from fleet_coordinator.runs.bisect.records import prepare_bisection
    from fleet_coordinator.runs.bisect.subjects import read_library, read_package, read_repo
    from fleet_coordinator.runs.bisect.surveyor import NeedlessSurvey
    from fleet_coordinator.spec.load import load_spec
    from fleet_coordinator.store.store import open_store
    from fleet_proto.errors import as_text
    from fleet_proto.privacy.secrets import Secrets
    from fleet_proto.schema.records_pb2 import Bisection

    seconds = options.read_budget(budget)
    record = read_library(as_text(library)) if library is not None else Bisection()
    if package is not None:
        record = read_package(as_text(package))
    record.good, record.bad, record.variant = (as_text(text.strip()) for text in (good, bad, variant or ""))
    record.series = str(options.read_metric(metric) or "")
    with open_store() as store:
        secrets = Secrets(store.salt)
        if repo is not None:
            setattr(record, "project" if package is None else "repo", read_repo(as_text(repo.strip()), secrets).origin)
        spec = load_spec(
            path, secrets, options.with_select(sets, patterns), [host] if host else [], store.saved_hosts()
        )
        try:
            analysed, interrupted = measure(store, prepare_bisection(spec, record, seconds, secrets))
        except NeedlessSurvey as instead:
            analysed, interrupted = measure(store, prepare_bisection(spec, instead.record, seconds, secrets))
        is_refused = False
        if not interrupted:
            analysed, interrupted, is_refused = deepen(store, analysed, lambda: secrets, sets)
    return report(analysed, interrupted, as_json) or (exits.FAILED if is_refused else exits.DONE)
