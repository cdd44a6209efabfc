"""Loads the user's workload, and puts its mistakes into words."""

import importlib
import os
import sys
import types
from typing import Any, Callable, Dict, Tuple, Union

from .lazy import await_all
from .misuse import Misuse

_CONTRACT = "a workload's function sets up, and returns the callable to time, or a dict of them by phase"

Call = Callable[[], Any]


def set_up(path: str, function: str, params: Dict[str, Any]) -> Union[Call, Dict[str, Call]]:
    sys.argv[:] = [path]
    module = _load(path)
    build = getattr(module, function, None)
    if not callable(build):
        defined = [name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        raise Misuse(
            "{} has no function `{}`; it defines {}".format(
                os.path.basename(path), function, ", ".join(defined) or "none"
            ),
            'name the function, as workload = "{}:NAME"'.format(os.path.basename(path)),
        )
    call = build(**params)
    if isinstance(call, types.CoroutineType):
        (call,) = await_all([call])
    if isinstance(call, dict) and call:
        for name, phase in call.items():
            if not (isinstance(name, str) and name):
                raise Misuse("`{}` returned a phase whose name is {!r}, and no text".format(function, name), _CONTRACT)
            if not callable(phase):
                kind = type(phase).__name__
                raise Misuse("the phase `{}` is {}, which cannot be called".format(name, kind), _CONTRACT)
        return call
    if not callable(call):
        raise Misuse("`{}` returned {}, which cannot be called".format(function, type(call).__name__), _CONTRACT)
    return call  # type: ignore[no-any-return]


def _load(path: str) -> types.ModuleType:
    """Under its own name where it can have that, so that relative imports, pickling and spawned workers work."""
    folder, name = os.path.split(os.path.splitext(path)[0])
    plain = path.endswith(".py") and "." not in name
    while plain and os.path.exists(os.path.join(folder, "__init__.py")) and "." not in os.path.basename(folder):
        folder, package = os.path.split(folder)
        name = package + "." + name
    sys.path.insert(0, folder)
    top = name.partition(".")[0]
    if plain and top not in sys.modules and top not in sys.builtin_module_names:
        return importlib.import_module(name)
    module = sys.modules["fleet_workload"] = types.ModuleType("fleet_workload")
    module.__file__ = path
    with open(path, "rb") as source:
        exec(compile(source.read(), path, "exec"), vars(module))
    return module


def explain(error: BaseException) -> Dict[str, str]:
    """Prints the workload's part of the traceback. The agent fills in {when}."""
    if isinstance(error, Misuse):
        return {"message": error.args[0], "hint": error.args[1]}
    import traceback

    frames, probe = error.__traceback__, os.path.dirname(os.path.dirname(__file__))
    ours: Tuple[str, ...] = (probe, os.path.dirname(importlib.__file__), "<frozen ")
    if "asyncio" in sys.modules:
        ours += (os.path.dirname(str(sys.modules["asyncio"].__file__)),)
    while frames and frames.tb_frame.f_code.co_filename.startswith(ours):
        frames = frames.tb_next
    lines = traceback.format_exception(type(error), error, frames)
    os.write(2, "".join(line for line in lines if not line.startswith("Traceback (")).encode(errors="replace"))

    hint = ""
    if isinstance(error, ModuleNotFoundError):
        hint = "add its package to `requirements`, or, if it is your own module, add it to `files`"
    elif isinstance(error, FileNotFoundError):
        hint = "only the workload's own file is shipped: name any others in `files`"
    elif isinstance(error, TypeError) and frames is None:
        hint = "the workload's function gets `params` as keyword arguments, and the callable that it returns gets none"
    text = (str(error).strip().splitlines() or [""])[0][:300]
    return {
        "message": "the workload raised {} {{when}}{}".format(type(error).__name__, text and ": " + text),
        "hint": hint,
    }
