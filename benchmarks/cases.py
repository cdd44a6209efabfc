"""Runs real slowdowns with known causes, and prints how each was diagnosed, as a table for the docs.

    python -m benchmarks.cases [--home FOLDER] [--explain] [--harmless] [--scripts] [CASE...]

A case is a folder with a spec.toml and an expected.json, or the name of one in benchmarks/slowdowns.
benchmarks/more_slowdowns has twenty more, which run only when their folders are given.
--explain also proves each cause. --harmless gives each slow side four more packages, imported, and four more variables.
--scripts rewrites each as a plain script, which sets up and makes a fixed number of calls. Its params become arguments.
"""

import argparse
import json
import math
import re
import shutil
import tomllib
from pathlib import Path

import tomli_w

from benchmarks import Targets, fresh_fleet

SLOWDOWNS = Path(__file__).parent / "slowdowns"
HARMLESS_PACKAGES = ("colorama==0.4.6", "mdurl==0.1.2", "toml==0.10.2", "wcwidth==0.2.13")
HARMLESS_VARIABLES = {"CI": "true", "EDITOR": "vi", "NO_COLOR": "1", "PAGER": "cat"}


def parse_arguments(default=(), flags=(), parents=()):
    parser = argparse.ArgumentParser(parents=parents)
    parser.add_argument("--home", type=Path, help="a FLEET_HOME that keeps the downloads from one time to the next")
    parser.add_argument("cases", nargs="*")
    for flag in flags:
        parser.add_argument(flag, action="store_true")
    arguments = parser.parse_args()
    folders = [(SLOWDOWNS / name if (SLOWDOWNS / name).is_dir() else Path(name)).resolve() for name in arguments.cases]
    arguments.cases = folders or default or sorted(SLOWDOWNS.iterdir())
    return arguments


def with_harmless_differences(case, folder):
    shutil.copytree(case, folder)
    spec = tomllib.loads((folder / "spec.toml").read_text())
    slow = spec["variants"]["b"]
    slow["requirements"] = [*slow.get("requirements", []), *HARMLESS_PACKAGES]
    slow["env"] = HARMLESS_VARIABLES | slow.get("env", {})
    (folder / "spec.toml").write_text(tomli_w.dumps(spec))
    names = [requirement.partition("=")[0] for requirement in HARMLESS_PACKAGES]
    with (folder / "workload.py").open("a") as workload:
        workload.write(f"\ntry:\n    import {', '.join(names)}\nexcept ImportError:\n    pass\n")
    return folder


def as_script(case, folder, fleet):
    """It makes so many calls that the slow side works for about two seconds."""
    options = "--set", "measure.rounds=1", "--set", "measure.profile=false", "--json"
    slowest = max(cell["seconds"] for cell in fleet("run", case / "spec.toml", *options, timeout=3600).json["cells"])
    folder.mkdir()
    main = (
        "\n\nimport sys\n\ncall = build(*sys.argv[1:])\n" + f"for _ in range({math.ceil(2 / slowest)}):\n    call()\n"
    )
    (folder / "workload.py").write_text((case / "workload.py").read_text() + main)
    spec = tomllib.loads((case / "spec.toml").read_text())
    spec["script"] = spec.pop("workload").partition(":")[0]
    for layer in (layer for layer in (spec, *spec["variants"].values()) if "params" in layer):
        layer["args"] = list(layer.pop("params").values())
    (folder / "spec.toml").write_text(tomli_w.dumps(spec))
    return folder


def decoys(document, expected):
    """The packages and variables that differ, apart from the cause. A case may list them as `innocent`."""
    if "innocent" in expected:
        return expected["innocent"]

    def asked(cell):
        pins = (re.match(r"([\w.-]+)(.*)", text).groups() for text in cell["settings"].get("requirements", []))
        return {*pins, *cell["settings"].get("env", {}).items()}

    first, second = map(asked, document["cells"])
    return {name for name, _ in first ^ second} - {expected["cause"]["name"]}


def comparison_of(document, expected):
    """The comparison of the expected `metric`. A start-up that is most of a gap is diagnosed with the time."""
    comparisons = document["comparisons"]
    own = next((each for each in comparisons if each["metric"] == expected.get("metric", "time")), comparisons[0])
    return own if own["primary"] or own["large"] or own["metric"] != "setup" else comparisons[0]


def blamed_decoys(comparison, names):
    """A decoy is blamed if a summary, a second cause or a remedy names it. Its files may be on a quoted stack."""
    findings = comparison["findings"]
    claims = [text for each in findings for text in (each["summary"], each["remedy"])]
    claims += [line for each in findings for line in each["evidence"] if line.startswith("another ")]
    return [name for name in names if re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", " ".join(claims), re.I)]


def matching_hotspot(comparison, pattern):
    tops = {}
    for hotspot in comparison["hotspots"]:
        tops.setdefault(hotspot["level"], hotspot)
    matching = (top for top in tops.values() if re.search(pattern, top["name"], re.I))
    return max(matching, key=lambda top: top["share"], default=None)


def judge(document, expected):
    """A row of the table, and whether each thing that is expected holds."""
    comparison = comparison_of(document, expected)
    kinds = [finding["kind"] for finding in comparison["findings"]]
    verdict = f"{comparison['ratio']:.3g}×" if comparison["verdict"] == "slower" else comparison["verdict"]
    held = {"verdict": comparison["verdict"] in expected["verdict"]}
    if "cause" not in expected:
        return [verdict, "", ", ".join(kinds) or "none"], held | {"no finding where there is no gap": not kinds}
    top = matching_hotspot(comparison, expected["hotspot"])
    blamed = blamed_decoys(comparison, decoys(document, expected))
    first = "".join(kinds[:1])
    held |= {
        "top hotspot": bool(top),
        "first finding": first in expected.get("finding", kinds),
        "no decoy blamed": not blamed,
    }
    hotspot = f"{top['share']:.0%} {top['level']} `{top['name'][-60:]}`" if top else "**none matches**"
    finding = first if held["first finding"] else f"**{first or 'none'}**"
    if "mechanism" in expected:
        told = "\n".join(text for each in comparison["findings"][:1] for text in (each["summary"], *each["evidence"]))
        held["mechanism"] = bool(re.search(expected["mechanism"], told, re.I))
        finding += "" if held["mechanism"] else ", **without the mechanism**"
    return [verdict, hotspot, finding + "".join(f", **blames {name}**" for name in blamed)], held


def judge_proof(document, expected):
    """As `judge`. A library inside the expected package is that same answer, made more exact."""
    comparison = comparison_of(document, expected)
    causes, experiments = comparison["causes"], (comparison["explanation"] or {}).get("experiments", [])
    found = [("package", cause["package"]) if cause["package"] else (cause["kind"], cause["name"]) for cause in causes]
    is_right = found == ([(expected["cause"]["kind"], expected["cause"]["name"])] if "cause" in expected else [])
    named = " and ".join(f"{each['recovered']:.0%} {each['kind']} `{each['name']}`" for each in causes) or "none"
    functions = [f"`{code['function'] or code['file']}`" for cause in causes for code in cause["code"] or ()]
    named += f": {', '.join(functions)}" if functions else ""
    statuses = ", ".join(f"{finding['kind']} {finding['status']}" for finding in comparison["findings"])
    row = [named if is_right else f"**{named}**", str(len(experiments)), statuses]
    return row, {"the expected cause and no other": is_right}


def print_row(cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def main():
    arguments, results = parse_arguments(flags=["--explain", "--harmless", "--scripts"]), {}
    header = ["case", "ratio", "top hotspot that matches", "first finding"]
    if arguments.explain:
        header += ["cause", "experiments", "remedies tried"]
    print_row(header)
    print_row(["---"] * len(header))
    with Targets() as targets, fresh_fleet(arguments.home) as fleet:
        for case in arguments.cases:
            expected = json.loads((case / "expected.json").read_text())
            folder = with_harmless_differences(case, fleet.folder / case.name) if arguments.harmless else case
            if arguments.scripts and (case / "workload.py").exists():
                folder = as_script(folder, fleet.folder / f"{case.name}_script", fleet)
                if expected.get("cause", {}).get("kind") == "param":
                    expected["cause"] = {"kind": "args", "name": "args"}
            document = fleet("run", folder / "spec.toml", "--json", timeout=3600).json
            judged = [judge(document, expected)]
            if arguments.explain:
                judged.append(judge_proof(fleet("explain", document["run"], "--json", timeout=3600).json, expected))
            print_row([case.name, *(cell for row, _ in judged for cell in row)])
            for name, holds in (item for _, held in judged for item in held.items()):
                results.setdefault(name, []).append(holds)
        print()
        for name, held in results.items():
            allowed = len(held) * 2 // 13 if name == "first finding" else 0
            targets.check(held.count(False) <= allowed, f"{name}: {sum(held)} of {len(held)}")


if __name__ == "__main__":
    main()
