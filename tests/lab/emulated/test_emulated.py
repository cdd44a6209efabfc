"""Hosts with another architecture or an old glibc. They take many minutes, so these tests run only when named."""

import pytest

from tests.rig.fleet import cell, warning_kinds
from tests.rig.lab import unavailable
from tests.rig.lab.extension import check_built_on_each
from tests.rig.workloads import ONE_ROUND, OPS, spec_for

pytestmark = pytest.mark.skipif(unavailable() is not None, reason=str(unavailable()))


def test_each_architecture_gets_its_own_numpy_and_emulated_times_are_labelled(fleet, lab):
    for name, kind in (("xeon", "plain"), ("graviton", "aarch64"), ("centos7", "glibc-2.17")):
        lab.add(name, kind=kind)
    fleet.write("bench.py", "import numpy\ndef build():\n    x = numpy.arange(1e5)\n    return lambda: float(x.sum())")
    document = fleet.run(spec_for(lab.hosts, 'requirements = ["numpy==1.26.4"]\nmeasure.rounds = 8'))
    for found in document["cells"]:
        assert any(
            f"_multiarray_umath.cpython-311-{found['arch']}" in library["path"] for library in found["libraries"]
        )
    assert [found["arch"] for found in document["cells"]] == ["x86_64", "aarch64", "x86_64"]
    assert any("libc-2.17" in library["path"] for library in cell(document, host="centos7")["libraries"])
    assert (document["comparisons"][0]["kind"], document["comparisons"][0]["verdict"]) == ("host", "slower")
    assert "emulated" in warning_kinds(document)
    assert "Graviton3" in fleet("show", "last").out


def test_torch_on_aarch64_returns_its_library_map_and_op_trace(fleet, lab):
    lab.add("arm", kind="aarch64")
    fleet.write("bench.py", OPS)
    traced = cell(
        fleet.run(spec_for(["arm"], f'requirements = ["torch==2.3.0"]\nparams.sorts = 1\n{ONE_ROUND}')), host="arm"
    )
    assert any("libomp" in library["path"] and library["package"] == "torch" for library in traced["libraries"])
    assert any(op["name"] == "aten::sort" for op in traced["ops"])


def test_one_spec_builds_a_c_extension_on_each_architecture_offline(fleet, lab):
    xeon, graviton = lab.add("xeon"), lab.add("graviton", kind="aarch64-gcc")
    assert graviton.run("command -v git").returncode != 0
    for host in (xeon, graviton):
        assert "00000000" not in host.run("cut -f2 /proc/net/route").stdout.split(), "it has a default route"
    document = check_built_on_each(fleet, {"xeon": "x86_64", "graviton": "aarch64"})
    first, second = (found["built"][0]["requirements"] for found in document["cells"])
    assert first == second
