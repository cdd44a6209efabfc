"""Peak memory while a 600 MB wheel goes from a URL to a host, and what a second run sends."""

import os
import re
import subprocess
import time
from pathlib import Path

from benchmarks import Targets, fresh_fleet
from tests.rig.sshd import Sshd
from tests.rig.web import Web
from tests.rig.wheels import make_wheel


def figure(pid, file, key):
    return int(re.search(rf"{key}:\s+(\d+)", Path(f"/proc/{pid}/{file}").read_text())[1])


def run(fleet, host):
    """The coordinator's peak in bytes, which is that of uv if uv took more."""
    process = fleet.start("run", "spec.toml", "--host", host, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_maxrss * 1024


for host in ("local", "ssh"):
    with Targets() as targets, fresh_fleet() as fleet:
        web, sshd, payload = Web(fleet.folder / "served"), Sshd(fleet.folder / "host"), fleet.folder / "payload"
        try:
            with payload.open("wb") as file:
                file.writelines(os.urandom(1_000_000) for _ in range(600))
            wheel = make_wheel(web.folder, "large", "1.0", files={"large.bin": payload})
            os.utime(wheel, (time.time() - 60,) * 2)
            fleet.ssh_config.write_text(sshd.entry("ssh"))
            fleet.write("bench.py", "import large\ndef build(): return int")
            fleet.write(
                "spec.toml",
                f'workload = "bench.py"\nwheel = "{web.url}/{wheel.name}"\nmeasure.profile = false\nmeasure.rounds = 1',
            )

            coordinator = run(fleet, host)
            (shipped,) = (r["fields"] for r in fleet("logs", "last", "--json").json["logs"] if r["text"] == "shipped")
            pid = next(
                state["agent"]["pid"] for state in fleet("hosts", "--json").json["hosts"] if state["host"] == host
            )
            agent, written = figure(pid, "status", "VmHWM") * 1024, figure(pid, "io", "wchar")
            print(f"       {host}: shipped {int(shipped['bytes']) / 1e6:.0f} MB in {shipped['seconds']} s")
            targets.check(
                coordinator < 200e6, f"{host}: the coordinator peaked at {coordinator / 1e6:.0f} MB (under 200 MB)"
            )
            targets.check(agent < 80e6, f"{host}: the agent peaked at {agent / 1e6:.0f} MB (under 80 MB)")
            run(fleet, host)
            again = figure(pid, "io", "wchar") - written
            targets.check(
                again < 1e6, f"{host}: in a second run the agent wrote {again / 1e3:.0f} kB (none of the wheel)"
            )
        finally:
            sshd.stop()
            web.stop()
