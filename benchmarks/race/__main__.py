"""Runs what is left of the race, in shuffled order, and prints the tables so far. It should take under 15 minutes.

Each result is a line of the results file as soon as it is known, so the race can be stopped at any moment.
To measure a changed fleet, delete that file or name another.
"""

import argparse
import contextlib
import itertools
import json
import os
import platform
import re
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import Targets
from benchmarks.race.checks import check_leads, check_rates
from benchmarks.race.load import bursts
from benchmarks.race.pairs import PAIRS, count_for_5_ms
from benchmarks.race.schedule import Entry, known_words, matching, schedule
from benchmarks.race.tables import chosen, print_tables, row_title
from benchmarks.race.tools import PEERS, TOOLS, install_peers
from tests.rig.fleet import stop_agents


def machine():
    """Cloud CPUs of unlike generations can share both a name and a family."""
    facts = dict(re.findall(r"^([\w ]+?)\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    name = facts.get("model name", platform.machine())
    return f"{name}, family {facts.get('cpu family')}, model {facts.get('model')}, ×{os.cpu_count()}"


def timed_verdict(tool, entry):
    """Every tool meets the same bursts in its runs of one number."""
    with bursts(f"{entry.pair} {entry.number}") if entry.load == "busy" else contextlib.nullcontext():
        began = time.perf_counter()
        verdict = tool.verdict()
        ended = time.perf_counter()
    moments = {"seconds": tool.said_at or ended, "whole": ended, "provisional": tool.hinted_at}
    return {"verdict": verdict} | {key: round(at - began, 2) for key, at in moments.items() if at} | tool.details


def race(entries, count, folder):
    warm = {}
    for entry in entries:
        tool = warm.get((entry.tool, entry.pair))
        if entry.start == "cold" or not tool:
            tool = TOOLS[entry.tool](Path(tempfile.mkdtemp(dir=folder)) / "race", PAIRS[entry.pair], count)
            if entry.start == "warm":
                tool.warm_up()
                warm[entry.tool, entry.pair] = tool
        figures = timed_verdict(tool, entry)
        if entry.start == "cold":
            stop_agents(tool.folder)
        yield entry._asdict() | figures | {"count": count, "machine": machine()}


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=PEERS.with_name("results.jsonl"))
    parser.add_argument("--minutes", type=float, default=float("inf"), help="start no run after so long")
    parser.add_argument("--runs", type=int, default=sys.maxsize, help="at most so many runs of a tool in each row")
    parser.add_argument("--slow", action="store_true", help="add pyperf, hyperfine and cold starts")
    words = list(known_words())
    parser.add_argument("--only", nargs="+", default=[], choices=words, metavar="WORD", help=f"of: {' '.join(words)}")
    return parser.parse_args()


def main():
    options = parse_arguments()
    entries = [entry for entry in schedule() if options.slow or not entry.is_slow]
    wanted = [entry for entry in matching(entries, options.only) if entry.number < options.runs]
    if not wanted:
        sys.exit("No run is selected. pyperf, hyperfine and cold starts need --slow.")
    install_peers()
    options.results.touch()
    results = [json.loads(line) for line in options.results.read_text().splitlines()]
    done, began = set(map(Entry.of, results)), time.monotonic()
    left = itertools.takewhile(
        lambda _: time.monotonic() - began < 60 * options.minutes, (entry for entry in wanted if entry not in done)
    )
    with tempfile.TemporaryDirectory(prefix="fleet-race-") as folder, options.results.open("a") as file:
        try:
            here = chosen(results, machine=machine())
            for result in race(left, here[0]["count"] if here else count_for_5_ms(), folder):
                print(json.dumps(result), file=file, flush=True)
                results.append(result)
                title = row_title(result["pair"], result["load"], result["start"])
                print(f"{result['tool']}, {title}: {result['verdict']} in {result['seconds']} s", file=sys.stderr)
        finally:
            stop_agents(Path(folder))
    print_tables(results)
    print(f"This took {(time.monotonic() - began) / 60:.1f} minutes.\n")
    with Targets() as targets:
        finished = len(set(wanted) & set(map(Entry.of, results)))
        targets.check(finished == len(wanted), f"{finished} of the {len(wanted)} selected runs are done")
        check_rates(results, targets)
        check_leads(results, targets)


main()
