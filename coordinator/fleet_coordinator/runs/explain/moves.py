"""Changes to a recipe that leave its venv as it is."""

from typing import Any

from fleet_coordinator.analysis.experiments.changes import Change, ChangeKind
from fleet_coordinator.cpu_lists import cpu_numbers
from fleet_coordinator.evidence.trial_kinds import kind_of
from fleet_proto.protocol import THREAD_VARIABLES
from fleet_proto.schema.agent_pb2 import Recipe
from fleet_proto.values import from_table, to_table


def _forget_variable(recipe: Recipe, name: str) -> None:
    recipe.env.pop(name, None)
    recipe.unset[:] = [other for other in recipe.unset if other != name]
    recipe.pass_env[:] = [other for other in recipe.pass_env if other != name]


def move_setting(recipe: Recipe, fast: Recipe, slow: Recipe, change: Change) -> None:
    """Where both ask for the same and their hosts give them different things, the fix says what the fast one got."""
    name = change.name
    if change.kind is ChangeKind.ENV:
        asked = [(side.env.get(name), name in side.unset, name in side.pass_env) for side in (fast, slow)]
        _forget_variable(recipe, name)
        recipe.env.update({name: fast.env[name]} if name in fast.env else {})
        recipe.unset.extend([name] * (name in fast.unset))
        recipe.pass_env.extend([name] * (name in fast.pass_env))
        if asked[0] == asked[1] or (name in THREAD_VARIABLES and fast.threads != slow.threads):
            seen = {"env": {name: change.fast.replace("$", "$$")}} if change.fast is not None else {"unset": [name]}
            apply_settings(recipe, seen)
    elif change.kind is ChangeKind.PARAM:
        params = {key: value for key, value in from_table(recipe.workload.params).items() if key != name}
        wanted = {key: value for key, value in from_table(fast.workload.params).items() if key == name}
        recipe.workload.params.CopyFrom(to_table(params | wanted))
    elif change.kind is ChangeKind.THREADS:
        recipe.threads = fast.threads if fast.threads != slow.threads else str(change.fast)
    elif change.kind is ChangeKind.CPUS:
        recipe.cpus[:] = fast.cpus
    elif change.kind is ChangeKind.SETUP:
        recipe.environment.setup.CopyFrom(fast.environment.setup)
    elif change.kind is ChangeKind.WRAP:
        recipe.wrap[:] = fast.wrap
    elif change.kind is ChangeKind.CWD:
        recipe.cwd = fast.cwd
    elif change.kind is ChangeKind.METRICS:
        del recipe.metrics[:]
        recipe.metrics.extend(fast.metrics)
    elif change.kind is ChangeKind.WINDOW:
        _move_window(recipe, fast)
    elif change.kind is ChangeKind.ARGS:
        recipe.program.args[:] = fast.program.args
        _add_files(recipe, fast)
    else:
        _move_what_runs(recipe, fast, slow)


def _add_files(recipe: Recipe, other: Recipe) -> None:
    present = {file.path for file in recipe.files}
    recipe.files.extend(file for file in other.files if file.path not in present)


def _move_window(recipe: Recipe, fast: Recipe) -> None:
    recipe.ClearField("window")
    if fast.HasField("window"):
        recipe.window.CopyFrom(fast.window)


def _move_what_runs(recipe: Recipe, fast: Recipe, slow: Recipe) -> None:
    """Its params or arguments stay, unless a workload takes a program's place, or a program a workload's."""
    own = Recipe.FromString(recipe.SerializeToString())
    is_alike = kind_of(fast) == kind_of(slow)
    for field in ("program", "workload", "files", "metrics"):
        recipe.ClearField(field)
    recipe.folder = fast.folder
    recipe.files.extend(fast.files)
    recipe.metrics.extend(fast.metrics)
    _move_window(recipe, fast)
    if kind_of(fast).has_command_line:
        recipe.program.CopyFrom(fast.program)
        recipe.program.args[:] = own.program.args if is_alike else fast.program.args
        _add_files(recipe, own)
    else:
        recipe.workload.CopyFrom(fast.workload)
        recipe.workload.params.CopyFrom(own.workload.params if is_alike else fast.workload.params)


def apply_settings(recipe: Recipe, settings: dict[str, Any]) -> None:
    """As a later layer of the spec would."""
    if "threads" in settings:
        recipe.threads = str(settings["threads"])
        for name in THREAD_VARIABLES:
            _forget_variable(recipe, name)
    for name in (*settings.get("env", ()), *settings.get("unset", ())):
        _forget_variable(recipe, name)
    recipe.env.update(settings.get("env", {}))
    recipe.unset.extend(settings.get("unset", []))
    if "cpus" in settings:
        recipe.cpus[:] = cpu_numbers(settings["cpus"])
    if "args" in settings:
        recipe.program.args[:] = settings["args"]
    if "params" in settings:
        recipe.workload.params.CopyFrom(to_table(from_table(recipe.workload.params) | settings["params"]))
