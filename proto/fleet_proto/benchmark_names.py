"""Reads the name of a suite's benchmark, as `test_io.py::TestCsv::test_read[10]` or `io.Csv.time_read(10, 'a')`."""

from __future__ import annotations

import re

from fleet_proto.series import PEAK_RSS, TIME, SeriesName

# What asv's `track_` returns, and the size of what its `mem_` returns.
TRACKED = SeriesName.metric("track")
OBJECT_SIZE = SeriesName.metric("mem")
_PREFIXES = {"(peakmem_|PeakMem[A-Z_])": PEAK_RSS, "(mem_|Mem[A-Z_])": OBJECT_SIZE, "(track_|Track[A-Z_])": TRACKED}


def split_name(name: str) -> tuple[list[str], str]:
    """Returns the name's modules, classes and function, and its parameters with their brackets."""
    file, is_pytest, rest = name.partition("::")
    if is_pytest:
        path, bracket, parameters = rest.partition("[")
        return [*file.split("/"), *path.split("::")], bracket + parameters
    path, bracket, parameters = name.partition("(")
    return path.split("."), bracket + parameters


def judged_series(name: str) -> SeriesName:
    """Returns what a benchmark measures. In asv, the start of the function's name says that."""
    function = "" if "::" in name else split_name(name)[0][-1]
    return next((series for prefix, series in _PREFIXES.items() if re.match(prefix, function)), TIME)
