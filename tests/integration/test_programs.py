"""Scripts and commands, with their metrics and windows, and the phases of a workload."""

import json
import subprocess
import sys

import pytest

from tests.rig.fleet import cell, hotspots, is_alive, warning_kinds, warnings_of
from tests.rig.libraries import compile_library
from tests.rig.marks import needs_gcc, needs_perf
from tests.rig.workloads import ONE_ROUND, PROFILED, SAY, said

# It would run for days.
JOB = """
import os, sys, time

def step():
    time.sleep(float(os.environ.get("STEP", 0.005)))

open(sys.argv[1], "a").write(f"{os.getpid()}\\n")
for number in range(10**9):
    step()
    speed = 1 if number < 2 else 1e3 / float(os.environ.get("STEP", 0.005))
    print(f"\\x1b[32mstep {number}\\x1b[0m: {speed:,.1f} samples/s", end="\\r", file=sys.stderr)
"""
SPEED = """
metrics.speed = { pattern = '([0-9.,]+) samples/s', unit = "samples/s", better = "higher" }
window = { metric = "speed", skip = 2, count = 5 }
"""


def by_metric(document):
    return {comparison["metric"]: comparison for comparison in document["comparisons"]}


def test_a_script_runs_as_python_itself_would_run_it(fleet):
    fleet.write("tools/neighbour.py", "NUMBER = 7")
    fleet.write("input.txt", "rows")
    fleet.write("site/sitecustomize.py", "import builtins; builtins.CUSTOMISED = True")
    script = """
    import json, os, sys, neighbour
    seen = [__name__, sys.argv[1:], neighbour.NUMBER, open(sys.argv[2]).read(), sys.stdin.read(), CUSTOMISED]
    print("SAID", json.dumps(seen + [[path for path in sys.path if "probe" in path], os.listdir(".")]))
    open("litter", "w")
    """
    fleet.write("tools/job.py", script)
    args = ["a b; $(id) '", "input.txt", 3, ""]
    spec = (
        f'script = "tools/job.py"\nfiles = ["tools"]\nargs = {json.dumps(args)}\nenv.PYTHONPATH = "{fleet.folder}/site"'
    )
    document = fleet.run(spec + ONE_ROUND)
    ((*seen, files),) = said(fleet, document["run"])
    assert seen == ["__main__", ["a b; $(id) '", "input.txt", "3", ""], 7, "rows", "", True, []]
    assert sorted(files) == ["input.txt", "tools"]
    assert "FLEET_PROBE" not in cell(document)["variables"]


def test_commands_run_in_the_venv_with_their_folder_wrapper_and_secrets(fresh):
    fresh.write("say.py", "import json, os, sys; print('SAID', json.dumps([os.getcwd(), sys.prefix, sys.argv[1:]]))")
    (fresh.folder / "elsewhere").mkdir()
    spec = f"""
    variants.words.command = ["python", "say.py", "--token=very-secret"]
    [variants.line]
    command = "echo SAID \\\\\\"$PWD $WRAPPED\\\\\\" | cat; true"
    cwd = "{fresh.folder}/elsewhere"
    wrap = ["env", "WRAPPED=yes"]
    {ONE_ROUND}"""
    document = fresh.run(spec)
    ((_, prefix, (argument,)),) = said(fresh, document["run"], "words")
    assert ("/envs/" in prefix, argument.startswith("--token=<secret:")) == (True, True)
    assert said(fresh, document["run"], "line") == [f"{fresh.folder}/elsewhere yes"]
    assert b"very-secret" not in b"".join(path.read_bytes() for path in fresh.home.glob("fleet.sqlite*"))


def test_a_workload_runs_under_a_wrapper_that_closes_descriptors(fleet):
    fleet.write("bench.py", SAY)
    wrap = [sys.executable, "-c", "import subprocess, sys; sys.exit(subprocess.call(['env', 'A=1', *sys.argv[1:]]))"]
    spec = f'workload = "bench.py"\nparams.expression = "os.environ[\'A\']"\nwrap = {json.dumps(wrap)}\n{PROFILED}'
    document = fleet.run(spec)
    assert fleet("logs", document["run"]).out.count('SAID "1"') == 2
    assert "no Python hotspots" not in warnings_of(document, "missing-evidence")


def test_start_up_hides_no_gap(fleet):
    fleet.write("heavy.py", "import time; time.sleep(0.5)")
    fleet.write("job.py", "import sys, time, heavy\ndef work():\n    time.sleep(float(sys.argv[1]))\nwork()")
    spec = 'script = "job.py"\nfiles = ["heavy.py"]\nvariants.a.args = [0.01]\nvariants.b.args = [0.2]\n'
    document = fleet.run(spec + "measure = { margin = 0.5, rounds = 8 }")
    found = by_metric(document)
    assert (found["time"]["verdict"] != "slower", found["phase:main"]["verdict"]) == (True, "slower")
    assert hotspots(found["phase:main"], "python")[0]["name"] == "job.py:work"
    assert cell(document, "a")["setup_seconds"] >= 0.5 > cell(document, "a")["phases"]["main"]
    assert "hidden-gap" in warning_kinds(document)


def test_a_gap_in_imports_is_start_ups_share_and_names_the_module(fleet):
    fleet.write("heavy.py", "import os, time; time.sleep(float(os.environ['NAP']))")
    fleet.write("job.py", "import heavy")
    spec = 'script = "job.py"\nfiles = ["heavy.py"]\nvariants.a.env.NAP = 0.05\nvariants.b.env.NAP = 0.5'
    comparison = fleet.run(spec)["comparisons"][0]
    assert hotspots(comparison, "system")[0]["name"] == "start-up"
    assert hotspots(comparison, "system")[0]["share"] == pytest.approx(1, abs=0.1)
    assert hotspots(comparison, "python")[0]["name"] == "heavy.py:<module>"


@needs_gcc
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_are_mapped_and_profiled(fleet, method):
    library = compile_library(fleet.folder / "libworker.so", "int answer = 42;")
    script = f"""
    import ctypes, multiprocessing, os, time
    def nap(seconds):
        ctypes.CDLL("{library}")
        time.sleep(seconds)
    if __name__ == "__main__":
        with multiprocessing.get_context("{method}").Pool(2) as pool:
            pool.map(nap, [float(os.environ["NAP"])] * 2, 1)
    """
    fleet.write("job.py", script)
    document = fleet.run(f'script = "job.py"\nvariants.a.env.NAP = 0.3\nvariants.b.env.NAP = 3\n{PROFILED}')
    assert hotspots(document["comparisons"][0], "python")[0]["name"] == "job.py:nap"
    mapped = cell(document, "b")
    assert sum(process["count"] for process in mapped["processes"]) >= 3
    assert str(library) in [each["path"] for each in mapped["libraries"]]


@needs_gcc
@needs_perf
def test_a_program_that_is_not_python_is_mapped_however_briefly_it_lives_and_profiled(fleet):
    spin = "void spin(long turns) { for (volatile long turn = 0; turn < turns; turn++); }"
    library = compile_library(fleet.folder / "libspin.so", spin)
    source = "long atol(char *); void spin(long); int main(int n, char **words) { spin(atol(words[1])); }"
    command = ["gcc", "-o", fleet.folder / "spinner", "-x", "c", "-", "-x", "none", library, "-Wl,-rpath,$ORIGIN"]
    subprocess.run(command, input=source, text=True, check=True)
    spec = 'command = "true; ./spinner"\nfiles = ["libspin.so"]\nvariants.a.args = [1]\nvariants.b.args = [1000000000]'
    document = fleet.run(spec + PROFILED)
    (process,) = (process for process in cell(document, "a")["processes"] if process["name"] == "spinner")
    assert any(path.endswith("/libspin.so") for path in process["libraries"])
    native = [hotspot["name"] for hotspot in hotspots(document["comparisons"][0], "native")]
    assert native[:1] == ["libspin.so:spin"]


def test_a_long_job_is_judged_diagnosed_and_explained_through_its_window_and_then_ended(fleet):
    fleet.write("job.py", JOB)
    pids = fleet.folder / "pids"
    spec = f'command = ["python", "job.py", "{pids}"]\n{SPEED}\nvariants.a = {{}}\nvariants.b.env.STEP = 0.02'
    document = fleet.run(spec, "--explain")
    comparison = document["comparisons"][0]
    fields = [comparison[key] for key in ("metric", "primary", "better", "verdict", "ratio")]
    assert fields == ["metric:speed", True, "higher", "slower", pytest.approx(0.25)]
    assert cell(document, "a")["metrics"]["speed"]["samples"][0] == [200_000] * 5
    assert hotspots(comparison, "python")[0]["name"] == "job.py:step"
    assert [cause["name"] for cause in comparison["causes"]] == ["STEP"]
    assert not by_metric(document)["time"]["primary"]
    assert "200,000 samples/s   50,000 samples/s   4.00× slower" in fleet("show", document["explains"]).out
    assert not any(map(is_alive, pids.read_text().split()))


def test_each_metric_is_a_primary_comparison_in_its_own_direction(fleet):
    spec = r"""
    command = "echo latency ${N}ms, rate $N"
    metrics = { rate = { pattern = 'rate (\d+)', better = "higher" }, latency = 'latency (\w+)' }
    variants.a.env.N = 10
    variants.b.env.N = 40
    measure.profile = false
    """
    document = fleet.run(spec, "--fail-on", "slower", status=1)
    primary = [(c["metric"], c["verdict"], c["ratio"]) for c in document["comparisons"] if c["primary"]]
    assert primary == [("metric:rate", "faster", pytest.approx(4)), ("metric:latency", "slower", pytest.approx(4))]
    assert [cell(document, "a")["metrics"]["latency"][key] for key in ("value", "unit")] == [0.01, "s"]


def test_units_are_converted_or_else_not_compared_and_only_speeds_have_hotspots(fleet):
    spec = r"""
    metrics.speed = { pattern = 'speed (\S+)', better = "higher" }
    metrics.size = 'size (\S+)'
    metrics.memory = { pattern = 'memory (\d+)', unit = "MB" }
    variants.a.command = "sleep 0.2; echo speed 2it/s size 3ms memory 100"
    variants.b.command = "echo speed 4s/it size 3GB memory 300"
    """
    document = fleet.run(spec + PROFILED)
    speed, size, memory = (by_metric(document)[f"metric:{name}"] for name in ("speed", "size", "memory"))
    assert (speed["verdict"], speed["ratio"]) == ("slower", pytest.approx(1 / 8))
    assert (size["verdict"], size["ratio"], "different-units" in warning_kinds(document)) == (
        "inconclusive",
        None,
        True,
    )
    assert (memory["verdict"], memory["hotspots"], memory["findings"]) == ("slower", [], [])


def test_a_job_that_is_slow_to_start_is_not_called_slow_in_its_window(fleet):
    spec = f'command = "sleep $NAP; while echo 5 samples/s; do sleep 0.01; done"\n{SPEED}'
    document = fleet.run(f'{spec}variants.a.env.NAP = 0\nvariants.b.env.NAP = 99\n{ONE_ROUND}timeout = "2s"', status=3)
    assert {metric: found["verdict"] for metric, found in by_metric(document).items()} == {
        "metric:speed": "inconclusive",
        "setup": "slower",
    }


def test_a_scripts_own_module_may_be_named_like_one_that_the_probe_imports(fleet):
    fleet.write("resource.py", "SPEED = 3")
    fleet.write(
        "job.py", "import resource, time\nwhile True:\n    time.sleep(0.01); print(resource.SPEED, 'samples/s')"
    )
    measured = cell(fleet.run(f'script = "job.py"\nfiles = ["resource.py"]\n{SPEED}{ONE_ROUND}'))
    assert (measured["metrics"]["speed"]["value"], measured["configuration"]["python.debug"]) == (3, "false")


def test_each_phase_gets_a_verdict(fleet):
    bench = """
    import time
    def build(backward):
        order = []
        def second():
            assert order.pop() and not order
            time.sleep(backward)
        return {"forward": lambda: order.append(True) or time.sleep(0.004), "backward": second}
    """
    fleet.write("bench.py", bench)
    spec = 'workload = "bench.py"\nvariants.a.params.backward = 0.001\nvariants.b.params.backward = 0.005\n'
    document = fleet.run(spec + "measure = { profile = false, margin = 0.3 }")
    verdicts = {metric: comparison["verdict"] for metric, comparison in by_metric(document).items()}
    assert (verdicts["time"], verdicts["phase:backward"], verdicts["phase:forward"] != "slower") == ("slower",) * 2 + (
        True,
    )
    assert list(cell(document, "a")["phases"]) == ["forward", "backward"]
    assert "  backward" in fleet("show", "last").out


@pytest.mark.parametrize("kind", ["script", "workload"])
def test_a_side_that_never_finishes_gives_a_bound_and_its_stack(fleet, kind):
    code = "import os, time\ndef hang():\n    time.sleep(float(os.environ['NAP']))\ndef build():\n    return hang\n"
    fleet.write("job.py", code + "if __name__ == '__main__':\n    hang()")
    spec = f'{kind} = "job.py"\nvariants.a.env.NAP = 0.01\nvariants.b.env.NAP = 600\n{ONE_ROUND}timeout = "3s"'
    document = fleet.run(spec, status=3)
    comparison = document["comparisons"][0]
    assert (comparison["verdict"], comparison["provisional"], comparison["interval"][1]) == ("slower", True, None)
    assert cell(document, "b")["stuck"][0]["stack"][-1] == comparison["hotspots"][0]["name"] == "job.py:hang"
    assert "NAP" in [difference["name"] for difference in comparison["differences"]]
    assert "job.py:hang" in fleet("show", "last").out


def test_what_goes_wrong_in_a_program_is_named(fleet):
    speed = r"metrics.speed = 'speed (\S+)'"
    cases = {
        "status": ('command = "echo dying; exit 7"', "exited with status 7", "dying"),
        "absent": ('command = ["no-such-program"]', "no-such-program: command not found"),
        "absent-in-shell": ('command = "no-such-program --help"', "no-such-program", "not found"),
        "wrapper": ('command = "true"\nwrap = ["no-such-wrapper"]', "no-such-wrapper: command not found"),
        "folder": ('command = "true"\ncwd = "/no/such/folder"', "/no/such/folder"),
        "unmatched": (f'command = "echo Speed: 3"\n{speed}', "`speed`", "matched no line", "Speed: 3"),
        "no-number": (f'command = "echo speed fast"\n{speed}', "captured `fast`", "speed fast"),
        "short": (f'command = "echo speed 3"\n{speed}\nwindow.count = 4', "only 1 of the 4", "speed 3"),
        "endless": ('command = ["cat", "/dev/urandom"]', "flooded"),
        "stdin": ("command = ['python', '-c', 'input()']", "EOFError", "stdin is empty"),
    }
    document = fleet.run(
        "".join(f"[variants.{name}]\n{case[0]}\n" for name, case in cases.items()) + ONE_ROUND, status=3
    )
    errors = {name: cell(document, name)["error"] for name in cases}
    assert {
        name: errors[name] for name, (_, *texts) in cases.items() if not all(t in errors[name] for t in texts)
    } == {}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("command = 'true'\nmetrics.speed = '([0-9'", "metrics.speed: the pattern ([0-9 is invalid"),
        ("command = 'true'\nmetrics.speed = { pattern = '1', better = 'more' }", '"higher" or "lower"'),
        ("command = 'true'\nmetrics.speed = { unit = 'ms' }", "has no pattern"),
        ("command = 'true'\nwindow.count = 3", "there is none"),
        ("command = 'true'\nmetrics.speed = '1'\nwindow = { metric = 'sped', count = 3 }", "did you mean `speed`"),
        ("command = 'true'\nparams.size = 1", "gets no `params`"),
        ("command = []", "expected a command"),
        ("script = 'job.py --size 3'", "give its arguments as args"),
        ("model = 'gemm'\nargs = ['1']", "`args` is for a script or command"),
        ("model = 'resnet5'", "did you mean `resnet50`"),
        ("model = 'gemm'\nparams.m = 0", "m must be a positive whole number"),
    ],
)
def test_a_bad_spec_is_refused_before_anything_runs(fleet, spec, message):
    assert message in fleet.run(spec, status=2)["error"]


@pytest.mark.parametrize("version", ["3.6", "3.7"])
def test_a_script_runs_on_old_pythons(fleet, old_python, version):
    fleet.write("job.py", "import json")
    document = fleet.run(f'script = "job.py"\npython = "{old_python(version)}"\n{PROFILED}')
    assert cell(document)["setup_seconds"] > 0
    assert cell(document)["configuration"]["python.debug"] == "false"


def test_a_program_that_prints_megabytes_after_a_line_does_not_wait_for_fleet(fleet):
    fleet.write(
        "job.py", "import os, time\nos.write(1, b'start\\n')\ntime.sleep(0.02)\nos.write(1, b'line\\n' * 300_000)"
    )
    document = fleet.run("script = 'job.py'\nmeasure = { rounds = 5, profile = false }")
    # Waiting for the agent's next read would add a quarter of a second to every trial.
    assert min(map(min, cell(document)["samples"])) - cell(document)["setup_seconds"] < 0.2
