"""What `fleet import` prints, and the warning before an imported run is repeated."""

import shlex
from collections.abc import Iterator, Sequence

from fleet_cli.render.errors import warning_line
from fleet_cli.render.text import clean, dim
from fleet_coordinator.home import Home
from fleet_coordinator.sharing.importing import Imported
from fleet_coordinator.wording.names import listed
from fleet_coordinator.wording.units import counted
from fleet_proto.schema.agent_pb2 import Recipe
from fleet_proto.schema.records_pb2 import Plan, Run


def imported_lines(imported: Imported) -> list[str]:
    run = imported.runs[0]
    if imported.new_runs:
        done = f"Imported run {' and run '.join(imported.new_runs)}."
    elif imported.new_files:
        done = f"Run {run} is here already. Added {counted(imported.new_files, 'file')} that it lacked."
    else:
        done = f"Run {run} is here already. Nothing has changed."
    outdated = [
        f"The archive has a later state of run {name}. To see that, import it with FLEET_HOME set to another folder."
        for name in imported.outdated_runs
    ]
    return [done, *outdated, dim(f"more: fleet show {run}, fleet report {run}, fleet rerun {run}")]


def _is_run(path: str, recipe: Recipe) -> bool:
    """A suite's framework finds and imports files by itself, such as conftest.py."""
    is_of_suite = bool(recipe.workload.framework) and path.endswith(".py")
    return is_of_suite or path in (recipe.workload.path, recipe.program.script)


def execution_notice(
    run: Run, plans: Sequence[Plan], hosts: Sequence[str], home: Home, load_host: str = ""
) -> Iterator[str]:
    """Lists everything from an imported run that repeating it would execute or install."""
    risk = f"Repeating it executes its author's code with your rights, on {listed(hosts)}"
    yield warning_line(f"run {run.id} was imported. {risk}:")
    cells = [cell for plan in plans for cell in plan.cells]
    recipes = [cell.recipe for cell in cells]
    entries = [(file, _is_run(file.path, recipe)) for recipe in recipes for file in recipe.files]
    parts = {
        "code": [f"{file.path} ({home.files / file.sha256})" for file, is_run in entries if is_run],
        "commands": [
            line
            for r in recipes
            for line in (*r.environment.setup.lines, shlex.join(r.wrap), r.program.line, shlex.join(r.program.command))
        ],
        "servers": [r.server.program.line or shlex.join(r.server.program.command) for r in recipes],
        "load from": [load_host or recipe.load.host for recipe in recipes],
        "arguments": [shlex.join(recipe.program.args) for recipe in recipes],
        "variables": [f"{name}={value}" for recipe in recipes for name, value in sorted(recipe.env.items())],
        "files": [file.path for file, is_run in entries if not is_run],
        "packages": [package.wheel.path for cell in cells for package in cell.lock.packages],
        "libraries": [swap.source for recipe in recipes for swap in recipe.environment.swaps],
    }
    for label, texts in parts.items():
        if found := list(dict.fromkeys(filter(None, texts))):
            yield clean(f"  {label}: {listed(found, 8 if label in ('files', 'packages') else len(found))}")
    if run.withheld_files:
        yield clean(
            f"The archive lacks {listed(run.withheld_files, 8)}, which held credentials. "
            f"If a trial needs them, run the spec from `fleet report {run.id}` beside files of your own."
        )
