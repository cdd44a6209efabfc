"""Runs what is left of the race, in shuffled order, and prints the table so far. It takes about four hours in all.

Each result is a line of the results file as soon as it is known, so the race can be stopped at any moment.
"""

import argparse
import contextlib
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
from benchmarks.race.tools import TOOLS, install_peers
from tests.rig.fleet import stop_agents

REPEATS = {"same": (100, 20), "more": (30, 10), "real": (3, 3)}
KEYS = "tool", "pair", "load", "start", "number"


def schedule():
    """Every tool meets the same bursts in its runs of one number."""
    entries = [
        (tool, pair, load, start, number)
        for tool in TOOLS
        for pair, repeats in REPEATS.items()
        for load, start in (("idle", "warm"), ("busy", "warm"), *[("idle", "cold")] * (pair == "real"))
        for number in range(repeats[tool != "fleet"])
    ]
    return random.Random(0).sample(entries, len(entries))


def machine():
    facts = dict(re.findall(r"^(model name|cpu family)\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    return f"{facts.get('model name', platform.machine())}, family {facts.get('cpu family')}, ×{os.cpu_count()}"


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


def chosen(results, **wanted):
    return [result for result in results if wanted.items() <= result.items()]


def tally(results, *verdicts):
    return sum(result["verdict"] in verdicts for result in results)


def print_table(results):
    def seconds(found):
        said, whole = (median(result[key] for result in found) for key in ("seconds", "whole"))
        return f"{said:.1f} s" + f" ({whole:.1f} s)" * (whole > said + 0.05)

    def provisional(found):
        times = [result["provisional"] for result in found if "provisional" in result]
        return f"{median(times):.1f} s" if times else ""

    def part(*verdicts):
        return lambda found: f"{tally(found, *verdicts)} of {len(found)}"

    rows = [
        (f"the real pair, {load}, from {start}", "real", load, start, seconds)
        for load, start in (("idle", "cold"), ("idle", "warm"), ("busy", "warm"))
    ]
    rows.append(("the real pair, idle, from warm: a provisional verdict", "real", "idle", "warm", provisional))
    for load in ("idle", "busy"):
        rows += [
            (f"the real pair, {load}: caught", "real", load, "warm", part("slower")),
            (f"no change, {load}: false alarms", "same", load, "warm", part("slower", "faster")),
            (f"no change, {load}: `same`", "same", load, "warm", part("same")),
            (f"no change, {load}: time", "same", load, "warm", seconds),
            (f"+10%, {load}: caught", "more", load, "warm", part("slower")),
            (f"+10%, {load}: time", "more", load, "warm", seconds),
        ]
    print(f"| | {' | '.join(TOOLS)} |\n|{' --- |' * (len(TOOLS) + 1)}")
    for name, pair, load, start, text in rows:
        found = [chosen(results, tool=tool, pair=pair, load=load, start=start) for tool in TOOLS]
        print(f"| {name} | {' | '.join(text(each) if each else '' for each in found)} |")


def check(results, targets):
    def fleet(pair, load):
        return chosen(results, tool="fleet", pair=pair, load=load)

    targets.check(len(results) == len(schedule()), f"{len(results)} of the race's {len(schedule())} runs are done")
    for peer, start in ((peer, start) for peer in ("asv", "pyperf") for start in ("cold", "warm")):
        sides = [chosen(results, tool=tool, pair="real", load="idle", start=start) for tool in ("fleet", peer)]
        if all(sides):
            ours, theirs = (median(result["seconds"] for result in side) for side in sides)
            targets.check(theirs >= 3 * ours, f"from {start}, {theirs / ours:.1f}× as soon as {peer}, of 3×")
    if len(results) == len(schedule()):
        alarms = tally(fleet("same", "busy"), "slower", "faster")
        targets.check(alarms <= 2, f"{alarms} false alarms under load, of at most 2")
        targets.check(tally(fleet("more", "busy"), "slower") >= 27, "under load, +10% is caught in at least 90%")
        targets.check(
            tally(fleet("same", "idle"), "same") >= 80, "idle, at least 80% of runs without a change end `same`"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=Path(__file__).with_name("results.jsonl"))
    parser.add_argument("--minutes", type=float, default=float("inf"), help="start no run after so long")
    parser.add_argument("--only", nargs="+", default=[], metavar="WORD", help="such as: real idle fleet")
    options = parser.parse_args()
    install_peers()
    options.results.touch()
    results = [json.loads(line) for line in options.results.read_text().splitlines()]
    done, deadline = {tuple(result[key] for key in KEYS) for result in results}, time.monotonic() + 60 * options.minutes
    left = (e for e in schedule() if e not in done and set(options.only) <= set(e) and time.monotonic() < deadline)
    with tempfile.TemporaryDirectory(prefix="fleet-race-") as folder, options.results.open("a") as file:
        try:
            here = chosen(results, machine=machine())
            for result in race(left, here[0]["count"] if here else count_for_5_ms(), folder):
                print(json.dumps(result), file=file, flush=True)
                results.append(result)
        finally:
            stop_agents(Path(folder))
    print_table(results)
    with Targets() as targets:
        check(results, targets)


main()
