"""Made-up runs of suites, as the commands and the Python API for past runs read them, also once they are imported."""

import contextlib

import pytest

import fleet_bench
from fleet_cli.render.catalogue.imports import execution_notice
from fleet_coordinator.home import Home
from fleet_coordinator.sharing.archives import open_archive
from fleet_coordinator.store.store import Store
from tests.rig.fleet import Fleet, warning_kinds
from tests.rig.suite_evidence import Benchmark, store_runs, suite_run

A, B = "aaaaaaaa", "bbbbbbbb"
SUITE = [Benchmark("b.time_slow", 2), Benchmark("b.time_same"), Benchmark("b.time_broken", error="boom")]


@pytest.fixture
def fleet(tmp_path):
    return Fleet(tmp_path)


def verdicts(document):
    return {(each["benchmark"], each["candidate"]["variant"]): each["verdict"] for each in document["comparisons"]}


def test_runs_logs_and_python_know_the_benchmarks(fleet, monkeypatch):
    store_runs(fleet.home, suite_run(SUITE, A))
    assert "3 benchmarks: 1 slower, 1 failed; at worst 2.00× slower" in fleet("runs", "--package", "pkg==2.0").out
    (line,) = fleet("logs", A, "--select", "time_slow").out.splitlines()
    assert line.endswith("local new b.time_slow round 1 │ this is b.time_slow")
    assert any(line.split()[:3] == ["pkg", "1.0", "2.0"] for line in fleet("show", A, "--env").out.splitlines())
    monkeypatch.setenv("FLEET_HOME", str(fleet.home))
    run = fleet_bench.load(A)
    assert run.benchmarks("time_s*") == ["b.time_slow", "b.time_same"]
    assert [(each.benchmark, each.verdict) for each in run.comparisons("time_slow")] == [("b.time_slow", "slower")]
    assert {row["benchmark"] for row in run.samples(["time_same"])} == {"b.time_same"}
    assert {cell["benchmark"] for cell in run.document("time_same")["cells"]} == {"b.time_same"}
    with pytest.raises(fleet_bench.FleetError, match="no benchmark"):
        run.comparisons("nothing")


def test_compare_matches_benchmarks_whichever_host_of_a_pool_had_them(fleet):
    before = [Benchmark("b.time_a"), Benchmark("b.time_b"), Benchmark("b.time_c", 2), Benchmark("b.time_gone")]
    after = [Benchmark("b.time_a"), Benchmark("b.time_b", figure=0.003, host=1), Benchmark("b.time_c")]
    pool = {"hosts": ("x", "y"), "is_pool": True, "sweeps": 8}
    store_runs(fleet.home, suite_run(before, A, **pool), suite_run(after, B, versions=("1.0", "3.0"), **pool))
    document = fleet("compare", f"{A}:new", f"{B}:new", "--json").json
    assert verdicts(document) == {
        ("b.time_a", "new"): "same",
        ("b.time_b", "new"): "slower",
        ("b.time_c", "new"): "faster",
    }
    assert set(warning_kinds(document)) == {"unpaired", "unmatched-cells"}
    assert "1 slower, 1 faster, 1 same" in fleet("compare", A, B).out
    for arguments in ([f"{A}:new/b.time_b", f"{B}:new/b.time_b"], [f"{A}:new", f"{B}:new", "--select", "time_b"]):
        out = fleet("compare", *arguments).out
        assert "3.00× slower" in out
        assert "pkg 2.0 → 3.0" in out


def test_an_anonymous_archive_renames_benchmarks_and_keeps_their_verdicts(fleet):
    token = "ghp_" + "a1B2c3D4e5F6" * 3
    benchmarks = [
        Benchmark("b.time_read('/home/alice/x', 'beehive')", 2),
        Benchmark("b.time_write('beehive')"),
        Benchmark("b.time_skip", skipped=f"no access to beehive with {token}"),
    ]
    store_runs(fleet.home, suite_run(benchmarks, A, hostname="beehive"))
    assert token not in fleet("show", A, "--json").out
    fleet("export", A, "--anonymous", "-o", "a.fleet")
    with open_archive(fleet.folder / "a.fleet") as archive:
        assert not any(word in str(archive.runs[0]) for word in ("alice", "beehive", token))
    other = Fleet(fleet.folder, fleet.folder / "other")
    other("import", "a.fleet")
    found = verdicts(other("show", "last", "--json").json)
    assert found["b.time_read('/home/user/x', 'this-machine')", "new"] == "slower"
    assert found["b.time_write('this-machine')", "new"] == "same"
    assert "imported from anonymous" in other("show", "last").out


def test_the_warning_before_a_rerun_counts_all_of_a_suites_python_as_code(tmp_path):
    stored = suite_run(SUITE)
    _, code, files = [*execution_notice(stored.run, stored.plans, ["local"], Home(tmp_path))][:3]
    assert code.startswith("  code: benchmarks/conftest.py (")
    assert "benchmarks/bench.py (" in code
    assert files == "  files: benchmarks/data.csv"


def test_an_imported_run_is_told_from_the_users_own(fleet):
    theirs = suite_run(SUITE, B, hostname="beehive", started=2e9, is_imported=True)
    store_runs(fleet.home, theirs)
    assert "was imported" in fleet("explain", "last", status=2).err
    store_runs(fleet.home, suite_run(SUITE, A, hostname="mine"))
    _, first, second = fleet("runs").out.splitlines()
    assert ("beehive" in first, "imported" in first, "local" in second, "mine" in second) == (True, True, True, False)
    assert [each["machine"] for each in fleet("runs", "--host", "beehive", "--json").json["runs"]] == ["beehive"]
    shown = fleet("show", "last").out
    assert f"run {B} · 3 benchmarks · beehive · imported from beehive" in shown
    assert "local" not in shown
    assert fleet("show", "last", "--json").json["cells"][0]["host"] == "local"
    compared = fleet("compare", f"{A}:local/new", f"{B}:beehive/new", "--select", "time_slow").out
    assert f"run {B} (imported from beehive) against {A}\n" in compared
    assert "local/new/b.time_slow → beehive/new/b.time_slow" in compared
    assert fleet("push", "last", "--to", "team", "--json").json["new_runs"] == [A]
    with contextlib.closing(Store(Home(fleet.home))) as store:
        assert (store.find_own_run("last"), store.find_own_run("bb")) == (A, B)


def test_the_list_of_runs_follows_one_interrupted_state_to_the_next(fleet):
    for benchmarks, result in ((SUITE[1:2], "same"), (SUITE, "3 benchmarks")):
        stored = suite_run(benchmarks, A, is_imported=True)
        stored.status = "interrupted"
        stored.ClearField("ended")
        store_runs(fleet.home, stored)
        assert result in fleet("runs").out
