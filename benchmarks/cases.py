"""Runs folders that each hold a spec.toml and an expected.json, and holds the verdicts against the expected ones.

python -m benchmarks.cases FOLDER...
"""

import json
import sys
from pathlib import Path

from benchmarks import Targets, fresh_fleet

with Targets() as targets, fresh_fleet() as fleet:
    for case in (Path(argument).resolve() for argument in sys.argv[1:]):
        expected = json.loads((case / "expected.json").read_text())["verdict"]
        document = fleet("run", case / "spec.toml", "--json", status=None, timeout=3600).json
        found = (document.get("comparisons") or [{"verdict": document.get("error"), "ratio": None}])[0]
        figures = f"{found['ratio']:.3g}×, {found['rounds']} rounds" if found["ratio"] else "no ratio"
        warnings = "".join(f", warning {warning['kind']}" for warning in document.get("warnings", []))
        text = f"{case.name}: {found['verdict']}, {figures}{warnings} (expected {' or '.join(expected)})"
        targets.check(found["verdict"] in expected, text)
