"""The time of `fleet explain` beside that of another fleet, on known slowdowns with the decoys of benchmarks.cases.

    python -m benchmarks.explain_time --reference COMMAND [--home FOLDER] [--repeats N] [CASE...]

Each fleet explains a run of its own, in a home of its own below FOLDER. The two take turns.
"""

import argparse
import shutil
from pathlib import Path
from statistics import median

from benchmarks import Targets, fresh_fleet, timed
from benchmarks.cases import SLOWDOWNS, parse_arguments, print_row, with_harmless_differences

CASES = "numpy_unique_hash", "scipy_nnls_rewrite", "openblas_prescott"


class Explanations:
    """One fleet's repeated explanations of one case."""

    def __init__(self, fleet, case):
        spec = with_harmless_differences(case, fleet.folder / case.name) / "spec.toml"
        self._fleet, self._run = fleet, fleet("run", spec, "--json", timeout=3600).json["run"]
        self.seconds, self.experiments, self.causes = [], [], set()
        # The first explanation in a home builds the hybrids' environments, and is not timed.
        if not (marker := fleet.home / f"explained-{case.name}").exists():
            fleet("explain", self._run, timeout=3600)
            marker.touch()

    def repeat(self):
        document, seconds = timed(self._fleet, "explain", self._run)
        comparison = document["comparisons"][0]
        self.seconds.append(seconds)
        self.experiments.append(len(comparison["explanation"]["experiments"]))
        self.causes.add(" and ".join(f"{cause['kind']} `{cause['name']}`" for cause in comparison["causes"]) or "none")

    def columns(self):
        return f"{median(self.seconds):.1f} s", f"{median(self.experiments):g}", " or ".join(sorted(self.causes))


def executable(name):
    if not (path := shutil.which(name)):
        raise argparse.ArgumentTypeError(f"{name} is not a command")
    return Path(path).absolute()


def main():
    options = argparse.ArgumentParser(add_help=False)
    options.add_argument("--reference", type=executable, required=True, help="the `fleet` command to compare with")
    options.add_argument("--repeats", type=int, default=2, help="timed explanations of each case by each fleet")
    arguments = parse_arguments([SLOWDOWNS / name for name in CASES], parents=[options])
    homes = [arguments.home and arguments.home / name for name in ("checkout", "reference")]
    header = "case", "this checkout", "experiments", "cause", "the reference", "experiments", "cause"
    print_row(header)
    print_row(["---"] * len(header))
    results = {}
    with fresh_fleet(homes[0]) as fleet, fresh_fleet(homes[1], str(arguments.reference)) as reference:
        for case in arguments.cases:
            ours, theirs = results[case.name] = Explanations(fleet, case), Explanations(reference, case)
            for number in range(arguments.repeats):
                for side in (theirs, ours) if number % 2 else (ours, theirs):
                    side.repeat()
            print_row([case.name, *ours.columns(), *theirs.columns()])
    print()
    with Targets() as targets:
        for name, (ours, theirs) in results.items():
            share = median(ours.seconds) / median(theirs.seconds)
            targets.check(share <= 0.5, f"{name}: {share:.0%} of the reference's time, of at most 50%")
            causes = ours.causes | theirs.causes
            targets.check(len(causes) == 1 and "none" not in causes, "  the same cause every time")


if __name__ == "__main__":
    main()
