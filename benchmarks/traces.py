"""`fleet diff` against Holistic Trace Analysis on the same files, and its memory on a trace of 2 GB.

    python -m benchmarks.traces [TRACE TRACE]

Without arguments, the two traces are made by repeating recorded steps, to about 34 MB each.
"""

import gzip
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks import Targets
from tests.rig.fleet import COMMAND
from tests.rig.traces import H100

PEER = Path(__file__).parents[1] / ".tools" / "hta"
PEER_DIFF = """
import sys, time
from hta.trace_diff import DeviceType, TraceDiff
began = time.perf_counter()
table = TraceDiff.compare_traces(*sys.argv[1:], device_type=DeviceType.GPU)
print(len(table) and time.perf_counter() - began)
"""


def repeat(recording, file, size):
    """Writes the recording again and again, each time as a step with later times and other ids. Returns its kernels."""
    trace = json.loads(gzip.decompress((H100 / f"{recording}.json.gz").read_bytes()))
    events = [event for event in trace.pop("traceEvents") if event["ph"] != "M" and event.get("cat") != "Trace"]
    first = min(event["ts"] for event in events if "dur" in event)
    span = max(event["ts"] + event.get("dur", 0) for event in events) - first + 10
    host = next(event for event in events if event.get("cat") == "cpu_op")
    written = file.write(json.dumps(trace | {"distributedInfo": {"rank": 0}})[:-1] + ', "traceEvents": [')
    steps = 0
    while written < size:
        mark = {"cat": "user_annotation", "name": f"ProfilerStep#{steps}", "ts": first, "dur": span - 5, "args": {}}
        for place, event in enumerate([host | mark, *events]):
            given = event.get("args", {})
            ids = {key: given[key] + steps * 10_000 for key in ("correlation", "External id") if key in given}
            moved = event | {"ts": event["ts"] + steps * span, "args": given | ids}
            written += file.write(f"{',' if steps or place else ''}\n  {json.dumps(moved)}")
        steps += 1
    file.write("]}")
    return steps * sum(event.get("cat") == "kernel" for event in events)


def timed(*command):
    began = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    out = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return time.perf_counter() - began, usage.ru_maxrss * 1024, out


def race(folder):
    if not (PEER / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", PEER], check=True)
        subprocess.run([PEER / "bin" / "pip", "install", "-q", "HolisticTraceAnalysis==0.5.0"], check=True)
        (PEER / "ready").touch()
    sides = [folder / "a", folder / "b"]
    for place, (side, recording) in enumerate(zip(sides, ("baseline", "unaligned-vocab"), strict=True)):
        side.mkdir()
        if sys.argv[1:]:
            shutil.copy(sys.argv[1 + place], side)
        else:
            with gzip.open(side / "trace.json.gz", "wt") as file:
                repeat(recording, file, 34e6)
    rounds = [
        (timed(COMMAND, "diff", *sides), timed(PEER / "bin" / "python", "-c", PEER_DIFF, *sides)) for _ in range(3)
    ]
    ours, theirs = median(a[0] for a, _ in rounds), median(float(b[2].split()[-1]) for _, b in rounds)
    return theirs / ours, f"{ours:.2f} s for the whole command; {theirs:.2f} s inside compare_traces"


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        speedup, times = race(folder)
        with (folder / "large.json").open("w") as file:
            kernels = repeat("baseline", file, 2e9)
        seconds, memory, out = timed(COMMAND, "diff", folder / "large.json", H100 / "baseline.json.gz", "--json")
        assert json.loads(out)["baseline"]["kernels"] == kernels
    with Targets() as targets:
        targets.check(speedup >= 3, f"{speedup:.1f}× as fast as Holistic Trace Analysis, of 3×: {times}")
        targets.check(memory < 1e9, f"a 2 GB trace takes {memory / 1e6:.0f} MB, of 1,000, and {seconds:.0f} s")


if __name__ == "__main__":
    main()
