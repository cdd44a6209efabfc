"""What `fleet history` prints: the steps, and for a few cells a plot each, with time running down it."""

import itertools
from collections.abc import Iterator, Sequence
from datetime import datetime

from fleet_cli.render import units
from fleet_cli.render.catalogue import history_steps as words
from fleet_cli.render.text import dim, heading, joined, styled, table
from fleet_coordinator.analysis.history.cells import CellHistory, Point, Step, by_importance
from fleet_coordinator.wording.units import counted

_WIDTH = 36
_EIGHTHS = " ▏▎▍▌▋▊▉"
# A suite's benchmarks get bars only once so few of its cells are chosen.
_MOST_PLOTS = 4
_MOST_GROUPS, _MOST_IN_GROUP = 4, 4


def _bar(part: float) -> str:
    whole, rest = divmod(max(1, round(8 * _WIDTH * part)), 8)
    return ("█" * whole + _EIGHTHS[rest].strip()).ljust(_WIDTH)


def _time(point: Point) -> str:
    return f"{datetime.fromtimestamp(point.origin.started):%Y-%m-%d %H:%M}"


def _plot(history: CellHistory, most: int) -> Iterator[str]:
    points, steps = history.points[-most:], {step.after.run: step for step in history.steps}
    largest, rows = max((point.value or 0 for point in points), default=0), []
    for point in points:
        row = [_time(point), dim(point.run), dim(point.origin.revision or "")]
        if point.value is None:
            row += [styled("no trials", fg="red"), ""]
        else:
            bar = _bar(point.value / largest if largest > 0 else 0)
            row += [units.figure(point.value, history.series, history.unit), styled(bar, fg="blue")]
        moved = point.judgement
        verdict = units.verdict(moved, words.is_of_size(history)) if moved and moved.shows_gap else ""
        if step := steps.get(point.run):
            verdict = joined(heading("step: "), units.verdict(step.judgement, words.is_of_size(history)))
        changes = words.changes_text([each for each in point.changes if each.kind != "commit"])
        rows.append([*row, verdict, f"◂ {changes}" if changes else ""])
    metric = f"  {history.series.label}" if history.series.is_metric else ""
    cut = f"  the last {most} of {len(history.points)} runs" if len(history.points) > most else ""
    yield from ("", joined(heading(words.history_name(history)), dim(metric + cut)))
    yield from table(rows, right=(3,), indent=2, header=False)


def _group_lines(group: Sequence[tuple[CellHistory, Step]]) -> Iterator[str]:
    history, step = group[0]
    yield from ("", joined(heading(f"Step at {_time(step.after)}"), dim(f"  {step.before.run} → {step.after.run}")))
    rows = [
        [units.verdict(found.judgement, words.is_of_size(each)), words.history_name(each)]
        for each, found in group[:_MOST_IN_GROUP]
    ]
    yield from table(rows, indent=2, header=False)
    if len(group) > _MOST_IN_GROUP:
        yield dim(f"  and {len(group) - _MOST_IN_GROUP:,} more")
    yield joined(dim("  changed  "), words.changes_text(step.after.changes) or words.NO_CHANGE)
    yield joined(dim("  next     "), words.step_command(history, step))


def _step_lines(histories: Sequence[CellHistory], most_groups: int | None) -> Iterator[str]:
    """Groups the steps that came with the same run and changes. The group with the worst regression is first."""
    steps = [(history, step) for history in by_importance(histories) for step in history.steps]
    groups: dict[object, list[tuple[CellHistory, Step]]] = {}
    for history, step in sorted(steps, key=lambda pair: (pair[1].shift < 0, -abs(pair[1].shift))):
        # In a pool, the machine changes from run to run in another way for each benchmark.
        changes = tuple(each for each in step.after.changes if not (history.is_pooled and each.kind == "host"))
        groups.setdefault((step.after.run, changes), []).append((history, step))
    for group in itertools.islice(groups.values(), most_groups):
        yield from _group_lines(group)
    if most_groups and (rest := sum(map(len, list(groups.values())[most_groups:]))):
        yield from ("", f"and {counted(rest, 'more step')}")


def history_lines(name: str, histories: Sequence[CellHistory], runs: int, most_bars: int) -> Iterator[str]:
    has_plots = len(histories) <= _MOST_PLOTS or not any(each.cell.benchmark for each in histories)
    yield joined(heading(name), f" · {counted(runs, 'run')} · {words.steps_summary(histories)}")
    yield from _step_lines(histories, None if has_plots else _MOST_GROUPS)
    if has_plots:
        for history in histories:
            yield from _plot(history, most_bars)
        yield from ("", dim("Bars start at zero. A verdict that is no step is unpaired, against the run above."))
        return
    flat = sum(not each.steps for each in histories)
    lacking = sum(each.points[-1].value is None for each in histories)
    counts = f"{counted(flat, 'cell')} without a step" + (f"; {lacking:,} ended with no trials" if lacking else "")
    yield from ("", joined(counts, dim(" · --select NAME draws a benchmark, and -o FILE plots all of them")))
