"""`fleet explain --deep`: each package that is a cause gets a bisection, which is a run of its own."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from fleet_coordinator.analysis.experiments.explanation import Explanation
from fleet_coordinator.catalogue.loading import load_masked
from fleet_coordinator.errors import InputError
from fleet_coordinator.runs.bisect.records import deeper_records, prepare_bisection
from fleet_coordinator.runs.driver import PreparedRun
from fleet_coordinator.runs.resume import is_finished, prepare_resume
from fleet_coordinator.spec.load import reload_spec
from fleet_coordinator.store.store import Store
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.records_pb2 import Bisection


def pending_bisections(
    store: Store, explanation: Explanation, get_secrets: Callable[[], Secrets], sets: Sequence[str]
) -> Iterator[tuple[str, Callable[[], PreparedRun]]]:
    """Yields each package that has no finished bisection, with a function that prepares one or its resumption."""
    run = explanation.evidence.run
    explained = load_masked(store, run.explains)

    def prepare(host: str, record: Bisection) -> PreparedRun:
        if not explained.run.spec_path:
            raise InputError("the run repeats an imported one, and has no spec here", "use `fleet bisect` with a spec")
        spec = reload_spec(explained.run, get_secrets(), store.saved_hosts())
        return prepare_bisection(replace(spec, hosts=[host]), record, run.budget_seconds, get_secrets())

    for host, record in deeper_records(explanation, explained):
        records = ((each.evidence, each.first.record) for each in explanation.descents)
        begun = next(
            (each for each, own in records if (own.deepens, own.package) == (record.deepens, record.package)), None
        )
        if begun is None:
            yield record.package, partial(prepare, host, record)
        elif not is_finished(begun):
            yield record.package, partial(prepare_resume, store, store.load(begun.run.id), sets, run.budget_seconds, ())
