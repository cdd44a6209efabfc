"""The list of past runs."""

from collections.abc import Iterable
from datetime import datetime

from fleet_cli.render import units
from fleet_cli.render.documents import Document, run_heading
from fleet_cli.render.summary import figure_text
from fleet_cli.render.text import dim, joined, table
from fleet_coordinator.analysis.experiments.bisection import subject_name
from fleet_coordinator.analysis.names import listed
from fleet_coordinator.analysis.units import counted
from fleet_coordinator.readings import Reading


def runs_document(readings: Iterable[Reading]) -> Document:
    return {
        "runs": [
            {
                **run_heading(reading.evidence),
                "hosts": list(reading.evidence.hosts),
                "verdicts": [comparison.judgement.verdict for comparison in reading.result.primary],
                "explains": reading.evidence.run.explains or None,
            }
            for reading in readings
        ]
    }


def runs_lines(readings: Iterable[Reading], stored: int) -> list[str]:
    rows = [
        [
            reading.evidence.run.id,
            f"{datetime.fromtimestamp(reading.evidence.started):%Y-%m-%d %H:%M}",
            reading.evidence.run.name,
            listed(list(reading.evidence.hosts), 3),
            reading.evidence.status,
            _headline(reading),
        ]
        for reading in readings
    ]
    if not rows:
        return ["No runs yet. Start one with `fleet run SPEC`."]
    older = [dim(f"and {counted(stored - len(rows), 'older run')}: see --limit")] if stored > len(rows) else []
    return [*table([["run", "started", "name", "hosts", "status", "result"], *rows]), *older]


def _headline(reading: Reading) -> str:
    """The worst verdict, or the time of a run that compares nothing."""
    result = reading.result
    if reading.explanation:
        causes = [cause.change.name for answer in reading.explanation.answers for cause in answer.causes]
        return f"explains {reading.evidence.run.explains}: {listed(list(dict.fromkeys(causes)), 3) or 'no cause'}"
    if reading.bisection:
        found = (
            " to ".join(reading.bisection.neighbours)
            if reading.bisection.status == "found"
            else reading.bisection.status
        )
        return f"bisects {subject_name(reading.bisection.record)}: {found}"
    judged = [c.judgement for c in result.primary or result.comparisons if c.rounds or c.judgement.provisional]
    if judged:
        order = ("slower", "faster", "inconclusive", "same")
        worst = min(judged, key=lambda judgement: (order.index(judgement.verdict), -(judgement.ratio or 1)))
        return joined(units.verdict(worst), dim(f" (of {len(judged)} comparisons)" if len(judged) > 1 else ""))
    if len(result.cells) != 1 or not result.cells[0].trials:
        return ""
    return figure_text(result.cells[0], [*result.cells[0].series("metric:"), "time"][0])
