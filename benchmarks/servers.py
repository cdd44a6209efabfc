"""Servers under load: fleet's figures against wrk's own, a rare stall, and two real slowdowns with their causes.

python -m benchmarks.servers [PART…], where a part is accuracy, stall, nagle or validation
"""

import asyncio
import json
import os
import platform
import re
import signal
import socket
import statistics
import subprocess
import sys
import time
import venv

from benchmarks import Targets, fresh_fleet, timed
from fleet_deploy.conda import packages
from tests.rig.fleet import cell
from tests.rig.paths import ROOT
from tests.rig.servers import SERVED, SERVER

TURNS, SECONDS, START_SECONDS = 7, 2, 1.5
# Linux may share out the CPUs by session, and fleet starts each process tree in a session of its own.
OWN_SESSION = {"start_new_session": True}
QUIET_SESSION = OWN_SESSION | {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
UNITS = {"us": 1e-6, "ms": 1e-3, "s": 1}

PACKAGES = ["flask==3.1.0", "gunicorn==23.0.0", "uvicorn==0.34.0"]
APPS = """
import flask

wsgi = flask.Flask(__name__)
wsgi.get("/work")(lambda: {"sum": sum(range(20_000))})

async def asgi(scope, receive, send):
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"9")]})
    await send({"type": "http.response.body", "body": b"%9d" % sum(range(20_000))})
"""
COMMANDS = {
    "a sleeping server": "python serve.py",
    "gunicorn": "gunicorn --bind 127.0.0.1:$PORT apps:wsgi",
    "uvicorn": "uvicorn apps:asgi --port $PORT --lifespan off --no-access-log",
}

# Pydantic 1 checks each number of a request and its reply in Python, and Pydantic 2 in Rust.
SCORER = """
import numpy
from fastapi import FastAPI
from pydantic import BaseModel

class Batch(BaseModel):
    rows: list[list[float]]

app, mixing = FastAPI(), numpy.linspace(-1, 1, 64 * 64).reshape(64, 64)

@app.post("/score", response_model=Batch)
async def score(batch: Batch):
    return {"rows": numpy.sin(numpy.array(batch.rows) @ mixing).tolist()}
"""
SCORER_SPEC = """
files = ["scorer.py"]
server.command = "uvicorn scorer:app --port $PORT --no-access-log"
load = { path = "/score", body = "batch.json", connections = 2 }
threads = 1
requirements = ["numpy==2.2.6"]

[variants.before]
requirements = ["fastapi==0.115.0", "pydantic==2.9.2", "uvicorn==0.30.6", "httptools", "uvloop"]

[variants.after]
requirements = ["fastapi==0.99.1", "pydantic==1.10.13", "uvicorn==0.32.0"]
"""


def by_hand(fleet, wrk, command):
    """Returns wrk's own throughput and p50, without any script."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    variables = os.environ | {"PORT": str(port), "PATH": f"{fleet.folder}/by-hand/bin:{os.environ['PATH']}"}
    options = "--threads=1", "--connections=4", f"--duration={SECONDS}s", "--latency"
    with subprocess.Popen(f"exec {command}", shell=True, cwd=fleet.folder, env=variables, **QUIET_SESSION) as server:
        try:
            time.sleep(START_SECONDS)
            text = subprocess.check_output([wrk, *options, f"http://127.0.0.1:{port}/work"], text=True, **OWN_SESSION)
        finally:
            os.killpg(server.pid, signal.SIGKILL)
    median, unit = re.search(r"50%\s+([\d.]+)(\w+)", text).groups()
    return {"throughput": float(re.search(r"Requests/sec:\s+(\S+)", text)[1]), "p50": float(median) * UNITS[unit]}


def accuracy(fleet, targets):
    (fleet.folder / "conda").mkdir()
    getting = packages.unpack("wrk=4.2", platform.machine(), *platform.libc_ver(), fleet.folder, fleet.folder / "conda")
    wrk = asyncio.run(getting).prefix / "bin" / "wrk"
    venv.create(fleet.folder / "by-hand", with_pip=True)
    subprocess.check_call([fleet.folder / "by-hand/bin/pip", "install", "--quiet", *PACKAGES])
    fleet.write("apps.py", APPS)
    for server, command in COMMANDS.items():
        spec = f"""
            files = ["serve.py", "apps.py"]
            requirements = {json.dumps(PACKAGES)}
            server.command = "{command}"
            load = {{ path = "/work", duration = {SECONDS} }}
            measure = {{ rounds = 1, profile = false }}
            """
        pairs = [(cell(fleet.run(spec))["metrics"], by_hand(fleet, wrk, command)) for _ in range(TURNS)]
        for name in ("throughput", "p50"):
            figures = [(ours[name]["value"], theirs[name]) for ours, theirs in pairs]
            ratio = statistics.median(ours / theirs for ours, theirs in figures)
            ours, theirs = map(statistics.median, zip(*figures, strict=True))
            text = f"{server}, {name}: fleet {ours:.4g}, wrk {theirs:.4g}, ratio {ratio:.3f} (within 10%)"
            targets.check(abs(ratio - 1) <= 0.1, text)


def stall(fleet, targets):
    spec = f'{SERVED}load = {{ path = "/work", rate = 100 }}\nmeasure = {{ rounds = 1, profile = false }}\n'
    document = fleet.run(spec + "variants.steady = {}\nvariants.stalling.env = { STALLS_EVERY = 10, STALLS_FOR = 1 }")
    steady, stalling = (cell(document, name)["metrics"]["p99"]["value"] for name in ("steady", "stalling"))
    text = f"a stall of 1 s in 10: p99 is {stalling * 1e3:.0f} ms, against {steady * 1e3:.1f} ms (at least 800 ms)"
    targets.check(stalling >= 0.8, text)


def proves(fleet, targets, spec, wanted):
    run, run_seconds = timed(fleet, "run", spec)
    explained, seconds = timed(fleet, "explain", run["run"], "--metric", "metric:throughput")
    compared = next(each for each in explained["comparisons"] if each["metric"] == "metric:throughput")
    causes = [cause["name"] for cause in compared["causes"]]
    text = f"throughput {compared['ratio']:.3g}× in {run_seconds:.0f} s; causes {causes} in {seconds:.0f} s"
    targets.check(compared["verdict"] == "slower" and any(wanted in name for name in causes), f"{text} ({wanted})")


def nagle(fleet, targets):
    proves(fleet, targets, ROOT / "examples" / "server" / "spec.toml", "uvloop")


def validation(fleet, targets):
    fleet.write("scorer.py", SCORER)
    fleet.write("batch.json", json.dumps({"rows": [[row + column / 64 for column in range(64)] for row in range(16)]}))
    proves(fleet, targets, fleet.write("scorer.toml", SCORER_SPEC), "pydantic")


PARTS = {part.__name__: part for part in (accuracy, stall, nagle, validation)}

with Targets() as targets, fresh_fleet() as fleet:
    fleet.write("serve.py", SERVER)
    for name in sys.argv[1:] or PARTS:
        PARTS[name](fleet, targets)
