"""The list of past runs."""

from collections.abc import Iterable
from datetime import datetime

from fleet_cli.render import units
from fleet_cli.render.documents import Document, run_heading
from fleet_cli.render.text import dim, joined, table
from fleet_coordinator.analysis.names import listed
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.analysis.units import counted
from fleet_coordinator.analysis.units import seconds as as_time


def runs_document(results: Iterable[Result]) -> Document:
    return {
        "runs": [
            {
                **run_heading(result),
                "hosts": list(result.evidence.hosts),
                "verdicts": [comparison.judgement.verdict for comparison in result.primary],
            }
            for result in results
        ]
    }


def runs_lines(results: Iterable[Result], stored: int) -> list[str]:
    rows = [
        [
            result.evidence.run.id,
            f"{datetime.fromtimestamp(result.evidence.started):%Y-%m-%d %H:%M}",
            result.evidence.run.name,
            listed(list(result.evidence.hosts), 3),
            result.evidence.status,
            _headline(result),
        ]
        for result in results
    ]
    if not rows:
        return ["No runs yet. Start one with `fleet run SPEC`."]
    older = [dim(f"and {counted(stored - len(rows), 'older run')}: see --limit")] if stored > len(rows) else []
    return [*table([["run", "started", "name", "hosts", "status", "result"], *rows]), *older]


def _headline(result: Result) -> str:
    """The worst verdict, or the time of a run that compares nothing."""
    judged = [c.judgement for c in result.primary or result.comparisons if c.rounds or c.judgement.provisional]
    if judged:
        order = ("slower", "faster", "inconclusive", "same")
        worst = min(judged, key=lambda judgement: (order.index(judgement.verdict), -(judgement.ratio or 1)))
        return joined(units.verdict(worst), dim(f" (of {len(judged)} comparisons)" if len(judged) > 1 else ""))
    seconds = result.cells[0].typical("time") if len(result.cells) == 1 else None
    return as_time(seconds) if seconds else ""
