"""`fleet explain`, with real venvs and trials."""

import signal

import pytest

from tests.rig.costs import SLOW_ENGINE, causes, explain, moved, own_environment, spec_of, wheels
from tests.rig.fleet import Fleet, stop_agents, wait_for
from tests.rig.libraries import bundling_wheel, compile_library
from tests.rig.marks import needs_gcc
from tests.rig.wheels import make_wheel


@pytest.fixture(scope="module")
def proven(tmp_path_factory):
    """A package is the cause, among variables, threads, a folder and other packages."""
    fleet = Fleet(tmp_path_factory.mktemp("proven"))
    variants = f"""
        [variants.old]
        {wheels(fleet, "engine==1.0", "paint==1.0")}
        [variants.new]
        {wheels(fleet, "engine==2.0", "paint==2.0", "extra==1.0")}
        env = {{ COLOUR = "red", API_TOKEN = "hush-hush" }}
        cwd = "~"
        threads = 1
    """
    run = fleet.run(spec_of(fleet, "4 if version('engine') == '2.0' else 1", variants))
    yield fleet, run, fleet("explain", run["run"], "--json").json
    stop_agents(fleet.folder)


def test_the_cause_is_proved_and_the_explained_runs_comparisons_carry_it(proven):
    _, run, document = proven
    comparison = document["comparisons"][0]
    assert (document["status"], document["explains"]) == ("complete", run["run"])
    assert causes(comparison) == [("package", "engine", "1.0", "2.0")]
    assert comparison["causes"][0]["recovered"] == pytest.approx(1, abs=0.15)
    assert [each["ratio"] for each in document["comparisons"]] == [each["ratio"] for each in run["comparisons"]]
    ruled_out = {change["name"] for change in comparison["explanation"]["ruled_out"]}
    assert ruled_out == {"paint", "extra", "COLOUR", "API_TOKEN", "cwd", "threads"}


def test_an_explanation_is_a_stored_run(proven):
    fleet, run, document = proven
    assert fleet("show", document["run"], "--json").json == document
    assert fleet("show", run["run"], "--json").json["comparisons"] == document["comparisons"]
    assert document["run"] in [each["run"] for each in fleet("runs", "--json").json["runs"]]
    assert "trial ended" in fleet("logs", document["run"]).out
    assert b"hush-hush" not in b"".join(path.read_bytes() for path in fleet.home.glob("fleet.sqlite*"))


def test_the_answer_is_a_sentence_a_table_and_a_fix_that_works(proven):
    fleet, _, document = proven
    text = fleet("show", document["run"]).out
    assert "slower than old because engine is 2.0 and not 1.0" in text.splitlines()[2]
    assert "about as fast as old" in text
    fix = document["comparisons"][0]["explanation"]["fix"]
    assert "under [variants.new]" in text
    assert text.endswith(f"\n  {fix}\n")
    spec = (fleet.folder / "spec.toml").read_text() + f"\n[variants.new.host.local]\n{fix}"
    cells = fleet("run", fleet.write("fixed.toml", spec), "--set", "measure.rounds=1", "--json").json["cells"]
    assert [cell["packages"]["engine"] for cell in cells] == ["1.0", "1.0"]


def test_a_spent_budget_says_what_is_ruled_out_and_resume_goes_on(proven):
    fleet, run, _ = proven
    stopped = fleet("explain", run["run"], "--budget", "1s", "--json").json
    assert (stopped["status"], stopped["comparisons"][0]["causes"]) == ("interrupted", [])
    assert f"fleet resume {stopped['run']}" in fleet("show", stopped["run"]).out
    resumed = fleet("resume", stopped["run"], "--budget", "10m", "--json").json
    assert (resumed["run"], resumed["status"]) == (stopped["run"], "complete")
    assert causes(resumed["comparisons"][0]) == [("package", "engine", "1.0", "2.0")]


def test_an_interrupted_explanation_resumes(fleet):
    marker = fleet.folder / "hybrid began"
    cost = f"(env('A') and not env('B') or env('B') and not env('A')) and open({str(marker)!r}, 'w').write('') or "
    run = fleet.run(spec_of(fleet, cost + "(4 if env('B') else 1)", "[variants.a]\n[variants.b]\nenv = {A=1, B=1}"))
    process = fleet.start("explain", run["run"], "--json")
    wait_for(marker.exists)
    process.send_signal(signal.SIGINT)
    stopped = fleet.finish(process, status=130).json
    assert causes(fleet("resume", stopped["run"], "--json").json["comparisons"][0]) == [("env", "B", None, "1")]


def test_two_causes_add_up_and_a_faster_candidate_is_explained_too(fleet):
    variants = "[variants.a]\nthreads = 2\nparams.size = 3\n[variants.b]\nthreads = 1\nparams.size = 0"
    comparison = explain(fleet, "3 + 3 * size + 9 * (env('OMP_NUM_THREADS') == '2')", variants, sleeps=True)
    assert comparison["verdict"] == "faster"
    assert causes(comparison) == [("param", "size", "3", "0"), ("threads", "threads", "2", "1")]
    assert [cause["recovered"] for cause in comparison["causes"]] == pytest.approx([0.5, 0.5], abs=0.15)


def test_threads_and_their_variable_are_one_cause(fleet):
    variants = "variants.a.env.OMP_NUM_THREADS = 1\nvariants.b.threads = 2"
    comparison = explain(fleet, "4 if env('OMP_NUM_THREADS') == '2' else 1", variants)
    assert causes(comparison) == [("env", "OMP_NUM_THREADS", "1", "2")]
    assert comparison["explanation"]["fix"] == 'env.OMP_NUM_THREADS = "1"'


def test_two_causes_act_only_together(fleet):
    comparison = explain(fleet, "4 if env('A') and env('C') else 1", "[variants.a]\n[variants.b]\nenv = {A=1, C=1}")
    assert [(cause["name"], cause["only_together"]) for cause in comparison["causes"]] == [("A", True), ("C", True)]
    assert "only together" in comparison["explanation"]["answer"]


def test_a_package_takes_along_what_it_requires(fleet):
    for version in ("1.0", "2.0"):
        make_wheel(fleet.folder, "core", version)
        make_wheel(fleet.folder, "shell", version, requires=[f"core>={version}"])
    variants = """
        find_links = ["."]
        index_url = "."
        extra_index_urls = []
        [variants.a]
        requirements = ["shell==2.0", "core==2.0"]
        [variants.b]
        requirements = ["shell==1.0", "core==1.0"]
    """
    cost = "1 / (version('core') >= version('shell')) * (4 if version('shell') == '1.0' else 1)"
    comparison = explain(fleet, cost, variants)
    (cause,) = comparison["causes"]
    assert (cause["name"], cause["with"]) == ("shell", [{"kind": "package", "name": "core"}])
    assert "skipped" not in [experiment["outcome"] for experiment in comparison["explanation"]["experiments"]]


def test_a_hybrid_that_crashes_is_skipped(fleet):
    cost = "1 / (env('A') == env('C')) * (4 if env('B') else 1)"
    comparison = explain(fleet, cost, "[variants.a]\n[variants.b]\nenv = {A=1, B=1, C=1}")
    assert causes(comparison) == [("env", "B", None, "1")]
    skipped = [each for each in comparison["explanation"]["experiments"] if each["outcome"] == "skipped"]
    assert skipped
    assert all("ZeroDivisionError" in each["reason"] for each in skipped)


def test_python_itself_can_be_the_cause(fleet, old_python):
    other = old_python("3.9")
    variants = f'[variants.a]\n[variants.b]\npython = "{other}"\nenv.A = 1'
    comparison = explain(fleet, "4 if os.sys.version_info < (3, 10) else 1", variants)
    assert [(cause["kind"], cause["to"][:3]) for cause in comparison["causes"]] == [("python", "3.9")]
    assert "the build of python" in comparison["explanation"]["answer"]


def test_a_wheel_in_place_of_an_inherited_package_is_another_build_and_its_fix_works(fleet):
    theirs = own_environment(fleet, "theirs", "engine==2.0")
    make_wheel(fleet.folder / "links", "engine", "2.0", "VERSION = 'tuned'")
    variants = f"""
        inherit = true
        python = "{theirs}/bin/python"
        find_links = ["links"]
        index_url = "links"
        extra_index_urls = []
        variants.a = {{ inherit = false, requirements = ["engine==2.0"] }}
        [variants.b]
    """
    comparison = explain(fleet, SLOW_ENGINE, variants)
    assert [(cause["kind"], cause["name"]) for cause in comparison["causes"]] == [("package", "engine")]
    assert "the build of engine" in comparison["explanation"]["answer"]
    fixed = fleet.run(spec_of(fleet, SLOW_ENGINE, variants + comparison["explanation"]["fix"]))
    assert fixed["comparisons"][0]["verdict"] == "same"


def test_a_setup_line_is_named_with_the_variables_that_it_sets(fleet):
    variants = "[variants.a]\n[variants.b]\nsetup = 'export A=1 B=1'"
    (cause,) = explain(fleet, "4 if env('B') else 1", variants)["causes"]
    assert cause["kind"] == "setup"
    assert {("env", "A"), ("env", "B")} <= moved(cause).keys()


def test_a_metrics_own_pattern_is_not_blamed_on_the_only_other_difference(fleet):
    variants = "[variants.a]\n[variants.b]\nenv.A = 1\nmetrics.cost = '^cost 1 (.+)'"
    spec = spec_of(fleet, "'1 4'", variants).replace("'^cost (.+)'", "'^cost (.)'")
    assert [cause["kind"] for cause in fleet.run(spec, "--explain")["comparisons"][0]["causes"]] == ["metrics"]


def test_a_hybrid_that_returns_what_neither_end_does_is_skipped(fleet):
    fleet.write(
        "bench.py",
        """
        import os, time
        a, b = "A" in os.environ, "B" in os.environ
        def build():
            return lambda: None if a != b else time.sleep(0.004 if a else 0.001) or 1 + a
        """,
    )
    spec = 'workload = "bench.py"\nmeasure.profile = false\n[variants.a]\n[variants.b]\nenv = {A=1, B=1}'
    comparison = fleet.run(spec, "--explain")["comparisons"][0]
    assert (comparison["causes"], comparison["explanation"]["outcome"]) == ([], "undecided")
    assert "it returns None, where the ends return 1 and 2" in str(comparison["explanation"]["experiments"])


def test_a_first_call_is_explained_and_the_later_calls_that_contradict_it_are_not(fleet):
    fleet.write(
        "bench.py",
        """
        import time
        def build(eager, colour):
            waits = [0.06 if eager else 0.01]
            return lambda: time.sleep(waits.pop() if waits else 0.0002 if eager else 0.001)
        """,
    )
    variants = "variants.a.params = {eager=false, colour=1}\nvariants.b.params = {eager=true, colour=2}"
    document = fleet.run(f'workload = "bench.py"\nmeasure.profile = false\n{variants}', "--explain")
    found = {each["metric"]: each for each in document["comparisons"]}
    assert (causes(found["first_call"]), found["time"]["explanation"]) == ([("param", "eager", "false", "true")], None)
    assert "slower than a in its first call because" in found["first_call"]["explanation"]["answer"]


def test_a_gap_that_has_gone_gets_no_cause(fleet):
    switch = fleet.write("switch", "")
    cost = f"4 if env('A') and os.path.exists({str(switch)!r}) else 2"
    run = fleet.run(spec_of(fleet, cost, "[variants.a]\n[variants.b]\nenv.A = 1"))
    switch.unlink()
    comparison = fleet("explain", run["run"], "--json").json["comparisons"][0]
    assert (comparison["causes"], comparison["explanation"]["outcome"]) == ([], "no gap")


def test_a_run_without_a_gap_has_nothing_to_explain(fleet):
    run = fleet.run(spec_of(fleet, "2", "[variants.a]\n[variants.b]\nenv.A = 1"))
    outcome = fleet("explain", run["run"], "--json")
    assert outcome.json == run
    assert "nothing to explain: it shows no gap" in outcome.err


def test_a_run_that_spent_its_budget_lacks_rounds(fleet):
    cost = "__import__('time').sleep(0.5) or (3 if env('A') else 2)"
    spec = fleet.write(
        "spec.toml", spec_of(fleet, cost, "measure.budget = '1s'\n[variants.a]\n[variants.b]\nenv.A = 1")
    )
    at_once = fleet("run", spec, "--explain", "--json")
    for text in (at_once.err, fleet("explain", "last").err):
        assert "lacks rounds" in text
        assert f"fleet resume {at_once.json['run']} --budget" in text
        assert "no gap" not in text


def test_across_hosts_what_can_move_is_tried_and_the_rest_stays_unexplained(fresh, start_sshd):
    fresh.ssh_config.write_text(start_sshd().entry("far"))
    layers = 'hosts = ["local", "far"]\n[host.far]\nenv = { SLOW = 1, IDLE = 1 }'
    comparison = explain(fresh, "1 + (4 if env('SLOW') else 0) + (4 if '.fleet-agent' in os.sys.prefix else 0)", layers)
    assert (comparison["kind"], causes(comparison)) == ("host", [("env", "SLOW", None, "1")])
    assert comparison["explanation"]["unexplained"] == pytest.approx(0.5, abs=0.15)
    assert "remains unexplained" in comparison["explanation"]["answer"]


@needs_gcc
@pytest.mark.parametrize("slow_wheel_needs_its_own", [False, True])
def test_the_answer_is_the_library_inside_a_wheel(fleet, slow_wheel_needs_its_own):
    def wheel(version, microseconds):
        folder = fleet.folder / version
        source = f"int usleep(int), only_{version}; void wait_a_bit(void) {{ usleep({microseconds}); }}"
        waiter = compile_library(folder / f"libwait-{microseconds:08x}.so.1", source)
        idle = compile_library(folder / "libidle.so.1", f"int idle = {microseconds};")
        caller = "void wait_a_bit(void); void work(void) { wait_a_bit(); }"
        if slow_wheel_needs_its_own and version == "2":
            caller += "extern int only_2; int *used = &only_2;"
        return bundling_wheel(folder, "bundler", version, caller, [waiter, idle])

    fleet.write("bench.py", "import bundler\ndef build():\n    return bundler.work")
    spec = f'workload = "bench.py"\nvariants.a.wheel = "{wheel("1", 1000)}"\nvariants.b.wheel = "{wheel("2", 4000)}"'
    comparison = fleet.run(spec, "--explain", "--set", "measure.profile=false")["comparisons"][0]
    assert [(c["kind"], c["name"], c["package"]) for c in comparison["causes"]] == [("library", "libwait", "bundler")]
    assert "its bundler wheel bundles libwait" in comparison["explanation"]["answer"]
    assert comparison["explanation"]["fix"].startswith("wheel" if slow_wheel_needs_its_own else "replace_libraries")


@pytest.mark.parametrize(("arguments", "message"), [(["absent"], "no run"), (["last", "--budget", "soon"], "soon")])
def test_bad_usage_is_refused(fleet, arguments, message):
    assert message in fleet("explain", *arguments, status=2).err
