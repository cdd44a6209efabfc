"""The built-in models, torchrun and op traces, on torch's CPU build wherever pip's or uv's find-links has it."""

import pytest

from fleet_deploy.indexes.configuration import configured_indexes
from fleet_proto.urls import local_path
from tests.rig.fleet import cell, is_alive, warning_kinds
from tests.rig.sshd import free_port
from tests.rig.workloads import ONE_ROUND, OPS, PROFILED

FOLDERS = filter(None, map(local_path, configured_indexes().find_links))
WHEEL = next((wheel for folder in FOLDERS for wheel in folder.glob("torch-*+cpu-*.whl")), None)

# The models' requirements, so that all tests share one venv: compiling torch's bytecode takes half a minute.
TORCH = f'wheel = "{WHEEL}"\nrequirements = ["numpy", "transformers>=4.30,<4.50"]'

pytestmark = pytest.mark.skipif(
    WHEEL is None, reason="no find-links folder has a torch+cpu wheel, and PyPI's takes 3 GB"
)


def calls(traced, name):
    return sum(op["calls"] for op in traced["ops"] if op["name"] == name)


def test_distilbert_runs_and_its_ops_are_traced_in_a_trial_of_their_own(fleet):
    document = fleet.run(
        f'wheel = "{WHEEL}"\nmodel = "hf_DistilBert"\nparams.sequence_length = 16\nthreads = 1\n{PROFILED}'
    )
    traced = cell(document)
    # Six in each of six layers, and two in the head.
    assert calls(traced, "aten::linear") == 38
    assert any(op["shapes"] == "[[1, 16, 768], [30522, 768], [30522]]" for op in traced["ops"])
    assert any("libtorch_cpu" in library["path"] and library["package"] == "torch" for library in traced["libraries"])
    assert (traced["trials"], fleet("logs", document["run"]).out.count("trial ended")) == (1, 3)


def test_ops_stand_side_by_side_and_a_failed_trace_costs_no_verdict(fleet):
    fleet.write("bench.py", OPS)
    spec = f"""
    {TORCH}
    workload = "bench.py"
    variants.one.params = {{ sorts = 1 }}
    variants.four.params = {{ sorts = 4 }}
    variants.fragile.params = {{ sorts = 1, fragile = true }}
    {PROFILED}"""
    document = fleet.run(spec)
    assert [calls(cell, "aten::sort") for cell in document["cells"]] == [1, 4, 0]
    assert calls(cell(document, "one"), "aten::cumsum") == 0
    assert {"missing-evidence", "different-values"} <= warning_kinds(document)
    table = fleet("show", document["run"], "--ops").out.partition("Ops on local")[2].splitlines()
    assert "aten::sort" in [row.split()[0] for row in table[3:6]]


def test_every_model_trains_by_phase(fleet):
    fleet.write("tiny/config.json", '{"model_type": "t5", "d_model": 8, "d_ff": 8, "num_layers": 1, "vocab_size": 9}')
    small = "sequence_length = 8, config = { num_hidden_layers = 1, vocab_size = 99 }"
    models = {
        "hf_Bert": small,
        "hf_GPT2": small,
        "hf:./tiny": "sequence_length = 8",
        "resnet50": "image_size = 32, batch_size = 2",
        "autoencoder": 'image_size = 8, dtype = "bf16"',
        "gpt_block": "hidden_size = 32, sequence_length = 8, vocab_size = 9",
        "gemm": "m = 8",
    }
    spec = f'{TORCH}\nthreads = 1\nparams.mode = "train"\n'
    spec += "".join(
        f'variants."{name}" = {{ model = "{name}", params = {{ {own} }} }}\n' for name, own in models.items()
    )
    cells = fleet.run(spec + ONE_ROUND)["cells"]
    assert [(list(cell["phases"]), cell["ops"]) for cell in cells] == [(["forward", "backward", "optimizer"], [])] * 7


def test_both_ranks_of_a_long_torchrun_job_are_mapped_and_traced_and_none_is_left(fleet):
    script = """
    import os, sys, time, torch
    torch.distributed.init_process_group("gloo")
    with open(sys.argv[1], "a") as pids:
        print(os.getpid(), os.getppid(), file=pids)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(512, 512))
    end = time.time() + 3600
    while time.time() < end:
        began = time.perf_counter()
        for _ in range(5):
            model(torch.ones(256, 512)).sum().backward()
        if torch.distributed.get_rank() == 0:
            print(f"{1280 / (time.perf_counter() - began):.1f} samples/s")
    """
    fleet.write("train.py", script)
    spec = f"""
    {TORCH}
    command = "torchrun --nproc-per-node=2 --master-addr=127.0.0.1 --master-port={free_port()} train.py"
    args = ["{fleet.folder}/pids"]
    threads = 1
    env.GLOO_SOCKET_IFNAME = "lo"
    metrics.speed = {{ pattern = '([0-9.]+) samples/s', better = "higher" }}
    window = {{ skip = 3, count = 20 }}
    {PROFILED}"""
    measured = cell(fleet.run(spec))
    assert len(measured["metrics"]["speed"]["samples"][0]) == 20
    ranks = {each["rank"]: each["libraries"] for each in measured["processes"] if each["rank"] is not None}
    assert [any("libtorch_cpu" in path for path in ranks[rank]) for rank in (0, 1)] == [True, True]
    assert calls(measured, "aten::addmm") == pytest.approx(5, rel=0.5)
    assert not any(map(is_alive, (fleet.folder / "pids").read_text().split()))


def test_a_scripts_ops_are_hotspots(fleet):
    fleet.write("job.py", OPS + "import sys\ncall = build(int(sys.argv[1]))\nfor _ in range(10):\n    call()")
    spec = f'{TORCH}\nscript = "job.py"\nthreads = 1\nvariants.a.args = [1]\nvariants.b.args = [60]'
    document = fleet.run(spec + PROFILED)
    for traced, made in zip(document["cells"], (10, 600), strict=True):
        # A trace may pass its bound on memory, and then says so.
        # Cells with the same warning share it.
        cut = [each["summary"] for each in document["warnings"] if "its op trace covers only" in each["summary"]]
        is_cut = any(f"local: {traced['variant']}" in summary for summary in cut)
        assert calls(traced, "aten::sort") in (range(made + 1) if is_cut else [made]), document["warnings"]
    diagnosed = next(comparison for comparison in document["comparisons"] if comparison["hotspots"])
    assert "aten::sort" in [hotspot["name"] for hotspot in diagnosed["hotspots"][:3]]
