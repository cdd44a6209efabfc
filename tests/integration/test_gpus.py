"""The whole path of a GPU run, with stand-ins for the GPU: recorded traces and XML, and small compiled libraries."""

import gzip
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from fleet_agent.gpus import smi
from fleet_agent.probe import hooked
from fleet_agent.probe.messages import Order
from fleet_coordinator.analysis.facts.gpus import gpu_hazards
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_proto.schema.evidence_pb2 import Gpu, ProcessMap, TrialResult, Usage
from fleet_proto.schema.records_pb2 import Cell
from tests.rig.fleet import cell, host_states, hotspots, warning_kinds, warnings_of
from tests.rig.libraries import compile_library
from tests.rig.marks import needs_hardware
from tests.rig.paths import RIG
from tests.rig.traces import CUTLASS, H100, layer, simulate, write_nsys
from tests.rig.wheels import make_wheel

XML = (H100 / "nvidia-smi.xml").read_text()
WORKLOAD = f"""
    import os, torch
    def build(vocab=50304, dtype="fp16"):
        name = {{50304: "baseline", 50257: "unaligned-vocab"}}[vocab]
        if dtype == "fp32":
            name = "tf32-off" if os.environ.get("NVIDIA_TF32_OVERRIDE") == "0" else "tf32-on"
        return lambda: torch.launch("{H100}/" + name + ".json.gz")
    """
# Its one context's work takes as long as was queued.
DRIVER = """
#include <unistd.h>
static int queued, started;
int cuInit(int flags) { started = 1; return 0; }
void cuLaunchKernel(int micros) { queued += micros; }
int cuDeviceGetCount(int *count) { *count = 1; return started ? 0 : 3; }
int cuDeviceGet(int *device, int number) { *device = number; return 0; }
int cuDevicePrimaryCtxGetState(int device, int *flags, int *active) { *active = 1; return 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { *context = &queued; return 0; }
int cuCtxPushCurrent_v2(void *context) { return 0; }
int cuCtxPopCurrent_v2(void **context) { return 0; }
int cuCtxSynchronize(void) { usleep(queued); queued = 0; return 0; }
int cuMemGetInfo_v2(size_t *free, size_t *total) { *free = 3000000; *total = 8000000; return 0; }
int cuProfilerStart(void) { return 0; }
int cuProfilerStop(void) { return 0; }
"""
CUBLAS = """
int cublasCreate_v2(void) { return 0; }
int cublasGetProperty(int part, int *value) { *value = (int[]){11, MINOR, 1}[part]; return 0; }
int cublasMinor(void) { return MINOR; }
"""


def with_programs(fleet, **scripts):
    for name, script in scripts.items():
        fleet.write(f"bin/{name.replace('_', '-')}", f"#!/bin/sh\n{script}\n").chmod(0o755)
    fleet.variables["PATH"] = f"{fleet.folder}/bin:{os.environ['PATH']}"


@pytest.fixture
def gpu_host(fleet):
    with_programs(fleet, nvidia_smi=f"cat {fleet.write('smi.xml', XML)}")
    make_wheel(fleet.folder, "torch", "2.11", (RIG / "gpu_torch.py").read_text())
    fleet.write("bench.py", WORKLOAD)
    return fleet


def test_a_run_finds_and_proves_an_unaligned_dimension(gpu_host):
    spec = """
        workload = "bench.py"
        wheel = "torch-2.11-py3-none-any.whl"
        variants.padded.params.vocab = 50304
        variants.odd = { params.vocab = 50257, env.HARMLESS = "1" }
        """
    document = gpu_host.run(spec, "--explain")
    comparison = document["comparisons"][0]
    # The work is queued on a GPU that is not the current one.
    assert cell(document, "odd")["seconds"] > 3 * 22.4e-3 / 8
    assert cell(document, "odd")["peak_gpu_memory_bytes"] == 2 << 30
    assert [each["name"].endswith("align1") for each in hotspots(comparison, "kernel")] == [True] * 3
    assert {each["level"] for each in comparison["hotspots"]} <= {"op", "kernel", "system"}
    (finding,) = comparison["findings"]
    assert (finding["kind"], finding["status"], finding["remedy"]) == (
        "gpu-kernel",
        "confirmed",
        "params.vocab = 50304",
    )
    assert [(cause["kind"], cause["name"]) for cause in comparison["causes"]] == [("param", "vocab")]
    assert not any(kind.startswith("gpu") for kind in warning_kinds(document))

    gpu_host("gc")
    text = gpu_host("show", document["explains"], "--kernels", "--env", "--save", "out").out
    assert all(words in text for words in ("H100 80GB HBM3", "580.178.04 (CUDA 13.0)", "700 W", "in place of nvjet"))
    assert json.loads(gzip.decompress((gpu_host.folder / "out/odd/trace.json.gz").read_bytes()))["traceEvents"]
    assert "dimension 50257" in gpu_host("diff", "out/padded", "out/odd").out


@pytest.mark.parametrize("window", ["", 'window = { skip = 2, count = 6 }\nmetrics.step = "took ([\\\\d.]+) s"'])
def test_a_script_is_traced_and_tied_to_a_variable_on_a_busy_gpu(gpu_host, window):
    busy = XML.replace("<processes>", "<processes><process_info><type>C</type></process_info>")
    gpu_host.write("smi.xml", busy)
    gpu_host.write(
        "train.py",
        f"""
        import itertools, multiprocessing, time, bench, torch
        step = bench.build(dtype="fp32")
        step()
        loader = multiprocessing.get_context("fork").Process(target=time.sleep, args=[60], daemon=True)
        loader.start()
        for _ in {"itertools.count()" if window else "range(11)"}:
            assert loader.is_alive()
            began = time.perf_counter()
            step(), torch.cuda.synchronize(1)
            print("took", time.perf_counter() - began, "s")
        """,
    )
    spec = 'script = "train.py"\nfiles = ["bench.py"]\nwheel = "torch-2.11-py3-none-any.whl"\n'
    document = gpu_host.run(f"{spec}{window}\n[variants.on]\n[variants.off]\nenv.NVIDIA_TF32_OVERRIDE = 0")
    finding = document["comparisons"][0]["findings"][0]
    assert (finding["kind"], finding["remedy"]) == ("gpu-kernel", 'unset = ["NVIDIA_TF32_OVERRIDE"]')
    assert "tensor cores" in finding["summary"]
    # A window's steps are counted by their time, which a busy machine stretches.
    assert 1 / 3 < cell(document, "off")["gpu_trace"]["kernels_a_step"] / (120 if window else 1400) < 3
    assert "1 other process" in warnings_of(document, "gpu-shared")


SPIN = "began = time.process_time()\nwhile time.process_time() < began + 0.1: pass\n"


@pytest.mark.parametrize(
    ("script", "outcome"),
    [
        (f"torch.on_start = lambda: sys.modules['slow'].is_whole\nstep()\nimport slow\n{SPIN}", "path"),
        (f"with torch.profiler.profile(['CUDA']):\n step()\n exec({SPIN!r})", "profiler itself"),
        (f"step()\n{SPIN}with torch.profiler.profile(['CUDA']): pass", "profiler itself"),
        (f"torch.on_start = lambda: 1 / 0\nstep()\n{SPIN}", "did not start: division"),
        (f"torch.on_start = ask\nstep(), ask()\n{SPIN}", "path"),
    ],
)
def test_the_tracer_starts_without_harm_to_the_job(fleet, script, outcome):
    window = "ask" in script
    fleet.write("torch.py", (RIG / "gpu_torch.py").read_text())
    fleet.write("slow.py", f"import time\n{SPIN}is_whole = True")
    order = Order("kernels", str(fleet.folder), profile_seconds=10, has_window=window)
    fleet.write("order", json.dumps(order._asdict()))
    head = f"import os, sys, time, torch\nask = lambda: os.kill(os.getpid(), {hooked.REQUEST_SIGNAL})\n"
    head += "step = lambda: setattr(torch.cuda, '_initialized', True)\n"
    variables = {"FLEET_PROBE": f"probe:{fleet.folder}", "PYTHONPATH": str(Path(hooked.__file__).parent / "hook")}
    subprocess.run([sys.executable, fleet.write("job.py", head + script)], env=variables, check=True)
    (report,) = fleet.folder.glob("*.report")
    assert outcome in report.read_text().splitlines()[0]


def test_without_torch_the_driver_is_waited_for_and_nsys_ties_kernels_to_the_loaded_cublas(fleet):
    folder = fleet.folder
    driver = compile_library(folder / "libcuda.so.1", DRIVER)
    for minor, step in ((4, layer(CUTLASS, 2500)), (6, layer(micros=500))):
        compile_library(folder / f"11.{minor}" / "libcublas.so.11", CUBLAS, f"-DMINOR={minor}")
        write_nsys(folder / f"{minor}.sqlite", simulate(step, steps=10))
    make_wheel(folder, "blas", "1", files={"libcublas.so.11": folder / "11.4" / "libcublas.so.11"})
    with_programs(
        fleet,
        nvidia_smi=f"cat {fleet.write('smi.xml', XML.replace('slowdown>Not Active', 'slowdown>Active'))}",
        nsys='case "$*" in *--help*) echo --cuda-graph-trace=; exit;; *--cuda-graph-trace=node*) ;; *) exit 1;; esac\n'
        'shift; while [ "${1#--}" != "$1" ]; do case $1 in --output=*) out=${1#*=};; esac; shift; done\n'
        f'"$@"; cp {folder}/$(cat "$TMPDIR/minor").sqlite "$out.sqlite"',
    )
    fleet.write(
        "bench.py",
        f"""
        import ctypes, os, blas
        def build():
            driver = ctypes.CDLL("{driver}")
            minor = ctypes.CDLL(os.path.dirname(blas.__file__) + "/libcublas.so.11").cublasMinor()
            print(minor, file=open(os.environ["TMPDIR"] + "/minor", "w"), flush=True)
            driver.cuInit(0)
            return lambda: driver.cuLaunchKernel(5070 if minor == 4 else 1070)
        """,
    )
    document = fleet.run(
        """
        workload = "bench.py"
        wheel = "blas-1-py3-none-any.whl"
        variants.old = {}
        variants.new.replace_libraries."libcublas.so*" = "11.6/libcublas.so.11"
        """
    )
    old = cell(document, "old")
    assert (old["seconds"] > 5e-3, old["peak_gpu_memory_bytes"], old["cuda"]) == (True, 5e6, {"cuBLAS": "11.4.1"})
    (finding,) = document["comparisons"][0]["findings"]
    assert "CUTLASS's, where new runs cuBLAS's; it loads cuBLAS 11.4.1, and new cuBLAS 11.6.1" in finding["summary"]
    assert finding["remedy"].startswith('replace_libraries."libcublas.so*" = ')
    assert "thermal" in warnings_of(document, "gpu-throttled")
    fleet("show", "last", "--save", "out")
    assert fleet("diff", "out/new", "out/old", "--json").json["findings"][0]["kind"] == "gpu-kernel"
    packed = [path.read_bytes() for path in (fleet.home / "files").iterdir()]
    assert not any(b"hunter22" in gzip.decompress(data) for data in packed if data.startswith(b"\x1f\x8b"))


@needs_hardware(not smi.find_program("nvidia-smi", os.environ), "a machine without a GPU")
def test_a_cell_that_needs_a_gpu_fails_with_the_reason(fleet):
    document = fleet.run('model = "gpt_block"\nparams.device = "cuda"', status=3)
    assert "this host has no GPU" in cell(document)["error"]
    script = "raise RuntimeError('The NVIDIA driver on your system is too old (found version 11040).')"
    with_programs(fleet, nvidia_smi=f"cat {fleet.write('smi.xml', XML.replace('>13.0<', '>11.4<'))}")
    document = fleet.run(f'script = "{fleet.write("old.py", script).name}"', status=3)
    assert "driver is 580.178.04, which runs CUDA up to 11.4" in cell(document)["error"]


def test_collect_brings_back_what_the_job_wrote_without_its_secrets(fleet):
    fleet.write("out/shipped.txt", "not written by the job")
    document = fleet.run(
        r"""
        command = 'mkdir -p "out/a b"; echo "token $HF_TOKEN" >"out/a b/log.txt"; printf "\0$HF_TOKEN" >out/dump'
        env.HF_TOKEN = "hunter22"
        files = ["out"]
        collect = ["out", "*.nothing"]
        measure = { rounds = 1, profile = false }
        """
    )
    assert [file["path"] for file in cell(document)["collected"]] == ["out/a b/log.txt"]
    assert all(words in warnings_of(document, "missing-evidence") for words in ("*.nothing", "out/dump, which holds"))
    fleet("show", "last", "--save", "saved")
    assert (fleet.folder / "saved/default/collected/out/a b/log.txt").read_text().startswith("token <secret:")


def test_an_older_drivers_names_are_read_too():
    older = XML.replace("clocks_event_reason", "clocks_throttle_reason").replace("gpu_power_readings", "power_readings")
    older = older.replace("current_power_limit>700", "enforced_power_limit>250").replace(
        "W</current_power_limit", "W</enforced_power_limit"
    )
    (gpu,) = smi.parse(older.replace("sw_power_cap>Not Active", "sw_power_cap>Active").encode()).gpus
    assert (gpu.power_limit_watts, gpu.default_power_watts, gpu.throttling) == (250, 700, ["sw_power_cap"])
    assert (gpu.max_clock_mhz, gpu.pcie_generation, gpu.pcie_width, gpu.memory_bytes) == (1980, 5, 16, 81559 << 20)


@pytest.mark.parametrize(
    "old",
    [
        "",
        "<driver_version>615.71.09 [Deprecated]</driver_version><cuda_version>13.4 [Deprecated]</cuda_version>",
        "<driver_version>Deprecated</driver_version><cuda_version>N/A</cuda_version>",
    ],
)
def test_a_newer_drivers_versions_are_read_too(old):
    new = "<kmd_version>615.71.09</kmd_version><cuda_umd_version>13.4</cuda_umd_version>"
    facts = smi.parse(re.sub(r"<driver_version>.*?</cuda_version>", old + new, XML, flags=re.S).encode())
    assert (facts.gpu_driver, facts.cuda_version, len(facts.gpus)) == ("615.71.09", "13.4", 1)


@pytest.mark.parametrize(
    ("counters", "is_throttled"),
    [([(100, 101)], False), ([(100, 110)], True), ([(100, 110), (110, 0)], True), ([(0, 10), (10, None)], True)],
)
def test_throttling_is_set_against_the_time_between_the_counters_readings(counters, is_throttled):
    def reading(seconds):
        return [] if seconds is None else [Gpu(uuid="GPU-1", throttled_seconds={"sw_power_cap": seconds})]

    trials = [
        TrialResult(seconds=60, usage=Usage(wall_seconds=0.5), gpus_before=reading(before), gpus_after=reading(after))
        for before, after in counters
    ]
    known = CellEvidence(Cell(host="local", variant="a"), dict(enumerate(trials)))
    known.process = ProcessMap(uses_gpu=True)
    assert ("gpu-throttled" in dict(gpu_hazards(known))) == is_throttled


def test_links_come_from_nvidias_bindings(fleet):
    source = """
    #include <string.h>
    typedef struct { char old[16]; unsigned domain, bus, device; } Pci;
    int nvmlInitWithFlags(int flags) { return 0; }
    int nvmlDeviceGetCount_v2(int *count) { *count = 3; return 0; }
    int nvmlDeviceGetHandleByIndex_v2(int index, long *gpu) { *gpu = index + 1; return 0; }
    int nvmlDeviceGetPciInfo_v3(long gpu, Pci *pci) { pci->device = 5 + gpu; return 0; }
    int nvmlDeviceGetNvLinkState(long gpu, int link, int *on) { *on = 1; return gpu < 3 && link < 12 ? 0 : 3; }
    int nvmlDeviceGetNvLinkRemotePciInfo_v2(long gpu, int link, Pci *pci) { pci->device = 8 - gpu; return 0; }
    int nvmlDeviceGetTopologyCommonAncestor(long one, long other, int *level) { *level = 50; return 0; }
    """
    compile_library(fleet.folder / "libnvidia-ml.so.1", source)
    head, gpu = XML.removesuffix("\n").removesuffix("</nvidia_smi_log>").split("<gpu id=")
    gpus = "".join(f"<gpu id={gpu}".replace(":06.0", f":0{number}.0") for number in (6, 7, 8))
    with_programs(fleet, nvidia_smi=f"cat {fleet.write('smi.xml', f'{head}{gpus}</nvidia_smi_log>')}")
    fleet("deploy", "local")
    facts = host_states(fleet("hosts", "--json", variables={"LD_LIBRARY_PATH": str(fleet.folder)}))["local"]["facts"]
    assert facts["gpus"][0]["peers"] == {"0000:00:07.0": "NVLink ×12", "0000:00:08.0": "the link between sockets"}
    assert "H100 80GB HBM3 ×3" in fleet("hosts").out
