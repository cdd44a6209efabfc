"""Marks for tests that need something of the machine."""

import os
import platform
import shutil
import sys
from pathlib import Path

import pytest


def needs_hardware(is_present, what):
    """Returns a decorator that skips a test where the hardware is absent. CI allows such a skip."""
    skip = pytest.mark.skipif(not is_present, reason=f"needs {what}")
    return lambda test: pytest.mark.hardware(skip(test))


def _perf_may_record():
    setting = Path("/proc/sys/kernel/perf_event_paranoid")
    return setting.exists() and (os.geteuid() == 0 or int(setting.read_text()) <= 2)


def needs_perf(test):
    test = pytest.mark.skipif(not shutil.which("perf"), reason="needs perf")(test)
    return test if _perf_may_record() else needs_hardware(False, "a kernel that lets perf record")(test)


needs_gcc = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("gcc"), reason="needs Linux and gcc")
needs_two_cpus = needs_hardware(len(os.sched_getaffinity(0)) >= 2, "two CPUs")
needs_x86 = needs_hardware(platform.machine() == "x86_64", "an x86 CPU")
