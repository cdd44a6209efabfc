"""Words a history's name and its steps, for the terminal, the JSON and the page alike."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from fleet_cli.render.diagnosis.differences import change_text
from fleet_coordinator.analysis.diagnosis.differences import Difference
from fleet_coordinator.analysis.history.cells import CellHistory, Step
from fleet_coordinator.analysis.history.origins import Origin
from fleet_coordinator.wording.names import cell_name, cell_path, full_name, listed
from fleet_coordinator.wording.units import counted
from fleet_proto.benchmark_names import is_size
from fleet_proto.privacy.secret_spans import PLACEHOLDER
from fleet_proto.schema.records_pb2 import Cell

NO_CHANGE = "nothing that fleet recorded"


def history_name(history: CellHistory) -> str:
    return cell_name(history.cell) if history.is_pooled else full_name(history.cell)


def is_of_size(history: CellHistory) -> bool:
    return is_size(history.series, history.unit, history.cell.benchmark)


def steps_summary(histories: Sequence[CellHistory]) -> str:
    steps, stepped = sum(len(each.steps) for each in histories), sum(bool(each.steps) for each in histories)
    cells = counted(len(histories), "cell")
    return f"{counted(steps, 'step')} in {stepped:,} of {cells}" if steps else f"no step in {cells}"


def changes_text(changes: Sequence[Difference], most: int = 3) -> str:
    """Lists the main changes. A library that is not a runtime mostly changes with its package, so it comes last."""
    named = [each for each in changes if each.kind != "library" or each.is_runtime]
    others = [each.name for each in changes if each.kind == "library" and not each.is_runtime]
    parts = [change_text(change) for change in named[:most]]
    if len(named) > most:
        parts.append(f"{len(named) - most} more")
    if others:
        parts.append(f"libraries: {listed(others, 2)}")
    return "; ".join(parts)


def _range(step: Step, good: Origin, bad: Origin) -> list[str]:
    """Returns the options that say what to bisect, if the step has one likely subject."""
    is_clean = all(each.is_built and not each.is_modified for each in (good, bad))
    if is_clean and good.commit and bad.commit and good.commit.hash != bad.commit.hash:
        return ["--good", good.commit.hash[:12], "--bad", bad.commit.hash[:12]]
    changed = [each.name for each in step.after.changes if each.kind == "package"]
    # A release often brings new dependencies with it.
    changed = [name for name in changed if name in bad.requested] or changed
    if len(changed) == 1:
        versions = good.releases.get(changed[0]), bad.releases.get(changed[0])
        if versions[0] and versions[1] and versions[0] != versions[1]:
            return ["--package", changed[0], "--good", versions[0], "--bad", versions[1]]
    return []


def _bisection(history: CellHistory, step: Step) -> list[str]:
    ends = step.before.origin, step.after.origin
    cell, run, subject = history.cell, ends[1].run, _range(step, *(ends if step.shift > 0 else ends[::-1]))
    # An imported run's spec is on another machine, and a bisection cannot choose a point of the matrix.
    if not subject or run.is_imported or cell.matrix.ByteSize() or not Path(run.spec_path).is_file():
        return []
    words = ["bisect", run.spec_path, *subject]
    if cell.variant != "default":
        words += ["--variant", cell.variant]
    if list(run.hosts) != ["local"]:
        words += ["--host", ends[1].host]
    if cell.benchmark:
        words += ["--select", cell.benchmark]
    elif history.series.is_metric:
        words += ["--metric", str(history.series)]
    overrides = [text for text in run.overrides if not (text.startswith("select=") or PLACEHOLDER.search(text))]
    return words + [word for text in overrides for word in ("--set", text)]


def step_command(history: CellHistory, step: Step) -> str:
    """Returns the shell line that bisects the step, or else the one that compares the runs on either side of it."""

    def named(origin: Origin) -> str:
        cell = history.cell
        there = Cell(host=origin.host, variant=cell.variant, matrix=cell.matrix, benchmark=cell.benchmark)
        return f"{origin.run.id}:{cell_path(there)}"

    words = _bisection(history, step) or ["compare", named(step.before.origin), named(step.after.origin)]
    return shlex.join(["fleet", *words])
