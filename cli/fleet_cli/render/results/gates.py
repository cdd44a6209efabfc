"""Says why --fail-on tripped, or why it could not decide."""

from collections.abc import Iterator

from fleet_cli.render.wording.verdicts import verdict_text
from fleet_coordinator.analysis.gating import Decision
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_coordinator.wording.names import cell_name, full_name, series_name

_MOST_LINES = 10


def _line(found: Comparison) -> str:
    verdict = verdict_text(found.as_shown, found.is_of_size)
    ends = f"{full_name(found.candidate.cell)} against {cell_name(found.baseline.cell)}"
    return f"{ends}, in {series_name(found.series)}: {verdict}"


def decision_lines(decision: Decision, result: Result) -> Iterator[str]:
    if decision.tripped:
        title, reasons = "--fail-on tripped:", [_line(found) for found in decision.tripped]
    else:
        title, reasons = "--fail-on could not decide:", [*decision.missing, *map(_line, decision.in_doubt)]
    if not reasons:
        return
    yield title
    yield from (f"  {reason}" for reason in reasons[:_MOST_LINES])
    if len(reasons) > _MOST_LINES:
        yield f"  and {len(reasons) - _MOST_LINES} more"
    if decision.in_doubt and not decision.tripped and result.lacks_budget:
        yield f"  for more rounds: fleet resume {result.evidence.run.id} --budget TIME, with the same --fail-on"
