"""Fails a cell whose trial imported some other file instead of a package that the run is meant to measure."""

import re
from collections.abc import Mapping

from fleet_proto.schema.evidence_pb2 import HiddenModule, Problem, ProcessMap
from fleet_proto.schema.records_pb2 import Cell

# Some wheels install top-level modules with these names by mistake. A user's own module may hide those harmlessly.
_STRAY = re.compile(r"bench(marks?)?|config|conftest|docs?|examples?|scripts|setup|test(s|ing)?|tools|utils")


def _build(cell: Cell, package: str) -> tuple[str, str]:
    found = (each for each in cell.lock.packages if each.name == package)
    return next(((each.version, each.wheel.sha256 or each.origin) for each in found), ("", ""))


def _hidden(process: ProcessMap) -> list[HiddenModule]:
    return [each for each in process.hidden if each.name == each.package or not _STRAY.fullmatch(each.name)]


def problem_of(cell: Cell, plan_cells: list[Cell], maps: Mapping[str, ProcessMap]) -> Problem | None:
    """Returns a problem if the cell hid a package that the spec names, or that differs between the cells.

    A working copy may hide a package as long as another cell measures that same installed build.
    """
    for module in _hidden(maps[cell.id]):
        package = module.package
        differs = any(_build(other, package) != _build(cell, package) for other in plan_cells)
        is_asked_for = any(each.name == package and each.request for each in cell.lock.packages)
        twins = (maps[c.id] for c in plan_cells if c.id in maps and _build(c, package) == _build(cell, package))
        is_measured = any(all(each.package != package for each in _hidden(process)) for process in twins)
        if package and (differs or is_asked_for) and not is_measured:
            is_shipped = not module.imported.startswith("/")
            return Problem(
                message=f"`import {module.name}` found {module.imported}, so the installed {package} "
                f"{_build(cell, package)[0]} was not measured",
                hint="take it out of `files`, or rename it"
                if is_shipped
                else "keep its folder out of `cwd` and PYTHONPATH, and start Python as plain `python`",
            )
    return None
