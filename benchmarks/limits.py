"""Input past a limit is refused soon, under a cap on memory. Below the limits, costs grow linearly."""

import contextlib
import gzip
import os
import resource
import subprocess
import time
import zipfile

from benchmarks import Targets, fresh_fleet
from benchmarks.traces import repeat
from fleet_coordinator.home import Home
from fleet_coordinator.sharing.export import export_run
from fleet_coordinator.store.store import Store
from fleet_proto.schema.evidence_pb2 import Log
from fleet_proto.schema.records_pb2 import Run

MOST_SECONDS, MOST_BYTES = 5, 1 << 30


def cost(fleet, *words, status):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))

    began = time.perf_counter()
    process = fleet.start(*words, stdout=subprocess.DEVNULL, preexec_fn=cap)
    said = process.stderr.read()
    _, ended, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(ended) == status, said
    return time.perf_counter() - began, usage.ru_maxrss * 1024


def spec(fleet, text):
    return "run", fleet.write("spec.toml", f'workload = "bench.py"\n{text}'), "--dry-run"


def excessive(fleet):
    yield "a spec of 100 MB", spec(fleet, "#" * 10**8)
    yield "lists nested 100,000 deep", spec(fleet, f"params.x = {'[' * 10**5}{']' * 10**5}")
    yield "a key of 100,000 parts", spec(fleet, f"params{'.x' * 10**5} = 1")
    yield "a matrix of 10¹⁸ cells", spec(fleet, "".join(f"matrix.params.p{n} = {[*range(1000)]}\n" for n in range(6)))
    yield "100,000 hosts", spec(fleet, f"hosts = {[f'h{n}' for n in range(10**5)]}")
    for n in range(40):
        fleet.write(f"{n}.txt", f"-r {n + 1}.txt\n" * 2 if n < 39 else "")
    yield "requirements that include 2³⁹ files", spec(fleet, 'requirements = "0.txt"')
    yield "a dump of 100 MB", ("diff", *[fleet.write("dump.txt", "PyTorch version: 2\nOS: a\n" * 4 * 10**6)] * 2)
    with gzip.open(fleet.folder / "endless.json.gz", "wb", 1) as file:
        file.writelines([b'{"a": "', *[b"x" * 10**6] * 2000])
    yield "a trace that is one string of 2 GB", ("diff", "endless.json.gz", "endless.json.gz")
    with zipfile.ZipFile(fleet.folder / "bomb.fleet", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as bomb:
        bomb.writestr("manifest.json", '{"format": 1}')
        with bomb.open(f"files/{'0' * 64}", "w", force_zip64=True) as member:
            member.writelines([bytes(10**6)] * 2000)
    yield "an archive that unpacks to 2 GB of zeros", ("import", "bomb.fleet")


def many_cells(fleet, scale):
    return spec(fleet, f"hosts = {[f'h{n}' for n in range(10)]}\nmatrix.params.n = {[*range(100 * scale)]}")


def long_trace(fleet, scale):
    with (fleet.folder / "trace.json").open("w") as file:
        repeat("baseline", file, 30e6 * scale)
    return "diff", "trace.json", "trace.json"


def long_archive(fleet, scale):
    with contextlib.closing(Store(Home(fleet.folder), in_memory=True)) as store:
        recorder = store.begin_run(Run(name="logs", hosts=["local"]))
        for _ in range(20_000 * scale):
            recorder.log(Log(level="info", event=os.urandom(50).hex()))
        recorder.end("complete")
        with (fleet.folder / "long.fleet").open("w+b") as file:
            export_run(store, recorder.run, file, with_wheels=False, anonymous=False)
    return "import", "long.fleet"


with Targets() as targets, fresh_fleet() as fleet:
    fleet.write("bench.py", "")
    for name, words in excessive(fleet):
        seconds, _ = cost(fleet, *words, status=2)
        targets.check(seconds < MOST_SECONDS, f"{name} is refused in {seconds:.1f} s, of {MOST_SECONDS}")
    for name, make in (
        ("1,000 cells", many_cells),
        ("a trace of 30 MB", long_trace),
        ("an archive of 20,000 lines of log", long_archive),
    ):
        usual, tenfold = (cost(fleet, *make(fleet, scale), status=0) for scale in (1, 10))
        times, memory = (large / small for small, large in zip(usual, tenfold, strict=True))
        targets.check(
            max(times, memory) <= 12,
            f"{name} takes {usual[0]:.1f} s; ten times that, {times:.1f}× the time and {memory:.1f}× the memory",
        )
