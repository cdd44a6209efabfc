"""Runs first in each Python process of a script or command, whose PYTHONPATH starts with this folder.

This code runs inside the measured time, so it imports only built-in modules, and notes only outermost imports.
FLEET_PROBE is "time:FOLDER", or "probe:FOLDER" to load the probe as well. The notes go into FOLDER.
FLEET_SAMPLER is "PID:WHEN". It lets the samplers of the agent with that PID read this process, either "now" or on the
signal with the number WHEN. A workload's sampled trial sets only FLEET_SAMPLER.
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

# Each listener is called after every outermost import, with the seconds that the import took.
_import_listeners: "list[object]" = []


def _note_span(began: float, ended: float, earlier: float = 0) -> None:
    """Notes a span of start-up for profiling/startup.py, which takes in the `earlier` seconds of running before it.

    An `ended` of -1 says that the process has begun to exit.
    """
    try:
        descriptor = os.open(_FOLDER + "/startup", os.O_WRONLY | os.O_APPEND)
    except OSError:
        return
    os.write(descriptor, b"%d %f %f %f\n" % (os.getpid(), began, ended, earlier))
    os.close(descriptor)


def _note_exit() -> None:
    """Also notes an uncaught exception, with this command line and the parent's, since a shell may ignore it."""
    _note_span(time.monotonic(), -1)
    raised = getattr(sys, "last_value", None)
    # pytest also sets sys.last_value, but its traceback does not begin at the outermost frame.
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
    """Wraps importlib's _find_and_load, which runs only for modules that are not loaded yet. Nested imports skip it."""
    if _thread.get_ident() != _MAIN_THREAD:
        return _FIND_AND_LOAD(*arguments)
    began = time.monotonic()
    _IMPORTLIB["_find_and_load"] = _FIND_AND_LOAD
    try:
        return _FIND_AND_LOAD(*arguments)
    finally:
        for listener in _import_listeners:
            listener(time.monotonic() - began)  # type: ignore[operator]
        _IMPORTLIB["_find_and_load"] = _timed_import
        _note_span(began, time.monotonic())


def _admit_samplers(*_: object) -> None:
    """Names the agent as this process's ptracer, since by default Yama lets only ancestors read a process.

    A child does not inherit the setting. Without Yama the call fails, and is not needed.
    """
    before = set(sys.modules)
    try:
        ctypes = __import__("ctypes")
    except ImportError:
        return
    # Forget what ctypes imported, since a script may have its own modules of the same names.
    for name in set(sys.modules) - before:
        if not name.startswith("_"):
            del sys.modules[name]
    prctl, arguments = ctypes.CDLL(None).prctl, [ctypes.c_ulong(each) for each in (int(_AGENT), 0, 0, 0)]
    prctl(_PR_SET_PTRACER, *arguments)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: prctl(_PR_SET_PTRACER, *arguments))


def _run_next_sitecustomize() -> None:
    """Imports the sitecustomize that this file shadows, if there is one."""
    sys.path[:] = [path for path in sys.path if path != _HERE]
    own = sys.modules.pop("sitecustomize")
    # Keeps this module alive, since its functions are still called after it has lost its name.
    sys.modules["_fleet_hook"] = own
    try:
        __import__("sitecustomize")
    except ImportError:
        pass
    finally:
        sys.modules.setdefault("sitecustomize", own)


def _install() -> None:
    global _FIND_AND_LOAD
    importlib_file = _FIND_AND_LOAD.__code__.co_filename
    began, earlier = time.monotonic(), time.process_time()
    if _MODE != "time":
        before = set(sys.modules)
        package = sys.modules["_fleet_probe"] = type(sys)("_fleet_probe")
        package.__path__ = [os.path.dirname(_HERE)]
        hooked = __import__("_fleet_probe.hooked", fromlist=["install"])
        hooked.install(_FOLDER, _import_listeners)
        hooked.hide(set(sys.modules) - before)
        # The probe may have wrapped the function.
        _FIND_AND_LOAD = _IMPORTLIB["_find_and_load"]
    # Tracebacks and warnings skip importlib's frames. With importlib's file name, they skip this wrapper too.
    if hasattr(_timed_import.__code__, "replace"):
        _timed_import.__code__ = _timed_import.__code__.replace(co_filename=importlib_file)
    _IMPORTLIB["_find_and_load"] = _timed_import
    atexit.register(_note_exit)
    _note_span(began, time.monotonic(), earlier)


if _WHEN == "now":
    _admit_samplers()
elif _WHEN:
    try:
        _signal.signal(int(_WHEN), _admit_samplers)
    except ValueError:  # A subinterpreter has no signals.
        pass
if _FOLDER:
    _install()
_run_next_sitecustomize()
