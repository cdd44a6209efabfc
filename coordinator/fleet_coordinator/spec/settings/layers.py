"""The one way in which settings change: by laying a layer over them.

A spec's tables, --set, the changes of an experiment, remedies and the versions of a bisection are all layers.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from fleet_proto.protocol import THREAD_VARIABLES

# Settings by key. None removes a setting, or an entry of a table.
Layer = dict[str, Any]

WHAT_TO_RUN = ("workload", "model", "script", "command", "suite")
# A layer changes these entry by entry. It replaces any other setting as a whole.
_TABLES: tuple[str, ...] = (
    "requests",
    "conda_specs",
    "env",
    "params",
    "sources",
    "replace_libraries",
    "metrics",
    "window",
    "build",
)
_TABLES += ("server", "load")


def apply_layers(settings: Mapping[str, Any], layers: Iterable[Layer]) -> dict[str, Any]:
    """Returns a copy of the settings with the layers applied in order."""
    result = dict(settings)
    for layer in layers:
        _drop_outranked(result, layer)
        for key, value in layer.items():
            if value is None:
                result.pop(key, None)
            elif key in _TABLES:
                table = merged(result.get(key, {}), value)
                result[key] = {name: entry for name, entry in table.items() if entry is not None}
            else:
                result[key] = value
    if unset := result.get("unset"):
        result["env"] = {name: value for name, value in result.get("env", {}).items() if name not in unset}
    if replacements := result.get("replace_libraries"):
        # `false` asks for the original library.
        result["replace_libraries"] = {pattern: library for pattern, library in replacements.items() if library}
    return result


def _drop_outranked(settings: dict[str, Any], layer: Layer) -> None:
    """Removes the earlier settings that would contradict the layer under another key."""
    if not layer.keys().isdisjoint(WHAT_TO_RUN):
        for key in WHAT_TO_RUN:
            settings.pop(key, None)
    if layer.get("python") and "python" in settings.get("conda_specs", ()):
        settings["conda_specs"] = settings["conda_specs"] | {"python": f"python={layer['python']}"}
    names = [*layer.get("env", ()), *(THREAD_VARIABLES if "threads" in layer else ())]
    if "env" in settings:
        settings["env"] = {name: value for name, value in settings["env"].items() if name not in names}
    if "unset" in settings:
        settings["unset"] = [name for name in settings["unset"] if name not in names]


def merged(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    """Merges two tables, and recursively the tables that both have under one key."""
    both = {
        key: merged(earlier[key], value)
        for key, value in later.items()
        if isinstance(value, dict) and isinstance(earlier.get(key), dict)
    }
    return earlier | later | both
