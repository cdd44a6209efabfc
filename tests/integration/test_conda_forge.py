"""A real Python and NumPy from conda-forge, installed by an agent."""

import hashlib
import json
import subprocess
import sys
import zipfile

import httpx
import pytest

from fleet_deploy.conda.packages import channel
from fleet_proto.conda_archives import read_record
from fleet_proto.schema import agent_pb2 as pb
from fleet_proto.schema.evidence_pb2 import PROFILER_STACKS, PURPOSE_PROFILE, Interpreter
from tests.rig.agents import Agent
from tests.rig.conda import Channel
from tests.rig.fleet import stop_agents
from tests.rig.marks import needs_perf

# rattler's threads can crash an interpreter that is shutting down, so it gets a process of its own.
SOLVE = """
import asyncio, json, os, sys, rattler
solving = rattler.solve(
    [sys.argv[1]],
    ["python=3.11", "numpy", "libblas * *openblas"],
    gateway=rattler.Gateway(cache_dir=sys.argv[2]),
    virtual_packages=rattler.VirtualPackage.detect(),
)
print(json.dumps([record.url for record in asyncio.run(solving)]), flush=True)
os._exit(0)
"""
MULTIPLY = "import numpy; matrix = numpy.ones((300, 300))"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("conda-forge")


@pytest.fixture(scope="module")
def agent(folder):
    agent = Agent(folder / "agent", folder / "bundles")
    yield agent
    agent.close()
    stop_agents(folder)


@pytest.fixture(scope="module")
def archives(folder):
    urls = json.loads(subprocess.check_output([sys.executable, "-c", SOLVE, channel(), folder / "index"]))
    paths = [folder / url.rpartition("/")[2] for url in urls]
    with httpx.Client(follow_redirects=True, timeout=120) as client:
        for url, path in zip(urls, paths, strict=True):
            path.write_bytes(client.get(url).raise_for_status().content)
    return paths


@pytest.fixture(scope="module")
def python(archives):
    records = (read_record(path, path.name) for path in archives)
    return Interpreter(version=next(record.version for record in records if record.name == "python"), abi="cp311")


@pytest.fixture(scope="module")
def environment(agent, archives, python):
    return agent.build(archives, python=python)


def test_numpy_runs_on_condas_blas_in_a_true_prefix_and_in_its_copy(agent, environment, python):
    copy = agent.build(agent.find(prefix=str(agent.folder_of(environment))).packages, python=python)
    ask = f"{MULTIPLY}; import site; print(sys.base_prefix == os.environ['CONDA_PREFIX'], site.ENABLE_USER_SITE)"
    for each in (environment, copy):
        tried = agent.run(each, ask, "matrix @ matrix")
        assert tried.said == "True False"
        kinds = {library.identity.implementation: library.package for library in tried.process.libraries}
        assert kinds["openblas"] == "libopenblas"
        assert tried.owners()["python3.11"] == "python"
        assert {owner for name, owner in tried.owners().items() if name.startswith("_multiarray")} == {"numpy"}


@needs_perf
def test_condas_python_is_profiled(agent, environment):
    trial = {"purpose": PURPOSE_PROFILE, "profiler": PROFILER_STACKS, "profile_seconds": 1}
    call = "statistics.mean(numpy.linalg.solve(matrix + numpy.eye(300), matrix)[0].tolist() * 30)"
    (profile,) = agent.run(environment, f"{MULTIPLY}; import statistics", call, trial).profiles
    assert not profile.problems
    assert {function.package for function in profile.functions} >= {"numpy", "python"}
    assert "libopenblas" in str(profile)


def test_a_wheel_is_built_by_condas_python_with_the_activations_variables(agent, archives, python, folder):
    backend = b"""
import os, sys, zipfile
def build_wheel(folder, *arguments, **options):
    with zipfile.ZipFile(f"{folder}/made-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("made", f"{os.environ['CC']} {sys.base_prefix}")
    return "made-1-py3-none-any.whl"
"""
    compiler = Channel(folder / "channel").add("cc", "1", {"etc/conda/activate.d/cc.sh": "export CC=conda-cc"})
    environment = agent.environment([*archives, compiler], python=python)
    blob = hashlib.sha1(b"blob %d\0" % len(backend) + backend).hexdigest()
    with zipfile.ZipFile(folder / "blobs.zip", "w") as blobs:
        blobs.writestr(blob, backend)
    request = pb.WheelBuild(
        tree=pb.SourceTree(id="tree", entries=[pb.SourceTree.Entry(path=b"backend.py", blob=blob, mode=0o100644)]),
        store="0" * 16,
        new_blobs=agent.put(folder / "blobs.zip"),
        recipe=pb.Recipe(environment=environment),
        backend="backend",
        backend_path=["."],
        config_settings="{}",
        timeout_seconds=120,
        stall_seconds=120,
    )
    (built,) = (event.built for event in agent.job(wheel=request) if event.HasField("built"))
    with zipfile.ZipFile(agent.shared / "files" / built.sha256) as wheel:
        assert wheel.read("made").decode() == f"conda-cc {agent.folder_of(environment)}"
