"""How a gap is divided, and how the samplers' output is read."""

from types import SimpleNamespace

import pytest

from fleet_agent.probe.profilers import op_events
from fleet_agent.probe.profilers.op_events import events_of, op_rows
from fleet_agent.profiling import perf, py_spy, vectors
from fleet_agent.profiling.stacks import CALLING, is_python
from fleet_agent.profiling.symbols import short_symbol
from tests.rig.evidence import gap_of, library, op, side


def shares(gap, level):
    return {hotspot.name: round(hotspot.share, 2) for hotspot in gap.at(level)}


def test_two_causes_share_the_gap_and_what_is_unchanged_has_none():
    def stacks(seconds, first, second):
        parts = {"same": 8, "first": first, "second": second}
        return side(seconds, python={f"bench.py:run;pkg/a.py:{name}": part / seconds for name, part in parts.items()})

    assert shares(gap_of(stacks(10, 1, 1), stacks(20, 9, 3)), "python") == {
        "pkg/a.py:first": 0.8,
        "pkg/a.py:second": 0.2,
    }


def test_a_renamed_or_moved_function_is_not_blamed_for_time_that_it_always_took():
    fast = side(
        10,
        python={
            "bench.py:run;pkg/a.py:api;pkg/a.py:old": 0.5,
            "bench.py:run;pkg/core/m.py:moved": 0.4,
            "bench.py:run;pkg/a.py:cause": 0.1,
        },
    )
    slow = side(
        20,
        python={
            "bench.py:run;pkg/a.py:api;pkg/a.py:new": 0.25,
            "bench.py:run;pkg/_core/m.py:moved": 0.2,
            "bench.py:run;pkg/a.py:cause": 0.55,
        },
    )
    assert shares(gap_of(fast, slow), "python") == {"pkg/a.py:cause": 1.0}


def test_a_package_answers_for_the_standard_library_that_it_calls_only_if_it_differs():
    fast = side(1, python={"bench.py:run;pkg/a.py:scan": 1}, packages={"pkg": "0.9"})
    slow = side(10, python={"bench.py:run;pkg/a.py:scan;posixpath.py:realpath": 0.9, "bench.py:run;pkg/a.py:scan": 0.1})
    (hotspot,) = gap_of(fast, slow).at("python")
    assert (hotspot.name, hotspot.through) == ("pkg/a.py:scan", "posixpath.py:realpath")
    unchanged = side(1, python={"bench.py:run;pkg/a.py:scan": 1})
    assert shares(gap_of(unchanged, slow), "python") == {"posixpath.py:realpath": 1.0}


def test_a_difference_within_the_sampling_error_is_no_hotspot():
    fast = side(100, python={"bench.py:run;pkg/a.py:f": 0.5, "bench.py:run;pkg/a.py:g": 0.5})
    slow = side(104, python={"bench.py:run;pkg/a.py:f": 0.51, "bench.py:run;pkg/a.py:g": 0.49})
    assert "pkg/a.py:f" not in shares(gap_of(fast, slow), "python")


def test_a_kernel_is_credited_with_the_one_that_it_replaces():
    old, new = (
        library(name, role="blas", implementation="openblas") for name in ("libopenblas64_.so", "libscipy_openblas.so")
    )
    fast = side(2, [(old, "dgemm_kernel_HASWELL", 0.5), (old, "dcopy", 0.5)])
    slow = side(4, [(new, "dgemm_kernel_PRESCOTT", 0.75), (new, "dcopy", 0.25)])
    (hotspot,) = gap_of(fast, slow).at("native")
    assert (hotspot.share, hotspot.replaces) == (pytest.approx(1), "libopenblas64_.so:dgemm_kernel_HASWELL")


def test_threads_that_run_at_once_share_the_time_of_the_call():
    code = library("libk.so")
    fast, slow = side(1, [(code, "k", 1)], busy=4), side(3, [(code, "k", 1 / 3), (code, "extra", 2 / 3)], busy=4)
    assert shares(gap_of(fast, slow), "native") == {"libk.so:extra": 1.0}


def test_ops_match_across_torchs_renamings_and_under_their_outermost_op():
    fast = side(3, ops=[op("mm", 1), op("mkldnn_conv", 1, within="conv2d"), op("mkldnn_conv", 1, within="conv_t")])
    slow = side(13, ops=[op("aten::mm", 1), op("slow_a", 3, within="conv2d"), op("slow_b", 9, within="conv_t")])
    assert shares(gap_of(fast, slow), "op") == {"slow_b": 0.8, "slow_a": 0.2}


def test_self_time_is_worked_out_for_the_profiler_of_torch_1_0():
    def event(name, start, end, thread=0):
        return SimpleNamespace(name=name, thread=thread, cpu_interval=SimpleNamespace(start=start, end=end))

    events = [event("mm", 2, 5), event("linear", 0, 10), event("mm", 6, 8), event("add", 1, 3, thread=1)]
    rows = op_rows(events_of(SimpleNamespace(function_events=events)), {})
    found = {row["name"]: (row["count"], round(row["self_seconds"] * 1e6), row["within"]) for row in rows}
    assert found == {"linear": (1, 5, "linear"), "mm": (2, 5, "linear"), "add": (1, 2, "add")}


def test_kernel_time_goes_to_the_call_or_fault_that_entered_the_kernel():
    text = """12 1.5: cpu-clock:
\tffffffff816e1ca4 handle_mm_fault ([kernel.kallsyms])
\tffffffff81000cb2 asm_exc_page_fault ([kernel.kallsyms])
\t         7667ce2 fill(long) (/my (old) venv/libk.so)
\t         1989028 outer (/my (old) venv/libk.so)

12 1.5: cpu-clock:
\tffff8000080f1234 futex_wake ([kernel.kallsyms])
\tffff8000080f5678 __arm64_sys_futex ([kernel.kallsyms])
\t           1e02a [unknown] (/lib/libgomp.so.1)

12 1.5: cpu-clock:
\t    7fff5bb33db0 [unknown] (/tmp/perf-12.map)
"""
    samples, sees_kernel = perf.read_samples(text.splitlines())
    assert sees_kernel
    assert [(found.library, found.symbol, found.kernel_entry) for found in samples] == [
        ("/my (old) venv/libk.so", "fill", "page fault"),
        ("/lib/libgomp.so.1", "", "futex"),
        ("", "", ""),
    ]
    assert not perf.read_samples(text.replace("cpu-clock:", "cpu-clock:u:").splitlines())[1]


def test_only_the_timed_loop_of_the_calling_thread_is_kept():
    probe = "/x/fleet_agent/probe/"
    main = f"thread (1): MainThread;main ({probe}workloads/trial.py:1)"
    call = f"{main};run ({probe}workloads/timing.py:4)"
    lines = [
        f"{call};f (/a (b)/bench.py:2) 7",
        f"{call};<lambda> (<fleet phase 6f6e65>:1);_start ({probe}profilers/activity.py:9);0x7f (/lib/libc.so.6) 2",
        f"{main};send ({probe}pipe.py:4);dumps (/lib/json.py:2) 3",
        "thread (2): worker;g (<string>:1) 5",
        f"{call};f (/a\0\0garbled.py:2) 1",
    ]
    assert py_spy.read_stacks(lines, CALLING, probe) == {
        ((("/a (b)/bench.py", "f", 2),), False, ""): 7,
        ((("/lib/libc.so.6", "", 0),), False, "one"): 2,
        ((("<string>", "g", 1),), True, ""): 5,
    }
    assert [is_python(file) for file in ("[vdso]", "/lib/libc.so.6", "[job]")] == [False, False, True]


@pytest.mark.parametrize(
    ("symbol", "short"),
    [
        ("at::native::(anonymous namespace)::gemm<c10::Half, float>(long, long)", "at::native::gemm<c10::Half, float>"),
        ("quicksort.constprop.0.isra.12", "quicksort"),
        ("f(int)::{lambda(long)#2}::operator()(long) const", "f"),
        ("std::vector<int>::operator[](unsigned long)", "std::vector<int>::operator[]"),
        ("malloc@plt", "malloc"),
    ],
)
def test_symbols_lose_what_differs_between_builds(symbol, short):
    assert short_symbol(symbol) == short


@pytest.mark.parametrize(
    ("decode", "code", "bits"),
    [
        (vectors.x86_bits, "4801d8", 0),  # add rax, rbx
        (vectors.x86_bits, "f20f58c1", 0),  # addsd
        (vectors.x86_bits, "c5fb58c1", 0),  # vaddsd
        (vectors.x86_bits, "66410ffec1", 128),  # paddd xmm0, xmm9
        (vectors.x86_bits, "c5fc58c1", 256),  # vaddps ymm
        (vectors.x86_bits, "c4e27db8c1", 256),  # vfmadd231ps ymm
        (vectors.x86_bits, "62f17c4858c1", 512),  # vaddps zmm
        (vectors.arm_bits, "0000018b", 0),  # add x0, x0, x1
        (vectors.arm_bits, "0028611e", 0),  # fadd d0, d0, d1
        (vectors.arm_bits, "00d4214e", 128),  # fadd v0.4s, v0.4s, v1.4s
        (vectors.arm_bits, "0000c03d", 128),  # ldr q0, [x0]
        (vectors.arm_bits, "00008165", 2048),  # fadd z0.s, z0.s, z1.s
    ],
)
def test_an_instructions_vector_width(decode, code, bits):
    assert decode(bytes.fromhex(code)) == bits


def test_autograds_own_additions_are_named_after_the_function_whose_gradient_they_add():
    spans = [(0, 1, "add"), (2, 6, "SelectBackward"), (3, 4, "add"), (7, 8, "add"), (9, 10, "mul"), (11, 12, "add")]
    events = op_events.name_accumulations([op_events.Event(1, *span, "[]", ()) for span in spans])
    assert [event.start for event in events if event.name == "add of gradients from SelectBackward"] == [7]


def test_a_function_keeps_its_time_whether_it_is_called_from_near_or_from_deep():
    near, deep = "bench.py:run;pkg/a.py:finish", "bench.py:run;pkg/a.py:one;pkg/a.py:two;pkg/a.py:three;pkg/a.py:four"
    fast = side(1, python={near: 0.1, deep: 0.8, f"{deep};pkg/a.py:finish": 0.1})
    slow = side(10, python={near: 0.5, deep: 0.08, f"{deep};pkg/a.py:finish": 0.42})
    top = gap_of(fast, slow).at("python")[0]
    assert (top.name, round(top.share, 1)) == ("pkg/a.py:finish", 1)
