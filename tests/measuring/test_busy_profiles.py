"""Hotspots and findings of workloads that keep a CPU busy."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.rig import browser
from tests.rig.fleet import hotspots, warnings_of
from tests.rig.libraries import bundling_wheel, compile_library
from tests.rig.marks import needs_gcc, needs_two_cpus
from tests.rig.profiles import PARALLEL, ROUNDS, top, with_perf
from tests.rig.wheels import make_wheel

KERNELS = """
double crunch(double x, long n) {
    long sum = 0;
    for (long i = 0; i < n; i++) for (long j = 0; j < 4; j++) for (long k = 0; k < 4; k++) sum += (i ^ 77) + j * k;
    return x * sum;
}
long twice(long x) { return 2 * x; }
long thrice(long x) { return 3 * x; }
"""


CRUNCHER = """
import ctypes, glob, os
library = ctypes.CDLL(glob.glob(os.path.join(os.path.dirname(__file__), "cruncher.libs", "*"))[0])
def crunch():
    library.crunch(ctypes.c_double(1), ctypes.c_long(200_000))
"""


STENCIL = """
double sums[64];
void work(void) {
    #pragma omp parallel for
    for (int i = 0; i < 64; i++) sums[i] += i;
}
"""


def two_builds(fleet):
    """Of one library, whose name has another hash in each."""
    wheels = []
    for version, level, name in (("1.0", "-O3", "libcrunch-0123abcd.so"), ("2.0", "-O0", "libcrunch-89ef4567.so")):
        library = compile_library(fleet.folder / name, KERNELS, level)
        wheels.append(make_wheel(fleet.folder, "cruncher", version, CRUNCHER, files={f"cruncher.libs/{name}": library}))
    fleet.write("bench.py", "import cruncher\ndef build():\n    return cruncher.crunch")
    variants = f'variants.a.wheel = "{wheels[0].name}"\nvariants.b.wheel = "{wheels[1].name}"\n'
    return f'workload = "bench.py"\n{ROUNDS}{variants}'


@needs_gcc
@pytest.mark.parametrize("perf", [None, "echo 'Consider adjusting /proc/sys/kernel/perf_event_paranoid'; exit 255"])
def test_a_symbol_is_matched_through_hashed_names_by_perf_or_else_by_py_spy(fleet, perf):
    document = fleet.run(two_builds(fleet), variables=with_perf(fleet, perf) if perf else None)
    comparison = document["comparisons"][0]
    symbol = top(comparison, "native")
    assert (symbol["name"], symbol["package"]) == ("libcrunch-89ef4567.so:crunch", "cruncher")
    assert (symbol["replaces"], symbol["baseline"]["seconds"] > 0) == (None, True)
    assert comparison["findings"][0]["kind"] == "unoptimised"
    assert "cruncher-1.0-py3-none-any.whl" in comparison["findings"][0]["remedy"]
    assert not perf or "perf is not allowed" in warnings_of(document, "missing-evidence")


def test_across_hosts_a_variable_that_causes_page_faults_is_found_and_a_harmless_one_is_not(fresh, start_sshd):
    fresh.ssh_config.write_text(start_sshd().entry("box"))
    fresh.write("bench.py", "def build():\n    return lambda: sum(len(bytearray(b'x') * 2_000_000) for _ in range(4))")
    spec = f"""
    hosts = ["local", "box"]
    workload = "bench.py"
    {ROUNDS}
    host.box.env = {{ MALLOC_MMAP_THRESHOLD_ = 4096, TZ = "UTC" }}
    """
    (comparison,) = fresh.run(spec)["comparisons"]
    assert (comparison["kind"], top(comparison, "system")["name"]) == ("host", "page faults")
    assert top(comparison, "python")["name"].startswith("bench.py:")
    finding = comparison["findings"][0]
    assert (finding["kind"], finding["remedy"]) == ("allocator", 'unset = ["MALLOC_MMAP_THRESHOLD_"]')
    touching = [each["name"] for each in comparison["differences"] if each["touches_hotspot"]]
    assert ("MALLOC_MMAP_THRESHOLD_" in touching, "TZ" in touching) == (True, False)


@needs_gcc
@needs_two_cpus
def test_threads_pinned_to_one_cpu_are_seen(fleet):
    compile_library(fleet.folder / "libwork.so", PARALLEL, "-fopenmp")
    fleet.write("bench.py", "import ctypes\ndef build():\n    return ctypes.CDLL('./libwork.so').work")
    first = min(os.sched_getaffinity(0))
    spec = f"""
    workload = "bench.py"
    files = ["libwork.so"]
    {ROUNDS}
    variants.a.threads = 1
    variants.b = {{ threads = 2, env.GOMP_CPU_AFFINITY = "{first}" }}
    """
    document = fleet.run(spec)
    assert document["cells"][1]["threads"] == [str(first)] * 2
    assert "cpu wait" in [hotspot["name"] for hotspot in hotspots(document["comparisons"][0], "system")]
    assert document["comparisons"][0]["findings"][0]["kind"] == "affinity"


@needs_two_cpus
def test_an_openmp_case_shows_where_its_threads_spin(fleet, chromium):
    runtime = subprocess.check_output(["gcc", "-print-file-name=libgomp.so.1"], text=True).strip()
    wheel = bundling_wheel(fleet.folder, "stencil", "1.0", STENCIL, [Path(runtime)], "-fopenmp")
    fleet.write("bench.py", "import stencil\ndef build():\n    return stencil.work")
    pinned = f'{{ GOMP_CPU_AFFINITY = "{min(os.sched_getaffinity(0))}", OMP_WAIT_POLICY = "ACTIVE" }}'
    fleet.run(
        f'workload = "bench.py"\nwheel = "{wheel.name}"\nmeasure.rounds = 2\n'
        f"variants.single.threads = 1\nvariants.pinned = {{ threads = 2, env = {pinned} }}"
    )
    fleet("report", "last", "-o", "openmp.html")
    with browser.opened(chromium, fleet.folder / "openmp.html") as page:
        assert "slower than single" in page.inner_text("h1")
        assert "GOMP_CPU_AFFINITY" in page.inner_text("header")
        assert page.locator(".flame button.up", has_text="libgomp").count()
