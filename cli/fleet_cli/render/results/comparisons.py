"""What `fleet compare` prints."""

from collections.abc import Sequence

from fleet_cli.render import units
from fleet_cli.render.diagnosis.gaps import gap_lines
from fleet_cli.render.results.summary import figure_text, row_name, warning_lines
from fleet_cli.render.text import dim, heading, joined, table
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.wording.names import cell_path, listed


def comparison_lines(result: Result) -> list[str]:
    (first,), second = result.evidence.other_runs.values(), result.evidence
    rows = [["cell", "", first.run.id, second.run.id, "ratio", ""]]
    for found in result.comparisons:
        names = dict.fromkeys(cell_path(side.cell) for side in (found.baseline, found.candidate))
        figures = (
            figure_text(side, found.series, found.own_figure(side)) for side in (found.baseline, found.candidate)
        )
        verdict = [units.verdict(found.as_shown), units.interval(found.as_shown)]
        rows.append([" → ".join(names), dim(row_name(found)), *figures, *verdict])
    title = joined(
        heading(" → ".join(dict.fromkeys([first.run.name, second.run.name]))),
        f" · run {second.run.id} against {first.run.id}",
    )
    # A gap's own block tells what differs there.
    quiet = (d for found, d in zip(result.comparisons, result.diagnoses, strict=True) if not found.shows_gap)
    differing = list(dict.fromkeys(each.name for diagnosis in quiet for each in diagnosis.differences))
    harmless = [dim(f"differs with no gap shown: {listed(differing, 8)}")] * bool(differing)
    blocks: list[Sequence[str]] = [
        [title],
        table(rows, right=(2, 3)),
        *gap_lines(result, None),
        harmless,
        warning_lines(result.warnings),
    ]
    return [line for block in blocks if block for line in ("", *block)][1:]
