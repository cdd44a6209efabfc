from functools import cache

import click

from fleet_cli import exits, options


@options.command(
    "fleet explain last", "fleet explain last --deep", "fleet explain 7f3a --metric peak_rss --budget 2h --json"
)
@click.argument("run", type=options.RUN)
@click.option("--deep", is_flag=True, help="Go on from a package to its release, and then to the commit.")
@click.option(
    "--repo",
    "repos",
    metavar="PACKAGE=URL",
    multiple=True,
    help="For --deep: a package's repository, which may be a folder. [default: the one that its wheel names]",
)
@options.select
@options.metric
@options.budget
@options.secret
def explain(
    run: str,
    deep: bool,
    repos: tuple[str, ...],
    patterns: tuple[str, ...],
    metric: str | None,
    budget: str,
    sets: tuple[str, ...],
    as_json: bool,
) -> int:
    """Prove the cause of a run's gaps by experiment.

    fleet moves packages, variables, params, threads, affinity, Python and single libraries from the fast side to the
    slow side until the gap closes. It also tries the remedies that it suggested. In a package that is a cause, it goes
    on to the changed functions. Without --metric, it takes every gap in the run's headline.
    Of a suite, it takes one benchmark for each group of regressions, or of the gaps that --select names.
    With --deep, it then bisects each such package's releases and commits, building those on the slow side's host.
    RUN is a run's id, a unique prefix of an id, or `last` for your own newest run.
    """
    if repos and not deep:
        raise click.UsageError("--repo needs --deep")
    from fleet_cli import measuring
    from fleet_coordinator.catalogue.loading import load_analysed
    from fleet_coordinator.catalogue.secret_recovery import secrets_of
    from fleet_coordinator.errors import InputError
    from fleet_coordinator.runs.bisect.records import read_repos
    from fleet_coordinator.runs.resume import refuse_if_imported
    from fleet_coordinator.store.store import open_store
    from fleet_proto.privacy.secrets import Secrets

    seconds, series = options.read_budget(budget), options.read_metric(metric)
    with open_store() as store:
        found = store.find_own_run(run)
        found = store.record(found).explains or found
        explained = load_analysed(store, found, with_explanation=False)
        refuse_if_imported(explained.evidence.run)
        if explained.evidence.status == "running":
            raise InputError(f"run {found} is still going on", "explain it when it has ended")
        get_secrets = cache(lambda: secrets_of(explained.evidence, sets, f"explain {found}"))
        wanted = read_repos(repos, explained.evidence, Secrets(store.salt)) if deep else None
        analysed, interrupted = measuring.explain(store, explained, get_secrets, seconds, series, wanted, patterns)
        is_refused = False
        if analysed is not explained and not interrupted:
            analysed, interrupted, is_refused = measuring.deepen(store, analysed, get_secrets, sets)
    status = measuring.report(analysed, interrupted, as_json)
    return exits.DONE if analysed is explained else status or (exits.FAILED if is_refused else exits.DONE)
