"""`fleet explain --deep` on real regressions, from two lists of requirements to the commit that upstream blames.

    python -m benchmarks.deep [--home FOLDER] [--clones FOLDER] [CASE...]

A case is a folder with a spec.toml and an expected.json, or the name of one in benchmarks/regressions.
"""

import argparse
import json
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks import Targets, fresh_fleet, timed

REGRESSIONS = Path(__file__).parent / "regressions"


def case_folder(name):
    folder = REGRESSIONS / name if (REGRESSIONS / name).is_dir() else Path(name)
    if not (folder / "expected.json").is_file():
        raise argparse.ArgumentTypeError(f"{name} is not a case")
    return folder.resolve()


def repository(url, clones):
    return clones.resolve() / urlsplit(url).path.strip("/").replace("/", "+") if clones else url


def check(targets, fleet, case, clones):
    expected = json.loads((case / "expected.json").read_text())
    package, source = expected["package"], repository(expected["repository"], clones)
    run, running = timed(fleet, "run", case / "spec.toml")
    document, explaining = timed(fleet, "explain", run["run"], "--deep", "--repo", f"{package}={source}")
    gap = document["comparisons"][0]
    print(f"       {case.name}: {gap['ratio']:.3g}×; run took {running:.0f} s, and explain --deep {explaining:.0f} s")

    cause = next((each for each in gap["causes"] if package in (each["package"], each["name"])), {})
    release, found = cause.get("first_bad"), cause.get("commit")
    targets.check(
        release == expected["first_bad"],
        f"  the first bad release of {package} is {release or 'not found'} (expected {expected['first_bad']})",
    )
    named = f'{found["hash"][:10]} "{found["subject"]}"' if found else "not found"
    targets.check(
        bool(found) and found["hash"] == expected["commit"],
        f"  the commit is {named} (expected {expected['commit'][:10]})",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--home", type=Path, help="a FLEET_HOME that keeps downloads and builds for the next time")
    parser.add_argument("--clones", type=Path, help="a folder of clones named OWNER+NAME, in place of the public URLs")
    parser.add_argument("cases", nargs="*", type=case_folder)
    arguments = parser.parse_args()
    with Targets() as targets, fresh_fleet(arguments.home) as fleet:
        for case in arguments.cases or sorted(REGRESSIONS.iterdir()):
            check(targets, fleet, case, arguments.clones)


if __name__ == "__main__":
    main()
