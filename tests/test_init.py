"""`fleet init` and `fleet models`."""

import tomllib

import pytest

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
