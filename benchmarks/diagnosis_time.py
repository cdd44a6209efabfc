"""The time of `fleet run` with its diagnosis, beside that of another fleet, on slowdowns without a gap in memory.

    python -m benchmarks.diagnosis_time --reference COMMAND [--home FOLDER] [--repeats N] [CASE...]

Each fleet has a home of its own below FOLDER. The two take turns, after a run that builds the environments.
"""

import argparse
from statistics import geometric_mean, median

from benchmarks import Targets, fresh_fleet, timed
from benchmarks.cases import SLOWDOWNS, parse_arguments, print_row
from benchmarks.explain_time import executable

CASES = "scipy_nnls_rewrite", "pandas_attrs_deepcopy", "sqlalchemy_cache_lost", "coverage_settrace_312"


def main():
    options = argparse.ArgumentParser(add_help=False)
    options.add_argument("--reference", type=executable, required=True)
    options.add_argument("--repeats", type=int, default=3)
    arguments = parse_arguments([SLOWDOWNS / name for name in CASES], parents=[options])
    homes = [arguments.home and arguments.home / name for name in ("reference", "own")]
    print_row(["case", "reference", "fleet", "ratio"])
    print_row(["---"] * 4)
    ratios = []
    with Targets() as targets, fresh_fleet(homes[0], str(arguments.reference)) as theirs, fresh_fleet(homes[1]) as ours:
        for case in arguments.cases:
            seconds = {theirs: [], ours: []}
            for fleet in seconds:
                fleet("run", case / "spec.toml", "--set", "measure.rounds=1", "--set", "measure.profile=false")
            for repeat in range(arguments.repeats):
                for fleet in (theirs, ours) if repeat % 2 else (ours, theirs):
                    seconds[fleet].append(timed(fleet, "run", case / "spec.toml")[1])
            before, after = map(median, seconds.values())
            ratios.append(after / before)
            print_row([case.name, f"{before:.1f} s", f"{after:.1f} s", f"{after / before:.2f}"])
        targets.check(geometric_mean(ratios) <= 1, f"{geometric_mean(ratios):.2f} times the reference's time, of 1")


if __name__ == "__main__":
    main()
