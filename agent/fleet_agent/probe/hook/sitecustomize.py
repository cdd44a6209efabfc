"""Runs first in each Python process of a script or command, whose PYTHONPATH starts with this folder.

It is inside the time that is measured, so it imports only what is built in, and notes only outermost imports.
FLEET_PROBE has a mode and the folder that it reports to. Any mode but "time" also loads the probe.
FLEET_SAMPLER has the agent's pid, and when its samplers are let in: "now", or on the signal of that number.
A workload's sampled trial sets that variable alone.
"""

import _signal  # type: ignore[import-not-found]
import _thread
import atexit
import os
import sys
import time

_MODE, _, _FOLDER = os.environ.get("FLEET_PROBE", "").partition(":")
_AGENT, _, _WHEN = os.environ.get("FLEET_SAMPLER", "").partition(":")
_PR_SET_PTRACER = 0x59616D61
_HERE = os.path.dirname(__file__)
_MAIN_THREAD = _thread.get_ident()
_IMPORTLIB = vars(sys.modules["_frozen_importlib"])
_FIND_AND_LOAD = _IMPORTLIB["_find_and_load"]

# Called with its seconds, after each outermost import.
listeners: "list[object]" = []


def note(began: float, ended: float) -> None:
    try:
        descriptor = os.open(_FOLDER + "/startup", os.O_WRONLY | os.O_APPEND)
    except OSError:
        return
    os.write(descriptor, b"%d %f %f\n" % (os.getpid(), began, ended))
    os.close(descriptor)


def _note_exit() -> None:
    """A shell may pass over this process's status, so an uncaught exception is noted, with both commands."""
    note(time.monotonic(), -1)
    raised = getattr(sys, "last_value", None)
    # pytest leaves a test's exception there too, with a traceback that does not begin at the top.
    top = getattr(getattr(sys, "last_traceback", None), "tb_frame", None)
    if raised is None or top is None or top.f_back is not None:
        return
    try:
        fields = [type(raised).__name__.encode()]
        for pid in (os.getpid(), os.getppid()):
            with open("/proc/%d/cmdline" % pid, "rb") as words:
                fields.append(words.read().replace(b"\0", b"\x1f"))
        with open(_FOLDER + "/uncaught", "ab") as notes:
            notes.write(b"\0".join(fields) + b"\0")
    except OSError:
        pass


def _timed_import(*arguments: object) -> object:
    """The interpreter calls this only for a module that is not loaded yet. Nested imports go past it."""
    if _thread.get_ident() != _MAIN_THREAD:
        return _FIND_AND_LOAD(*arguments)
    began = time.monotonic()
    _IMPORTLIB["_find_and_load"] = _FIND_AND_LOAD
    try:
        return _FIND_AND_LOAD(*arguments)
    finally:
        for listener in listeners:
            listener(time.monotonic() - began)  # type: ignore[operator]
        _IMPORTLIB["_find_and_load"] = _timed_import
        note(began, time.monotonic())


def _admit_samplers(*_: object) -> None:
    """Under Yama's default, a process can be read only by its ancestors, and by the descendants of one that it names.

    A child does not inherit the name. Without Yama the call fails, and is not needed.
    """
    before = set(sys.modules)
    try:
        ctypes = __import__("ctypes")
    except ImportError:
        return
    # A script may have a module of its own by one of these names.
    for name in set(sys.modules) - before:
        if not name.startswith("_"):
            del sys.modules[name]
    prctl, arguments = ctypes.CDLL(None).prctl, [ctypes.c_ulong(each) for each in (int(_AGENT), 0, 0, 0)]
    prctl(_PR_SET_PTRACER, *arguments)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: prctl(_PR_SET_PTRACER, *arguments))


def _give_way() -> None:
    """To the sitecustomize that this one stands in front of, if there is one."""
    sys.path[:] = [path for path in sys.path if path != _HERE]
    own = sys.modules.pop("sitecustomize")
    # Its functions outlive its place among the modules.
    sys.modules["_fleet_hook"] = own
    try:
        __import__("sitecustomize")
    except ImportError:
        pass
    finally:
        sys.modules.setdefault("sitecustomize", own)


def _install() -> None:
    began = time.monotonic() - time.process_time()
    if _MODE != "time":
        before = set(sys.modules)
        package = sys.modules["_fleet_probe"] = type(sys)("_fleet_probe")
        package.__path__ = [os.path.dirname(_HERE)]
        hooked = __import__("_fleet_probe.programs.hooked").programs.hooked
        hooked.install(_MODE, _FOLDER, listeners)
        hooked.hide(set(sys.modules) - before)
    # Tracebacks and warnings step over the frames of that file, and must over this one too.
    if hasattr(_timed_import.__code__, "replace"):
        _timed_import.__code__ = _timed_import.__code__.replace(co_filename=_FIND_AND_LOAD.__code__.co_filename)
    _IMPORTLIB["_find_and_load"] = _timed_import
    atexit.register(_note_exit)
    note(began, time.monotonic())


if _WHEN == "now":
    _admit_samplers()
elif _WHEN:
    try:
        _signal.signal(int(_WHEN), _admit_samplers)
    except ValueError:  # A subinterpreter has no signals.
        pass
if _FOLDER:
    _install()
_give_way()
