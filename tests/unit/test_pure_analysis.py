"""Analysis reads no file and changes none of its input."""

import copy
import shutil

import pytest
from click.testing import CliRunner

from fleet_cli.main import fleet
from fleet_coordinator.analysis.across_runs import compare_runs
from fleet_coordinator.analysis.experiments.explanation import Explanation, diagnosed
from fleet_coordinator.analysis.history.following import history_of
from fleet_coordinator.analysis.result import conclude
from fleet_coordinator.catalogue import loading
from fleet_coordinator.evidence.runs import HostEvidence, RunEvidence
from fleet_coordinator.home import Home
from fleet_coordinator.store.store import open_store
from fleet_proto.schema.evidence_pb2 import Problem
from fleet_proto.schema.records_pb2 import Run
from tests.rig.noise import add_round, new_plan
from tests.rig.released import RELEASED_RUN, unpack_release


@pytest.fixture
def home(tmp_path):
    unpack_release(tmp_path / "home")
    return Home(tmp_path / "home")


def test_analysing_a_run_needs_none_of_its_files_and_leaves_its_evidence_as_it_was(home):
    with open_store(home) as store:
        evidence, experiments = (
            loading.load_masked(store, run) for run in (RELEASED_RUN, store.latest_explanation(RELEASED_RUN))
        )
    loading.read_gpu_traces(evidence, home.files)
    shutil.rmtree(home.files)
    copies = copy.deepcopy([evidence, experiments])

    result = conclude(evidence)
    _, diagnosis = diagnosed(result, Explanation(experiments))[0]
    assert diagnosis.gap.kernels.matches
    assert diagnosis.findings[0].status == "confirmed"
    assert not any("kernel trace" in warning.summary for warning in result.warnings)
    assert compare_runs(result, result, *(known.cell.variant for known in result.cells[:2])).warnings
    assert history_of([result, result])

    assert [evidence, experiments] == copies


def test_a_failed_host_fails_its_unfinished_cells_in_the_result_only():
    plan = new_plan()
    add_round(plan, {"a": [1.0], "b": [1.0]})
    hosts = {"local": HostEvidence("local", problem=Problem(message="the link was lost"))}
    evidence = RunEvidence(Run(hosts=["local"]), "partial", 0, 1, hosts, [plan])
    before = copy.deepcopy(evidence)
    assert [cell.status for cell in conclude(evidence).cells] == ["failed", "failed"]
    assert evidence == before


@pytest.mark.parametrize(
    ("words", "traces"),
    [
        (["runs"], 0),
        (["history", "NAME"], 0),
        (["report", RELEASED_RUN, "--format", "csv"], 0),
        (["show", RELEASED_RUN], 2),
    ],
)
def test_only_a_command_that_diagnoses_reads_kernel_traces(home, monkeypatch, words, traces):
    read, real = [], loading.read_files
    monkeypatch.setattr(loading, "read_files", lambda files: read.append(files) or real(files))
    monkeypatch.setenv("FLEET_HOME", str(home.folder))
    with open_store(home) as store:
        name = store.load(RELEASED_RUN).run.name
    result = CliRunner().invoke(fleet, [word.replace("NAME", name) for word in words], catch_exceptions=False)
    assert (result.exit_code, len(read)) == (0, traces)
