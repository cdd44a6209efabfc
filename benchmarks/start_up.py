"""`fleet --help` against `python -c "import click"`, interleaved."""

import statistics
import subprocess
import sys
import time

from benchmarks import Targets
from tests.rig.fleet import COMMAND


def seconds(*command):
    began = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


with Targets() as targets:
    pairs = [(seconds(COMMAND, "--help"), seconds(sys.executable, "-c", "import click")) for _ in range(40)]
    ours, reference = map(statistics.median, zip(*pairs, strict=True))
    text = (
        f"fleet --help {ours * 1e3:.1f} ms, import click {reference * 1e3:.1f} ms: {ours / reference:.2f}× (at most 3×)"
    )
    targets.check(ours <= 3 * reference, text)
