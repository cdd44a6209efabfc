"""All of a cell's recipe but its environment."""

import os
from collections.abc import Sequence
from typing import Any

from fleet_coordinator import models
from fleet_coordinator.context import RunContext
from fleet_coordinator.cpu_lists import cpu_numbers
from fleet_coordinator.evidence.directions import higher_is_better
from fleet_coordinator.packages.caches import Once
from fleet_coordinator.planning import hub
from fleet_coordinator.planning.workspace import Workspace, lay_out, named_in_words
from fleet_coordinator.spec.settings.resolved import Settings
from fleet_coordinator.spec.spec import Spec
from fleet_proto.errors import FleetError
from fleet_proto.schema.agent_pb2 import File, Metric, Program, Recipe, Window, Workload
from fleet_proto.schema.records_pb2 import Cell
from fleet_proto.values import from_table, to_table


class Recipes:
    def __init__(self, spec: Spec, context: RunContext, locked: Sequence[Cell]) -> None:
        self._folder = spec.path.parent
        self._context = context
        self._files: Once[tuple[Workspace, list[File]]] = Once()
        self._earlier = {(file.path, file.sha256) for cell in locked for file in cell.recipe.files}

    async def recipe(self, settings: Settings, cell: Cell) -> Recipe:
        """Variables, params and words come from the cell, where secrets are already placeholders."""
        named = settings.workload, settings.model, settings.script, *settings.files
        key = *named, *named_in_words(settings, self._folder)
        workspace, files = await self._files.get(key, lambda: self._take_files(settings))
        stored = from_table(cell.settings)
        recipe = Recipe(
            files=files,
            folder=workspace.folder,
            collect=settings.collect,
            cwd=settings.cwd or "",
            wrap=stored.get("wrap", []),
            env=stored.get("env", {}),
            unset=settings.unset,
            pass_env=settings.pass_env,
            threads=str(settings.threads or ""),
            cpus=cpu_numbers(settings.cpus or ""),
            metrics=[_metric(name, metric) for name, metric in settings.metrics.items()],
            window=Window(**settings.window) if settings.window else None,
        )
        if settings.script or settings.command:
            command = stored.get("command", [])
            words = {"line": command} if isinstance(command, str) else {"command": command}
            recipe.program.CopyFrom(Program(script=workspace.entry, args=stored.get("args", []), **words))
        else:
            params = to_table(stored.get("params", {}))
            recipe.workload.CopyFrom(Workload(path=workspace.entry, function=workspace.function, params=params))
        return recipe

    async def _take_files(self, settings: Settings) -> tuple[Workspace, list[File]]:
        home = self._context.home
        workspace = lay_out(settings, self._folder, home.folder)
        if settings.model and settings.model.startswith(models.HUB_PREFIX):
            async with self._context.measurement_lock.heavy_work():
                workspace.add_model_file(models.HUB_CONFIG, await hub.configuration(settings.model, self._folder, home))
        files = [await self._context.files.fetch(path.as_uri(), place) for place, path in workspace.files.items()]
        earlier_paths = {path for path, _ in self._earlier}
        for file in files:
            file.executable = os.access(workspace.files[file.path], os.X_OK)
            if file.path in earlier_paths and (file.path, file.sha256) not in self._earlier:
                raise FleetError(f"{file.path} has changed since the run began", "undo that, or start a new run")
        return workspace, files


def _metric(name: str, metric: dict[str, Any]) -> Metric:
    pattern, unit = metric["pattern"], metric.get("unit", "")
    higher = metric["better"] == "higher" if "better" in metric else higher_is_better(name, pattern, unit)
    return Metric(name=name, pattern=pattern, unit=unit, higher_is_better=higher)
