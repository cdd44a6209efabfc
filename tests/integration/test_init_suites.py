"""`fleet init` with the suites of pytest and asv."""

import contextlib
import json
import subprocess
import tomllib
from pathlib import Path

import pytest

from fleet_coordinator.errors import InputError
from fleet_coordinator.starters.writer import write_starter

PYTEST = "import toy\ndef test_f(benchmark):\n    benchmark(toy.f)\n"
ASV = "import toy\ndef time_f():\n    toy.f()\n"
PROJECT = {"pyproject.toml": '[project]\nname = "toy"\nversion = "1"\n', "toy/__init__.py": "f = int\n"}
RELEASES = "toy==1.0", "toy==2.0"
BRANCHES = {"main": {"ref": "main"}, "working-tree": {}}


def checkout(folder, files):
    for name, text in (PROJECT | files).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    for words in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "Start"]):
        git = ["git", "-c", "user.name=A", "-c", "user.email=a@example.org", *words]
        subprocess.run(git, cwd=folder, check=True, capture_output=True)
    return folder


def with_asv(folder, **configuration):
    text = "// A comment\n" + json.dumps({"project": "toy", "repo": ".."} | configuration)
    return checkout(folder, {"asv/asv.conf.json": text, "asv/benchmarks/__init__.py": "", "asv/benchmarks/a.py": ASV})


def init(folder, *words):
    with contextlib.chdir(folder):
        starter = write_starter(words, Path("spec.toml"))
    return tomllib.loads((folder / "spec.toml").read_text()), "\n".join(starter.notes)


@pytest.mark.parametrize("words", [["tests/test_a.py"], ["tests/"], ["."], []])
def test_a_pytest_suite_is_found_however_it_is_named(tmp_path, words):
    spec, _ = init(checkout(tmp_path, {"tests/test_a.py": PYTEST}), *words, "main", ".")
    assert spec.pop("suite").startswith("tests")
    assert spec == {"project": ".", "variants": BRANCHES}
    assert not (tmp_path / "bench.py").exists()


@pytest.mark.parametrize("words", [["asv/asv.conf.json"], ["asv"], ["asv/benchmarks"], ["asv/benchmarks/a.py"], []])
def test_without_sides_asvs_branch_is_compared_with_the_working_tree(tmp_path, words):
    spec, notes = init(with_asv(tmp_path, branches=["main", "1.x"]), *words)
    assert (spec["project"], spec["variants"]) == (".", BRANCHES)
    assert "1.x" in notes


def test_a_project_without_benchmarks_still_gets_a_workload(tmp_path):
    spec, _ = init(checkout(tmp_path, {"tests/test_a.py": "def time_limit(): ...\ndef test_f(): ..."}), "main", ".")
    assert spec["workload"] == "bench.py:build"


def test_a_projects_folder_is_a_side_among_other_projects_and_the_suite_before_releases(tmp_path):
    for name in ("old", "new", "newer"):
        checkout(tmp_path / name, {"bench/test_a.py": PYTEST})
    spec, _ = init(tmp_path, "old", "new", "newer")
    assert (spec["suite"], list(spec["variants"])) == ("newer/bench", ["old", "new", "newer"])
    (tmp_path / "spec.toml").unlink()
    spec, _ = init(tmp_path, "old", *RELEASES)
    assert (spec["suite"], list(spec["variants"]), spec.get("project")) == ("old/bench", ["1.0", "2.0"], None)


def test_the_project_is_built_where_the_sides_are_its_dependency(tmp_path):
    spec, _ = init(checkout(tmp_path, {"bench/test_a.py": PYTEST}), "bench", "numpy==2.2.6", "numpy==2.3.0")
    assert (spec["project"], spec.get("requirements")) == (".", None)


def test_imports_plugins_helpers_and_data_are_followed(tmp_path):
    test = (
        "import helper, pytest, toy\nfrom shared.sizes import N\ntry:\n    import optional\nexcept ImportError:\n"
        "    pass\nif TYPE_CHECKING:\n    import typed\nDATA = HERE / 'data' / 'a.csv'\n"
        "@pytest.mark.asyncio\nasync def test_f(benchmark, mocker): ..."
    )
    files = {"tests/test_a.py": test, "tests/helper.py": "import yaml", "tests/data/a.csv": "1"}
    files |= {"tests/test_other.py": "import other", "shared/sizes.py": "import scipy", "shared/x.py": "import unused"}
    files |= {"tests/conftest.py": "import hypothesis\npytest_plugins = ['pytest_httpx']\ndef f():\n    import lazy"}
    spec, _ = init(checkout(tmp_path, files | {"src/toy/__init__.py": ""}), "tests/test_a.py", *RELEASES)
    assert spec["requirements"] == ["hypothesis", "pytest-asyncio", "pytest-httpx", "pytest-mock", "pyyaml", "scipy"]
    assert sorted(spec["files"]) == ["shared", "tests/data", "tests/helper.py"]


@pytest.mark.parametrize("colons", [":", "::"])
def test_one_test_becomes_a_selection(tmp_path, colons):
    spec, _ = init(checkout(tmp_path, {"test_a.py": PYTEST}), f"test_a.py{colons}test_f")
    assert (spec["suite"], spec["select"]) == ("test_a.py", ["*::test_f", "*::test_f[[]*"])


def test_the_matrix_gives_one_environment(tmp_path):
    packages = {"six": "", "pip+emcee": ["3.1", "3.0"], "absent": None, "dask": [None, ""], "Cython": ["3.0.3"]}
    matrix = {"req": packages, "env": {"A": ["$1"]}, "env_nobuild": {"B": "2", "C": None}}
    command = ["python -m build -Cbuilddir=b -Csetup-args=-Dx=1 -o {build_cache_dir}", "make extras"]
    with_asv(tmp_path, matrix=matrix, pythons=["2.7", "3.12"], build_command=command, default_benchmark_timeout=90)
    spec, notes = init(tmp_path, "asv")
    assert (spec["requirements"], spec["python"]) == (["dask", "emcee==3.1", "six"], "3.12")
    assert (spec["env"], spec["measure"]) == ({"A": "$$1", "B": "2"}, {"timeout": "90s"})
    settings = {"setup-args": "-Dx=1"}
    assert spec["build"] == {"requires": ["Cython==3.0.3"], "env": {"A": "$$1"}, "config_settings": settings}
    assert all(word in notes for word in ("3.0", "2.7", "make extras"))


CONDA = {
    "environment_type": "conda",
    "conda_channels": ["conda-forge"],
    "matrix": {"numpy": ["2.2"], "pip+six": [], "pytables": [None, ""], "tables": [None, ""]},
    "exclude": [{"environment_type": "conda", "tables": ""}, {"environment_type": "(?!conda).*", "pytables": ""}],
}


def test_conda_serves_sides_that_are_built(tmp_path):
    spec, _ = init(with_asv(tmp_path, **CONDA), "asv", "main", ".")
    assert (spec["conda"], spec["channels"]) == (["numpy=2.2", "pytables"], ["conda-forge"])
    assert spec["requirements"] == ["six"]


def test_beside_releases_condas_packages_come_from_pypi(tmp_path):
    spec, notes = init(with_asv(tmp_path, **CONDA), "asv", *RELEASES)
    assert (spec["requirements"], spec.get("conda")) == (["numpy==2.2.*", "six", "tables"], None)
    assert "conda was not taken" in notes


def test_refs_are_those_of_the_repository_that_asv_names(tmp_path):
    spec, _ = init(with_asv(tmp_path, repo="https://example.org/all.git", repo_subdir="py"), "asv", "v1", "v2")
    assert spec["project"].endswith("https://example.org/all.git#subdirectory=py")
    assert (spec["variants"], spec.get("requirements")) == ({"v1": {"ref": "v1"}, "v2": {"ref": "v2"}}, None)


@pytest.mark.parametrize(
    ("configuration", "message"),
    [
        ({"matrix": ["numpy"]}, "`matrix` should be an object"),
        ({"matrix": {"numpy": [1.10]}}, "`matrix.numpy` should be a string"),
        ({"pythons": [3.10]}, "`pythons` should be"),
        ({"exclude": [{"python": "("}]}, "regular expressions"),
        ({"default_benchmark_timeout": "long"}, "seconds"),
        ({"benchmark_dir": "absent"}, "no folder"),
    ],
)
def test_a_wrong_value_is_refused_by_its_key(tmp_path, configuration, message):
    with pytest.raises(InputError, match=message):
        init(with_asv(tmp_path, **configuration), "asv/asv.conf.json")
    assert not (tmp_path / "spec.toml").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [(["toy"], "has no benchmarks"), (["asv.conf.json"], "does not exist"), (["asv", "gemm"], "both be what to run")],
)
def test_bad_words_are_refused(tmp_path, words, message):
    with pytest.raises(InputError, match=message):
        init(with_asv(tmp_path), *words)


def test_the_spec_loads_from_another_folder(fleet):
    with_asv(fleet.folder, matrix={"env": {"A": "1"}, "req": {"Cython": "3.0.3"}}, default_benchmark_timeout=90)
    fleet("init", "-o", "specs/all.toml")
    cells = fleet("run", "specs/all.toml", "--dry-run", "--json").json["cells"]
    assert [cell["settings"]["suite"] for cell in cells] == ["../asv/benchmarks"] * 2


def test_a_folder_of_projects_is_no_suite(tmp_path):
    checkout(tmp_path / "all/one", {"bench/test_a.py": PYTEST})
    with pytest.raises(InputError, match="no project to build"):
        init(tmp_path, "all")
