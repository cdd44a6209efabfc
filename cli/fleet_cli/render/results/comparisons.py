"""What `fleet compare` prints."""

from fleet_cli.render.diagnosis.gaps import gap_lines
from fleet_cli.render.errors import warning_line
from fleet_cli.render.results.suites import suite_blocks
from fleet_cli.render.results.summary import figure_column, verdict_columns
from fleet_cli.render.text import dim, heading, joined, paragraphs, table
from fleet_cli.render.wording.results import origin_text, row_name
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.wording.names import cell_path, listed


def comparison_lines(result: Result) -> list[str]:
    (first,), second = result.evidence.other_runs.values(), result.evidence
    rows = [["cell", "", first.run.id, second.run.id, "ratio", ""]]
    for found in result.comparisons:
        names = dict.fromkeys(cell_path(side.cell) for side in found.sides)
        figures = (figure_column(side, found.series, found.own_figure(side)) for side in found.sides)
        rows.append([" → ".join(names), dim(row_name(found)), *figures, *verdict_columns(found)])
    run_names = " → ".join(dict.fromkeys([first.run.name, second.run.name]))
    after, before = (f"{each.run.id} ({origin_text(each)})".removesuffix(" ()") for each in (second, first))
    title = joined(heading(run_names), f" · run {after} against {before}")
    if result.is_of_suite:
        return paragraphs([[title], *suite_blocks(result, None, whole=False)])
    blocks: list[list[str]] = [[title], table(rows, right=(2, 3)), *gap_lines(result, None)]
    # The differences of a comparison that shows a gap are already in that gap's block.
    without_gap = (d for found, d in zip(result.comparisons, result.diagnoses, strict=True) if not found.shows_gap)
    if differing := list(dict.fromkeys(each.name for diagnosis in without_gap for each in diagnosis.differences)):
        blocks.append([dim(f"differences where no gap was found: {listed(differing, 8)}")])
    return paragraphs([*blocks, [warning_line(warning.summary) for warning in result.warnings]])
