"""Environments as the sides of `fleet diff` and `fleet init`."""

import tomllib
from pathlib import Path

import click
import pytest

from fleet_cli.render.diagnosis.diffs import diff_document, diff_lines
from fleet_cli.reports.diffs import diff_page
from fleet_cli.reports.markdown import as_markdown
from fleet_coordinator.diff.inputs import diff_files
from fleet_coordinator.errors import InputError
from fleet_coordinator.spec.environments import contents
from fleet_coordinator.starters import environments
from fleet_coordinator.starters.writer import write_starter
from tests.rig.builds import write_files
from tests.rig.paths import DATA


@pytest.fixture(autouse=True)
def _on_linux_in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for module in (contents, environments):
        monkeypatch.setattr(module, "own_subdir", lambda: "linux-64")


def sample(name):
    return (DATA / "environments" / name).read_text()


def compared(ours, theirs):
    write_files(Path(), {"ours.txt": ours, "theirs.txt": theirs})
    return diff_files(Path("ours.txt"), Path("theirs.txt"))


def rows(differences):
    return [(each.name, each.baseline, each.candidate) for each in differences]


def shown(found):
    return click.unstyle("\n".join(diff_lines(found, False)))


def started(files, *words):
    write_files(Path(), {"bench.py": "import numpy, yaml\ndef build():\n    return int\n"} | files)
    notes = write_starter(words, Path("spec.toml")).notes
    return tomllib.loads(Path("spec.toml").read_text()), "\n".join(notes)


@pytest.mark.parametrize(
    "name", ["conda-list.json", "conda-export.txt", "exported.yml", "conda-explicit.txt", "conda-lock.yml"]
)
def test_one_environment_in_two_forms_has_no_differences(name):
    found = compared(sample("conda-list.txt"), sample(name))
    assert (found.shown, found.same) == ([], 4)


def test_a_build_that_bears_on_speed_comes_first():
    theirs = sample("conda-list.txt").replace("31_h59b9bed_openblas", "31_h0_mkl") + "attrs 25.1 pyh0_0 conda-forge\n"
    found = compared(sample("conda-list.txt"), theirs)
    assert rows(found.differences) == [
        ("libblas", "3.9.0 31_h59b9bed_openblas (conda-forge)", "3.9.0 31_h0_mkl (conda-forge)"),
        ("attrs", None, "25.1 pyh0_0 (conda-forge)"),
    ]
    assert shown(found).startswith("ours and theirs differ in 2 packages, and agree in 3 packages.")
    assert diff_document(found)["kind"] == "environment"
    assert "31_h0_mkl" in as_markdown(diff_page(found)).replace("\\", "")


def test_conda_and_pip_are_paired_by_project():
    found = compared("pytorch=2.3.0=py311_cpu\nsix=1.17.0=pyhd8_0\nmkl=2023.1=h0_0\n", "torch==2.3.0\nsix==1.17\n")
    assert rows(found.differences) == [("torch", "pytorch 2.3.0 py311_cpu (conda)", "2.3.0 (pip)")]
    assert (rows(found.unlisted), found.same) == ([("mkl", "2023.1 h0_0 (conda)", None)], 1)


def test_a_partial_list_cannot_show_that_a_package_is_absent():
    found = compared("numpy>=2\ntiny<1\n", sample("pip-freeze.txt"))
    assert rows(found.differences) == [("tiny", "<1", "1.10")]
    assert "ours lists only some of its packages, so it cannot show that it lacks tiny-speedups" in shown(found)
    assert "no exact version of numpy" in shown(found)


def test_a_lock_is_read_for_this_platform_and_the_other_sides_python():
    found = compared(sample("uv-1.lock"), "$ python --version\nPython 3.10.4\n" + sample("pip-freeze.txt"))
    assert rows(found.differences) == [("numpy", "2.0.2 (https://example.org/simple)", "2.2.6")]
    assert "was read for linux-64 and Python 3.10.4" in shown(found)
    on_mac = compared(sample("conda-lock.yml"), sample("conda-export.txt").replace("linux-64", "osx-arm64"))
    assert "was read for osx-arm64" in shown(on_mac)


def test_a_dump_is_compared_with_a_list_by_packages_and_with_a_dump_by_lines():
    dump = sample("collect-env.txt")
    assert ("torch", "pytorch 2.3.0 py3.11_cuda12.1_0 (pytorch)", "2.4.0 (pip)") in rows(
        compared(dump, "torch==2.4.0\n").differences
    )
    assert diff_document(compared(dump, dump))["kind"] == "collect_env"


def test_a_diff_shows_no_secret():
    theirs = """\
        channels: ["https://ada:pw42@example.org/t/tk42/private"]
        dependencies:
          - https://example.org/t/tk42/private::numpy=2
          - pip: ["-i https://ada:pw42@example.org/simple", "git+https://tk42@example.org/tool.git"]
        variables: {HF_TOKEN: hunter42hunter, OMP_NUM_THREADS: 1}
    """
    found = compared(sample("environment.yml"), theirs)
    text = shown(found) + str(diff_document(found))
    assert ("OMP_NUM_THREADS", "4", "1") in rows(found.differences)
    assert ("channels", "conda-forge, nodefaults", "private") in rows(found.differences)
    assert not any(secret in text for secret in ("pw42", "tk42", "hunter"))


def test_two_lists_become_variants_with_what_they_cannot_give():
    files = {"theirs.txt": sample("collect-env.txt"), "mine.txt": sample("pip-freeze.txt") + "pywin32==306\n-e /gone\n"}
    spec, notes = started(files, "bench.py", "theirs.txt", "mine.txt")
    variants = {name: {"environment": f"{name}.txt"} for name in ("theirs", "mine")}
    assert spec == {"workload": "bench.py:build", "variants": variants}
    for words in (
        "GPU NVIDIA A100; driver 535.161.07",
        "theirs.txt: PyPI does not have torchvision 0.18.0+cu121",
        "mine.txt, line 5: a package comes from /gone",
        "mine.txt: it has pywin32, so it was made on Windows",
        "mine.txt: it gives no version of Python",
        "mine.txt: bench.py seems to need pyyaml",
    ):
        assert words in notes


def test_only_a_side_that_lacks_an_import_gets_it_as_a_requirement():
    spec, _ = started({"wishes.txt": "numpy<2\n"}, "bench.py", "wishes.txt", "scipy==1.15.0")
    assert "requirements" not in spec
    assert spec["variants"] == {
        "wishes": {"environment": "wishes.txt", "requirements": ["pyyaml"]},
        "1.15.0": {"requirements": ["scipy==1.15.0", "numpy", "pyyaml"]},
    }


def test_folders_and_locks_of_one_name_are_sides():
    lock = sample("conda-explicit.txt").replace("linux-64", "osx-arm64")
    files = {"old/conda.lock": lock, "new/conda.lock": lock, ".venv/pyvenv.cfg": "version = 3.11.7"}
    spec, notes = started(files, "bench.py", "old/conda.lock", "new/conda.lock", ".venv")
    assert {name: each["environment"] for name, each in spec["variants"].items()} == {
        "old": "old/conda.lock",
        "new": "new/conda.lock",
        "venv": ".venv",
    }
    assert "old/conda.lock: it is for osx-arm64" in notes


@pytest.mark.parametrize(
    ("word", "key"),
    [
        ("host:~/miniforge3/envs/train", "environment"),
        ("host:/srv/app/.venv", "environment"),
        ("host:/opt/conda", "environment"),
        ("host:~/src/numpy", "project"),
        ("host:~/src/python-dotenv", "project"),
    ],
)
def test_a_hosts_folder_is_judged_by_its_name(word, key):
    spec, notes = started({}, "bench.py", word)
    assert spec[key] == word
    assert f"in place of `{key}`" in notes


def test_a_script_of_bare_words_is_still_what_to_run():
    spec, _ = started({"job": "make\n", "mine.txt": "numpy==2.2.6\n"}, "job", "mine.txt")
    assert (spec["command"], spec["environment"]) == (["sh", "./job"], "mine.txt")


def test_a_faulty_list_is_named_and_nothing_is_written():
    with pytest.raises(InputError, match=r"theirs\.txt, line 2"):
        started({"theirs.txt": "a==1\n...\n"}, "bench.py", "theirs.txt")
    assert not Path("spec.toml").exists()
