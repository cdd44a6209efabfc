"""Each rule on evidence that shows its mechanism, and on evidence that only looks like it."""

import pytest

from fleet_coordinator.spec.load import load_spec
from fleet_proto.privacy.secrets import Secrets
from tests.rig.evidence import PYTHON, findings_of, library, op, side

CODE = library("libk.so")
GNU = library("libgomp.so.1", role="openmp", implementation="libgomp")
SECOND_GNU = library("libgomp-0123abcd.so.1", "other", "openmp", "libgomp", sha256="1" * 64)
LLVM = library("libgomp.so.1", role="openmp", implementation="libomp", sha256="2" * 64)
OTHER_CODE = library("libother.so", "other")
NEWER = {"pkg": "2.0"}
FOUR = {"threads": ("0-3",) * 4, "busy": 4}


def blas(kernel):
    return library("libopenblas.so", role="blas", implementation="openblas", kernel=kernel)


def plain(seconds=1, **fields):
    return side(seconds, [(CODE, "k", 1)], **fields)


def spinning(runtime, **fields):
    return side(10, [(CODE, "k", 0.1), (runtime, "", 0.9)], bindings=[(CODE, runtime)], **fields)


def on_gnu(**fields):
    return side(1, [(CODE, "k", 0.99), (GNU, "", 0.01)], **({"bindings": [(CODE, GNU)]} | FOUR | fields))


def in_python(seconds, stack, **fields):
    return side(seconds, python={f"bench.py:run;{stack}": 1}, **fields)


# By the kind: the fast side, the slow side, and the remedy's first line.
MECHANISMS = {
    "openmp-runtime": (
        on_gnu(),
        spinning(LLVM, **FOUR),
        'replace_libraries."libgomp.so.1" = "conda:libgomp#libgomp.so.1"',
    ),
    "openmp-runtime, by its policy": (
        on_gnu(variables={"OMP_WAIT_POLICY": "PASSIVE"}),
        spinning(GNU, **FOUR),
        'env.OMP_WAIT_POLICY = "PASSIVE"',
    ),
    "openmp-multiple": (
        on_gnu(),
        side(
            10,
            [(CODE, "k", 0.1), (GNU, "", 0.5), (SECOND_GNU, "", 0.4)],
            bindings=[(CODE, GNU), (OTHER_CODE, SECOND_GNU)],
            threads=("0-3",) * 7,
            busy=4,
        ),
        'env.OMP_WAIT_POLICY = "PASSIVE"',
    ),
    "openmp-multiple, where the fast side only asks the second runtime something": (
        side(1, [(CODE, "k", 0.9), (GNU, "", 0.099), (SECOND_GNU, "omp_get_max_threads", 0.001)], **FOUR),
        side(
            10,
            [(CODE, "k", 0.1), (GNU, "", 0.5), (SECOND_GNU, "", 0.4)],
            bindings=[(CODE, GNU), (OTHER_CODE, SECOND_GNU)],
            **FOUR,
        ),
        'env.OMP_WAIT_POLICY = "PASSIVE"',
    ),
    "oversubscription": (
        on_gnu(),
        spinning(GNU, threads=("0-3",) * 32, busy=4, settings={"threads": 32}),
        "threads = 4",
    ),
    "oversubscription, by a quota on another host": (
        on_gnu(),
        spinning(GNU, threads=("0-3",) * 4, queued=0.7, host={"cgroup_cpus": 1.0}),
        "threads = 1",
    ),
    "affinity": (
        on_gnu(),
        spinning(GNU, threads=("0",) * 4, variables={"OMP_PLACES": "{0}"}),
        'unset = ["OMP_PLACES"]',
    ),
    "affinity, by cpus": (plain(**FOUR), plain(4, threads=("0",), settings={"cpus": "0"}), 'cpus = "0-3"'),
    "blas": (
        side(1, [(blas("Haswell"), "dgemm_kernel_HASWELL", 1)]),
        side(4, [(blas("Prescott"), "dgemm_kernel_PRESCOTT", 1)]),
        'env.OPENBLAS_CORETYPE = "Haswell"',
    ),
    "blas, by doing without": (
        side(1, [(blas("Haswell"), "dgemm_kernel_HASWELL", 1)]),
        side(40, [(CODE, "DOUBLE_matmul_inner_noblas", 1)], packages=NEWER),
        'requirements = ["pkg==1.0"]',
    ),
    "simd": (
        side(1, [(CODE, "blur_avx2", 1)]),
        side(3, [(CODE, "blur_sse2", 1)], variables={"PKG_CPU_DISABLE": "AVX2"}),
        'unset = ["PKG_CPU_DISABLE"]',
    ),
    "simd, on a CPU that lacks it": (
        side(1, ops=[op("conv", 1, kernels=["jit:avx512_core"])], host={"cpuinfo": {"flags": "avx avx2 avx512f"}}),
        side(2, ops=[op("conv", 2, kernels=["jit:avx2"])]),
        "# run it on a CPU with AVX-512",
    ),
    "dtype-fallback": (
        side(1, ops=[op("mm", 1, dtypes=["float32"])], settings={"params": {"dtype": "float32", "seed": 1}}),
        side(5, ops=[op("mm", 5, dtypes=["bfloat16"])], settings={"params": {"dtype": "bfloat16", "seed": 2}}),
        'params.dtype = "float32"',
    ),
    "call-explosion": (
        side(1, ops=[op("solve", 1, count=3)]),
        side(50, ops=[op("trtrs", 50, count=3000)], packages={"torch": "1.0"}),
        "# remove torch, which a does without",
    ),
    "pure-python": (
        plain(),
        side(90, [(PYTHON, "_PyEval_EvalFrameDefault", 1)], variables={"PKG_PURE_PYTHON": "1"}),
        'unset = ["PKG_PURE_PYTHON"]',
    ),
    "unoptimised": (
        plain(),
        side(5, [(library("libk.so", sha256="3" * 64, unoptimised="built with -O0"), "k", 1)], packages=NEWER),
        'requirements = ["pkg==1.0"]',
    ),
    "allocator": (
        plain(variables={"MALLOC_ARENA_MAX": "a $B"}),
        side(4, [(CODE, "k", 0.25), (CODE, "kernel:page fault", 0.75)]),
        'env.MALLOC_ARENA_MAX = "a $$B"',
    ),
    "denormals": (plain(), plain(13, met_subnormals=True), "# set values that small to zero"),
    "recompilation": (
        in_python(1, "numba/core/dispatcher.py:call"),
        in_python(90, "numba/core/dispatcher.py:Dispatcher.compile;numba/core/compiler.py:run"),
        "# compile once outside the call, and keep the shapes, types and static arguments the same",
    ),
    "changed-code": (
        in_python(1, "pkg/a.py:f", packages={"pkg": "1.0", "decoy": "1.0"}),
        in_python(3, "pkg/a.py:f", packages={"pkg": "2.0", "decoy": "2.0"}),
        'requirements = ["pkg==1.0"]',
    ),
}

LOOKALIKES = {
    "another OpenMP runtime that takes no time": (
        on_gnu(),
        side(3, [(CODE, "k", 0.99), (LLVM, "", 0.01)], bindings=[(CODE, LLVM)], **FOUR),
    ),
    "a second runtime that is bound and never runs": (
        on_gnu(),
        side(3, [(CODE, "k", 0.99), (GNU, "", 0.01)], bindings=[(CODE, GNU), (OTHER_CODE, SECOND_GNU)], **FOUR),
    ),
    "a poorer BLAS kernel that is hardly called": (
        side(1, [(CODE, "k", 0.99), (blas("Haswell"), "dgemm_kernel_HASWELL", 0.01)]),
        side(3, [(CODE, "k", 0.99), (blas("Prescott"), "dgemm_kernel_PRESCOTT", 0.01)]),
    ),
    "more work for the same BLAS": tuple(side(s, [(blas("Haswell"), "dgemm_kernel_HASWELL", 1)]) for s in (1, 8)),
    "an allocator's variable without any faults": (plain(), plain(3, variables={"MALLOC_TRIM_THRESHOLD_": "1"})),
    "a narrow type on both sides": tuple(side(s, ops=[op("mm", s, dtypes=["bfloat16"])]) for s in (1, 3)),
    "subnormals on both sides": (plain(met_subnormals=True), plain(3, met_subnormals=True)),
    "an unoptimised library on both sides": tuple(
        side(s, [(library("libk.so", sha256=str(s) * 64, unoptimised="built with -O0"), "k", 1)]) for s in (1, 3)
    ),
    "another algorithm in place of a vectorised one": (
        side(1, [(CODE, "sort_avx2", 1)]),
        side(9, [(CODE, "hash_set", 1)]),
    ),
    "a renamed function that is called as often": (
        in_python(1, "pkg/a.py:old", calls={"pkg/a.py:old": 5000}),
        in_python(3, "pkg/a.py:new", calls={"pkg/a.py:new": 5000}),
    ),
    "the wrapper through which compiled code is called": (
        in_python(1, "torch/_dynamo/eval_frame.py:compile_wrapper"),
        in_python(3, "torch/_dynamo/eval_frame.py:compile_wrapper"),
    ),
}


@pytest.mark.parametrize("case", MECHANISMS)
def test_a_mechanism_comes_first_with_numbers_and_a_remedy_that_can_be_pasted(case, tmp_path):
    fast, slow, remedy = MECHANISMS[case]
    first = findings_of(fast, slow)[0]
    assert (first.kind, str(first.remedy).splitlines()[0]) == (case.partition(",")[0], remedy)
    assert any(character.isdigit() for character in first.evidence[0])
    assert "decoy" not in f"{first.summary} {first.evidence}"
    (tmp_path / "bench.py").touch()
    (tmp_path / "spec.toml").write_text(f'workload = "bench.py"\n[variants.b]\n{first.remedy}')
    assert list(load_spec(tmp_path / "spec.toml", Secrets(""), [], [], {}).variants) == ["b"]


@pytest.mark.parametrize("case", LOOKALIKES)
def test_a_difference_that_no_hotspot_supports_is_no_finding(case):
    assert [finding.kind for finding in findings_of(*LOOKALIKES[case])] == ["changed-code"]


def test_the_package_that_differs_is_named_even_if_the_time_is_in_one_that_it_calls():
    fast, slow = (
        in_python(s, "outer/a.py:f;pkg/b.py:g", packages={"outer": v, "pkg": "1"}) for s, v in ((1, "1"), (4, "2"))
    )
    (finding,) = findings_of(fast, slow)
    assert finding.summary == "100% of the gap is under outer/a.py:f; its package outer is 2 in b and 1 in a"
    assert "the way there: outer/a.py:f → pkg/b.py:g" in finding.evidence


def test_code_that_only_waited_for_a_busy_cpu_is_not_blamed():
    assert findings_of(in_python(1, "pkg/a.py:f"), in_python(2, "pkg/a.py:f", busy=0.5, queued=0.5)) == []


def test_without_profiles_there_is_no_finding():
    assert findings_of(side(1), side(5, packages=NEWER)) == []
