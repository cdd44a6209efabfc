"""`fleet diff`, on traces recorded on an H100, on simulated ones, and on collect_env's output."""

import gzip
import json
from dataclasses import replace

import pytest

from fleet_cli.render.diagnosis.diffs import diff_document
from fleet_coordinator.diff.inputs import diff_files
from fleet_coordinator.errors import InputError
from fleet_coordinator.traces.files import read_trace
from fleet_coordinator.traces.kernel_names import decode
from tests.rig.fleet import hotspots, warning_kinds, warnings_of
from tests.rig.traces import (
    ADD,
    ALL_REDUCE,
    CUBLAS,
    CUTLASS,
    FLASH,
    H100,
    SOFTMAX,
    Launch,
    layer,
    simulate,
    write_kineto,
    write_nsys,
)

BASELINE, DUMP = H100 / "baseline.json.gz", H100 / "collect_env.txt"


def diff(first, second):
    return diff_document(diff_files(first, second))


def kinds(document):
    return [finding["kind"] for finding in document["findings"]]


@pytest.fixture
def diff_steps(tmp_path):
    def compare(fast, slow, **options):
        first = write_kineto(tmp_path / "a.json", simulate(fast, seed=1))
        return diff(first, write_kineto(tmp_path / "b.json", simulate(slow, seed=2), **options))

    return compare


def test_an_unaligned_dimension_is_named_with_its_ops_and_kernels(fleet):
    document = fleet("diff", BASELINE, H100 / "unaligned-vocab.json.gz", "--json").json
    found = hotspots(document, "kernel")
    assert [(each["name"][:8], each["candidate"]["decoded"]["alignment"]) for each in found] == [("aten::mm", 1)] * 3
    assert all("50257" in each["candidate"]["shapes"] and "50304" in each["baseline"]["shapes"] for each in found)
    assert sum(each["share"] for each in found) == pytest.approx(1, abs=0.02)
    assert kinds(document) == ["gpu-kernel"]
    text = fleet("diff", BASELINE, H100 / "unaligned-vocab.json.gz", "--kernels").out
    assert "3 aten::mm on align1 kernels: the dimension 50257" in text
    assert "one observation" in text


def test_blocking_launches_leave_the_gpu_idle_and_no_kernel_to_blame():
    document = diff(BASELINE, H100 / "launch-blocking.json.gz")
    assert (kinds(document), [each["name"] for each in document["hotspots"]]) == (["gpu-idle"], ["gpu idle"])
    assert "CUDA_LAUNCH_BLOCKING" in document["findings"][0]["remedy"]


def test_a_trace_that_only_spans_more_time_has_no_finding():
    document = diff(BASELINE, H100 / "baseline-again.json.gz")
    assert (document["verdict"], document["findings"], document["hotspots"]) == ("inconclusive", [], [])
    assert (document["baseline"]["kernels"], document["baseline"]["steps"]) == (114, 3)


def test_the_tensor_cores_are_named_whichever_side_comes_first():
    on, off = H100 / "tf32-on.json.gz", H100 / "tf32-off.json.gz"
    for document, verdict in ((diff(on, off), "slower"), (diff(off, on), "faster")):
        assert (document["verdict"], kinds(document)) == (verdict, ["gpu-kernel"])
        assert "tf32-off runs aten::mm and aten::addmm without the tensor cores" in document["findings"][0]["summary"]
    assert kinds(diff(BASELINE, on)) == ["dtype-fallback"]


@pytest.mark.parametrize(
    ("name", "traits"),
    [
        (CUBLAS, "cuBLAS, sm80, fp16, tile 256x128, align8, tensor cores"),
        (CUTLASS, "CUTLASS, sm80, fp16, tile 64x64, align8, tensor cores"),
        ("nvjet_sm90_hsh_320x128_64x3_1x2_h_bz_coopB_TNT", "cuBLAS, sm90, fp16, tile 320x128, tensor cores"),
        ("nvjet_tst_192x192_64x4_2x1_v_bz_coopB_bias_TNN", "cuBLAS, bf16, tile 192x192, tensor cores"),
        ("volta_fp16_sgemm_fp16_128x64_nn", "cuBLAS, sm70, fp16, tile 128x64, no tensor cores"),
        (
            "void cutlass::Kernel<cutlass_80_tensorop_s1688gemm_64x64_32x4_nt_align4>(P)",
            "CUTLASS, sm80, tf32, tile 64x64, align4, tensor cores",
        ),
        (
            "sm80_xmma_fprop_implicit_gemm_bf16bf16_bf16f32_f32_tilesize128x32x64_stage4",
            "cuDNN, sm80, bf16, tile 128x32x64, tensor cores",
        ),
        (ADD, "ATen, fp16"),
        ("my_kernel(int)", ""),
    ],
)
def test_names_are_decoded(name, traits):
    assert decode(name).traits == traits


def test_without_ops_another_librarys_gemms_are_matched_by_family(tmp_path):
    fast = write_nsys(tmp_path / "x86.sqlite", simulate(layer() * 4))
    slow = write_nsys(tmp_path / "kylin.sqlite", simulate(layer(CUTLASS, 500) * 4, steps=9))
    document = diff(fast, slow)
    assert kinds(document) == ["gpu-kernel"]
    assert "GEMM kernels on other kernels: CUTLASS's, where x86 runs cuBLAS's" in document["findings"][0]["summary"]
    assert document["ratio"] == pytest.approx(1070 / 670, rel=0.03)


def test_a_longer_trace_is_explained_by_its_call_counts(tmp_path):
    short, long = (write_nsys(tmp_path / f"{n}.sqlite", *[simulate(layer(), steps=n, seed=n)] * 2) for n in (10, 13))
    document = diff(short, long)
    assert (document["findings"], document["totals"]["explained_by_calls"]) == ([], True)
    assert "30.0% more calls" in document["summary"]
    assert len(document["baseline"]["ranks"]) == 2


def test_more_calls_are_told_from_slower_calls(diff_steps):
    more, slower = diff_steps(layer(), layer() + layer()[:1] * 2), diff_steps(layer(), layer(micros=600))
    assert (kinds(more), hotspots(more, "kernel")[0]["from_calls"]) == (["call-explosion"], pytest.approx(1, abs=0.05))
    assert (kinds(slower), hotspots(slower, "kernel")[0]["from_calls"]) == ([], 0)
    assert "throttled or shared" in warnings_of(slower, "gpu-slower")


def test_other_hardware_and_larger_inputs_are_not_blamed_on_a_library(diff_steps):
    other = diff_steps(layer(), layer("volta_fp16_s884gemm_fp16_128x128_ldg8_tn", 700), gpu="Tesla V100-SXM2-16GB")
    assert "V100" in other["findings"][0]["summary"]
    larger = [replace(each, micros=2 * each.micros, shapes=((4096, 4096), (4096, 1024))) for each in layer(CUTLASS)]
    assert kinds(diff_steps(layer(), larger)) == ["changed-code"]


def test_only_a_size_that_a_kernel_loads_along_is_called_unaligned(diff_steps):
    def summary(op, fast, slow, shapes, odd):
        return diff_steps([Launch(op, fast, 100, shapes)], [Launch(op, slow, 300, odd)])["findings"][0]["summary"]

    kernels = "aten::cudnn_convolution", "sm80_xmma_fprop_implicit_gemm_f16f16", "implicit_convolve_sgemm<__half>"
    shapes = (32, 64, 56, 56), (64, 64, 3, 3)
    assert "dimension 63" in summary(*kernels, shapes, ((32, 63, 56, 56), (64, 63, 3, 3)))
    assert "dimension" not in summary(*kernels, shapes, ((32, 64, 57, 57), (64, 64, 3, 3)))
    assert "dimension" not in summary("aten::mm", CUBLAS, CUTLASS, ((1024, 64), (64, 64)), ((1023, 64), (64, 64)))


def test_a_kernel_does_not_take_its_own_place(diff_steps):
    step = [Launch("aten::add", ADD, 100)] * 4 + [Launch("aten::add", ADD.replace("c10::Half", "float"), 100)]
    assert diff_steps(step, [replace(each, micros=200) for each in step])["findings"] == []


def test_unfused_ops_are_set_against_the_fused_kernel(diff_steps):
    fused = [*layer(), Launch("aten::_flash_attention_forward", FLASH, 200)]
    unfused = [
        Launch("aten::bmm", CUBLAS, 300),
        Launch("aten::_safe_softmax", SOFTMAX, 400),
        Launch("aten::bmm", CUBLAS, 300),
    ]
    document = diff_steps(fused, [*layer(), *unfused])
    assert "fused kernel flash_fwd_kernel" in document["findings"][0]["summary"]
    assert sum(each["share"] for each in hotspots(document, "kernel")) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"first": ("cudaStreamSynchronize", 150)}, "after the host has waited for it in aten::"),
        ({"first": ("Memcpy HtoD (Pageable -> Device)", 200)}, "during copies"),
        ({"first": ("cudaMalloc", 500)}, "allocates"),
        ({"host": 400}, "whose CPU takes longer"),
    ],
)
def test_an_idle_gpu_is_put_down_to_what_the_host_did(diff_steps, options, words):
    document = diff_steps(layer(), layer(**options))
    assert (kinds(document), hotspots(document, "kernel")) == (["gpu-idle"], [])
    assert words in document["findings"][0]["summary"]


def test_a_pause_for_data_is_told_from_a_slow_host_and_from_an_unknown_cause(tmp_path, diff_steps):
    waiting = [replace(layer()[0], host=9000), *(layer() * 5)[1:]]
    assert "long pauses" in diff_steps(layer() * 5, waiting)["findings"][0]["summary"]
    fast, slow = ([row for row in simulate(layer(host=host)) if row[0] == "kernel"] for host in (5, 400))
    document = diff(write_kineto(tmp_path / "a.json", fast), write_kineto(tmp_path / "b.json", slow))
    assert "no launches to tell why" in document["findings"][0]["summary"]


def test_many_more_small_kernels_are_launch_bound(diff_steps):
    small = Launch("aten::add", ADD, 1, host=30)
    assert "launch-bound" in diff_steps([*layer(), small], layer() + [small] * 100)["findings"][0]["summary"]


def test_a_straggler_is_found_among_a_folders_ranks(tmp_path):
    for rank in range(4):
        write_kineto(
            tmp_path / "even" / f"{9 - rank}.json",
            simulate([*layer(), Launch("", ALL_REDUCE, 100)], seed=rank),
            rank=rank,
        )
        step = [*layer(micros=600 if rank == 2 else 300), Launch("", ALL_REDUCE, 100 if rank == 2 else 700)]
        write_kineto(tmp_path / "late" / f"{9 - rank}.json", simulate(step, seed=rank), rank=rank)
    (tmp_path / "late" / "config.json").write_text("{}")
    document = diff(tmp_path / "even", tmp_path / "late")
    assert (kinds(document), warning_kinds(document)) == (["straggler"], {"one-observation"})
    assert "wait for rank 2, whose kernels take longer" in document["findings"][0]["summary"]
    assert "rank 2" in warnings_of(diff(tmp_path / "late", tmp_path / "late"), "straggler")


@pytest.mark.parametrize(("late", "words"), [({"micros": 600}, "kernels take longer"), ({"host": 500}, "for its host")])
def test_a_straggler_is_found_without_collectives(tmp_path, late, words):
    for rank in range(4):
        write_kineto(tmp_path / "even" / f"rank{rank}.json", simulate(layer(), seed=rank))
        write_kineto(tmp_path / "late" / f"rank{rank}.json", simulate(layer(**late if rank == 2 else {}), seed=rank))
    (finding,) = diff(tmp_path / "even", tmp_path / "late")["findings"]
    assert (finding["kind"], "rank 2" in finding["summary"], words in finding["summary"]) == ("straggler", True, True)
    assert warning_kinds(diff(tmp_path / "even", tmp_path / "even")) == {"one-observation"}


def test_every_format_gives_the_same_model(tmp_path):
    rows = simulate(layer() * 2 + [Launch("aten::add", ADD, 30, ())])
    new, old = write_kineto(tmp_path / "new.json", rows), write_kineto(tmp_path / "old.json", rows, year=2021)
    (tmp_path / "packed").write_bytes(gzip.compress(new.read_bytes()))
    assert read_trace(new).ranks == read_trace(old).ranks == read_trace(tmp_path / "packed").ranks
    document = diff(new, write_nsys(tmp_path / "n.sqlite", rows))
    assert document["candidate"]["kernel_seconds"] == pytest.approx(document["baseline"]["kernel_seconds"], rel=1e-4)
    assert (document["findings"], "unlike-kinds" in warning_kinds(document)) == ([], True)


def test_fleets_own_marks_are_read_from_an_old_torch(tmp_path):
    rows = [
        (kind, "fleet call" if kind == "user_annotation" else name, *rest)
        for kind, name, *rest in simulate(layer() * 2)
    ]
    trace = read_trace(write_kineto(tmp_path / "old.json", rows, year=2021))
    assert (trace.step_source, trace.steps) == ("marks", 6)


def test_steps_that_repeat_within_themselves_are_brought_to_one_size(tmp_path):
    marked = write_kineto(tmp_path / "a.json", simulate(layer() * 4))
    document = diff(marked, write_kineto(tmp_path / "b.json", simulate(layer() * 4, marks=False)))
    assert (document["ratio"], document["findings"]) == (pytest.approx(1, abs=0.03), [])
    assert "unlike-steps" in warning_kinds(document)


@pytest.mark.parametrize("form", ["json", "gzip", "sqlite"])
def test_a_truncated_trace_gives_what_it_has(tmp_path, form):
    rows = simulate(layer() * 10, steps=100)
    whole = write_nsys(tmp_path / "whole", rows) if form == "sqlite" else write_kineto(tmp_path / "whole", rows)
    data = gzip.compress(whole.read_bytes()) if form == "gzip" else whole.read_bytes()
    (tmp_path / "cut").write_bytes(data[: len(data) * 2 // 3])
    document = diff(whole, tmp_path / "cut")
    assert 2000 < document["candidate"]["kernels"] < document["baseline"]["kernels"] == 4000
    assert (document["findings"], "truncated" in warning_kinds(document)) == ([], True)


@pytest.mark.parametrize("kept", [0.7, 0.75, 0.81, 0.88])
def test_a_trace_cut_within_its_first_steps_is_compared_call_by_call(tmp_path, kept):
    def cut(name):
        data = gzip.decompress((H100 / f"{name}.json.gz").read_bytes())
        (tmp_path / "cut").write_bytes(data[: int(len(data) * kept)])
        return diff(BASELINE, tmp_path / "cut")

    same = cut("baseline")
    assert (same["verdict"], same["hotspots"], same["findings"]) == ("inconclusive", [], [])
    assert "Too little is left of cut" in same["summary"]
    if kept > 0.7:
        assert "50257" in cut("unaligned-vocab")["findings"][0]["summary"]
        assert kinds(cut("launch-blocking")) == ["gpu-idle"]


def test_the_answer_claims_no_more_than_the_figures_show(tmp_path, diff_steps):
    assert (
        "too little to tell from a single pair of traces" in diff_steps(layer(), layer(host=5, micros=308))["summary"]
    )
    rows = simulate(layer(), steps=20)
    tuning = [("kernel", CUTLASS, -9000, 8000, {"device": 0})]
    document = diff(write_kineto(tmp_path / "a.json", rows), write_kineto(tmp_path / "b.json", tuning + rows))
    assert ("warm-up" in document["summary"], document["totals"]["explained_by_calls"]) == (True, False)


def test_damaged_events_are_left_out_and_counted(tmp_path):
    text = write_kineto(tmp_path / "a.json", simulate(layer())).read_text()
    text = text.replace('"device": 0', '"device": 0, "GB/s": inf').replace("aten::add", 'aten::"add', 2)
    (tmp_path / "b.json").write_bytes(text.encode().replace(b"softmax_warp", b"\xff\tsoftmax"))
    document = diff(tmp_path / "a.json", tmp_path / "b.json")
    assert document["candidate"]["kernels"] == 24
    assert "2 were left out" in warnings_of(document, "damaged")


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.json", b"", "is empty"),
        ("a.json.gz", gzip.compress(b"\n"), "is empty"),
        ("a.json", b'{"traceEvents": []}', "an empty trace"),
        ("a.json", json.dumps([{"ph": "X", "cat": "cpu_op", "name": "add", "ts": 1, "dur": 1}]).encode(), "no kernels"),
        ("a.json", b'{"traceEvents": [{"ph": "X", "ca', "truncated"),
        ("a.json", b'{"name": "fleet"}', "JSON without `traceEvents`"),
        ("a b.nsys-rep", b"NVIDIA Tegra Profiler Report 2024", "nsys export --type sqlite --output '"),
        ("a.txt", DUMP.read_bytes(), "different kinds"),
        ("a.png", b"\x89PNG\0\xff", "is not a trace"),
    ],
)
def test_a_bad_file_is_named_as_what_it_is(tmp_path, monkeypatch, name, content, words):
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError) as refusal:
        diff_files(tmp_path / name, BASELINE)
    assert words in f"{refusal.value.message} {refusal.value.hint}"


@pytest.mark.parametrize(
    "paste",
    [
        lambda text: text.encode(),
        lambda text: f"### Versions\n\n<details>\n\n```text\n{text}```\n</details>\nThanks: me".replace(
            "\n", "\r\n"
        ).encode(),
        lambda text: (
            "".join(f"> > {line}  \n" for line in text.splitlines()).replace(": ", ":\xa0").encode("utf-8-sig")
        ),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace(": ", ":\xa0").encode("cp1252"),
    ],
)
def test_a_dump_is_read_as_people_paste_it(tmp_path, paste):
    text = DUMP.read_text().replace("cublas==13.1.0.3", "cublas==12.9.1").replace("so.9.14.0", "so.9.1.0")
    (tmp_path / "theirs.md").write_bytes(paste(text.replace("Nvidia driver version: 580.178.04\n", "")))
    document = diff(DUMP, tmp_path / "theirs.md")
    found = [(each["name"], each["baseline"], each["candidate"]) for each in document["differences"]]
    assert found == [("cuDNN version", "9.14.0", "9.1.0"), ("nvidia-cublas", "13.1.0.3", "12.9.1")]
    assert "Nvidia driver version" in warnings_of(document, "missing-evidence")
    assert "cuBLAS" in warnings_of(document, "cannot-show")


def test_a_dump_without_its_packages_does_not_lack_them(fleet):
    text = fleet("diff", DUMP, fleet.write("half.txt", DUMP.read_text().partition("CPU:")[0])).out
    assert "differ in no line that both have" in text
    assert "What these dumps cannot show" in text


CHECKLIST = """
 - PyTorch Version (e.g., 1.0): {}
 - OS (e.g., Linux): {}
 - Python version:
 - GPU models and configuration:
"""


@pytest.mark.parametrize(
    "paste",
    [
        lambda text: text.replace(": False", ": No").replace(": True", ": Yes"),
        lambda text: CHECKLIST.format("2.4", "Linux") + text + CHECKLIST.format("", ""),
        lambda text: text.partition("[pip3] nvidia-cufft")[0],
        lambda text: "".join(line for line in text.splitlines(True) if "libcudnn" not in line),
        lambda text: " ".join(text.split()),
        lambda text: f"<pre>{text}</pre>".replace("\n", "<br>"),
        lambda text: f"{{code}}\n{text}{{code}}",
        lambda text: text.splitlines()[1],
        lambda text: f"It is slow with this PyTorch version: the newest\n\n```\n{text}```",
        lambda text: CHECKLIST.format("2.4.0", ""),
    ],
)
def test_the_way_a_dump_was_pasted_is_no_difference(tmp_path, paste):
    (tmp_path / "theirs").write_text(paste(DUMP.read_text().replace("2.11.0+cu130", "2.4.0")))
    found = diff(DUMP, tmp_path / "theirs")["differences"]
    assert [(each["name"], each["candidate"]) for each in found] == [("PyTorch version", "2.4.0")]


@pytest.mark.parametrize("limit", ["events._MOST_SPANS", "formats.chrome_json.MOST_UNPACKED_BYTES"])
def test_a_trace_past_a_limit_is_refused(monkeypatch, limit):
    monkeypatch.setattr(f"fleet_coordinator.traces.{limit}", 100)
    with pytest.raises(InputError, match="too large"):
        read_trace(BASELINE)
