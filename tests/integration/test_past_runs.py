"""Finding, comparing and repeating runs, and handing them over."""

import getpass
import os
import pty
import socket
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.rig.fleet import Fleet, cell, stop_agents, warning_kinds
from tests.rig.web import Web
from tests.rig.wheels import make_wheel
from tests.rig.workloads import ONE_ROUND, SAY, said

SLEEPER = "import time\ndef work():\n    {}"
BENCH = "import sleeper\ndef build():\n    return sleeper.work"
SECRET = "hunter2222"


@pytest.fixture(scope="module")
def past(tmp_path_factory):
    """Two nightly runs, whose spec and wheels' address are gone. Calls sleep or do nothing, so verdicts hold."""
    fleet = Fleet(tmp_path_factory.mktemp("past"))
    web = Web(fleet.folder / "served")
    make_wheel(web.folder, "sleeper", "1.0", SLEEPER.format("pass"))
    fleet.write("bench.py", BENCH)
    fleet.runs = []
    for version, work in (("2.0", "pass"), ("2.1", "time.sleep(0.1)")):
        make_wheel(web.folder, "sleeper", version, SLEEPER.format(work))
        spec = f"""
            name = "nightly"
            workload = "bench.py"
            files = ["spec.toml"]
            env.HF_TOKEN = "{SECRET}"
            measure.rounds = 2
            variants.release.wheel = "{web.url}/sleeper-1.0-py3-none-any.whl"
            variants.tonight.wheel = "{web.url}/sleeper-{version}-py3-none-any.whl"
            """
        fleet.runs.append(fleet.run(spec)["run"])
    web.stop()
    for name in ("spec.toml", "bench.py"):
        (fleet.folder / name).unlink()
    yield fleet
    stop_agents(fleet.folder)


def listed(fleet, *filters):
    return [run["run"] for run in fleet("runs", "--json", *filters).json["runs"] if not run["repeats"]]


def contents(archive):
    with zipfile.ZipFile(archive) as members:
        return b"".join(map(members.read, members.namelist()))


def test_runs_are_found_by_what_one_cell_had(past):
    first, second = past.runs
    assert listed(past, "--package", "Sleeper>2.0") == [second]
    assert listed(past, "--library", "libc", "--arch", os.uname().machine, "--name", "night*") == [second, first]
    assert listed(past, "--verdict", "slower", "--status", "complete", "--since", "1d", "--host", "local") == [second]
    assert listed(past, "--package", "sleeper==1.0", "--package", "sleeper==2.1") == []
    assert listed(past, "--name", "'; DROP TABLE runs; --") == listed(past, "--until", "2020-01-01") == []
    assert "is not a date" in past("runs", "--since", "01/02/2026", status=2).err
    (past.home / "index.sqlite").write_text("damaged" * 100)
    assert listed(past, "--library", "libomp") == []


def test_compare_matches_cells_or_takes_named_ones(past):
    first, second = past.runs
    document = past("compare", first, second, "--json").json
    release, tonight = document["comparisons"]
    assert (tonight["kind"], tonight["paired"], tonight["verdict"]) == ("run", False, "slower")
    assert (tonight["baseline"]["run"], tonight["candidate"]["run"], release["findings"]) == (first, second, [])
    assert ("package", "sleeper", "2.0", "2.1") in [tuple(each.values())[:4] for each in tonight["differences"]]
    assert {"unpaired", "few-rounds"} <= warning_kinds(document)
    text = past("compare", f"{second}:release", f"{second}:local/tonight").out
    assert "Why tonight is slower than release" in text
    assert "sleeper.py:work" in text
    assert "its cells are local/release, local/tonight" in past("compare", f"{first}:nope", second, status=2).err


def test_history_marks_the_package_that_changed(past):
    lines = past("history", "nightly", "--variant", "tonight").out.splitlines()
    (row,) = (line for line in lines if past.runs[1] in line)
    assert all(part in row for part in ("█" * 20, "slower", "sleeper 2.0 → 2.1"))
    assert "did you mean `nightly`" in past("history", "nighty", status=2).err


def test_an_archive_gives_the_same_json_and_a_rerun_the_same_verdict(past, fresh):
    run, archive = past.runs[1], fresh.folder / "run.fleet"
    past("export", run, "--wheels", "-o", archive)
    assert SECRET.encode() not in contents(archive)
    fresh("import", archive)
    assert fresh("show", run, "--json").json == past("show", run, "--json").json
    assert fresh("logs", run, "--json").json == past("logs", run, "--json").json
    assert not (fresh.home / "agent").exists()
    assert fresh("import", archive, "--json").json["new_runs"] == []
    assert "fleet rerun" in fresh("explain", run, status=2).err
    assert "--set env.HF_TOKEN=" in fresh("rerun", run, status=2).err

    ours, theirs = pty.openpty()
    asked = fresh.start("rerun", run, "--set", "env.HF_TOKEN=mine", stdin=theirs, stderr=theirs)
    os.write(ours, b"n\n")
    assert (asked.wait(60), b"executes its author's code" in os.read(ours, 4096)) == (130, True)
    assert len(fresh("runs", "--json").json["runs"]) == 1

    again = fresh("rerun", run, "--set", "env.HF_TOKEN=mine", "--fail-on", "slower", "--json", status=1)
    assert again.err.index("was imported") < again.err.index("local: ")
    assert (again.json["repeats"], again.json["comparisons"][0]["verdict"]) == (run, "slower")

    assert f"run {run} would lose sleeper-1.0" in fresh("gc", "--wheels", "--dry-run").out
    assert {each["run"] for each in fresh("gc", "--wheels", "--json").json["lost_wheels"]} == {run, again.json["run"]}
    failed = fresh("rerun", run, "--set", "env.HF_TOKEN=mine", "--json", status=3).json
    assert "fleet gc --wheels" in cell(failed, "tonight")["error"]


def test_a_rerun_goes_to_another_host_whose_names_an_anonymous_export_lacks(past, fresh, start_sshd):
    sshd = start_sshd()
    past.ssh_config.write_text(sshd.entry("graviton-7"))
    past("gc")
    document = past("rerun", past.runs[1], "--host", "graviton-7", "--set", f"env.HF_TOKEN={SECRET}", "--json").json
    assert cell(document, "tonight", "graviton-7")["packages"] == {"sleeper": "2.1"}
    assert document["comparisons"][0]["verdict"] == "slower"

    past("export", document["run"], "--anonymous", "-o", fresh.folder / "a.fleet")
    held = contents(fresh.folder / "a.fleet")
    names = "graviton-7", str(sshd.home), f"{Path.home()}/", f"{socket.gethostname()}-", f"\x04{getpass.getuser()}"
    assert [name for name in names if name.encode() in held] == []
    fresh("import", "a.fleet")
    shown = fresh("show", "last", "--json").json
    assert (shown["cells"][0]["host"], shown["comparisons"][0]["ratio"]) == (
        "host-1",
        document["comparisons"][0]["ratio"],
    )
    assert "choose hosts with --host" in fresh("rerun", "last", status=2).err


def test_the_python_api_runs_a_spec_and_gives_rows_to_pandas(fleet):
    fleet.write("bench.py", SAY)
    fleet.write("spec.toml", f'name = "api"\nworkload = "bench.py"\n[matrix]\nthreads = [1, 2]\n{ONE_ROUND}')
    script = """if True:
        import fleet_bench, pandas, pytest
        run = fleet_bench.run("spec.toml", overrides={"params.expression": "'a \\\\' b'"})
        frame = pandas.DataFrame(run.samples())
        assert frame[frame.metric == "time"].groupby("matrix").value.count().ge(20).tolist() == [True, True]
        assert (run.comparisons()[0].candidate, run.document()["run"]) == ("local/default/threads=2", run.id)
        assert fleet_bench.runs(name="api", since=run.started.date()) == [run] == [fleet_bench.load(run.id[:6])]
        with pytest.raises(fleet_bench.FleetError, match="absent.toml"):
            fleet_bench.run("absent.toml")
        print(run.id)
        """
    run = subprocess.check_output([sys.executable, "-c", script], cwd=fleet.folder, env=fleet.variables, text=True)
    assert said(fleet, run.strip()) == ["a ' b"] * 2


@pytest.mark.parametrize(
    ("words", "wanted"), [("fleet re", "rerun"), ("fleet run x --host lo", "local"), ("fleet show ", "")]
)
def test_bash_completes_commands_hosts_and_run_ids(past, words, wanted):
    script = f"""eval "$(fleet completion bash)"
        COMP_WORDS=({words}{'""' * words.endswith(" ")}); COMP_CWORD={words.count(" ")}
        _fleet_completion fleet; printf '%s\\n' "${{COMPREPLY[@]}}" """
    variables = past.variables | {"PATH": f"{Path(past.command).parent}:{os.environ['PATH']}"}
    offered = subprocess.check_output(["bash", "-c", script], env=variables, text=True)
    assert (wanted or past.runs[0]) in offered.split()


def test_an_imported_run_takes_new_credentials_for_its_wheel(fleet, fresh):
    web = Web(fleet.folder / "guarded", f"bob:{SECRET}")
    url = f"{web.url}/{make_wheel(web.folder, 'guarded', '1.0').name}".replace("://", f"://bob:{SECRET}@")
    run = fleet.run(f'command = "true"\nwheel = "{url}"\n{ONE_ROUND}')["run"]
    fleet("export", run, "-o", fresh.folder / "run.fleet")
    fresh("import", "run.fleet")
    assert "--set wheel=URL" in fresh("rerun", run, status=3).err
    assert SECRET not in fresh("rerun", run, "--set", f"wheel={url}", "--json").out
    web.stop()


def test_compare_takes_no_other_variant_for_a_failed_one(fleet):
    spec = 'variants.old.command = "{}"\nvariants.new.command = "{}"\n' + ONE_ROUND
    runs = [fleet.run(spec.format(*commands), status=3)["run"] for commands in (("true", "false"), ("false", "true"))]
    assert "no cell has timed trials in both" in fleet("compare", *runs, status=2).err
