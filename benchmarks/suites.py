"""Made-up suites with five regressions: fleet against `asv continuous`, and fleet's cost as a suite grows.

    python -m benchmarks.suites race [--tries N] [--asv-tries N]
    python -m benchmarks.suites scale [--size N]

Both tools are at their defaults, and the times are of whole commands, with the builds of two commits. Each try has a
repository of its own, with other regressions. A first try of one benchmark makes each tool's environment.
"""

import argparse
import json
import math
import os
import random
import re
import statistics
import subprocess
import time

from benchmarks import Targets, fresh_fleet
from benchmarks.race.tools import PEERS, install_peers
from fleet_coordinator.home import Home
from fleet_coordinator.store.store import open_store
from fleet_proto.schema.evidence_pb2 import PURPOSE_PROFILE
from tests.rig.projects import Repository

RATIOS = 1.05, 1.1, 1.25, 1.5, 2
# Each statement, with about the microseconds that it takes.
STATEMENTS = {
    "total = number * number + number": 0.05,
    "json.loads(TEXT)": 4,
    "sorted(NUMBERS)": 3,
    "{key: number for key in WORDS}": 1.5,
    "'-'.join(WORDS).upper().split('-')": 1.5,
}
HEADER = """import itertools
import json

NUMBERS = [number * 7919 % 101 for number in range(100)]
WORDS = [f"word{number}" for number in range(30)]
TEXT = json.dumps(WORDS + NUMBERS[:30])
"""
FUNCTION = "\n\ndef work_{name}():\n    for number in itertools.repeat(1000, {count}):\n        {statement}\n"
BENCHMARK = "\n\ndef time_{name}():\n    subject.work_{name}()\n"
SPEC = 'suite = "benchmarks"\nproject = "."\nvariants.old.ref = "HEAD~1"\nvariants.new.ref = "HEAD"\n'
PER_MODULE = 50


def make_project(folder, size, seed, ratios=RATIOS):
    """Returns the ratio of each slower benchmark. A call takes from 0.1 to 3 ms."""
    chance = random.Random(seed)
    slower = dict(zip(chance.sample(range(size), len(ratios)), ratios, strict=True))
    statements = [chance.choice(list(STATEMENTS)) for _ in range(size)]
    counts = [20 * math.ceil(100 * 30 ** chance.random() / STATEMENTS[each] / 20) for each in statements]

    def package(factors):
        bodies = (
            FUNCTION.format(name=n, count=round(counts[n] * factors.get(n, 1)), statement=statements[n])
            for n in range(size)
        )
        return {"src/subject/__init__.py": f"{HEADER}SEED = {seed!r}\n{''.join(bodies)}"}

    settings = {"version": 1, "project": "subject", "repo": ".", "branches": ["main"]}
    settings |= {"environment_type": "virtualenv", "env_dir": str(folder.parent / "asv-environments")}
    files = {"asv.conf.json": json.dumps(settings), "spec.toml": SPEC, "benchmarks/__init__.py": ""}
    files["pyproject.toml"] = (
        '[build-system]\nrequires = ["setuptools"]\nbuild-backend = "setuptools.build_meta"\n\n'
        '[project]\nname = "subject"\nversion = "1.0"\n'
    )
    for first in range(0, size, PER_MODULE):
        calls = (BENCHMARK.format(name=n) for n in range(first, min(size, first + PER_MODULE)))
        files[f"benchmarks/part{first // PER_MODULE}.py"] = f"import subject\n{''.join(calls)}"
    repository = Repository(folder, "subject")
    repository.commit("Start", files | package({}))
    repository.commit("Slow some calls down", package(slower))
    return {f"part{n // PER_MODULE}.time_{n}": ratio for n, ratio in slower.items()}


def run_fleet(fleet, folder):
    """Returns the benchmarks with a gap, the others' verdicts, the seconds, and the coordinator's peak bytes."""
    began = time.perf_counter()
    with (folder.parent / "out.json").open("w+") as out:
        process = fleet.start("run", folder / "spec.toml", "--json", stdout=out, stderr=subprocess.DEVNULL)
        peak = 0
        while not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            with open(f"/proc/{process.pid}/status") as status:
                peak = max([peak, *(int(kb) * 1024 for kb in re.findall(r"VmHWM:\s*(\d+)", status.read()))])
            time.sleep(0.1)
        seconds = time.perf_counter() - began
        assert process.wait() == 0
        out.seek(0)
        verdicts = {each["benchmark"]: each["verdict"] for each in json.load(out)["comparisons"] if each["primary"]}
    named = {name for name, verdict in verdicts.items() if verdict in ("slower", "faster")}
    return named, [verdict for name, verdict in verdicts.items() if name not in named], seconds, peak


def profiling_seconds(fleet):
    """How much of the last run went into profiles, which asv does not take."""
    with open_store(Home(fleet.home)) as store:
        run = store.whole_run(store.find_run("last"))
    jobs = {job.id for job in run.jobs if job.purpose == PURPOSE_PROFILE}
    return sum(each.event.finished.seconds for each in run.events if each.job in jobs)


def run_asv(fleet, folder, *words):
    began = time.perf_counter()
    options = {"cwd": folder, "env": fleet.variables, "capture_output": True, "text": True, "input": ""}
    done = subprocess.run([PEERS / "bin" / "asv", *words], **options, timeout=3600)
    assert done.returncode in (0, 1), f"{done.stdout}\n{done.stderr}"
    return set(re.findall(r"(?m)^\| [+-] .*\| (part\S+)", done.stdout)), time.perf_counter() - began


def describe(tool, named, truth, seconds):
    missed = ", ".join(f"{ratio}×" for name, ratio in truth.items() if name not in named) or "none"
    return f"       {tool}: {seconds:.1f} s, missed {missed}, and named {len(named - truth.keys())} others"


def race(fleet, arguments):
    if arguments.asv_tries:
        install_peers()
        run_asv(fleet, fleet.folder, "machine", "--yes")
    make_project(first := fleet.folder / "first", 1, "first", ())
    run_fleet(fleet, first)
    if arguments.asv_tries:
        run_asv(fleet, first, "continuous", "HEAD~1", "HEAD")
    right, seconds = 0, {"fleet": [], "asv": []}
    for number in range(arguments.tries):
        truth = make_project(folder := fleet.folder / f"try-{number}", 100, f"{arguments.seed} {number}")
        named, others, spent, _ = run_fleet(fleet, folder)
        right += named == truth.keys()
        seconds["fleet"].append(spent)
        details = f"{others.count('same')} were `same`; profiles took {profiling_seconds(fleet):.1f} s"
        print(f"{describe('fleet', named, truth, spent)}; {details}", flush=True)
        if arguments.asv_tries and number % math.ceil(arguments.tries / arguments.asv_tries) == 0:
            named, spent = run_asv(fleet, folder, "continuous", "HEAD~1", "HEAD")
            seconds["asv"].append(spent)
            print(describe("asv", named, truth, spent), flush=True)
    with Targets() as targets:
        least = math.ceil(0.9 * arguments.tries)
        targets.check(right >= least, f"fleet named all five and no other in {right} tries (at least {least})")
        if seconds["asv"]:
            ours, theirs = (statistics.median(each) for each in seconds.values())
            text = f"fleet took {ours:.1f} s and asv {theirs:.1f} s: {ours / theirs:.2f}× (at most 0.5×)"
            targets.check(ours <= theirs / 2, text)


def scale(fleet, arguments):
    """No benchmark differs, so that the time is all that of the sweeps, which grow with the suite."""
    make_project(first := fleet.folder / "first", 1, "first", ())
    run_fleet(fleet, first)
    seconds = {}
    small, large = arguments.size // 10, arguments.size
    for size in (small, large):
        make_project(folder := fleet.folder / f"size-{size}", size, arguments.seed, ())
        named, others, seconds[size], peak = run_fleet(fleet, folder)
        counts = f"{others.count('same')} `same`, {others.count('inconclusive')} inconclusive, {len(named)} with a gap"
        print(f"       {size} benchmarks: {seconds[size]:.1f} s, {peak / 1e6:.0f} MB; {counts}", flush=True)
    with Targets() as targets:
        ratio = seconds[large] / seconds[small]
        targets.check(ratio <= 12, f"ten times the benchmarks took {ratio:.1f}× as long (at most 12×)")
        targets.check(peak < 500e6, f"{large:,} benchmarks took {peak / 1e6:.0f} MB in the coordinator (under 500 MB)")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["race", "scale"], nargs="?", default="race")
    parser.add_argument("--tries", type=int, default=5)
    parser.add_argument("--asv-tries", type=int, default=2, help="how many of the tries asv gets too")
    parser.add_argument("--size", type=int, default=2000, help="the benchmarks in the larger suite of `scale`")
    parser.add_argument("--seed", default="0")
    arguments = parser.parse_args()
    with fresh_fleet() as fleet:
        {"race": race, "scale": scale}[arguments.part](fleet, arguments)


if __name__ == "__main__":
    main()
