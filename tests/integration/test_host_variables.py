"""A trial finds the GPU that its login does, and none of another environment's libraries."""

from pathlib import Path

from fleet_agent.environments.variables import Places, trial_variables
from fleet_agent.host.logins import Login
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.agent_pb2 import Environment, Recipe
from fleet_proto.schema.evidence_pb2 import Interpreter
from tests.rig.fleet import cell
from tests.rig.libraries import compile_library
from tests.rig.marks import needs_gcc
from tests.rig.workloads import ONE_ROUND, SAY, said

INHERITING = Environment(python=Interpreter(package_folders=["/usr/lib/python3/dist-packages"]))


def given(login, **recipe):
    places = Places(Path("/venv"), Path("/scratch"), Path("/cache"))
    return trial_variables(Recipe(**recipe), Login(login, []), places, 1, Secrets("salt")).values


@needs_gcc
def test_a_trial_finds_a_pods_driver_and_the_same_card(fleet):
    driver = compile_library(fleet.folder / "nvidia/lib64/libcuda.so.1", "int cuInit(int flags) { return 42; }")
    login = {"LD_LIBRARY_PATH": str(driver.parent), "CUDA_DEVICE_ORDER": "PCI_BUS_ID", "ZE_AFFINITY_MASK": "1"}
    fleet.write("bench.py", SAY)
    expression = "[__import__('ctypes').CDLL('libcuda.so.1').cuInit(0), os.environ['CUDA_DEVICE_ORDER']]"
    document = fleet.run(f'workload = "bench.py"\nparams.expression = "{expression}"\n{ONE_ROUND}', variables=login)
    assert said(fleet, document["run"]) == [[42, "PCI_BUS_ID"]]
    assert login.items() <= cell(document)["variables"].items()


def test_only_what_chooses_or_finds_a_gpu_is_kept():
    kept = dict.fromkeys(["GPU_DEVICE_ORDINAL", "HSA_OVERRIDE_GFX_VERSION", "TPU_VISIBLE_CHIPS", "CUDA_HOME"], "1")
    dropped = dict.fromkeys(["CUDA_LAUNCH_BLOCKING", "NVIDIA_API_KEY", "LD_PRELOAD", "OMP_NUM_THREADS"], "1")
    assert given(kept | dropped).keys() & (kept | dropped).keys() == kept.keys()


def test_the_library_path_loses_other_python_environments_unless_the_cell_asks_for_them():
    others = "/opt/conda/lib:/work/.venv/lib:/usr/lib/python3/dist-packages/torch/lib"
    path = f"{others}::lib:/opt/conda2/lib"
    login = {"LD_LIBRARY_PATH": path, "CONDA_PREFIX": "/opt/conda", "VIRTUAL_ENV": "/work/.venv"}
    assert given(login)["LD_LIBRARY_PATH"] == "/opt/conda2/lib"
    assert given(login, environment=INHERITING)["LD_LIBRARY_PATH"] == f"{others}:/opt/conda2/lib"
    assert given(login, pass_env=["LD_LIBRARY_PATH"])["LD_LIBRARY_PATH"] == path
    assert given(login, env={"LD_LIBRARY_PATH": "/x:${LD_LIBRARY_PATH}"})["LD_LIBRARY_PATH"] == f"/x:{path}"
    assert "LD_LIBRARY_PATH" not in given(login | {"LD_LIBRARY_PATH": others})


def test_the_drivers_folder_stays_until_the_spec_unsets_the_path(tmp_path):
    (tmp_path / "libcuda.so.1").touch()
    login = {"LD_LIBRARY_PATH": f"/other:{tmp_path}", "CONDA_PREFIX": str(tmp_path.parent)}
    assert given(login)["LD_LIBRARY_PATH"] == f"/other:{tmp_path}"
    assert given(login, env={"LD_LIBRARY_PATH": "/mine"})["LD_LIBRARY_PATH"] == f"/mine:{tmp_path}"
    assert "LD_LIBRARY_PATH" not in given(login, unset=["LD_LIBRARY_PATH"])
