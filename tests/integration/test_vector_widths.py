"""Vector widths from the call chains of old and new perf.

The recordings are what Debian's perf 6.1 and 6.12 printed for `record()`, with its folder written as FOLDER.
To add one, put another perf on PATH and run `python -m tests.integration.test_vector_widths FILE`.
"""

import collections
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from fleet_agent.profiling import perf
from tests.rig.paths import DATA

RECORDINGS = DATA / "perf"
# Machine code, so that a recording's offsets hold whatever the compiler. Each is a loop with 32 of one instruction.
WIDE, SCALAR = bytes.fromhex("c5fc51c0"), bytes.fromhex("f30f51c0")  # vsqrtps ymm0, ymm0; sqrtss xmm0, xmm0
LOOP = bytes.fromhex("48ffcf0f8577ffffffc3")  # dec rdi; jnz back; ret
# The second page of a file is mapped as code, and called in a process and in its forked child.
PROGRAM = """
import ctypes, os, sys
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
places = [libc.mmap(None, 4096, 5, 2, os.open(name, os.O_RDONLY), 4096) for name in sys.argv[1:]]
is_child = not os.fork()
ctypes.CFUNCTYPE(None, ctypes.c_long)(places[is_child])(1_000_000)
is_child or os.wait()
"""

pytestmark = [pytest.mark.hardware, pytest.mark.skipif(os.uname().machine != "x86_64", reason="the code is x86's")]


def write_code(folder):
    for name, instruction in (("scalar", SCALAR), ("wide", WIDE)):
        (folder / name).write_bytes(bytes(4096) + instruction * 32 + LOOP)
    return [folder / "scalar", folder / "wide"]


def record(folder):
    """The text that the agent would read, or None where perf may not record."""
    data, text = str(folder / "data"), folder / "text"
    options = [word for word in perf.record_arguments("perf", [], 99, data, [perf.QUICK]) if "--pid" not in word]
    program = [*options[: options.index("--") + 1], sys.executable, "-S", "-c", PROGRAM, *write_code(folder)]
    if subprocess.run(program, capture_output=True).returncode:
        return None
    subprocess.run(perf.script_arguments("perf", data, str(text), [perf.QUICK]), check=True)
    return text.read_text()


def usual_widths(text):
    counts = {"scalar": collections.Counter(), "wide": collections.Counter()}
    for each in perf.read_samples(text.splitlines())[0]:
        counts.get(os.path.basename(each.library), collections.Counter())[each.vector_bits] += each.samples
    return {name: widths.most_common(1)[0][0] for name, widths in counts.items()}


@pytest.mark.parametrize("version", ["6.1", "6.12"])
def test_widths_are_read_from_a_recording(tmp_path, version):
    write_code(tmp_path)
    text = (RECORDINGS / f"{version}.txt").read_text().replace("FOLDER", str(tmp_path))
    assert usual_widths(text) == {"scalar": 0, "wide": 256}


def test_widths_are_read_from_this_machines_perf(tmp_path):
    text = shutil.which("perf") and " avx " in Path("/proc/cpuinfo").read_text() and record(tmp_path)
    if not text:
        pytest.skip("needs AVX, and a perf that may record")
    assert usual_widths(text) == {"scalar": 0, "wide": 256}


def test_an_offset_that_looks_like_an_address_and_two_processes_with_overlapping_mappings(tmp_path):
    _, wide = write_code(tmp_path)

    def widths(mappings, samples):
        lines = [f"{pid} 1.0: PERF_RECORD_MMAP2 {pid}/{pid}: [{at} fe:00 1 0]: r-xp {wide}" for pid, at in mappings]
        for pid, address in samples:
            lines += [f"{pid} 2.0: cpu-clock:", f"\t{address:x} f ({wide})", ""]
        return [(each.vector_bits, each.samples) for each in perf.read_samples(lines)[0]]

    assert widths([(1, "0x1000(0x2000) @ 0")], [(1, 0x1000)]) == [(256, 1)]
    overlapping = [(1, "0x70000(0x2000) @ 0"), (2, "0x71000(0x2000) @ 0")]
    assert widths(overlapping, [(1, 0x71000), (2, 0x72000)]) == [(256, 2)]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        blocks = record(Path(name)).replace(name, "FOLDER").split("\n\n")
    own = ([line for line in block.splitlines() if "FOLDER" in line or "cpu-clock" in line] for block in blocks)
    Path(sys.argv[1]).write_text("".join("\n".join(lines) + "\n\n" for lines in own if "FOLDER" in "".join(lines)))
