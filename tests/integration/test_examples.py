"""The examples: those that need no large wheel are run, and the others are checked."""

import re
import shlex

import pytest

from tests.rig.paths import ROOT

EXAMPLES = ROOT / "examples"
SMALL = ("unique", "mxnet")


@pytest.mark.parametrize("spec", sorted(EXAMPLES.glob("*/*.toml")), ids=lambda path: f"{path.parent.name}/{path.name}")
def test_its_spec_resolves_and_its_page_gives_one_command(fleet, spec):
    assert len(fleet("run", spec, "--dry-run", "--json").json["cells"]) >= 2
    (command,) = re.findall(r"```sh\n(.*)\n```", (spec.parent / "README.md").read_text())
    assert shlex.split(command)[:3] == ["fleet", "run", "spec.toml"]


@pytest.mark.parametrize("name", SMALL)
def test_it_runs(fleet, name):
    options = "--set", "measure.rounds=1", "--set", "measure.profile=false", "--json"
    assert [cell["status"] for cell in fleet("run", EXAMPLES / name / "spec.toml", *options).json["cells"]] == [
        "ok"
    ] * 2
