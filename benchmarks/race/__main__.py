"""Runs what is left of the race, in shuffled order, and prints the tables so far. It takes about four hours in all.

Each result is a line of the results file as soon as it is known, so the race can be stopped at any moment.
"""

import argparse
import contextlib
import itertools
import json
import os
import platform
import random
import re
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks import Targets
from benchmarks.race.load import bursts
from benchmarks.race.pairs import count_for_5_ms, sides_of
from benchmarks.race.tables import chosen, machines, part, print_tables, tally
from benchmarks.race.tools import PEERS, TOOLS, install_peers
from tests.rig.fleet import stop_agents

REPEATS = {"same": (100, 20), "more": (30, 10), "real": (3, 3)}
KEYS = "tool", "pair", "load", "start", "number"


def schedule():
    """Every tool meets the same bursts in its runs of one number."""
    entries = [
        (tool, pair, load, start, number)
        for tool in TOOLS
        for pair, repeats in REPEATS.items()
        for load, start in (("idle", "warm"), ("busy", "warm"), ("idle", "cold"))
        if start == "warm" or pair == "real"
        for number in range(repeats[tool != "fleet"])
    ]
    return random.Random(0).sample(entries, len(entries))


def machine():
    """Cloud CPUs of unlike generations can share both a name and a family."""
    facts = dict(re.findall(r"^([\w ]+?)\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    name = facts.get("model name", platform.machine())
    return f"{name}, family {facts.get('cpu family')}, model {facts.get('model')}, ×{os.cpu_count()}"


def race(entries, count, folder):
    ready = {}
    for tool, pair, load, start, number in entries:
        own = ready.get((tool, pair))
        if start == "cold" or not own:
            own = TOOLS[tool](Path(tempfile.mkdtemp(dir=folder)) / "race", sides_of(pair, count))
            if start == "warm":
                own.verdict()
                ready[tool, pair] = own
        with bursts(f"{pair} {number}") if load == "busy" else contextlib.nullcontext():
            began = time.perf_counter()
            verdict = own.verdict()
            ended = time.perf_counter()
        if start == "cold":
            stop_agents(own.folder)
        figures = {
            "verdict": verdict,
            "seconds": (own.said_at or ended) - began,
            "whole": ended - began,
            "count": count,
        }
        figures |= {key: round(figures[key], 2) for key in ("seconds", "whole")} | {"machine": machine()}
        hint = {"provisional": round(own.hinted_at - began, 2)} if own.hinted_at else {}
        yield dict(zip(KEYS, (tool, pair, load, start, number), strict=True)) | figures | own.details | hint


def key_of(result):
    return tuple(result[key] for key in KEYS)


def check(results, targets):
    def fleet(pair, load):
        return chosen(results, tool="fleet", pair=pair, load=load)

    done = set(map(key_of, results))
    targets.check(done == set(schedule()), f"{len(done)} of the race's {len(schedule())} runs are done")
    for where, peer, start in itertools.product(machines(results), ("asv", "pyperf"), ("cold", "warm")):
        real = chosen(results, pair="real", load="idle", start=start, machine=where)
        sides = [chosen(real, tool=tool) for tool in ("fleet", peer)]
        if all(sides):
            ours, theirs = (median(result["seconds"] for result in side) for side in sides)
            targets.check(theirs >= 3 * ours, f"from {start}, {theirs / ours:.1f}× as soon as {peer}, of 3× ({where})")
    for text, pair, load, verdicts, least, most in (
        ("false alarms under load, of at most 2%", "same", "busy", ("slower", "faster"), 0, 2),
        ("runs of +10% under load are caught, of at least 90%", "more", "busy", ("slower",), 90, 100),
        ("idle runs without a change end `same`, of at least 80%", "same", "idle", ("same",), 80, 100),
    ):
        found = fleet(pair, load)
        if len(found) >= REPEATS[pair][0]:
            targets.check(
                least <= 100 * tally(found, *verdicts) / len(found) <= most, f"{part(found, *verdicts)} {text}"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=PEERS.with_name("results.jsonl"))
    parser.add_argument("--minutes", type=float, default=float("inf"), help="start no run after so long")
    parser.add_argument("--only", nargs="+", default=[], metavar="WORD", help="such as: real idle fleet")
    options = parser.parse_args()
    install_peers()
    options.results.touch()
    results = [json.loads(line) for line in options.results.read_text().splitlines()]
    done, deadline = set(map(key_of, results)), time.monotonic() + 60 * options.minutes
    left = (e for e in schedule() if e not in done and set(options.only) <= set(e) and time.monotonic() < deadline)
    with tempfile.TemporaryDirectory(prefix="fleet-race-") as folder, options.results.open("a") as file:
        try:
            here = chosen(results, machine=machine())
            for result in race(left, here[0]["count"] if here else count_for_5_ms(), folder):
                print(json.dumps(result), file=file, flush=True)
                results.append(result)
        finally:
            stop_agents(Path(folder))
    print_tables(results)
    with Targets() as targets:
        check(results, targets)


main()
