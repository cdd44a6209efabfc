"""Whether alternation gives the ratio that whole trials give, on the known slowdowns and at the edge of a cache.

    python -m benchmarks.same_answer [--home FOLDER] [CASE...]

A case is as in benchmarks.cases, or `l2_cache` or `last_level_cache`.
"""

from pathlib import Path

from benchmarks import Targets, fresh_fleet, timed
from benchmarks.cases import SLOWDOWNS, parse_arguments, print_row

TOLERANCE = 0.15
# Without a gap, whole trials on a noisy machine would go on for minutes.
SETTINGS = "--set", "measure.profile=false", "--set", "measure.budget=45s"
# For each case, which of the CPU's cache levels it takes.
CACHE_CASES = {"l2_cache": lambda levels: 2, "last_level_cache": max}
# A call reads each cache line once, so a call that finds the cache emptied by the other side misses on every read.
GATHER = """
import numpy

def build(size):
    table = numpy.ones(size, numpy.uint8)
    places = numpy.random.default_rng(0).permutation(size // 64) * 64
    return lambda: table.take(places)[0]
"""
# The indices add an eighth to the table, so the first side fills 84% of the cache.
GATHER_SPEC = """
workload = "workload.py:build"
python = "3.11"
requirements = ["numpy==2.2.6"]
threads = 1
variants.a.params.size = {fitting}
variants.b.params.size = {spilling}
"""


def cache_bytes_by_level():
    return {
        int((cache / "level").read_text()): int((cache / "size").read_text().strip().removesuffix("K")) * 1024
        for cache in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*")
        if (cache / "type").read_text().strip() != "Instruction"
    }


def spec_of(case, fleet):
    if case.name not in CACHE_CASES:
        return case / "spec.toml"
    sizes = cache_bytes_by_level()
    size = sizes[CACHE_CASES[case.name](sizes)]
    fleet.write(f"{case.name}/workload.py", GATHER)
    return fleet.write(f"{case.name}/spec.toml", GATHER_SPEC.format(fitting=size * 3 // 4, spilling=size * 3))


def measure(fleet, spec, *options):
    document, seconds = timed(fleet, "run", spec, *SETTINGS, *options)
    return document["comparisons"][0] | {"seconds": seconds}


def agrees(ratio, whole):
    """A run that ends after a few rounds has no interval."""
    low, high = whole["interval"] or (whole["ratio"], whole["ratio"])
    return abs(ratio / whole["ratio"] - 1) <= TOLERANCE or low <= ratio <= high


def columns(comparison):
    interval = " [{:.3g}, {:.3g}]".format(*comparison["interval"]) if comparison["interval"] else ""
    return f"{comparison['ratio']:.3g}×{interval}", str(comparison["rounds"]), f"{comparison['seconds']:.1f}"


def main():
    arguments = parse_arguments([*sorted(SLOWDOWNS.iterdir()), *map(Path, CACHE_CASES)])
    header = "case", "method", "ratio", "rounds", "seconds", "ratio, whole", "rounds", "seconds", "difference"
    print_row(header)
    print_row(["---"] * len(header))
    disagreeing = []
    with Targets() as targets, fresh_fleet(arguments.home) as fleet:
        for case in arguments.cases:
            spec = spec_of(case, fleet)
            default, whole = measure(fleet, spec), measure(fleet, spec, "--set", "measure.alternate=false")
            assert whole["method"] == "whole", whole["method"]
            difference = f"{default['ratio'] / whole['ratio'] - 1:+.0%}"
            if not agrees(default["ratio"], whole):
                disagreeing.append(case.name)
                difference = f"**{difference}**"
            print_row([case.name, default["method"], *columns(default), *columns(whole), difference])
        print()
        total = len(arguments.cases)
        text = f"{total - len(disagreeing)} of {total} ratios agree with those of whole trials"
        targets.check(not disagreeing, f"{text}; not {', '.join(disagreeing)}" if disagreeing else text)


if __name__ == "__main__":
    main()
