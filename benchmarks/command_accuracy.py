"""A command's time by fleet against hyperfine's, in alternating turns."""

import asyncio
import json
import platform
import shlex
import shutil
import statistics
import subprocess
import sys

from benchmarks import Targets, fresh_fleet
from fleet_deploy.conda import packages
from tests.rig.fleet import cell

TURNS, RUNS = 15, 8
COMMANDS = {
    "sleep": ["sleep", "0.1"],
    # fleet's hook is inside this one.
    "Python": [sys.executable, "-c", "import json, time; time.sleep(0.08)"],
}


def find_hyperfine(folder):
    (folder / "conda").mkdir()
    getting = packages.unpack("hyperfine", platform.machine(), *platform.libc_ver(), folder, folder / "conda")
    return asyncio.run(getting).prefix / "bin" / "hyperfine"


with Targets() as targets, fresh_fleet() as fleet:
    hyperfine, results = shutil.which("hyperfine") or find_hyperfine(fleet.folder), fleet.folder / "results.json"
    for label, words in COMMANDS.items():
        spec, pairs = f"command = {json.dumps(words)}\nmeasure = {{ rounds = {RUNS}, profile = false }}", []
        options = "--shell=none", "--warmup=1", f"--runs={RUNS}", f"--export-json={results}"
        for _ in range(TURNS):
            ours = cell(fleet.run(spec))["seconds"]
            subprocess.run([hyperfine, *options, shlex.join(words)], check=True, capture_output=True)
            pairs.append((ours, json.loads(results.read_text())["results"][0]["median"]))
        ratio = statistics.median(ours / theirs for ours, theirs in pairs)
        ours, theirs = (statistics.median(side) * 1e3 for side in zip(*pairs, strict=True))
        text = f"{label}: fleet {ours:.1f} ms, hyperfine {theirs:.1f} ms, ratio {ratio:.3f} (within 2%)"
        targets.check(abs(ratio - 1) <= 0.02, text)
