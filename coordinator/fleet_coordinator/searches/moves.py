"""Changes to a recipe that leave its venv as it is."""

from typing import Any

from fleet_coordinator.cpu_lists import cpu_numbers
from fleet_proto.agent_pb2 import Recipe
from fleet_proto.protocol import THREAD_VARIABLES
from fleet_proto.records_pb2 import Change
from fleet_proto.values import from_table, to_table


def _forget_variable(recipe: Recipe, name: str) -> None:
    recipe.env.pop(name, None)
    recipe.unset[:] = [other for other in recipe.unset if other != name]
    recipe.pass_env[:] = [other for other in recipe.pass_env if other != name]


def move_setting(recipe: Recipe, fast: Recipe, slow: Recipe, change: Change) -> None:
    """Where both ask for the same and their hosts give them different things, the fix says what the fast one got."""
    name = change.name
    if change.kind == "env":
        asked = [(side.env.get(name), name in side.unset, name in side.pass_env) for side in (fast, slow)]
        _forget_variable(recipe, name)
        recipe.env.update({name: fast.env[name]} if name in fast.env else {})
        recipe.unset.extend([name] * (name in fast.unset))
        recipe.pass_env.extend([name] * (name in fast.pass_env))
        if asked[0] == asked[1]:
            seen = {"env": {name: change.fast.replace("$", "$$")}} if change.HasField("fast") else {"unset": [name]}
            apply_settings(recipe, seen)
    elif change.kind == "param":
        params = {key: value for key, value in from_table(recipe.workload.params).items() if key != name}
        wanted = {key: value for key, value in from_table(fast.workload.params).items() if key == name}
        recipe.workload.params.CopyFrom(to_table(params | wanted))
    elif change.kind == "threads":
        recipe.threads = fast.threads if fast.threads != slow.threads else change.fast
    elif change.kind == "cpus":
        recipe.cpus[:] = fast.cpus
    elif change.kind == "setup":
        recipe.environment.setup.CopyFrom(fast.environment.setup)
    else:
        recipe.workload.path, recipe.workload.function = fast.workload.path, fast.workload.function
        recipe.folder = fast.folder
        del recipe.files[:]
        recipe.files.extend(fast.files)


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
    if "params" in settings:
        recipe.workload.params.CopyFrom(to_table(from_table(recipe.workload.params) | settings["params"]))
