"""`fleet diff` on made-up files in the forms that servers, AMD's GPUs, CPUs, Nsight Systems and vLLM write."""

import gzip
import os
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from fleet_cli.render.diagnosis.diffs import diff_lines
from fleet_coordinator.diff.inputs import diff_files
from fleet_coordinator.errors import InputError
from fleet_coordinator.traces.files import read_trace
from tests.rig.fleet import hotspots, warning_kinds, warnings_of
from tests.rig.marks import needs_hardware
from tests.rig.traces import ADD, H100, Launch, layer, simulate, write_kineto, write_nsys
from tests.unit.test_diff import DUMP, diff, kinds

TENSILE = "Cijk_Alik_Bljk_BBS_BH_MT64x64x128_MI16x16x1"


def text_of(first, second):
    return "\n".join(diff_lines(diff_files(first, second), all_kernels=True))


def renamed(rows, name, category="user_annotation"):
    """With its steps' marks under another name, which gets each step's number."""
    numbers = iter(range(1000))
    return [(category, name.format(next(numbers)), *row[2:]) if row[0] == "user_annotation" else row for row in rows]


@pytest.mark.parametrize("beside", [[Launch("", ADD, 50)], []])
def test_a_cuda_graph_that_nsys_recorded_whole_is_gpu_work(tmp_path, beside):
    a, b = (write_nsys(tmp_path / f"{n}.sqlite", simulate([Launch("", "graph", n), *beside])) for n in (2000, 6000))
    document = diff(a, b)
    assert [(each["name"], round(each["share"], 1)) for each in document["hotspots"]] == [("CUDA graph", 1)]
    assert (kinds(document), "gpu-slower" in warning_kinds(document)) == (["gpu-kernel"], False)
    assert "--cuda-graph-trace=node" in document["findings"][0]["remedy"]


def test_a_job_that_already_uses_graphs_is_not_told_to(tmp_path):
    def rows(host):
        return [
            (kind, name.replace("LaunchKernel", "GraphLaunch"), *rest)
            for kind, name, *rest in simulate(layer(host=host))
        ]

    document = diff(write_kineto(tmp_path / "a.json", rows(5)), write_kineto(tmp_path / "b.json", rows(400)))
    assert (kinds(document), "graph" in document["findings"][0]["remedy"]) == (["gpu-idle"], False)


def on_amd(path, step, gpu="AMD Instinct MI300X"):
    """Its kernels name a device that the list of devices lacks."""
    rows = [(*row[:4], row[4] | {"device": 2}) if row[0] == "kernel" else row for row in simulate(step)]
    return write_kineto(path, rows, gpu, hip_runtime_version=60443483)


@pytest.mark.parametrize(("listed", "named"), [("AMD Instinct MI300X", "AMD Instinct MI300X"), (None, "AMD GPU")])
def test_amds_gpu_and_hips_version_are_named(tmp_path, listed, named):
    nvidia = write_kineto(tmp_path / "a.json", simulate(layer()), cuda_runtime_version=12040)
    document = diff(nvidia, on_amd(tmp_path / "b.json", layer(TENSILE, 600), listed))
    assert (document["candidate"]["gpu"], document["candidate"]["facts"]) == (listed, {"HIP runtime": "6.4.43483"})
    assert f"b's {named}" in document["findings"][0]["summary"]
    assert "one model of GPU" in document["findings"][0]["remedy"]


def test_the_side_with_the_shorter_step_is_not_called_slower(tmp_path):
    a = write_kineto(tmp_path / "a.json", simulate(layer(micros=100, host=1000)))
    b = on_amd(tmp_path / "b.json", layer(TENSILE, 200, host=940))
    document = diff(a, b)
    assert (document["verdict"], document["ratio"] < 1) == ("inconclusive", True)
    assert "A step of b is shorter" in document["summary"]
    assert hotspots(document, "kernel")[0]["candidate"]["seconds"] == pytest.approx(200e-6, rel=0.05)
    assert "slower than" not in text_of(a, b) + text_of(b, a)


@pytest.mark.parametrize("collective", ["rccl_main_kernel(ncclDevComm*, unsigned long)", "mscclKernel_Sum_half_LL"])
def test_a_ratio_without_collectives_has_its_row(tmp_path, collective):
    a, b = (
        write_kineto(tmp_path / name, simulate([*layer(micros=micros), Launch("", collective, 9000 - 1.9 * micros)]))
        for name, micros in (("a.json", 300), ("b.json", 600))
    )
    document = diff(a, b)
    ours, theirs = (document[side]["computing_seconds"] for side in ("baseline", "candidate"))
    assert document["ratio"] == theirs / ours == pytest.approx(1270 / 670, rel=0.03)
    assert ("without collectives take" in document["summary"], "without collectives, summed" in text_of(a, b)) == (
        True,
        True,
    )


@pytest.mark.parametrize("name", ["step[DECODE bs={}]", "execute_{}_context_0", "## decode ##"])
@pytest.mark.parametrize("steps", [1, 3])
def test_marks_of_any_name_come_before_repeats(tmp_path, name, steps):
    rows = simulate(layer() * 12, steps)
    for file in (
        write_kineto(tmp_path / "a.json", renamed(rows, name)),
        write_nsys(tmp_path / "a.sqlite", renamed(rows, name, "nvtx")),
    ):
        side = diff(file, file)["baseline"]
        assert (side["steps_from"], side["steps"], side["kernels_a_step"]) == ("marks", steps, 48)


def test_the_outermost_range_that_recurs_is_the_step(tmp_path):
    layers = renamed(simulate(layer(), 12), "attention {}")
    starts = [row[2] for row in layers if row[0] == "user_annotation"] + [layers[-1][2] + layers[-1][3]]
    requests = [("user_annotation", "request", starts[n], starts[n + 4] - starts[n], {}) for n in (0, 4, 8)]
    whole = ("user_annotation", "main", 0, 1e6, {})
    assert read_trace(write_kineto(tmp_path / "a.json", [*layers, *requests, whole])).steps == 3


@pytest.mark.parametrize("place", [0, 5])
def test_a_stall_in_the_only_marked_step_counts(tmp_path, place):
    step = layer() * 12
    stalled = [*step[:place], replace(step[place], first=("hipMemcpyWithStream", 463_000)), *step[place + 1 :]]
    a, b = (
        write_kineto(tmp_path / name, renamed(simulate(launches, 1), "run_batch"))
        for name, launches in (("a.json", step), ("b.json", stalled))
    )
    document = diff(a, b)
    assert (document["verdict"], kinds(document)) == ("slower", ["gpu-idle"])
    assert document["candidate"]["step_seconds"] == pytest.approx(0.47, abs=0.005)


@pytest.mark.parametrize("turns", [10, 24, 60])
def test_a_range_around_a_whole_loop_is_not_slower_for_more_turns(tmp_path, turns):
    a, b = (
        write_kineto(tmp_path / f"{count}.json", renamed(simulate(layer() * count, 1), "benchmark"))
        for count in (20, turns)
    )
    document = diff(a, b)
    assert (document["verdict"], kinds(document)) == ("inconclusive", [])
    assert document["ratio"] == pytest.approx(1, rel=0.05)
    assert "times the calls" in warnings_of(document, "unlike-steps")


def test_time_that_the_usual_step_leaves_out_is_said(tmp_path):
    step = layer() * 12
    stalled = [*step[:20], replace(step[20], first=("hipMemcpyWithStream", 463_000)), *step[21:]]
    file = write_kineto(tmp_path / "a.json", simulate(stalled, 1, marks=False))
    document = diff(file, file)
    assert document["baseline"]["left_out_seconds"] == pytest.approx(0.463, abs=0.005)
    assert "in hipMemcpyWithStream" in warnings_of(document, "left-out")
    assert "left out of the steps" in text_of(H100 / "baseline.json.gz", H100 / "baseline-again.json.gz")


def on_cpu(path, inner="aten::mkldnn_convolution", micros=900, dtype="float", pause=0, marks=True):
    rows, now = [], 1000
    for step in range(8):
        inputs = {"Input Dims": [[8, 16, 30, 30], [16, 16, 3, 3]], "Input type": [dtype] * 2}
        length = micros + step
        rows += [("user_annotation", "inference", now, pause + length + 150, {})] if marks else []
        rows += [
            ("cpu_op", "aten::conv2d", now + pause + 10, length + 20, inputs),
            ("cpu_op", inner, now + pause + 20, length, inputs),
            ("cpu_op", "aten::relu", now + pause + length + 40, 100, {}),
        ]
        now += pause + length + 150
    return write_kineto(path, rows)


@pytest.mark.parametrize("marks", [True, False])
def test_traces_without_a_gpu_are_compared_by_their_ops_self_time(tmp_path, marks):
    a, b = on_cpu(tmp_path / "a.json", marks=marks), on_cpu(tmp_path / "b.json", micros=2900, marks=marks)
    document = diff(a, b)
    assert (document["device"], document["verdict"], document["baseline"]["kernels"]) == ("cpu", "slower", 0)
    assert document["ratio"] == pytest.approx(3050 / 1050, rel=0.02)
    assert [(each["level"], each["name"]) for each in document["hotspots"]] == [("op", "aten::mkldnn_convolution")]
    assert not any(word in text_of(a, b) for word in ("GPU", "kernel"))
    assert diff(a, a)["verdict"] == "inconclusive"


def test_a_cpus_fallback_op_and_its_time_outside_ops_are_named(tmp_path, fleet):
    base = on_cpu(tmp_path / "a.json")
    half = diff(base, on_cpu(tmp_path / "b.json", "aten::_slow_conv2d_forward", 9000, "c10::Half"))
    assert (kinds(half), half["hotspots"][0]["replaces"]) == (["dtype-fallback"], "aten::mkldnn_convolution")
    waits = diff(base, on_cpu(tmp_path / "c.json", pause=5000))
    assert ([each["name"] for each in waits["hotspots"]], kinds(waits)) == (["outside ops"], [])
    fleet("diff", base, "b.json", "-o", "page.html")
    assert "Flame graph of the CPU" in (tmp_path / "page.html").read_text()


@pytest.fixture
def stand_in_nsys(tmp_path, monkeypatch):
    """Its reports are a line of header, and then the export."""
    program = tmp_path / "bin" / "nsys"
    program.parent.mkdir()
    program.write_text(
        '#!/bin/sh\n[ "$1 $2 $3 $4" = "export --type sqlite --output" ] || exit 9\n'
        "case $6 in *.nsys-rep) ;; *) exit 8;; esac\n"
        'grep -q SQLite "$6" || { echo "Exportation error: too new" >&2; exit 1; }\ntail -n +2 "$6" >"$5"'
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")


def test_a_report_is_read_through_nsys(tmp_path, stand_in_nsys):
    export = write_nsys(tmp_path / "a.sqlite", simulate(layer()))
    report = b"NVIDIA Tegra Profiler Report\n" + export.read_bytes()
    folder = tmp_path / "-my reports"
    folder.mkdir()
    (folder / "-b $x.nsys-rep").write_bytes(report)
    (tmp_path / "packed").write_bytes(gzip.compress(report))
    assert read_trace(folder).ranks == read_trace(tmp_path / "packed").ranks == read_trace(export).ranks
    assert len(list(folder.iterdir())) == 1
    (tmp_path / "new.nsys-rep").write_bytes(report[:30])
    with pytest.raises(InputError, match="nsys could not export: Exportation error: too new"):
        read_trace(tmp_path / "new.nsys-rep")


VARIABLES = (
    "LD_LIBRARY_PATH=/usr/local/lib:\nNVIDIA_REQUIRE_CUDA=cuda>=12.1 brand=tesla,driver>=470\nNCCL_CUMEM_ENABLE=0\n"
)
TOPOLOGY = "GPU Topology:\n\tGPU0\tGPU1\tCPU Affinity\nGPU0\t X \t{0}\t0-55\nGPU1\t{0}\t X \t0-55\n\nLegend:\n"


def old_layout(version, variables, link="NV18"):
    flags = "vLLM Build Flags:\nCUDA Archs: Not Set; ROCm: Disabled\n"
    return f"{DUMP.read_text()}\nvLLM Version: {version}\n{flags}{TOPOLOGY.format(link)}\n{variables}"


def new_layout(version, variables, link="NV18"):
    head = old_layout(version, "", link).replace("version: ", "version     : ").replace("Version: ", "Version   : ")
    return f"{head}{'=' * 30}\n     Environment Variables\n{'=' * 30}\n{variables}"


def differences(tmp_path, first, second):
    paths = [Path(tmp_path / name) for name in "ab"]
    for path, text in zip(paths, (first, second), strict=True):
        path.write_text(text)
    document = diff(*paths)
    return {each["name"]: (each["baseline"], each["candidate"]) for each in document["differences"]}, document


@pytest.mark.parametrize("layout", [old_layout, new_layout])
@pytest.mark.parametrize(
    "paste",
    [
        str,
        lambda text: text.replace("0.11.0", "\x1b[1;32m0.11.0\x1b[0m"),
        lambda text: f"```text\n{text}```\nOMP_PLACES=cores vllm serve big",
        lambda text: "".join(f"> {line}\r\n\r\n" for line in text.splitlines()),
        lambda text: f"{text}\nI start it with\nOMP_PLACES=cores vllm serve big",
    ],
)
def test_vllms_dump_keeps_its_version_and_all_variables(tmp_path, layout, paste):
    theirs = paste(
        layout("0.11.0", f"{VARIABLES}OMP_NUM_THREADS=1\nno_proxy=\n".replace("ENABLE=0", "ENABLE=1"), "SYS")
    )
    found, document = differences(tmp_path, old_layout("0.6.6", VARIABLES), theirs)
    assert found == {
        "vLLM Version": ("0.6.6", "0.11.0"),
        "GPU topology": ("NV18", "SYS"),
        "NCCL_CUMEM_ENABLE": ("0", "1"),
        "OMP_NUM_THREADS": (None, "1"),
        "no_proxy": (None, ""),
    }
    assert "has no variables" not in warnings_of(document, "cannot-show")


def test_a_dump_that_lists_no_variables_does_not_lack_them_and_a_secret_is_masked(tmp_path):
    found, document = differences(tmp_path, old_layout("0.4.0", ""), new_layout("0.4.0", VARIABLES))
    assert (found, "its variables" in warnings_of(document, "missing-evidence")) == ({}, True)
    found, _ = differences(tmp_path, new_layout("1", ""), new_layout("1", "NCCL_PASSWORD=hunter22\n"))
    assert found["NCCL_PASSWORD"][1].startswith("<secret:")
    found, _ = differences(tmp_path, new_layout("1", ""), new_layout("1", "VLLM_ARGS=--api-key hunter --seed 1\n"))
    assert re.fullmatch(r"--api-key <secret:\w+> --seed 1", found["VLLM_ARGS"][1])


def test_a_value_may_hold_what_looks_like_another_variable(tmp_path):
    ours, theirs = (new_layout("1", f"NCCL_DEBUG=INFO\nCUDA_FLAGS=-O3 MY_DEF={number}\n") for number in "12")
    assert differences(tmp_path, ours, theirs)[0] == {"CUDA_FLAGS": ("-O3 MY_DEF=1", "-O3 MY_DEF=2")}


@needs_hardware(shutil.which("nsys"), "nsys, which comes with a GPU's toolkit")
def test_the_real_nsys_exports_its_report(tmp_path):
    record = ["nsys", "profile", "--trace=nvtx", "--sample=none", "--cpuctxsw=none", f"--output={tmp_path}/a", "true"]
    subprocess.run(record, check=True, capture_output=True)
    with pytest.raises(InputError, match="is a trace with no kernels"):
        read_trace(tmp_path / "a.nsys-rep")
