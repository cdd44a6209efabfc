"""A tiny job for several machines, and a CPU quota for a lab host."""

import contextlib
import os
from pathlib import Path

from tests.rig.paths import ROOT

# Each step works, and then meets all other ranks through the first. Variables change what one member does.
JOB = """
import os, socket, sys, time, uuid

size, rank = int(os.environ["NNODES"]), int(os.environ["NODE_RANK"])
address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
print(f"node {rank} of {size} is {os.environ.get('WHO')} with pid {os.getpid()}", flush=True)
if rank == 0:
    server = socket.create_server(address)
    peers = [server.accept()[0] for _ in range(size - 1)]
else:
    while (peer := socket.socket()).connect_ex(address):
        peer.close()
        time.sleep(0.01)
    peers = [peer]
for peer in peers:
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

def hear():
    if not all(peer.recv(1) for peer in peers):
        raise ConnectionResetError("a peer has gone")

def tell():
    for peer in peers:
        peer.send(b".")

name = uuid.uuid4().hex
if "NOTES" in os.environ:
    open(f"{os.environ['NOTES']}/trial-{name}", "w").close()
open("rank.txt", "w").write(str(rank))
for step in range(int(os.environ.get("STEPS", 10**6))):
    began, until = time.perf_counter(), time.process_time() + float(os.environ.get("WORK", 0))
    while time.process_time() < until:
        pass
    time.sleep(float(os.environ.get("PAUSE", 0.002)))
    while os.path.exists(os.environ.get("HOLD", "")):
        time.sleep(0.02)
    if step == 1 and "CRASH" in os.environ:
        sys.exit("ValueError: this rank is broken")
    for act in (hear, tell) if rank == 0 else (tell, hear):
        act()
    if str(rank) == os.environ.get("SPEAKER", "0"):
        print(f"step took {time.perf_counter() - began:.6f} s", flush=True)
"""
METRIC = "metrics.step = 'step took ([0-9.]+ s)'\n"
WINDOW = METRIC + "window = { skip = 1, count = 4 }\n"


def group_spec(members, rest):
    return f'groups.team = {list(members)}\nscript = "job.py"\n{rest}\n'


def group_of(document, name="team"):
    (found,) = (group for group in document["groups"] if group["group"] == name)
    return found


def example_spec(fleet):
    """Returns the spec of examples/two_nodes without its variants, and writes its script."""
    fleet.write("train.py", (ROOT / "examples/two_nodes/train.py").read_text())
    return (ROOT / "examples/two_nodes/spec.toml").read_text().partition("[variants")[0]


def has_torch_evidence(member):
    is_mapped = any("libtorch_cpu" in library["path"] for library in member["libraries"])
    return is_mapped and any(op["name"] == "aten::addmm" for op in member["ops"])


@contextlib.contextmanager
def cpu_quota(host, cpus):
    """Keeps all present and future processes of a lab host in a cgroup of their own."""
    root, period = Path("/sys/fs/cgroup"), 20_000
    is_unified = (root / "cgroup.controllers").exists()
    groups = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    own = groups[""] if is_unified else next(path for names, path in groups.items() if "cpu" in names.split(","))
    root = root if is_unified else root / "cpu"
    # In cgroup v2, only a group without processes, or the root, may have children with limits.
    before, group = root / own.lstrip("/"), root / f"fleet-lab-{os.getpid()}-{host.name}"

    def move(pids, target):
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                (target / "cgroup.procs").write_text(str(pid))

    group.mkdir()
    try:
        if is_unified:
            (group / "cpu.max").write_text(f"{round(cpus * period)} {period}")
        else:
            (group / "cpu.cfs_period_us").write_text(str(period))
            (group / "cpu.cfs_quota_us").write_text(str(round(cpus * period)))
        move([host.pid, *(pid for pid, _ in host.processes())], group)
        yield
    finally:
        while pids := (group / "cgroup.procs").read_text().split():
            move(pids, before)
        group.rmdir()
