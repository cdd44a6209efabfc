"""`fleet run` on this machine, and reading the run afterwards."""

import contextlib
import itertools
import json
import os
import pty
import re
import sqlite3
import sys

import pytest

from tests.rig.fleet import Fleet, cell, stop_agents, warning_kinds
from tests.rig.wheels import make_wheel
from tests.rig.workloads import ONE_ROUND, SAY, SLEEP, said, unprofiled

SPEC = """
name = "sleepers"
workload = "bench.py:build"

[variants.old]
wheel = "sleeper-1.0-py3-none-any.whl"

[variants.new]
wheel = "sleeper-2.0-py3-none-any.whl"
env = { FLAVOUR = "new" }
"""
DIAGNOSIS = ("hotspots", "findings", "differences")
BENCH = """
import math, time
import sleeper

def build():
    print("building")
    time.sleep(0.05)
    ballast = b"x" * sleeper.BALLAST
    calls = []
    def call():
        time.sleep(sleeper.SECONDS if calls else 0.1)
        calls.append(len(ballast))
        print("called") if len(calls) == 1 else None
    return call
"""


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """One run of a real regression, for the tests that only read it."""
    fleet = Fleet(tmp_path_factory.mktemp("finished é"))
    make_wheel(fleet.folder, "sleeper", "1.0", "SECONDS = 0.002; BALLAST = 1")
    make_wheel(fleet.folder, "sleeper", "2.0", "SECONDS = 0.016; BALLAST = 50_000_000")
    fleet.write("bench.py", BENCH)
    yield fleet, fleet.run(SPEC, "--fail-on", "slower", status=1)
    stop_agents(fleet.folder)


def test_a_regression_gets_its_verdict_in_the_contracts_json(finished):
    _, document = finished
    assert (document["format"], document["name"], document["status"]) == (1, "sleepers", "complete")
    assert warning_kinds(document) <= {"missing-evidence", "busy-host"}
    comparison, new = document["comparisons"][0], cell(document, "new")
    assert comparison | {"ratio": 0, "interval": 0, "rounds": 0} | dict.fromkeys(DIAGNOSIS) == {
        "kind": "variant",
        "benchmark": None,
        "primary": True,
        "paired": True,
        "relative_to": None,
        "standing": None,
        "baseline": {"run": document["run"], "host": "local", "variant": "old", "matrix": {}},
        "candidate": {"run": document["run"], "host": "local", "variant": "new", "matrix": {}},
        "metric": "time",
        "better": "lower",
        "statistic": "median",
        "verdict": "slower",
        "provisional": False,
        "ratio": 0,
        "interval": 0,
        "rounds": 0,
        "method": "alternating",
        "method_reason": None,
        **dict.fromkeys(DIAGNOSIS),
        "large": False,
        "changes": [],
        "remarks": [],
        "causes": [],
        "explanation": None,
        "represented_by": None,
    }
    assert all(comparison[field] for field in DIAGNOSIS)
    assert 1.5 < comparison["interval"][0] <= comparison["ratio"] <= comparison["interval"][1]
    assert (new["status"], new["error"], new["packages"]) == ("ok", None, {"sleeper": "2.0"})
    assert new["trials"] == comparison["rounds"] == len(new["samples"]) >= 5


def test_set_up_the_first_call_and_memory_are_measured_apart(finished):
    _, document = finished
    old, new = cell(document, "old"), cell(document, "new")
    assert old["setup_seconds"] >= 0.05
    assert old["first_call_seconds"] >= 0.1 > old["seconds"] >= 0.002
    assert len(old["samples"][0]) >= 6
    assert new["peak_rss_bytes"] - old["peak_rss_bytes"] == pytest.approx(50e6, rel=0.05)
    secondary = {c["metric"]: c["verdict"] for c in document["comparisons"] if not c["primary"]}
    assert (set(secondary), secondary["peak_rss"]) == ({"setup", "first_call", "peak_rss"}, "slower")


def test_show_gives_the_same_document_by_id_prefix_and_last(finished):
    fleet, document = finished
    for name in (document["run"], document["run"][:4], "last"):
        assert fleet("show", name, "--json").json == document
    assert [(run["run"], run["verdicts"]) for run in fleet("runs", "--json").json["runs"]] == [
        (document["run"], ["slower"])
    ]
    assert "× slower" in fleet("runs").out


def test_the_answer_comes_first_and_differences_before_the_rest(finished):
    fleet, document = finished
    text = fleet("show", "last", "--env", "--libs", "--ops").out
    lines = text.splitlines()
    assert lines[0].startswith(f"sleepers · run {document['run']} · 1 host × 2 variants")
    assert lines[2].split() == ["host", "old", "new", "ratio"]
    assert "× slower" in lines[3]
    assert "sleeper 1.0 → 2.0" in text
    variables = text.partition("Variables on local")[2]
    assert variables.index("FLAVOUR") < variables.index("the same in both") < variables.index("CUDA_CACHE_PATH")
    assert "\x1b" not in text


def test_logs_hold_each_trials_output_and_the_agents_own_lines(finished):
    fleet, document = finished
    text = fleet("logs", "last").out
    # A trial that profiles a slow set-up makes no call.
    timed = sum(cell["trials"] for cell in document["cells"])
    assert text.count("│ building") == text.count("trial ended") >= text.count("│ called") > timed
    assert "local new round 1 │ called" in text
    assert "built environment" in text
    assert " old " not in fleet("logs", "last", "--variant", "new").out


def test_rounds_are_shuffled(fleet):
    fleet.write("bench.py", SAY)
    spec = 'workload = "bench.py"\nparams.expression = "1"\n[variants.a]\n[variants.b]\n[measure]\nrounds = 24'
    records = fleet("logs", fleet.run(spec)["run"], "--json").json["logs"]
    order = [record["variant"] for record in records if record["source"] == "trial"]
    assert {tuple(order[place : place + 2]) for place in range(0, 48, 2)} == {("a", "b"), ("b", "a")}


def test_each_trial_is_a_fresh_isolated_process_with_only_its_own_files(fleet):
    fleet.write("lib/helper.py", "NUMBER = 7")
    fleet.write("lib/unnamed.py", "")
    fleet.write("lib/data/rows.txt", "rows")
    fleet.write(
        "lib/bench.py",
        """
        import importlib.util, json, os, tempfile
        import helper

        def build():
            seen = [os.getpid(), helper.NUMBER, open("lib/data/rows.txt").read(), sorted(os.listdir("lib"))]
            seen += [os.listdir(tempfile.gettempdir()), os.listdir("."), importlib.util.find_spec("grpc") is None]
            print("SAID", json.dumps(seen))
            for litter in ("lib/data/rows.txt", "litter", tempfile.gettempdir() + "/litter"):
                open(litter, "w").write("ruin")
            return lambda: None
        """,
    )
    document = fleet.run(
        'workload = "lib/bench.py"\nfiles = ["lib/helper.py", "lib/data"]\nmeasure = { rounds = 2, profile = false }'
    )
    first, second = said(fleet, document["run"])
    assert first[0] != second[0]
    assert first[1:] == second[1:] == [7, "rows", ["__pycache__", "bench.py", "data", "helper.py"], [], ["lib"], True]
    assert (fleet.folder / "lib/data/rows.txt").read_text() == "rows"


def test_files_above_the_specs_folder_keep_their_places(fleet):
    fleet.write("common/bench.py", SAY)
    fleet.write("common/rows.txt", "rows")
    spec = f"""workload = "../common/bench.py"\nfiles = ["../common"]
    params.expression = "open('../common/rows.txt').read()"\n{ONE_ROUND}"""
    assert said(
        fleet, fleet("run", fleet.write("case/spec.toml", spec).parent / "../case/spec.toml", "--json").json["run"]
    ) == ["rows"]


def test_a_trial_gets_the_allowlist_and_the_specs_variables_from_this_very_login(fleet):
    fleet.write("bench.py", SAY)
    spec = f"""
    workload = "bench.py"
    params.expression = "[dict(os.environ), sorted(os.sched_getaffinity(0))]"
    threads = "all"
    cpus = "{min(os.sched_getaffinity(0))}"
    pass_env = ["PASSED"]
    unset = ["HOME", "MKL_NUM_THREADS"]
    env = {{ TEXT = "${{PLACE}}/x $$ $PLACE $${{PLACE}} $(id) '${{NOWHERE}}'", NUMBER = 3 }}
    {ONE_ROUND}"""
    for login in ("first", "second"):
        variables = {"PASSED": login, "PLACE": "/opt", "LEAK": "1", "CUDA_VISIBLE_DEVICES": "2", "PYTHONPATH": "/x"}
        document = fleet.run(spec, variables=variables)
        ((seen, cpus),) = said(fleet, document["run"])
        assert (seen["PASSED"], seen["CUDA_VISIBLE_DEVICES"], seen["NUMBER"]) == (login, "2", "3")
    assert seen["TEXT"] == "/opt/x $ $PLACE ${PLACE} $(id) ''"
    assert (seen["OMP_NUM_THREADS"], seen["OPENBLAS_NUM_THREADS"], cpus) == ("1", "1", [min(os.sched_getaffinity(0))])
    assert not {"LEAK", "PLACE", "PYTHONPATH", "HOME", "MKL_NUM_THREADS"} & set(seen)
    assert warning_kinds(document) - {"busy-host"} == {"missing-variable"}


def test_params_arrive_with_their_types_and_order(fleet):
    fleet.write("bench.py", "import json\ndef go(**params):\n    print('SAID', json.dumps(params))\n    return int")
    params = '{ z = 1, y = 1.0, x = false, w = "", v = [-1, [2]], u = { t = {} }, big = 9007199254740993 }'
    document = fleet.run(f'workload = "bench.py:go"\nparams = {params}\n{ONE_ROUND}')
    expected = {"z": 1, "y": 1.0, "x": False, "w": "", "v": [-1, [2]], "u": {"t": {}}, "big": 9007199254740993}
    assert repr(said(fleet, document["run"])) == repr([expected])


def test_a_workload_may_spawn_workers_and_be_named_like_a_standard_module(fleet):
    workers = """
    import multiprocessing
    def square(n): return n * n
    def build():
        pool = multiprocessing.get_context("spawn").Pool(1)
        return lambda: pool.apply(square, [3])
    """
    fleet.write("timing.py", workers)
    fleet.write("json.py", "def build(): return int")
    document = fleet.run(f'[variants.a]\nworkload = "timing.py"\n[variants.b]\nworkload = "json.py"\n{ONE_ROUND}')
    assert [cell["status"] for cell in document["cells"]] == ["ok", "ok"]


def test_different_values_are_warned_of_unless_each_side_varies_by_itself(fleet):
    fleet.write("bench.py", "import random\ndef build(value):\n    return lambda: value or random.random()")
    spec = (
        'workload = "bench.py"\n[variants.a]\nparams.value = {}\n[variants.b]\nparams.value = {}\n[measure]\nrounds = 2'
    )
    summaries = {warning["kind"]: warning["summary"] for warning in fleet.run(spec.format(1, 2))["warnings"]}
    assert "a gives 1 and b gives 2" in summaries["different-values"]
    assert "different-values" not in warning_kinds(fleet.run(spec.format(0, 0)))


def test_a_matrix_alone_gives_primary_comparisons(fleet):
    fleet.write("bench.py", SLEEP)
    document = fleet.run(f'workload = "bench.py"\n[matrix]\nparams.seconds = [0.001, 0.002]\n{ONE_ROUND}')
    first = document["comparisons"][0]
    assert (first["kind"], first["primary"], first["candidate"]["matrix"]) == (
        "matrix",
        True,
        {"params.seconds": 0.002},
    )
    assert (first["interval"], "few-rounds" in warning_kinds(document)) == (None, True)


def test_secrets_reach_the_trial_but_neither_the_disk_nor_the_screen(fresh):
    fresh.write("bench.py", SAY)
    spec = f"""
    workload = "bench.py"
    params.expression = "[[os.environ[n], os.environ[n][::-1]] for n in ('API_TOKEN', 'HF_TOKEN', 'DB_PASSWORD')]"
    env.API_TOKEN = "in-the-spec"
    pass_env = ["HF_TOKEN"]
    {ONE_ROUND}"""
    document = fresh.run(spec, "--set", "env.DB_PASSWORD=in-the-set", variables={"HF_TOKEN": "on-the-host"})
    secrets = ["in-the-spec", "on-the-host", "in-the-set"]
    (pairs,) = said(fresh, document["run"])
    assert [backwards[::-1] for _, backwards in pairs] == secrets
    stored = b"".join(path.read_bytes() for path in fresh.home.rglob("*") if path.is_file() and not path.is_symlink())
    shown = json.dumps(document) + fresh("logs", "last").out + fresh("run", "spec.toml", "--dry-run").out
    assert [secret for secret in secrets if secret.encode() in stored or secret in shown] == []


def test_dry_run_prints_the_cells_and_touches_nothing(fresh):
    fresh.write("bench.py", SLEEP)
    spec = 'workload = "bench.py"\nhosts = ["local", "far"]\nthreads = 2\n'
    spec += "[arch.aarch64]\nthreads = 16\n[arch.x86_64]\nthreads = 16"
    here, far = fresh.run(spec, "--dry-run")["cells"]
    assert here["settings"] == {"workload": "bench.py:build", "threads": 16, "python": f"3.{sys.version_info.minor}"}
    assert (far["arch"], far["settings"]["threads"], far["if_arch"]["aarch64"]) == (None, 2, {"threads": 16})
    assert "if aarch64: threads" in fresh("run", "spec.toml", "--dry-run").out
    assert fresh("runs", "--json").json == {"format": 1, "runs": []}
    assert not (fresh.home / "agent").exists()


def test_progress_is_live_on_a_terminal_and_plain_in_a_pipe(fleet):
    fleet.write("bench.py", SLEEP)
    # Each round must last for several frames of the progress line.
    spec = fleet.write("spec.toml", f'workload = "bench.py"\nparams.seconds = 0.02\n{unprofiled(3)}')
    piped = fleet("run", spec)
    assert "local: round 1 of 3\n" in piped.err
    assert "\x1b" not in piped.err + piped.out

    terminal, child = pty.openpty()
    process = fleet.start("run", spec, stderr=child, variables={"TERM": "xterm", "COLUMNS": "100"})
    os.close(child)
    drawn = b""
    with contextlib.suppress(OSError):
        while data := os.read(terminal, 65536):
            drawn += data
    os.close(terminal)
    assert process.wait() == 0
    assert b"round 3 of 3" in drawn
    assert b"\x1b[2K" in drawn


def test_names_and_output_cannot_steer_the_terminal(fleet):
    fleet.write("bench.py", "def build():\n    print('\\x1b]0;title\\x07')\n    raise ValueError('\\x1b[2J')")
    spec = fleet.write("spec.toml", 'name = "\\u001b[2J[bold]"\nworkload = "bench.py"')
    outcome = fleet("run", spec, status=3)
    assert "\x1b" not in outcome.out + outcome.err + fleet("logs", "last").out + fleet("runs").out
    assert outcome.out.startswith("\\x1b[2J[bold]")


@pytest.mark.parametrize(
    "command",
    [
        "init",
        "models",
        "run",
        "explain",
        "bisect",
        "resume",
        "runs",
        "show",
        "logs",
        "deploy",
        "hosts",
        "doctor",
        "gc",
        "undeploy",
    ],
)
def test_every_command_has_json_and_an_example(fleet, command):
    text = fleet(command, "--help").out
    assert "--json" in text
    assert f"fleet {command}" in text.partition("Example:")[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "absent.toml"], "absent.toml does not exist"),
        (["run", "."], "Is a directory"),
        (["run", "spec.toml", "--explian"], "No such option"),
        (["show", "last"], "no runs yet"),
        (["logs", "%"], "no run has an id"),
        (["undeploy", "nobody"], "unknown host"),
    ],
)
def test_bad_usage_exits_with_two_and_a_json_error(fresh, arguments, message):
    outcome = fresh(*arguments, "--json", status=2)
    assert set(outcome.json) == {"format", "error"}
    assert message in outcome.json["error"]
    assert message in outcome.err


def test_a_moved_home_goes_on_working(fresh):
    fresh.write("bench.py", SLEEP)
    first = fresh.run(f'workload = "bench.py"\n{ONE_ROUND}')
    stop_agents(fresh.folder)
    moved = {"FLEET_HOME": str(fresh.home.rename(fresh.folder / "moved"))}
    assert fresh("show", "last", "--json", variables=moved).json == first
    assert fresh("run", "spec.toml", "--json", variables=moved).json["status"] == "complete"


def test_a_store_from_a_newer_version_or_a_damaged_one_is_refused_untouched(fresh):
    fresh("runs")
    store = fresh.home / "fleet.sqlite"
    with contextlib.closing(sqlite3.connect(store)) as database:
        database.execute("PRAGMA user_version = 99")
    for message in ("has format 99", "not a database"):
        before = store.read_bytes()
        assert message in fresh("runs", status=2).err
        assert store.read_bytes() == before
        store.write_bytes(b"rubbish" * 1000)


def test_a_plain_gap_is_announced_before_it_is_settled(fleet):
    fleet.write("bench.py", SLEEP)
    variants = "variants = { a.params.seconds = 0, b.params.seconds = 0.02 }"
    outcome = fleet("run", fleet.write("spec.toml", f'workload = "bench.py"\nmeasure.profile = false\n{variants}'))
    assert re.search(r"local: b against a: [\d.,]+× slower \(provisional\); measuring on", outcome.err)


# A steady second call must be within 5% of the later ones, and half a second of calls would end a warm-up early.
@pytest.mark.parametrize(
    ("seconds", "calls", "samples"),
    [("0.15", 2, 1), ("0.15 if len(calls) < 3 else 0.06", 5, 1), ("0.06 if len(calls) % 3 else 0.15", 7, 3)],
    ids=["steady", "warms up", "uneven"],
)
def test_once_a_gap_is_plain_only_steady_calls_go_without_a_warm_up(fleet, seconds, calls, samples):
    fleet.write(
        "bench.py",
        f"""
        import time
        def build(slow=False):
            calls = []
            def call():
                calls.append(1)
                with open("{fleet.folder}/calls", "a") as file:
                    file.write(f"{{len(calls)}} " * slow)
                time.sleep(({seconds}) if slow else 0.001)
            return call
        """,
    )
    spec = 'workload = "bench.py"\nmeasure.profile = false\nvariants = { a = {}, b.params.slow = true }'
    document = fleet.run(spec)
    first, *later = cell(document, "b")["samples"]
    assert len(first) >= 5
    counts = [*map(int, (fleet.folder / "calls").read_text().split()), 1]
    calls_of_each = [last for last, following in itertools.pairwise(counts) if following == 1]
    least = min(calls_of_each), min(map(len, later))
    # Uneven calls can look like a cost of changing sides, which then gets more cycles.
    assert least == (calls, samples) or (samples > 1 and least[0] > calls and least[1] > samples)
    assert document["comparisons"][0]["verdict"] == "slower"
