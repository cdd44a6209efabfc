"""Bisects SciPy's real releases, for a regression in `linprog` and for its fix."""

import math

from benchmarks import Targets, fresh_fleet
from benchmarks.cases import SLOWDOWNS, parse_arguments

SPEC = SLOWDOWNS / "scipy_linprog_basis" / "spec.toml"
# From --good and --bad to the neighbours.
EXPECTED = {("1.14.1", "1.15.2"): ("1.14.1", "1.15.0"), ("1.16.0", "1.15.0"): ("1.15.3", "1.15.2")}

with Targets() as targets, fresh_fleet(parse_arguments().home) as fleet:
    for (good, bad), neighbours in EXPECTED.items():
        found = fleet("bisect", SPEC, "--package", "scipy", "--good", good, "--bad", bad, "--json", timeout=3600).json
        targets.check((found["last_good"], found["first_bad"]) == neighbours, f"{good} to {bad}: {found['answer']}")
        measured, count = sum(row["rounds"] > 0 for row in found["versions"]), len(found["versions"])
        targets.check(measured <= math.ceil(math.log2(count)) + 3, f"  {measured} of {count} versions measured")
