"""What the commands that measure have in common."""

from collections.abc import Callable

from fleet_cli import exits
from fleet_cli.interrupts import run_interruptibly
from fleet_cli.progress import open_progress
from fleet_cli.render import documents
from fleet_cli.render.summary import summary_lines
from fleet_cli.render.text import print_lines
from fleet_coordinator.analysis.result import Result, conclude
from fleet_coordinator.progress import Progress
from fleet_coordinator.runner import Runner
from fleet_coordinator.store.store import Store


def measure(store: Store, make_runner: Callable[[Progress], Runner]) -> Result:
    with open_progress() as progress:
        runner = make_runner(progress)
        run_interruptibly(runner.run(store.saved_hosts()), progress)
    return conclude(store.load(runner.id))


def report(result: Result, as_json: bool, fail_on: str | None) -> int:
    if as_json:
        documents.print_document(documents.run_document(result))
    else:
        print_lines(summary_lines(result, whole_errors=False))
    if result.evidence.status == "interrupted":
        return exits.INTERRUPTED
    if result.failed:
        return exits.FAILED
    return exits.TRIPPED if any(found.judgement.verdict == fail_on for found in result.primary) else exits.DONE
