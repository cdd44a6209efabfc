"""Runs real slowdowns with known causes, and prints how each was diagnosed, as a table for the docs.

    python -m benchmarks.cases [--home FOLDER] [CASE...]

A case is a folder with a spec.toml and an expected.json, or the name of one in benchmarks/slowdowns.
"""

import argparse
import json
import re
from pathlib import Path

from benchmarks import Targets, fresh_fleet

SLOWDOWNS = Path(__file__).parent / "slowdowns"


def parse_arguments(default=()):
    parser = argparse.ArgumentParser()
    parser.add_argument("--home", type=Path, help="a FLEET_HOME that keeps the downloads from one time to the next")
    parser.add_argument("cases", nargs="*")
    arguments = parser.parse_args()
    folders = [(SLOWDOWNS / name if (SLOWDOWNS / name).is_dir() else Path(name)).resolve() for name in arguments.cases]
    return arguments.home, folders or default or sorted(SLOWDOWNS.iterdir())


def decoys(document, cause):
    """The packages and variables that the spec makes differ, apart from the cause."""

    def asked(cell):
        pins = (re.match(r"([\w.-]+)(.*)", text).groups() for text in cell["settings"].get("requirements", []))
        return {*pins, *cell["settings"].get("env", {}).items()}

    first, second = map(asked, document["cells"])
    return {name for name, _ in first ^ second} - {cause}


def matching_hotspot(comparison, pattern):
    tops = {}
    for hotspot in comparison["hotspots"]:
        tops.setdefault(hotspot["level"], hotspot)
    matching = (top for top in tops.values() if re.search(pattern, top["name"], re.I))
    return max(matching, key=lambda top: top["share"], default=None)


def judge(document, expected):
    """A row of the table, and whether each thing that is expected holds."""
    comparison = document["comparisons"][0]
    kinds = [finding["kind"] for finding in comparison["findings"]]
    verdict = f"{comparison['ratio']:.3g}×" if comparison["verdict"] == "slower" else comparison["verdict"]
    held = {"verdict": comparison["verdict"] in expected["verdict"]}
    if "cause" not in expected:
        return [verdict, "", ", ".join(kinds) or "none"], held | {"no finding where there is no gap": not kinds}
    top, said = matching_hotspot(comparison, expected["hotspot"]), json.dumps(comparison["findings"])
    blamed = [
        name for name in decoys(document, expected["cause"]["name"]) if re.search(rf"\b{re.escape(name)}\b", said)
    ]
    first = "".join(kinds[:1])
    held |= {"top hotspot": bool(top), "first finding": first in expected["finding"], "no decoy blamed": not blamed}
    hotspot = f"{top['share']:.0%} {top['level']} `{top['name'][-60:]}`" if top else "**none matches**"
    finding = first if held["first finding"] else f"**{first or 'none'}**"
    return [verdict, hotspot, finding + "".join(f", **blames {name}**" for name in blamed)], held


def main():
    home, cases = parse_arguments()
    results = {}
    print("| case | ratio | top hotspot that matches | first finding |\n| --- | --- | --- | --- |")
    with Targets() as targets, fresh_fleet(home) as fleet:
        for case in cases:
            document = fleet("run", case / "spec.toml", "--json", timeout=3600).json
            row, held = judge(document, json.loads((case / "expected.json").read_text()))
            print(f"| {' | '.join([case.name, *row])} |", flush=True)
            for name, holds in held.items():
                results.setdefault(name, []).append(holds)
        print()
        for name, held in results.items():
            allowed = len(held) * 2 // 13 if name == "first finding" else 0
            targets.check(held.count(False) <= allowed, f"{name}: {sum(held)} of {len(held)}")


if __name__ == "__main__":
    main()
