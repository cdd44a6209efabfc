"""The bisections that follow a run, each a run of its own.

After `fleet explain --deep`, each package that is a cause gets one. After a suite's survey, each group of gaps does.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from fleet_coordinator.analysis.experiments.descents import Descent
from fleet_coordinator.catalogue.loading import AnalysedRun, load_masked
from fleet_coordinator.errors import InputError
from fleet_coordinator.runs.bisect.records import deeper_records, leader_records, prepare_bisection
from fleet_coordinator.runs.driver import PreparedRun
from fleet_coordinator.runs.resume import is_finished, prepare_resume
from fleet_coordinator.spec.load import reload_spec
from fleet_coordinator.store.store import Store
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.records_pb2 import Bisection, Run


def has_bisections(run: Run) -> bool:
    return run.is_deep or run.HasField("survey")


def pending_bisections(
    store: Store, analysed: AnalysedRun, get_secrets: Callable[[], Secrets], sets: Sequence[str], budget: float | None
) -> Iterator[tuple[str, Callable[[], PreparedRun]]]:
    """Yields the subject of each bisection that is not finished, with a function that prepares it or its resumption."""
    run = analysed.evidence.run
    seconds = budget or run.budget_seconds
    measured = load_masked(store, run.explains) if run.explains else analysed.evidence

    def prepare(host: str, record: Bisection) -> PreparedRun:
        if not measured.run.spec_path:
            raise InputError("the run repeats an imported one, and has no spec here", "use `fleet bisect` with a spec")
        spec = reload_spec(measured.run, get_secrets(), store.saved_hosts())
        return prepare_bisection(replace(spec, hosts=[host]), record, seconds, get_secrets())

    descents: Sequence[Descent]
    if run.explains and analysed.explanation:
        wanted, descents = list(deeper_records(analysed.explanation, measured)), analysed.explanation.descents
    else:
        wanted, descents = [(run.hosts[0], each) for each in leader_records(analysed.result)], analysed.leaders
    for host, record in wanted:
        subject = record.benchmark if record.survey else record.package
        begun = next((each.evidence for each in descents if _serves(each.first.record, record)), None)
        if begun is None:
            yield subject, partial(prepare, host, record)
        elif not is_finished(begun):
            yield subject, partial(prepare_resume, store, store.load(begun.run.id), sets, seconds, ())


def _serves(begun: Bisection, wanted: Bisection) -> bool:
    """A resumed survey may have given a group another leader."""
    if wanted.survey:
        members = wanted.benchmark, *(other.benchmark for other in wanted.group.others)
        return begun.benchmark in members and begun.series == wanted.series
    return (begun.deepens, begun.package) == (wanted.deepens, wanted.package)
