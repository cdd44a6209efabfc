"""What `fleet models` prints: the built-in models and their parameters."""

import json
from dataclasses import MISSING, fields
from typing import Any

from fleet_cli.render.documents.encoding import Document
from fleet_cli.render.text import dim, table
from fleet_coordinator import models
from fleet_coordinator.models.torch_job import TorchOptions


def _defaults(options: Any) -> dict[str, Any]:
    return {field.name: None if field.default is MISSING else field.default for field in fields(options)}


def models_document() -> Document:
    return {"models": [_model(name) for name in (*models.CATALOGUE, f"{models.HUB_PREFIX}NAME")]}


def _model(name: str) -> Document:
    model = models.named(name)
    params = _defaults(model.options)
    return {"name": name, "summary": model.summary, "requirements": list(model.requirements), "params": params}


def _params(defaults: dict[str, Any]) -> str:
    return ", ".join(name if value is None else f"{name} = {json.dumps(value)}" for name, value in defaults.items())


def models_lines() -> list[str]:
    shared, rows = _defaults(TorchOptions), [["model", "", "params of its own"]]
    for model in models_document()["models"]:
        own = {name: value for name, value in model["params"].items() if (name, value) not in shared.items()}
        rows.append([model["name"], model["summary"], dim(_params(own))])
    note = dim('mode = "train" times forward, backward and optimizer.')
    return [*table(rows), "", f"All models take: {_params(shared)}", note]
