"""Derives a cell's recipe from its settings. Every recipe is made here, whether for a spec's cell or for a hybrid."""

import copy
import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

from fleet_coordinator.analysis.facts.conda import comes_with_python, dependencies, is_conda
from fleet_coordinator.cpu_lists import cpu_numbers
from fleet_coordinator.evidence.directions import higher_is_better
from fleet_coordinator.planning.servers import add_server
from fleet_coordinator.planning.workspace import Workspace
from fleet_coordinator.spec.settings.resolved import is_program
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.agent_pb2 import Environment, File, Metric, Program, Recipe, Swap, Window, Workload
from fleet_proto.schema.records_pb2 import Lock
from fleet_proto.values import map_texts, to_table


def make_recipe(settings: dict[str, Any], workspace: Workspace, environment: Environment, secrets: Secrets) -> Recipe:
    """`settings` are in the form that a cell stores, with placeholders for secrets."""
    # Variables, params and command lines keep their placeholders until a job is sent. The rest are revealed here.
    revealed = map_texts(settings, secrets.reveal)
    recipe = Recipe(
        environment=environment,
        files=workspace.files,
        folder=workspace.folder,
        env=settings.get("env"),
        wrap=settings.get("wrap"),
        unset=revealed.get("unset"),
        pass_env=revealed.get("pass_env"),
        cwd=revealed.get("cwd"),
        collect=revealed.get("collect"),
        threads=str(revealed.get("threads", "")),
        cpus=cpu_numbers(revealed.get("cpus", "")),
        metrics=[_metric(name, metric) for name, metric in revealed.get("metrics", {}).items()],
        window=Window(**revealed["window"]) if "window" in revealed else None,
    )
    if "server" in settings:
        add_server(recipe, settings)
    if is_program(settings):
        command = settings.get("command", [])
        words = {"line": command} if isinstance(command, str) else {"command": command}
        recipe.program.CopyFrom(Program(script=workspace.entry, args=settings.get("args"), **words))
    elif "suite" in settings:
        benchmark = settings.get("benchmark", "")
        recipe.workload.CopyFrom(Workload(path=workspace.entry, framework=settings["framework"], benchmark=benchmark))
    elif "load" not in settings:
        function = revealed["workload"].rpartition(":")[2] if "workload" in settings else "build"
        params = to_table(settings.get("params", {}))
        recipe.workload.CopyFrom(Workload(path=workspace.entry, function=function, params=params))
    return recipe


def make_environment(python: Environment, lock: Lock, swaps: Iterable[Swap]) -> Environment:
    """Takes the interpreter, its archive and the setup lines from `python`, and the packages from the lock."""
    environment = Environment(
        python=python.python,
        python_archive=python.python_archive if python.HasField("python_archive") else None,
        setup=python.setup,
        wheels=[package.wheel for package in lock.packages if not comes_with_python(package)],
        swaps=swaps,
        parts=_parts(lock, copies=not python.python.package_folders),
        activates=python.activates,
    )
    _set_key(environment)
    return environment


def _parts(lock: Lock, copies: bool) -> Iterator[Environment.Part]:
    """Conda installs a package after its dependencies, so that its files replace theirs. pip's come after conda's."""
    parts = [each for each in lock.packages if (copies if each.inherited else is_conda(each))]
    depths = {each.name: len(dependencies([each], parts)) for each in parts}
    for package in sorted(parts, key=lambda each: (not is_conda(each), depths[each.name])):
        if package.inherited:
            yield Environment.Part(name=package.name, copied=package.installation)
        else:
            yield Environment.Part(name=package.name, archive=package.wheel)


def with_overlay(plain: Environment, archive: File, removed: Iterable[str]) -> Environment:
    """Returns a copy of an environment in which the archive's files replace those of its wheels."""
    environment = copy.deepcopy(plain)
    environment.overlay.CopyFrom(Environment.Overlay(archive=archive, removed=removed))
    _set_key(environment)
    return environment


def _set_key(environment: Environment) -> None:
    """The key covers everything that decides what the venv holds, and nothing else."""
    contents = copy.deepcopy(environment)
    contents.ClearField("key")
    contents.ClearField("setup")
    contents.ClearField("activates")
    for swap in contents.swaps:
        swap.ClearField("source")
    environment.key = hashlib.sha256(contents.SerializeToString(deterministic=True)).hexdigest()[:16]


def _metric(name: str, metric: dict[str, Any]) -> Metric:
    pattern, unit = metric["pattern"], metric.get("unit", "")
    higher = metric["better"] == "higher" if "better" in metric else higher_is_better(name, pattern, unit)
    return Metric(name=name, pattern=pattern, unit=unit, higher_is_better=higher)
