"""Whether a comparison whose processes are dear to start, gpt_block eager and compiled, settles in the default budget.

    python -m benchmarks.dear_setup [--home FOLDER]

The host needs a C++ compiler.
"""

import argparse
from pathlib import Path

from benchmarks import Targets, fresh_fleet, timed

SPEC = """
model = "gpt_block"
python = "3.11"
requirements = ["torch==2.13.0+cpu", "numpy==2.4.6"]
measure.profile = false

[variants.eager]

[variants.compiled]
params.compile = true
"""


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--home", type=Path, help="a FLEET_HOME that keeps the downloads from one time to the next")
    with Targets() as targets, fresh_fleet(parser.parse_args().home) as fleet:
        document, seconds = timed(fleet, "run", fleet.write("spec.toml", SPEC))
        for cell in document["cells"]:
            starting = f"set-up {cell['setup_seconds']:.1f} s, first call {cell['first_call_seconds']:.1f} s"
            print(f"{cell['variant']}: {starting}, later calls {cell['seconds'] * 1e3:.0f} ms")
        comparison = document["comparisons"][0]
        verdict = comparison["verdict"] + (" (provisional)" if comparison["provisional"] else "")
        effort = f"{comparison['rounds']} rounds, {comparison['method']}, in {seconds:.0f} s"
        is_settled = comparison["verdict"] != "inconclusive" and not comparison["provisional"]
        targets.check(is_settled, f"compiled against eager: {verdict} at {comparison['ratio']:.3f}×, after {effort}")


if __name__ == "__main__":
    main()
