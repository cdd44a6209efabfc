"""The built-in model and op traces, on torch's CPU build wherever pip's or uv's find-links has it."""

import pytest

from fleet_deploy.indexes import configured_indexes, local_path
from tests.rig.fleet import cell, warning_kinds
from tests.workloads import OPS, PROFILED

FOLDERS = filter(None, map(local_path, configured_indexes().find_links))
WHEEL = next((wheel for folder in FOLDERS for wheel in folder.glob("torch-*+cpu-*.whl")), None)

pytestmark = pytest.mark.skipif(
    WHEEL is None, reason="no find-links folder has a torch+cpu wheel, and PyPI's takes 3 GB"
)


def calls(traced, name):
    return sum(op["calls"] for op in traced["ops"] if op["name"] == name)


def test_distilbert_runs_and_its_ops_are_traced_in_a_trial_of_their_own(fleet):
    document = fleet.run(f'wheel = "{WHEEL}"\nmodel = "hf_DistilBert"\nthreads = 2\n{PROFILED}')
    traced = cell(document)
    # Six in each of six layers, and two in the head.
    assert calls(traced, "aten::linear") == 38
    assert any(op["shapes"] == "[[1, 512, 768], [30522, 768], [30522]]" for op in traced["ops"])
    assert any("libtorch_cpu" in library["path"] and library["package"] == "torch" for library in traced["libraries"])
    assert (traced["trials"], fleet("logs", document["run"]).out.count("trial ended")) == (1, 2)


def test_ops_stand_side_by_side_and_a_failed_trace_costs_no_verdict(fleet):
    fleet.write("bench.py", OPS)
    spec = f"""
    wheel = "{WHEEL}"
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
    assert table[3].split()[0] == "aten::sort"
    assert [cell["ops"] for cell in fleet.run(spec, "--set", "measure.profile=false")["cells"]] == [[], [], []]
