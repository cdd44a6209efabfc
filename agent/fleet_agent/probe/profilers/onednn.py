"""Learns which kernels oneDNN runs, by parsing its verbose output."""

import contextlib
import os
import sys
import tempfile
from typing import Iterator, List, Tuple


def ask_for_timestamps() -> None:
    """Must be called before torch is imported."""
    os.environ["ONEDNN_VERBOSE_TIMESTAMP"] = os.environ["DNNL_VERBOSE_TIMESTAMP"] = "1"


@contextlib.contextmanager
def recording_kernels() -> Iterator[List[Tuple[float, str]]]:
    """Yields a list that, after the block, has each kernel's time (in microseconds since the epoch) and name."""
    kernels: List[Tuple[float, str]] = []
    mkldnn = getattr(sys.modules["torch"].backends, "mkldnn", None)
    if not (mkldnn and hasattr(mkldnn, "verbose") and mkldnn.is_available()):
        yield kernels
        return
    stdout = os.dup(1)
    with tempfile.TemporaryFile() as output:
        os.dup2(output.fileno(), 1)
        try:
            with mkldnn.verbose(1):
                yield kernels
        finally:
            os.dup2(stdout, 1)
            os.close(stdout)
        output.seek(0)
        for line in output:
            kernels.extend(_kernel(line.decode("ascii", "replace").strip().split(",")))


def _kernel(fields: List[str]) -> Iterator[Tuple[float, str]]:
    """Parses "onednn_verbose,v1,START_MS,primitive,exec,cpu,convolution,jit:avx2,…,MS", whose start varies."""
    if fields[0].endswith("_verbose") and "exec" in fields:
        at = fields.index("exec")
        with contextlib.suppress(ValueError, IndexError, StopIteration):
            start = next(float(field) for field in fields[1:at] if field[:1].isdigit())
            if fields[at + 2] != "reorder":
                yield 1e3 * (start + float(fields[-1]) / 2), fields[at + 3]
