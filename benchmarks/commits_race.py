"""`fleet bisect` against `asv find`, on 32 commits of which one makes a call 10% slower.

    python -m benchmarks.commits_race [TRIES] [--flat N] [--only TOOL] [--seed N]

Both tools are at their defaults, and the times are of whole commands. Each try has a repository of its own, so a tool
keeps only its environments and downloads from the try before. The first try of each tool is not counted.
asv always names a commit, so only fleet gets the repositories that have no step.
"""

import argparse
import json
import math
import random
import re
import statistics
import subprocess
import time
from dataclasses import dataclass

from benchmarks import Targets, fresh_fleet
from benchmarks.race.tools import PEERS, install_peers

COMMITS, STEP, ITERATIONS = 32, 1.1, 100_000
# Every commit changes the hot function's operand, which leaves its cost alone. So no tool can rule a commit out by the
# files or functions that it touches. The name keeps two repositories from sharing a tree, and with it a build.
CODE = """import itertools

NAME = "{name}"


def call():
    for number in itertools.repeat({operand}, {iterations}):
        total = number * number + number
    return total
"""
FILES = {
    ".gitignore": "__pycache__/\n/results/\n",
    "pyproject.toml": (
        '[build-system]\nrequires = ["setuptools"]\nbuild-backend = "setuptools.build_meta"\n\n'
        '[project]\nname = "subject"\nversion = "1.0"\n'
    ),
    "spec.toml": 'workload = "bench.py"\nproject = "."\n',
    "bench.py": "import subject\n\n\ndef build():\n    return subject.call\n",
    "benchmarks/__init__.py": "",
    "benchmarks/calls.py": "import subject\n\n\ndef time_call():\n    subject.call()\n",
}


class Repository:
    """A good commit, and COMMITS more. Of those, number `step` is the first slow one; with None, none is slow."""

    def __init__(self, parent, name, step):
        self.folder, self.step, self.hashes = parent / name, step, []
        settings = {
            "version": 1,
            "project": "subject",
            "repo": ".",
            "branches": ["main"],
            "environment_type": "virtualenv",
            "env_dir": str(parent / "asv-environments"),
        }
        for path, text in (FILES | {"asv.conf.json": json.dumps(settings)}).items():
            self._write(path, text)
        self._git("init", "-b", "main")
        for number in range(1 + COMMITS):
            iterations = round(ITERATIONS * STEP) if step and number >= step else ITERATIONS
            self._write("src/subject/__init__.py", CODE.format(name=name, operand=1000 + number, iterations=iterations))
            self._git("add", ".")
            self._git("commit", "-m", f"Change {number}")
            self.hashes.append(self._git("rev-parse", "HEAD").strip())
        self.good, self.bad = self.hashes[0], self.hashes[-1]

    def number(self, prefix):
        (found,) = (number for number, full in enumerate(self.hashes) if full.startswith(prefix))
        return found

    def _write(self, path, text):
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / path).write_text(text)

    def _git(self, *words):
        options = "-c", "user.name=race", "-c", "user.email=race@example.org", "-c", "commit.gpgSign=false"
        return subprocess.check_output(["git", *options, *words], cwd=self.folder, text=True)


def run_asv(fleet, folder, *words):
    words = PEERS / "bin" / "asv", *words
    done = subprocess.run(
        words, cwd=folder, env=fleet.variables, capture_output=True, text=True, input="", timeout=3600
    )
    assert done.returncode == 0, f"{words}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def asv_find(fleet, repository):
    text = run_asv(fleet, repository.folder, "find", f"{repository.good}..{repository.bad}", "calls.time_call")
    return repository.number(re.search(r"Greatest regression found: (\w+)", text)[1]), "found"


def fleet_bisect(fleet, repository):
    ends = "--good", repository.good, "--bad", repository.bad
    outcome = fleet("bisect", repository.folder / "spec.toml", *ends, "--json", status=None, timeout=3600)
    assert '"outcome"' in outcome.out, outcome.out + outcome.err
    commit = outcome.json["commit"]
    return commit and repository.number(commit["hash"]), outcome.json["outcome"]


TOOLS = {"fleet": fleet_bisect, "asv": asv_find}


@dataclass
class Result:
    right: bool
    seconds: float


def attempt(tool, fleet, repository):
    began = time.perf_counter()
    named, outcome = TOOLS[tool](fleet, repository)
    seconds = time.perf_counter() - began
    # A search that breaks off names no commit either.
    right = named == repository.step and outcome not in ("failed", "unfinished")
    truth = f"step at {repository.step}" if repository.step else "no step"
    answer = f"no commit ({outcome})" if named is None else f"commit {named}"
    mark = "" if right else ": wrong"
    print(f"       {repository.folder.name}, {truth}: {tool} named {answer} in {seconds:.1f} s{mark}", flush=True)
    return Result(right, seconds)


def summarise(stepped, flat):
    right = {tool: sum(result.right for result in results) for tool, results in stepped.items()}
    median = {tool: statistics.median(result.seconds for result in results) for tool, results in stepped.items()}
    print()
    for tool, results in stepped.items():
        print(f"       {tool} was right in {right[tool]} of {len(results)} tries, in a median of {median[tool]:.1f} s")
    with Targets() as targets:
        if "fleet" in stepped:
            least = math.ceil(len(stepped["fleet"]) * 9 / 10)
            targets.check(right["fleet"] >= least, f"fleet was right in {right['fleet']} tries (at least {least})")
        if stepped.keys() == TOOLS.keys():
            ratio = median["fleet"] / median["asv"]
            targets.check(ratio <= 1, f"fleet took {ratio:.2f}× as long as asv (at most 1×)")
        if flat:
            quiet, seconds = sum(each.right for each in flat), statistics.median(each.seconds for each in flat)
            targets.check(
                quiet == len(flat),
                f"with no step, fleet named no commit in {quiet} of {len(flat)} tries, in a median of {seconds:.1f} s",
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tries", type=int, nargs="?", default=10, help="repositories with a step")
    parser.add_argument("--flat", type=int, default=3, help="repositories with no step")
    parser.add_argument("--only", choices=TOOLS, help="run one tool")
    parser.add_argument("--seed", type=int, default=0, help="chooses the steps, and the order of the tools")
    arguments = parser.parse_args()
    tools = [arguments.only] if arguments.only else list(TOOLS)
    steps, orders = random.Random(arguments.seed), random.Random(f"order {arguments.seed}")
    stepped, flat = {}, []
    with fresh_fleet() as fleet:
        warm_up = Repository(fleet.folder, "warm-up", COMMITS // 2)
        if "asv" in tools:
            install_peers()
            run_asv(fleet, warm_up.folder, "machine", "--yes")
        for tool in tools:
            TOOLS[tool](fleet, warm_up)
        for number in range(1, arguments.tries + 1):
            # asv never measures the good end of its range, so it cannot name the commit right after it.
            repository = Repository(fleet.folder, f"try-{number}", steps.randint(2, COMMITS))
            for tool in orders.sample(tools, len(tools)):
                stepped.setdefault(tool, []).append(attempt(tool, fleet, repository))
        if "fleet" in tools:
            for number in range(1, arguments.flat + 1):
                flat.append(attempt("fleet", fleet, Repository(fleet.folder, f"flat-{number}", None)))
    summarise(stepped, flat)


if __name__ == "__main__":
    main()
