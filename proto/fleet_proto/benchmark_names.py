"""Reads the name of a suite's benchmark, as `test_io.py::TestCsv::test_read[10]` or `io.Csv.time_read(10, 'a')`."""

from __future__ import annotations

import re

from fleet_proto.series import PEAK_RSS, TIME, SeriesName

# What asv's `track_` returns, and the size of what its `mem_` returns.
TRACKED = SeriesName.metric("track")
OBJECT_SIZE = SeriesName.metric("mem")
_PREFIXES = {"(peakmem_|PeakMem[A-Z_])": PEAK_RSS, "(mem_|Mem[A-Z_])": OBJECT_SIZE, "(track_|Track[A-Z_])": TRACKED}


def is_of_pytest(name: str) -> bool:
    """An asv benchmark's parameters may have "::" too."""
    return bool(re.match(r"""[^(]*::|[^'"]*\.py::""", name))


def split_name(name: str) -> tuple[list[str], str]:
    """Returns the name's modules, classes and function, and its parameters with their brackets."""
    if is_of_pytest(name):
        file, _, rest = name.partition("::")
        path, bracket, parameters = rest.partition("[")
        return [*file.split("/"), *path.split("::")], bracket + parameters
    path, bracket, parameters = name.partition("(")
    return path.split("."), bracket + parameters


def judged_series(name: str) -> SeriesName:
    """Returns what a benchmark measures. In asv, the start of the function's name says that."""
    function = "" if is_of_pytest(name) else split_name(name)[0][-1]
    return next((series for prefix, series in _PREFIXES.items() if re.match(prefix, function)), TIME)


def is_size(series: SeriesName, unit: str, benchmark: str) -> bool:
    """Whether a figure is larger or smaller, and not slower or faster. `benchmark` is empty outside a suite."""
    return series.is_memory or (bool(benchmark) and series.is_metric and unit != "s")
