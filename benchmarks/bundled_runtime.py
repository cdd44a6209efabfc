"""Two wheels of one C extension that differ only in the OpenMP runtime that they bundle. Is the library named?"""

import asyncio
import os
import platform
import subprocess
from pathlib import Path

from benchmarks import Targets, fresh_fleet
from benchmarks.cases import parse_arguments
from fleet_deploy.conda import packages
from tests.rig.libraries import bundling_wheel

SOURCE = """
double sums[4096];
void work(void) {
    for (int pass = 0; pass < 20; pass++) {
        #pragma omp parallel for
        for (int i = 0; i < 4096; i++) sums[i] = sums[i] / 2 + i;
    }
}
"""
# A plain -fopenmp would also link to GNU's runtime.
OPTIONS = "-O2", "-Wp,-fopenmp"
# With more threads than CPUs, GNU's runtime stops spinning of itself, and LLVM's does as it is told.
SPEC = """
workload = "bench.py"
threads = 4
cpus = "{cpus}"
env = {{ OMP_WAIT_POLICY = "ACTIVE", KMP_USE_YIELD = "0" }}
variants.gnu.wheel = "{gnu}"
variants.llvm.wheel = "{llvm}"
"""


def runtimes(folder):
    """GNU's from the compiler, and LLVM's from conda-forge."""
    gnu = subprocess.run(["gcc", "-print-file-name=libgomp.so.1"], capture_output=True, text=True, check=True)
    (folder / "conda").mkdir()
    host = platform.machine(), *platform.libc_ver()
    llvm = asyncio.run(packages.unpack("llvm-openmp", *host, folder, folder / "conda"))
    return {"gnu": Path(gnu.stdout.strip()), "llvm": llvm.prefix / "lib" / "libomp.so"}


with Targets() as targets, fresh_fleet(parse_arguments().home) as fleet:
    wheels = {
        name: bundling_wheel(fleet.folder / name, "stencil", "1.0", SOURCE, [path], *OPTIONS)
        for name, path in runtimes(fleet.folder).items()
    }
    fleet.write("bench.py", "import stencil\ndef build():\n    return stencil.work")
    cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    comparison = fleet.run(SPEC.format(cpus=cpus, **wheels), "--explain")["comparisons"][0]
    causes = [(cause["kind"], cause["name"], cause["package"]) for cause in comparison["causes"]]
    text = (comparison["explanation"] or {"answer": f"the verdict is {comparison['verdict']}"})["answer"]
    targets.check(causes in ([("library", name, "stencil")] for name in ("libomp", "libgomp")), text)
