"""Loads the user's workload, and puts its mistakes into words."""

import importlib
import os
import sys
import types
from typing import Any, Callable, Dict, Mapping, Tuple, Union

from ..messages import Error, Misuse
from .lazy import await_all

_CONTRACT = "a workload's function sets up, and returns the callable to time, or a dict of them by phase"

Call = Callable[[], Any]


def set_up(path: str, function: str, params: Mapping[str, Any]) -> Union[Call, Dict[str, Call]]:
    sys.argv[:] = [path]
    module = _load(path)
    build = getattr(module, function, None)
    if not callable(build):
        defined = [name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        file = os.path.basename(path)
        raise Misuse(
            f"{file} has no function `{function}`; it defines {', '.join(defined) or 'none'}",
            f'name the function, as workload = "{file}:NAME"',
        )
    call = build(**params)
    if isinstance(call, types.CoroutineType):
        (call,) = await_all([call])
    if isinstance(call, dict) and call:
        for name, phase in call.items():
            if not (isinstance(name, str) and name):
                raise Misuse(f"`{function}` returned a phase whose name is {name!r}, and no text", _CONTRACT)
            if not callable(phase):
                raise Misuse(f"the phase `{name}` is {type(phase).__name__}, which cannot be called", _CONTRACT)
        return call
    if not callable(call):
        raise Misuse(f"`{function}` returned {type(call).__name__}, which cannot be called", _CONTRACT)
    return call  # type: ignore[no-any-return]


def _load(path: str) -> types.ModuleType:
    """Imports the file under its own name if that is free, so that relative imports, pickling and spawning work."""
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


def explain(error: BaseException, subject: str) -> Error:
    """Prints the workload's part of the traceback, and returns a message and a hint for the user."""
    if isinstance(error, Misuse):
        return Error(message=error.args[0], hint=error.args[1])
    import traceback

    frames, probe = error.__traceback__, os.path.dirname(os.path.dirname(__file__))
    skipped: Tuple[str, ...] = (probe, os.path.dirname(importlib.__file__), "<frozen ")
    for runner in filter(None, map(sys.modules.get, ("asyncio", "asv_runner"))):
        skipped += (os.path.dirname(str(runner.__file__)),)
    while frames and frames.tb_frame.f_code.co_filename.startswith(skipped):
        frames = frames.tb_next
    lines = traceback.format_exception(type(error), error, frames)
    os.write(2, "".join(line for line in lines if not line.startswith("Traceback (")).encode(errors="replace"))

    hint = ""
    if isinstance(error, ModuleNotFoundError):
        hint = "add its package to `requirements`, or, if it is your own module, add it to `files`"
    elif isinstance(error, FileNotFoundError):
        hint = f"only {subject}'s own file is shipped: name any others in `files`"
    elif isinstance(error, TypeError) and frames is None and subject == "the workload":
        hint = "the workload's function gets `params` as keyword arguments, and the callable that it returns gets none"
    text = (str(error).strip().splitlines() or [""])[0][:300]
    return Error(message=f"{subject} raised {type(error).__name__} {{when}}{text and ': ' + text}", hint=hint)
