"""`fleet init` and `fleet models`."""

import contextlib
import shutil
import tomllib
from pathlib import Path

import pytest

from fleet_coordinator.errors import InputError
from fleet_coordinator.starters.writer import write_starter
from fleet_proto.errors import FleetError
from tests.rig.projects import Repository
from tests.rig.wheels import make_wheel

QUICKLY = "--set", "measure.rounds=1", "--set", "measure.profile=false", "--json"


def written(fleet, *words):
    fleet("init", *words)
    return tomllib.loads((fleet.folder / "spec.toml").read_text())


def test_two_wheels_give_a_spec_that_runs_and_nothing_is_overwritten(fleet):
    wheels = [make_wheel(fleet.folder / "dist é", "thing", version) for version in ("1.0", "2.0")]
    assert list(written(fleet, *wheels)["variants"]) == ["1.0", "2.0"]
    assert [cell["packages"] for cell in fleet("run", "spec.toml", *QUICKLY).json["cells"]] == [
        {"thing": "1.0"},
        {"thing": "2.0"},
    ]
    (fleet.folder / "spec.toml").write_text("mine")
    assert "spec.toml exists already" in fleet("init", "gemm", status=2).err
    assert (fleet.folder / "spec.toml").read_text() == "mine"


def test_a_script_brings_its_neighbours_from_wherever_the_spec_is(fleet):
    fleet.write('my "job".py', "import json, helper\ntry:\n    import optional\nexcept ImportError:\n    pass")
    fleet.write("helper.py", "from parts import deep")
    fleet.write("parts/deep.py", "")
    fleet("init", 'my "job".py', "-o", "specs/first.toml")
    assert fleet("run", "specs/first.toml", *QUICKLY).json["status"] == "complete"


def test_imports_become_requirements_and_versions_variants(fleet):
    fleet.write("bench.py", "import numpy, sklearn.cluster\ndef build():\n    return int")
    assert written(fleet, "bench.py", "numpy==2.2.6", "numpy==2.3.0") == {
        "workload": "bench.py:build",
        "requirements": ["scikit-learn"],
        "variants": {version: {"requirements": [f"numpy=={version}"]} for version in ("2.2.6", "2.3.0")},
    }


def test_every_listed_model_gives_a_valid_spec(fleet):
    names = [model["name"] for model in fleet("models", "--json").json["models"]]
    assert len(names) == 8
    assert all(name in fleet("models").out for name in names)
    for place, name in enumerate(names[::3]):
        fleet("init", name, "-o", f"{place}.toml")
        assert fleet("run", f"{place}.toml", "--dry-run", "--json").json["cells"][0]["settings"]["model"] == name


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["absent.py"], "does not exist"),
        (["resnet"], "did you mean"),
        (["gemm", "resnet50"], "both"),
        (["x.whl"], "wheel"),
    ],
)
def test_bad_words_are_refused_and_nothing_is_written(fleet, words, message):
    assert message in fleet("init", *words, status=2).err
    assert not (fleet.folder / "spec.toml").exists()


SUITES = {
    "pytest-benchmark": ("test_bench.py", "import toy\ndef test_f(benchmark):\n    benchmark(toy.f)"),
    "pytest-benchmark, by any name": ("speed.py", "class TestToy:\n    def test_f(self, benchmark):\n        pass"),
    "pytest-benchmark, starting itself": (
        "speed.py",
        "import pytest\ndef test_f(benchmark):\n    benchmark(int)\nif __name__ == '__main__':\n    pytest.main()",
    ),
    "pytest-codspeed": ("speed.py", "import pytest_codspeed\ndef test_f(benchmark):\n    benchmark(int)"),
    "pytest": ("toy_test.py", "import toy\nDATA = toy.load()\ntoy.warm_up()\ndef test_f():\n    assert toy.f(DATA)"),
    "pytest, with a helper called build": ("test_a.py", "def build():\n    return [1]\ndef test_f():\n    build()"),
    "unittest": ("checks.py", "import unittest\nclass Toy(unittest.TestCase):\n    def test_f(self):\n        pass"),
    "asv": ("benchmarks.py", "class Suite:\n    params = [1]\n    def time_f(self, n):\n        pass"),
    "asv, as functions": ("benchmarks.py", "import toy\ndef time_f():\n    toy.f()\ndef peakmem_f():\n    toy.f()"),
}


def spec_for(folder, files, *words):
    """Without the command's start-up. The words are relative to the folder."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    with contextlib.chdir(folder):
        return tomllib.loads(write_starter(words, Path("spec.toml")).files[0].read_text())


@pytest.mark.parametrize("kind", SUITES)
def test_a_file_of_benchmarks_is_a_suite_and_one_of_plain_tests_is_refused(tmp_path, kind):
    name, text = SUITES[kind]
    runner = kind.partition(",")[0]
    if runner in ("pytest", "unittest"):
        with pytest.raises(InputError, match=f"written for {runner}, and has no benchmarks"):
            spec_for(tmp_path, {name: text}, name)
    else:
        assert spec_for(tmp_path, {name: text}, name)["suite"] == name


@pytest.mark.parametrize(
    "text",
    [
        "",
        '"""To do."""\nSIZE = 3',
        "import toy\ndef main():\n    toy.f()",
        "import sys, toy\nsys.path.append('lib')\nDATA = toy.load()\ndef bench():\n    toy.f(DATA)",
        "import torch\ntorch.manual_seed(0)\nclass Net(torch.nn.Module):\n    pass",
        "def main():\n    pass\nif __name__ == '__main__':\n    pass",
    ],
)
def test_a_file_that_would_run_nothing_is_refused(tmp_path, text):
    with pytest.raises(InputError, match="would measure nothing"):
        spec_for(tmp_path, {"bench.py": text}, "bench.py")


@pytest.mark.parametrize(
    ("key", "text"),
    [
        ("script", "import toy"),
        ("script", "print(7**7**7 % 10)"),
        ("script", "import toy\ndef unused():\n    pass\nresult = toy.f()"),
        ("script", "def test_f():\n    pass\nif __name__ == '__main__':\n    test_f()"),
        ("script", "def time_it():\n    pass\ntime_it()"),
        ("script", "import unittest\nclass T(unittest.TestCase):\n    def test_f(self): pass\nunittest.main()"),
        ("script", "def build():\n    return [1]\nsorted(build())"),
        ("workload", "def build():\n    return int"),
        ("workload", "def build():\n    return lambda: 1\ndef test_result():\n    assert build()() == 1"),
    ],
)
def test_a_file_that_runs_something_is_taken_whatever_its_name(tmp_path, key, text):
    assert key in spec_for(tmp_path, {"test_speed.py": text}, "test_speed.py")


def test_a_module_that_would_hide_the_wheels_stays_behind(fleet):
    fleet.write("bench.py", "import helper, toy\nassert toy.VERSION in ('1.0', '2.0')")
    fleet.write("helper.py", "")
    fleet.write("toy.py", "VERSION = 'the checkout'")
    spec = written(fleet, "bench.py", *(make_wheel(fleet.folder / "dist", "toy", v) for v in ("1.0", "2.0")))
    assert spec["files"] == ["helper.py"]
    assert [cell["status"] for cell in fleet("run", "spec.toml", *QUICKLY).json["cells"]] == ["ok", "ok"]


@pytest.mark.parametrize(
    ("project", "files"),
    [
        ("toy", {"toy/__init__.py": ""}),
        ("python-toy", {"toy.py": ""}),
        ("plaything", {"toy/__init__.py": "", "pyproject.toml": "project.name = 'Plaything'"}),
        ("plaything", {"toy.py": "", "setup.py": "setup(name='plaything', py_modules=['toy'])"}),
        ("plaything", {"toy.py": "", "setup.cfg": "[metadata]\nname = plaything\n[options]\npy_modules = toy"}),
    ],
)
def test_a_pinned_projects_own_checkout_stays_behind_too(tmp_path, project, files):
    files = files | {"bench.py": "import helper\nhelper.go()", "helper.py": "import toy"}
    spec = spec_for(tmp_path, files, "bench.py", f"{project}==1.0", f"{project}==2.0")
    assert (spec["files"], spec.get("requirements")) == (["helper.py"], None)


def test_a_wheels_modules_are_read_from_the_wheel(tmp_path):
    wheel = make_wheel(tmp_path, "plaything", "1.0", files={"toy/__init__.py": ""})
    assert "files" not in spec_for(tmp_path, {"bench.py": "import toy", "toy.py": ""}, "bench.py", wheel.name)


def test_a_script_that_would_itself_hide_a_side_is_refused(tmp_path):
    with pytest.raises(InputError, match="imported in place of the module `toy`"):
        spec_for(tmp_path, {"toy.py": "import toy\ntoy.f()"}, "toy.py", "toy==1.0", "toy==2.0")


BENCH = {"bench.py": "import helper, toy\ndef build():\n    return toy.work", "helper.py": ""}


@pytest.fixture
def toy(tmp_path):
    repository = Repository(tmp_path / "checkout", "toy")
    repository.commit("Start", {"src/toy.py": "work = int"})
    repository.git("tag", "v1.0")
    repository.commit("Go on")
    return repository


def test_a_ref_and_the_working_tree_give_a_spec_that_runs(fleet, toy):
    fleet.folder = toy.folder
    toy.write(BENCH | {"NAME": "toy 2.0"})
    assert written(fleet, "bench.py", "main", ".") == {
        "workload": "bench.py:build",
        "files": ["helper.py"],
        "project": ".",
        "variants": {"main": {"ref": "main"}, "working-tree": {}},
    }
    cells = fleet("run", "spec.toml", *QUICKLY).json["cells"]
    assert [cell["packages"] for cell in cells] == [{"toy": "1.0"}, {"toy": "2.0"}]


def test_sources_and_wheels_mix_in_a_spec_that_runs_from_another_folder(fleet, toy):
    sdist = shutil.make_archive(fleet.folder / "toy-1.0", "gztar", fleet.folder, "checkout")
    wheel = make_wheel(fleet.folder, "toy", "0.9", "work = int")
    for name, text in BENCH.items():
        fleet.write(name, text)
    fleet("init", "bench.py", wheel, sdist, "checkout", f"git+file://{toy.folder}@v1.0", "-o", "specs/all.toml")
    cells = fleet("run", "specs/all.toml", *QUICKLY).json["cells"]
    assert {cell["variant"]: cell["settings"].get("ref") for cell in cells} == {
        "0.9": None,
        "1.0": None,
        "checkout": None,
        "v1.0": "v1.0",
    }
    assert [cell["packages"]["toy"] for cell in cells] == ["0.9", "1.0", "1.0", "1.0"]


@pytest.mark.parametrize("ref", ["v1.0", "HEAD~1", "HEAD@{1}", "main^", "fix/a.b", "gemm", "src", 'say"so'])
def test_any_ref_is_a_side(toy, ref):
    for branch in ("fix/a.b", "gemm", "src", 'say"so'):
        toy.git("branch", branch)
    assert spec_for(toy.folder, BENCH, "bench.py", ref, "main")["variants"][ref] == {"ref": ref}


def test_beside_a_release_the_project_goes_into_its_variant(toy):
    spec = spec_for(toy.folder, BENCH, "bench.py", "toy==1.0", "v1.0", ".")
    assert spec.keys() == {"workload", "files", "variants"}
    assert list(spec["variants"].values()) == [
        {"requirements": ["toy==1.0"]},
        {"project": ".", "ref": "v1.0"},
        {"project": "."},
    ]


def test_in_a_subfolder_refs_are_of_the_project_above(toy):
    toy.commit("Add a benchmark", {f"benchmarks/{name}": text for name, text in BENCH.items()})
    spec = spec_for(toy.folder / "benchmarks", {}, "bench.py", "main", ".")
    assert (spec["project"], spec["files"], spec.get("requirements")) == ("..", ["helper.py"], None)


@pytest.mark.parametrize(
    ("url", "project"),
    [
        ("https://example.org/us/toy", "git+https://example.org/us/toy"),
        ("git+ssh://git@example.org/us/toy.git", "git+ssh://git@example.org/us/toy.git"),
        ("git@example.org:us/toy.git", "git@example.org:us/toy.git"),
        ("toy @ git+https://example.org/us/other", "git+https://example.org/us/other"),
    ],
)
def test_two_refs_of_one_url_share_the_project(tmp_path, url, project):
    assert spec_for(tmp_path, BENCH, "bench.py", f"{url}@v1", f"{url}@fix/it") == {
        "workload": "bench.py:build",
        "files": ["helper.py"],
        "project": project,
        "variants": {ref: {"ref": ref} for ref in ("v1", "fix/it")},
    }


@pytest.mark.parametrize(
    "files",
    [
        {"toy/__init__.py": "", "pyproject.toml": "project.name = 'plaything'"},
        {"src/toy/__init__.py": "", "pyproject.toml": "project.name = 'plaything'"},
        {"toy.py": "", "pyproject.toml": "project.name = 'toy'"},
        {"toy.py": "", "setup.py": "setup(name=NAME, py_modules=['toy'])"},
        {"setup.py": "setup(name='plaything', ext_modules=[Extension('toy', ['toy.c'])])"},
        {"pyproject.toml": "project.name = 'plaything'", "meson.build": "py.extension_module('toy', 'toy.c')"},
        {"pyproject.toml": "project.name = 'plaything'", "CMakeLists.txt": "pybind11_add_module(toy toy.cpp)"},
    ],
)
@pytest.mark.parametrize("is_sdist", [False, True])
def test_a_projects_own_modules_are_neither_required_nor_shipped(tmp_path, files, is_sdist):
    spec = spec_for(tmp_path / "checkout", files | BENCH, "bench.py", ".")
    if is_sdist:
        spec = spec_for(tmp_path, BENCH, "bench.py", shutil.make_archive(tmp_path / "a-1", "zip", tmp_path, "checkout"))
    assert (spec["files"], spec.get("requirements")) == (["helper.py"], None)


@pytest.mark.parametrize(
    ("words", "message", "hint"),
    [
        (["bench.py", "mian", "."], "unknown ref", "did you mean `main`?"),
        (["mian", "."], "unknown ref", "did you mean `main`?"),
        (["bench.py", "nowhere"], "unknown ref", "v1.0"),
        (["bench.py", "NAME", "."], "both a file and a git ref", "./NAME for the file, or refs/heads/NAME for the ref"),
        (["bench.py", "src"], "no project to build", "build.command"),
        (["bench.py", "../absent"], "does not exist", "a side is"),
        (["bench.py", "toy-1.0.tar.gz"], "does not exist", "path"),
        (["bench.py", "ftp://example.org/toy"], "cannot build", "a side is"),
    ],
)
def test_a_doubtful_side_is_refused_with_the_next_step(toy, words, message, hint):
    toy.git("branch", "NAME")
    with pytest.raises(FleetError, match=message) as raised:
        spec_for(toy.folder, BENCH, *words)
    assert hint in raised.value.hint
    assert not (toy.folder / "spec.toml").exists()


def test_a_folder_outside_git_has_a_working_tree_and_no_refs(fleet):
    assert "no pyproject.toml" in fleet("init", "gemm", ".", status=2).err
    fleet.write("pyproject.toml", "")
    assert "is not in git" in fleet("init", "gemm", "main", ".", status=2).err
    assert written(fleet, "gemm", ".")["project"] == "."
