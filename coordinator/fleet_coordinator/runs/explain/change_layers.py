"""Expresses each kind of change as layers of settings. All settings here are in the form that a cell stores."""

from collections.abc import Sequence
from typing import Any

from fleet_coordinator.analysis.experiments.changes import CODE_KINDS, Change, ChangeKind
from fleet_coordinator.spec.settings.layers import Layer
from fleet_coordinator.spec.settings.resolved import is_program
from fleet_proto.protocol import THREAD_VARIABLES

_Settings = dict[str, Any]


def layers_for(change: Change, hybrid: _Settings, fast: _Settings, slow: _Settings) -> list[Layer]:
    """`hybrid` has the slow side's settings, with the changes that were made before this one."""
    if change.kind.is_installed or change.kind is ChangeKind.REMEDY:
        layer = dict(change.fix.settings)
        if "unset" in layer:
            # A layer replaces the whole list, and the variables that were unset before must stay so.
            layer["unset"] = list(dict.fromkeys([*hybrid.get("unset", []), *layer["unset"]]))
        return _replacing_params(layer)
    if change.kind is ChangeKind.BUILD:
        return []  # The hybrid's packages record what they were built with.
    if change.kind is ChangeKind.ENV:
        return [_variable_layer(change, hybrid, fast, slow)]
    if change.kind is ChangeKind.PARAM:
        return _replacing_params({"params": {change.name: fast.get("params", {}).get(change.name)}})
    if change.kind is ChangeKind.THREADS:
        # With equal `threads` settings, the hosts made the difference, and the fix has the fast side's real count.
        threads = (fast if fast.get("threads") != slow.get("threads") else change.fix.settings).get("threads")
        # The variables are repeated because `threads` would otherwise override the thread variables among them.
        return [{"threads": threads, "env": hybrid.get("env", {}), "unset": hybrid.get("unset", [])}]
    if change.kind in CODE_KINDS:
        # A workload's params mean nothing to a program, and a program's arguments nothing to a workload.
        inputs = () if is_program(fast) == is_program(slow) else ("params", "args")
        return _copied(fast, [*(kind.value for kind in CODE_KINDS), "framework", "metrics", "window", *inputs])
    return _copied(fast, [change.kind.value])


def _replacing_params(layer: Layer) -> list[Layer]:
    """The layer's params are removed first, or a param that is a table would be merged with the slow side's."""
    return [{"params": dict.fromkeys(layer["params"])}, layer] if "params" in layer else [layer]


def _copied(fast: _Settings, keys: Sequence[str]) -> list[Layer]:
    """The settings are removed first, or tables would be merged with the slow side's."""
    return [dict.fromkeys(keys), {key: fast[key] for key in keys if key in fast}]


def _variable_layer(change: Change, hybrid: _Settings, fast: _Settings, slow: _Settings) -> Layer:
    name = change.name

    def asked(side: _Settings) -> tuple[str | None, bool, bool]:
        return side.get("env", {}).get(name), name in side.get("unset", ()), name in side.get("pass_env", ())

    def names(key: str, has_name: bool) -> list[str]:
        others = [other for other in hybrid.get(key, []) if other != name]
        return [*others, name] if has_name else others

    value, is_unset, is_passed = asked(fast)
    if asked(fast) == asked(slow) or (name in THREAD_VARIABLES and fast.get("threads") != slow.get("threads")):
        # The difference comes from the hosts or from `threads`, so take the value that the fast side's process had.
        value = None if change.fast is None else change.fast.replace("$", "$$")
        is_unset, is_passed = value is None, False
    return {"env": {name: value}, "unset": names("unset", is_unset), "pass_env": names("pass_env", is_passed)}
