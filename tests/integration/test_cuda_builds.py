"""A CUDA build against the host's driver, with a recording of nvidia-smi and small wheels named as NVIDIA's are."""

import pytest

from fleet_coordinator.planning.gpu_checks import check_driver
from fleet_coordinator.spec.settings.libraries import LibraryReference
from fleet_coordinator.spec.settings.resolved import Settings
from fleet_proto.errors import FleetError
from fleet_proto.schema.evidence_pb2 import HostFacts
from tests.integration.test_gpus import with_programs
from tests.rig.fleet import cell
from tests.rig.traces import H100
from tests.rig.wheels import make_wheel, write_index
from tests.rig.workloads import SLEEP, unprofiled

DRIVER = HostFacts(gpu_driver="535.104.05", cuda_version="12.2")
CUDA_13 = {"torch": "2.11.0", "nvidia-cuda-runtime": "13.0.96"}


def model(device="cuda", **settings):
    return Settings(model="gemm", params={"device": device}, **settings)


@pytest.mark.parametrize("versions", [CUDA_13, {"torch": "2.9.1+cu130"}, {"torch": "2.12.0.dev20260101+cu132"}])
def test_a_model_on_the_gpu_is_refused_a_newer_major_version(versions):
    with pytest.raises(FleetError, match=r"built for CUDA 13, .* 535.104.05 runs only up to CUDA 12") as refusal:
        check_driver(model("cuda:1"), DRIVER, versions)
    assert "cu12x index in `sources`" in refusal.value.hint


@pytest.mark.parametrize(
    ("settings", "facts", "versions"),
    [
        (model(), DRIVER, {"torch": "2.9.1", "nvidia-cuda-runtime-cu12": "12.8.90"}),
        (model(), DRIVER, {"torch": "2.7.1+cu118"}),
        (model(), DRIVER, {"torch": "1.12.1+cu102"}),
        (model(), DRIVER, CUDA_13 | {"nvidia-cuda-runtime-cu12": "12.8.90"}),
        (model(), DRIVER, {"torch": "2.9.1+rocm6.4"}),
        (model(), HostFacts(), CUDA_13),
        (model("cpu"), DRIVER, CUDA_13),
        (model(env={"LD_LIBRARY_PATH": "/usr/local/cuda/compat"}), DRIVER, CUDA_13),
        (model(setup=["module load cuda-compat"]), DRIVER, CUDA_13),
        (model(wrap=["srun"]), DRIVER, CUDA_13),
        (model(preload=[LibraryReference.parse("conda:cuda-compat#libcuda.so.1")]), DRIVER, CUDA_13),
    ],
)
def test_what_may_work_is_let_through(settings, facts, versions):
    assert check_driver(settings, facts, versions) == ""


def test_a_runtime_that_torch_may_not_use_is_only_a_caution():
    caution = check_driver(model(), DRIVER, CUDA_13 | {"torch": "2.3.0a0+git1234"})
    assert caution.startswith("nvidia-cuda-runtime 13.0.96 is built for CUDA 13")


def test_the_driver_is_checked_before_the_download(fresh, web):
    xml = (H100 / "nvidia-smi.xml").read_text().replace("<cuda_version>13.0", "<cuda_version>12.2")
    with_programs(fresh, nvidia_smi=f"cat {fresh.write('smi.xml', xml)}")
    make_wheel(web.folder, "torch", "2.11.0", requires=["nvidia-cuda-runtime==13.0.96"])
    make_wheel(web.folder, "nvidia_cuda_runtime", "13.0.96")
    make_wheel(web.folder, "numpy", "2.0")
    write_index(web.folder)
    top = f'index_url = "{web.url}"\nextra_index_urls = []\nfind_links = []\n{unprofiled(1)}\n'

    variants = f'variants.bare = {{}}\nvariants.own.wheel = "{web.url}/torch-2.9.1%2Bcu130-py3-none-any.whl"'
    document = fresh.run(f'{top}model = "gemm"\nparams.device = "cuda"\n{variants}', status=3)
    assert "torch 2.11.0 is built for CUDA 13" in cell(document, "bare")["error"]
    assert "torch 2.9.1+cu130 is built for CUDA 13" in cell(document, "own")["error"]
    assert '"downloaded"' not in fresh("logs", document["run"], "--json").out

    fresh.write("bench.py", SLEEP)
    said = fresh("run", fresh.write("spec.toml", f'{top}workload = "bench.py"\nrequirements = ["torch"]')).err
    assert said.count("runs only up to CUDA 12. If this cell needs the GPU") == 1
