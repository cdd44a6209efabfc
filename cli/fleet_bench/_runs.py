import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime
from functools import cached_property
from typing import Any, Literal

from fleet_cli.render.documents.encoding import document_text
from fleet_cli.render.documents.run import run_document
from fleet_coordinator.analysis.diagnosis.findings.remedy import toml_value
from fleet_coordinator.catalogue.index import find_runs
from fleet_coordinator.catalogue.loading import AnalysedRun, load_analysed
from fleet_coordinator.catalogue.queries import Query
from fleet_coordinator.home import Home
from fleet_coordinator.sharing.samples import Sample, samples_of
from fleet_coordinator.store.store import open_store
from fleet_coordinator.wording.names import cell_path
from fleet_proto.errors import FleetError


@dataclass(frozen=True)
class Comparison:
    """One comparison, with the fields of the JSON document. Cells are named like "local/new/threads=2"."""

    kind: str
    primary: bool
    baseline: str
    candidate: str
    metric: str
    verdict: Literal["slower", "faster", "same", "inconclusive"]
    provisional: bool
    ratio: float | None
    interval: tuple[float, float | None] | None
    # With its parameters. None outside a suite.
    benchmark: str | None = None


@dataclass(frozen=True)
class Run:
    """A stored run, from `run`, `load` or `runs`. Its evidence is read when it is first needed."""

    id: str
    name: str
    status: str
    started: datetime
    _home: Home = field(repr=False, compare=False)

    @cached_property
    def _analysed(self) -> AnalysedRun:
        with open_store(self._home) as store:
            return load_analysed(store, self.id, with_traces=False)

    @cached_property
    def _analysed_with_traces(self) -> AnalysedRun:
        with open_store(self._home) as store:
            return load_analysed(store, self.id)

    def benchmarks(self, select: str | Sequence[str] = ()) -> list[str]:
        """Returns the names of a suite's benchmarks, or of those that match `select`, as in `fleet show --select`."""
        suite = self._analysed.result.selected(_several(select)).suite
        return list(suite.names) if suite else []

    def comparisons(self, select: str | Sequence[str] = ()) -> list[Comparison]:
        """Returns all comparisons, the primary ones first."""
        return [
            Comparison(
                kind=each.kind,
                primary=each.primary,
                baseline=cell_path(each.baseline.cell),
                candidate=cell_path(each.candidate.cell),
                metric=str(each.series),
                verdict=each.judgement.verdict,
                provisional=each.judgement.provisional,
                ratio=each.as_measured.ratio,
                interval=each.as_measured.interval,
                benchmark=each.benchmark or None,
            )
            for each in self._analysed.result.selected(_several(select)).comparisons
        ]

    def samples(self, select: str | Sequence[str] = ()) -> list[Sample]:
        """Returns one row for each raw sample, in a form that `pandas.DataFrame` accepts."""
        return list(samples_of(self._analysed.result.selected(_several(select))))

    def document(self, select: str | Sequence[str] = ()) -> dict[str, Any]:
        """Returns what `fleet show --json` prints, with hotspots, findings, causes and warnings."""
        whole = self._analysed_with_traces
        analysed = replace(whole, result=whole.result.selected(_several(select)))
        return dict(json.loads(document_text(run_document(analysed))))


def load(run: str = "last") -> Run:
    """Returns a run by its id, a unique prefix of an id, or "last". Raises FleetError if there is no such run."""
    with open_store() as store:
        evidence = store.load(store.find_run(run))
    started = datetime.fromtimestamp(evidence.started, UTC)
    return Run(evidence.run.id, evidence.run.name, evidence.status, started, store.home)


def runs(
    *,
    name: str | None = None,
    host: str | None = None,
    arch: str | None = None,
    model: str | None = None,
    package: str | None = None,
    library: str | None = None,
    verdict: str | None = None,
    status: str | None = None,
    since: str | date | None = None,
    until: str | date | None = None,
    limit: int | None = None,
) -> list[Run]:
    """Returns the runs that pass the filters of `fleet runs`, newest first."""
    if limit is not None and limit < 0:
        raise FleetError(f"a limit cannot be {limit}", "give a number of runs, or None for all")
    words: list[Any] = [
        () if word is None else (word,) for word in (name, host, arch, model, package, library, verdict, status)
    ]
    query = Query(*words, *(moment.isoformat() if isinstance(moment, date) else moment for moment in (since, until)))
    with open_store() as store:
        found = find_runs(store, query, limit)
    return [
        Run(each.run, each.name, each.status, datetime.fromtimestamp(each.started, UTC), store.home) for each in found
    ]


def run(
    spec: str | os.PathLike[str],
    *,
    hosts: Sequence[str] = (),
    overrides: Mapping[str, object] | None = None,
    explain: bool = False,
    select: str | Sequence[str] = (),
) -> Run:
    """Measures a spec, as `fleet run` does; `overrides` are its `--set`, by dotted key. Progress goes to stderr.

    Raises FleetError for bad input. A cell or host that fails gives a run whose status is "partial".
    """
    words = [*(f"--host={host}" for host in _several(hosts)), *_selects(select)]
    if explain:
        words.append("--explain")
    document = _command("run", [*words, *_sets(overrides)], os.fspath(spec))
    return load(document["explains"] or document["run"])


def explain(
    run: Run | str = "last",
    *,
    metric: str | None = None,
    budget: str | None = None,
    deep: bool = False,
    repos: Mapping[str, str | os.PathLike[str]] | None = None,
    select: str | Sequence[str] = (),
) -> Run:
    """Proves the causes of a run's gaps, as `fleet explain` does, and returns that run, whose document now has them.

    `metric` names a series as `Comparison.metric` does, and `budget` is a duration such as "10m".
    `deep` goes on to the commit, and `repos` gives packages' repositories for that.
    """
    words = [*_options(metric=metric, budget=budget), *(["--deep"] if deep else []), *_selects(select)]
    words += [f"--repo={package}={os.fspath(url)}" for package, url in (repos or {}).items()]
    document = _command("explain", words, run if isinstance(run, str) else run.id)
    return load(document["explains"] or document["run"])


def bisect(
    spec: str | os.PathLike[str],
    *,
    good: str,
    bad: str,
    package: str | None = None,
    library: str | None = None,
    repo: str | os.PathLike[str] | None = None,
    metric: str | None = None,
    variant: str | None = None,
    host: str | None = None,
    overrides: Mapping[str, object] | None = None,
    budget: str | None = None,
    select: str | Sequence[str] = (),
) -> Run:
    """Finds the commit or the release that brought a gap. The arguments are the options of `fleet bisect`."""
    words = _options(good=good, bad=bad, package=package, library=library, metric=metric)
    words += _options(repo=None if repo is None else os.fspath(repo), variant=variant, host=host, budget=budget)
    return load(_command("bisect", [*words, *_selects(select), *_sets(overrides)], os.fspath(spec))["run"])


def _several(words: str | Sequence[str]) -> Sequence[str]:
    return [words] if isinstance(words, str) else words


def _selects(select: str | Sequence[str]) -> list[str]:
    return [f"--select={pattern}" for pattern in _several(select)]


def _options(**values: str | None) -> list[str]:
    return [f"--{name}={value}" for name, value in values.items() if value is not None]


def _sets(overrides: Mapping[str, object] | None) -> list[str]:
    return [f"--set={key}={toml_value(_as_json_value(value))}" for key, value in (overrides or {}).items()]


def _command(name: str, words: Sequence[str], argument: str) -> dict[str, Any]:
    """Runs one of fleet's commands, and returns its JSON document."""
    # A subprocess has its own event loop and signal handlers, so this also works in a notebook.
    command = [sys.executable, "-P", "-m", "fleet_cli", name, "--json", *words, "--", argument]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            out = process.communicate()[0]
        except KeyboardInterrupt:
            process.send_signal(signal.SIGINT)
            process.communicate()
            raise
    document = json.loads(out) if out else {"error": f"fleet ended with status {process.returncode}; see its stderr"}
    if "error" in document:
        raise FleetError(document["error"])
    return dict(document)


def _as_json_value(value: object) -> object:
    try:
        return json.loads(json.dumps(value, default=os.fspath))
    except TypeError:
        raise FleetError(f"an override cannot be {value!r}", "give text, numbers, paths, lists or dicts") from None
