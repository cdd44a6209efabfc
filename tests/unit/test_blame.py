"""Who is charged with a gap, on made-up stacks and sources."""

import pytest

from fleet_cli.render.wording.gaps import moved_sentence
from fleet_cli.render.wording.warnings import told_once
from fleet_coordinator.analysis.diagnosis import findings
from fleet_coordinator.analysis.warnings import Warning
from fleet_proto.schema import evidence_pb2 as pb
from tests.rig.evidence import PYTHON, SAMPLES, findings_of, gap_of, library, side

OLD, NEW = {"outer": "1", "inner": "1"}, {"outer": "2", "inner": "2"}
LIBC = library("libc.so.6", "libc6", "libc", "glibc")


def with_sources(made, **functions):
    """Each function, such as outer_f for outer/a.py:f, has one line, and is sampled there."""
    made.evidence.sources = {}
    for key, text in functions.items():
        package, name = key.split("_")
        source = made.evidence.sources.setdefault(f"{package}/a.py", pb.SourceFile())
        source.functions.add(name=name, numbers=[len(name)], lines=[text])
    profile = made.evidence.profile
    for stack in profile.stacks:
        stack.lines.extend(len(profile.functions[place].name) for place in stack.functions)
    return made


def with_native(made, *frames):
    profile = made.evidence.profile
    (stack,) = profile.stacks
    native = [pb.NativeFrame(depth=len(stack.functions), library=each.path, symbol=name) for each, name in frames]
    profile.joined_stacks.add(functions=stack.functions, samples=SAMPLES, native=native)
    made.evidence.process.libraries.extend(each for each, _ in frames)
    return made


def test_the_users_lambda_is_not_blamed_for_the_extension_that_it_calls():
    def made(seconds, version):
        extension = library("ujson.so", "ujson", sha256=version)
        plain = side(seconds, [(LIBC, "strtod", 1)], {"bench.py:<lambda>": 1}, packages={"ujson": version})
        return with_native(plain, (extension, "loads"), (extension, "decode"), (LIBC, "strtod"))

    gap = gap_of(made(1, "1"), made(3, "2"))
    assert findings.find(gap)[0].summary.startswith("100% of the gap is under ujson.so:decode; its package ujson is 2")
    assert [(each.caller, each.package) for each in gap.at("native")] == [("ujson.so:decode", "ujson")]


@pytest.mark.parametrize(("calls", "blamed"), [(1, "inner/a.py:gg"), (50, "outer/a.py:f")])
def test_a_callee_is_blamed_for_slower_calls_and_its_caller_for_more_calls(calls, blamed):
    stack = {"outer/a.py:f;inner/a.py:gg": 1}
    fast = with_sources(side(1, python=stack, packages=OLD), outer_f="gg()", inner_gg="old")
    slow = side(5, python=stack, calls={"inner/a.py:gg": calls}, packages=NEW)
    slow = with_sources(slow, outer_f="gg()", inner_gg="new")
    assert [str(each.function) for each in gap_of(fast, slow).blames] == [blamed]


def test_another_interpreter_is_blamed_where_the_hot_code_is_the_same():
    stack = {"outer/a.py:f;bench.py:table": 1}
    fast, slow = side(1, python=stack, packages=OLD), side(8, python=stack, packages=NEW)
    slow.recipe.environment.python.version = "3.12.1"
    (finding,) = findings_of(fast, slow)
    assert finding.summary == "100% of the gap is in bench.py:table; Python is 3.12.1 in b and 3.11.7 in a"


def test_a_function_that_was_only_reformatted_has_no_diff():
    stack = {"outer/a.py:f": 1}
    fast = with_sources(side(1, python=stack, packages=OLD), outer_f="g('a', b,)")
    same, other = (with_sources(side(5, python=stack, packages=NEW), outer_f=t) for t in ('g("a",b)  # ok', "g(b)"))
    assert gap_of(fast, same).code_changes == []
    assert [line.sign for line in gap_of(fast, other).code_changes[0].lines] == ["-", "+"]


def test_time_that_only_moved_is_no_part_of_the_gap():
    blas, gomp = library("libblas.so"), library("libgomp.so", role="openmp", implementation="libgomp")
    fast = side(2, [(blas, "gemm", 0.9), (gomp, "wait", 0.1)])
    gap = gap_of(fast, side(3, [(blas, "gemm", 0.4 / 3), (gomp, "wait", 2.6 / 3)]))
    (hotspot,) = gap.at("native")
    assert (hotspot.share, hotspot.moved) == (1, pytest.approx(1.4, rel=0.01))
    assert moved_sentence(gap).startswith("a further 1.40 s only moved here from libblas.so:gemm")


def test_waiting_for_a_cpu_in_the_same_proportion_is_no_hotspot():
    native = [(PYTHON, "eval", 1)]
    busy = side(1, native, busy=0.6, queued=0.4)
    assert not gap_of(busy, side(4, native, busy=0.6, queued=0.4)).system("cpu wait")
    assert gap_of(side(1, native), side(4, native, busy=0.3, queued=0.7)).system("cpu wait")


def test_waiting_for_a_cpu_does_not_locate_a_gap_that_has_no_profile():
    unprofiled = gap_of(side(1), side(4, busy=0.3, queued=0.7))
    assert (bool(unprofiled.system("cpu wait")), unprofiled.is_located) == (True, False)
    assert gap_of(side(1, python={"pkg/a.py:f": 1}), side(4, python={"pkg/a.py:f": 1})).is_located


def test_compiling_is_a_finding_only_in_warm_calls():
    def kinds(script):
        sides = (
            side(1, python={"pkg/a.py:f": 1}),
            side(5, python={"pkg/a.py:f": 0.2, "pkg/a.py:f;pkg/a.py:compile": 0.8}),
        )
        for each in sides if script else ():
            each.recipe.program.script = script
        return [finding.kind for finding in findings_of(*sides)]

    assert (kinds(""), kinds("job.py")) == (["recompilation"], ["changed-code"])


def test_a_missing_library_is_not_advised_where_another_package_takes_the_time():
    parser = library("parser.so", "httptools")
    fast = side(
        1, [(parser, "parse", 0.3), (PYTHON, "eval", 0.7)], {"outer/a.py:f": 1}, packages=OLD | {"httptools": "1"}
    )
    slow = side(9, [(PYTHON, "eval", 1)], {"outer/a.py:f": 1}, packages=NEW)
    assert [str(each.remedy) for each in findings_of(fast, slow)] == ['requirements = ["outer==1"]']


def test_a_warning_about_several_hosts_is_told_once():
    warnings = [Warning("busy-host", f"{host}: trials waited {n}% of the time") for host, n in (("c7g", 12), ("x", 40))]
    warnings += [Warning("stalls", f"x: size={size} stalls") for size in (1, 2)]
    assert told_once(warnings, ["c7g", "x"]) == [
        "c7g: trials waited 12% of the time (likewise x)",
        "x: size=1 stalls",
        "x: size=2 stalls",
    ]


def test_a_callers_new_hot_line_outranks_a_package_whose_function_is_the_same():
    stack = {"outer/a.py:f;inner/a.py:gg": 1}
    fast = with_sources(side(1, python=stack, packages=OLD), outer_f="gg(2)", inner_gg="loop")
    slow = with_sources(side(9, python=stack, packages=NEW), outer_f="gg(20)", inner_gg="loop")
    assert [str(each.remedy) for each in findings_of(fast, slow)] == ['requirements = ["outer==1"]']


def test_a_line_that_was_only_indented_into_a_loop_is_a_change():
    def made(seconds, packages, indent):
        plain = with_sources(side(seconds, python={"outer/a.py:f": 1}, packages=packages), outer_f="")
        lines = ["def f():", "  for x in xs:", "    add(x)", f"{indent}flush()"]
        plain.evidence.sources["outer/a.py"].functions[0].CopyFrom(
            pb.FunctionSource(name="f", numbers=[4, 3, 2, 1], lines=lines)
        )
        return plain

    (change,) = gap_of(made(1, OLD, "  "), made(9, NEW, "    ")).code_changes
    assert [(line.sign, line.text) for line in change.lines[3:]] == [("-", "  flush()"), ("+", "    flush()")]


def test_threads_that_sleep_are_not_oversubscribed():
    slow = side(9, python={"outer/a.py:f": 1}, threads=["0-1"] * 5, busy=0.02, states={"lock": 100})
    assert findings_of(side(1, python={"outer/a.py:f": 1}, threads=["0-1"]), slow)[0].kind == "waiting"


def test_under_torchrun_a_wait_is_the_ranks_and_not_the_launchers_or_a_data_loaders():
    def made(seconds):
        launcher, loader = "torch/distributed/elastic/agent/server/api.py:_invoke_run", "multiprocessing/process.py:run"
        stacks = {launcher: 1, "outer/a.py:step": 0.9, f"{loader};outer/a.py:load": 1}
        found = side(seconds, python=stacks, busy=0.9 / seconds, states={"lock": 100})
        for place, stack in enumerate(found.profile.stacks):
            stack.process = place
            found.profile.processes.add(is_worker=place > 0, waited=0 if place else 0.98)
        return found

    (waiting,) = (each for each in findings_of(made(1), made(9)) if each.kind == "waiting")
    assert waiting.summary.startswith("b waits for a lock, in outer/a.py:step")
