"""Derives the parts of a recipe that start a server and load it."""

import posixpath
from typing import Any

from fleet_proto.schema.agent_pb2 import Load, Program, Recipe, Server
from fleet_proto.series import LOAD_UNITS, THROUGHPUT

_CONNECTIONS = 4
# A fixed rate is for the tail of the latencies, which needs more requests and has to meet rare stalls.
_SECONDS, _SECONDS_AT_RATE = 1, 10


def add_server(recipe: Recipe, settings: dict[str, Any]) -> None:
    """`settings` are in the form that a cell stores, with placeholders for secrets."""
    command, ready = settings["server"]["command"], settings["server"].get("ready", "")
    program = Program(line=command) if isinstance(command, str) else Program(command=command)
    path, pattern = (ready, "") if isinstance(ready, str) else ("", ready["pattern"])
    recipe.server.CopyFrom(Server(program=program, ready_path=path, ready_pattern=pattern))
    if "load" in settings:
        recipe.load.CopyFrom(_load(settings["load"], recipe.folder))
        for series, unit in LOAD_UNITS.items():
            recipe.metrics.add(name=series.label, unit=unit, higher_is_better=series == THROUGHPUT)


def _load(load: dict[str, Any], folder: str) -> Load:
    body, rate = load.get("body", ""), load.get("rate", 0)
    # At a low rate, several connections would each be idle for so long that the server closes them.
    connections = max(1, min(_CONNECTIONS, int(rate))) if rate else _CONNECTIONS
    return Load(
        path=load.get("path", "/"),
        method=load.get("method", "POST" if body else "GET"),
        body=body and posixpath.normpath(posixpath.join(folder, body)),
        headers=load.get("headers"),
        connections=load.get("connections", connections),
        rate=rate,
        host=load.get("host", ""),
        seconds=load.get("duration", _SECONDS_AT_RATE if rate else _SECONDS),
    )
