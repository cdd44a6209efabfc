"""What a process had loaded, what each library is, and where its calls go."""

import os
import platform
import shutil
import subprocess
from pathlib import Path

import pytest

from fleet_agent.host.folders import Folders
from fleet_agent.libraries import elf
from fleet_agent.libraries.elf import examine
from fleet_agent.libraries.identities import Libraries
from fleet_coordinator.home import Home
from fleet_coordinator.store.store import Store
from fleet_proto.schema.evidence_pb2 import Interpreter
from tests.rig.marks import needs_gcc, needs_x86
from tests.rig.workloads import ONE_ROUND

pytestmark = needs_gcc

KERNELS = """
extern void use(void *);
double dot(double *a, double *b, long n) { double s = 0; for (long i = 0; i < n; i++) s += a[i] * b[i]; return s; }
double power(double x, int n) { double p = 1; while (n--) p *= x; return p; }
int count(const char *text, char c) { int n = 0; for (; *text; text++) n += *text == c; return n; }
long escapes(long x) { use(&x); return x; }
"""
PARALLEL = """
int team(void) {
    int threads = 0;
    #pragma omp parallel reduction(+ : threads)
    threads++;
    return threads;
}
"""
OPENBLAS = """
const char *scipy_openblas_get_config64_(void) { return "OpenBLAS 0.3.99 DYNAMIC_ARCH"; }
const char *scipy_openblas_get_corename64_(void) { %s; return "Prescott"; }
int scipy_openblas_get_num_threads64_(void) { return 7; }
void scipy_dgemm_64_(void) {}
void scipy_dgetrf_64_(void) {}
"""
BLAS_CALLER = "void scipy_dgemm_64_(void); void multiply(void) { scipy_dgemm_64_(); }"


@pytest.fixture
def build(tmp_path):
    def build(name, source, *options):
        command = ["gcc", "-shared", "-fPIC", "-o", tmp_path / name, "-x", "c", "-", "-x", "none", *options]
        subprocess.run(command, input=source, text=True, check=True)
        return str(tmp_path / name)

    return build


def of_gcc(name):
    path = subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()
    return os.path.realpath(path) if os.path.isabs(path) else pytest.skip(f"gcc has no {name}")


def kinds(components):
    return [(component.role, component.implementation) for component in components]


def mapped(fleet, set_up, spec=""):
    """The ProcessMap of a workload that is set up so, and does nothing."""
    fleet.write("bench.py", f"import ctypes, os\n{set_up}\ndef build():\n    return lambda: None\n")
    fleet.run(f'workload = "bench.py"\n{spec}\n{ONE_ROUND}')
    store = Store(Home(fleet.home))
    try:
        (plan,) = store.load(store.find_run("last")).plans
    finally:
        store.close()
    (cell,) = plan.cells.values()
    assert cell.trials
    return cell.process


def by_name(process):
    return {Path(library.path).name: library for library in process.libraries}


def bound(process, role):
    return {(Path(each.caller).name, Path(each.provider).name) for each in process.bindings if each.role == role}


@pytest.mark.parametrize(
    ("name", "identity", "version", "embedded"),
    [
        ("libgomp.so.1", ("openmp", "libgomp"), "GOMP ", []),
        ("libstdc++.so.6", ("libstdc++", "libstdc++"), "GLIBCXX 3.4.", []),
        ("libm.so.6", ("libm", "libm"), "GLIBC 2.", []),
        ("libc.so.6", ("libc", "glibc"), platform.libc_ver()[1], [("allocator", "glibc")]),
    ],
)
def test_a_library_is_known_under_another_name(tmp_path, name, identity, version, embedded):
    library = examine(shutil.copy(of_gcc(name), tmp_path / "libomp.so"))
    assert kinds([library.identity]) == [identity]
    assert library.identity.version.startswith(version)
    assert kinds(library.embedded) == embedded
    assert not library.unoptimised


@pytest.mark.parametrize(
    ("text", "implementation", "version"),
    [
        ("LLVM OMP version: 5.0.20140926", "libomp", ""),
        ("Intel(R) OMP version: 5.0.20140926", "libomp", ""),
        ("Intel(R) OMP version: 5.0.20240320", "libiomp", "5.0.20240320"),
    ],
)
def test_a_runtime_that_offers_gnus_interface_too_is_not_gnus(build, text, implementation, version):
    source = f'const char *__kmpc_fork_call(void) {{ return "{text}"; }} void GOMP_parallel_start(void) {{}}'
    identity = examine(build("libgomp.so.1", source)).identity
    assert (identity.implementation, identity.version) == (implementation, version)


def test_neither_a_caller_nor_a_shim_is_the_runtime(build):
    caller = build("libgomp.so.1", PARALLEL, "-fopenmp", "-Wl,-soname,libgomp.so.1.0")
    shim = build("libshim.so", "void (*real)(void); void GOMP_parallel_start(void) { real(); }")
    for library in map(examine, (caller, shim)):
        assert not library.HasField("identity")
        assert not library.embedded


def test_what_is_linked_into_a_file_is_not_what_the_file_is(build):
    whole = examine(build("a.so", OPENBLAS % ""))
    assert (kinds([whole.identity]), whole.identity.version) == ([("blas", "openblas")], "0.3.99")
    assert kinds(whole.embedded) == [("lapack", "lapack")]
    framework = "".join(f"void framework_op{number}(void) {{}}" for number in range(20))
    for rest in (framework, "void PyInit_small(void) {}"):
        library = examine(build("b.so", OPENBLAS % "" + rest))
        assert not library.HasField("identity")
        assert kinds(library.embedded) == [("blas", "openblas"), ("lapack", "lapack")]


@pytest.mark.parametrize(
    ("options", "clause"),
    [
        ("-O0 -s", "3 of 3 functions store their arguments"),
        ("-O0 -g", "built with -O0"),
        ("-O0 -g -gz", "built with -O0"),
        ("-O2 -O0 -frecord-gcc-switches -s", "built with -O0"),
        ("-frecord-gcc-switches", "no -O option"),
        ("-g -gno-record-gcc-switches", "3 of 3 functions"),
    ],
)
def test_unoptimised_code_is_told_by_its_flags_or_its_instructions(build, options, clause):
    assert clause in examine(build("a.so", KERNELS, *options.split())).unoptimised


@pytest.mark.parametrize("options", ["-O1 -s", "-O2 -fno-omit-frame-pointer", "-O2 -g -gno-record-gcc-switches", "-Og"])
def test_optimised_code_is_not_called_unoptimised(build, options):
    library = examine(build("a.so", KERNELS, *options.split()))
    assert (library.unoptimised, library.problem) == ("", "")


def test_compiler_and_flags_are_kept_without_paths(build, tmp_path):
    library = examine(build("a.so", KERNELS, "-O3", "-ffast-math", "-g", f"-I{tmp_path}"))
    assert {"-O3", "-ffast-math"} <= set(library.flags.split())
    assert "/" not in library.flags
    assert library.compilers[0].startswith("GCC: ")


def test_the_flags_of_one_small_object_do_not_speak_for_the_file(build, tmp_path):
    small = ["gcc", "-c", "-fPIC", "-O0", "-g", "-o", tmp_path / "small.o", "-x", "c", "-"]
    subprocess.run(small, input="int small(int x) { return x; }", text=True, check=True)
    large = "".join(
        f"double sum{n}(double *a, long n) {{ double s = {n}; while (n--) s += a[n]; return s; }}" for n in range(60)
    )
    library = examine(build("a.so", large, "-O3", "-funroll-loops", tmp_path / "small.o"))
    assert (library.flags, library.unoptimised) == ("", "")


def test_no_damage_to_a_file_raises(build, tmp_path):
    whole = Path(build("a.so", OPENBLAS % "", "-g")).read_bytes()
    damaged, problems = tmp_path / "damaged.so", set()
    for place in [*range(0, 2048, 8), *range(len(whole) - 2048, len(whole), 4)]:
        damaged.write_bytes(whole[:place] + b"\xff" * 4 + whole[place + 4 :])
        problems.add(examine(str(damaged)).problem)
    assert problems == {"", "not an ELF file", "truncated", "a damaged ELF file"}


def test_a_file_is_examined_once_until_it_changes(build, tmp_path, monkeypatch):
    folders, examined = Folders(tmp_path / "machine" / "agents" / "one", Path("uv")), []
    folders.machine.mkdir(parents=True, exist_ok=True)
    monkeypatch.setattr(elf, "examine", lambda path: examined.append(path) or examine(path))

    def describe(path):
        return Libraries(folders).describe([path], tmp_path, Interpreter())[0]

    path = build("a.so", OPENBLAS % "")
    os.link(path, tmp_path / "link.so")
    assert describe(path) == describe(path)
    assert describe(str(tmp_path / "link.so")).identity.implementation == "openblas"
    assert examined == [path]
    assert not describe(build("a.so", KERNELS)).HasField("identity")
    assert describe(f"{path}/below").problem == "Not a directory"


def test_bindings_say_where_calls_really_go(fleet, build, tmp_path):
    runtime = of_gcc("libgomp.so.1")
    second = shutil.copy(runtime, tmp_path / "libsecond.so")
    early, late, unused = (build(f"{name}.so", PARALLEL, "-fopenmp", "-Wl,-z,lazy") for name in ("early", "late", "no"))
    asks = build("asks.so", "int omp_get_max_threads(void); int ask(void) { return omp_get_max_threads(); }", "-lgomp")
    blas = build("blas.so", OPENBLAS % "")
    set_up = f"""
dlopen = ctypes.CDLL(None).dlopen
ctypes.CDLL({early!r}).team()
ctypes.CDLL({str(second)!r}, ctypes.RTLD_GLOBAL)
ctypes.CDLL({late!r}).team()
assert dlopen({os.fsencode(unused)!r}, os.RTLD_LAZY)
ctypes.CDLL({asks!r}).ask()
ctypes.CDLL({build("user.so", BLAS_CALLER, blas)!r})
"""
    process = mapped(fleet, set_up, "env.OMP_NUM_THREADS = '3'")
    libraries = by_name(process)
    assert {"no.so", "asks.so"} <= set(libraries)
    assert bound(process, "openmp") == {("early.so", Path(runtime).name), ("late.so", "libsecond.so")}
    assert bound(process, "blas") == {("user.so", "blas.so")}
    assert {libraries[provider].identity.role for _, provider in bound(process, "allocator")} == {"libc"}
    assert libraries["libsecond.so"].identity.threads == 3
    assert (libraries["blas.so"].identity.kernel, libraries["blas.so"].identity.threads) == ("Prescott", 7)
    assert not libraries["user.so"].HasField("identity")
    assert not process.unseen


def test_bad_files_cost_only_their_own_evidence(fleet, build, tmp_path):
    deleted, cut = build("deleted.so", PARALLEL, "-fopenmp"), build("cut.so", KERNELS.replace("use(&x);", ""))
    stripped = build("stripped.so", OPENBLAS % "", "-s")
    (tmp_path / "blob").write_bytes(b"\xc3" * 4096)
    set_up = f"""
import mmap
for path in {[deleted, cut, stripped]!r}:
    ctypes.CDLL(path)
os.unlink({deleted!r})
os.truncate({cut!r}, os.path.getsize({cut!r}) - 100)
blob = mmap.mmap(os.open({str(tmp_path / "blob")!r}, os.O_RDONLY), 0, prot=mmap.PROT_READ | mmap.PROT_EXEC)
"""
    process = mapped(fleet, set_up)
    problems = {name: library.problem for name, library in by_name(process).items() if library.problem}
    assert problems == {"deleted.so (deleted)": "deleted", "cut.so": "truncated", "blob": "not an ELF file"}
    assert by_name(process)["stripped.so"].identity.kernel == "Prescott"
    assert [caller for caller, _ in bound(process, "openmp")] == ["deleted.so (deleted)"]
    assert not process.unseen


@pytest.mark.parametrize("fault", ["__builtin_trap()", "for (;;)"])
def test_a_library_that_crashes_or_hangs_when_asked_costs_only_its_answers(fleet, build, fault):
    blas = build("blas.so", OPENBLAS % fault)
    process = mapped(fleet, f"ctypes.CDLL({build('user.so', BLAS_CALLER, blas)!r})")
    assert any("openblas in blas.so: the process crashed, or hung" in line for line in process.unseen)
    assert by_name(process)["blas.so"].identity.version == "0.3.99"
    assert bound(process, "blas") == {("user.so", "blas.so")}
    assert process.configuration["python.tracing"] == "off"


def test_the_oldest_python_is_inspected_too(fleet, build, old_python):
    set_up = f"import tracemalloc; tracemalloc.start(); ctypes.CDLL({build('team.so', PARALLEL, '-fopenmp')!r})"
    process = mapped(fleet, set_up, f'python = "{old_python("3.6")}"')
    (interpreter,) = (each.identity for each in process.libraries if each.identity.role == "interpreter")
    assert interpreter.version.startswith("3.6.")
    assert [caller for caller, _ in bound(process, "openmp")] == ["team.so"]
    assert process.configuration["python.tracing"] == "tracemalloc"
    assert not process.unseen


@needs_x86
def test_numpy_shows_what_it_chose_at_run_time(fleet):
    variables = "env = { OPENBLAS_CORETYPE = 'Nehalem', NPY_DISABLE_CPU_FEATURES = 'AVX2' }"
    process = mapped(fleet, "import numpy", f'requirements = ["numpy==2.3.*"]\nthreads = 1\n{variables}')
    (blas,) = (library for library in process.libraries if library.identity.role == "blas")
    assert (blas.identity.implementation, blas.identity.kernel, blas.identity.threads) == ("openblas", "Nehalem", 1)
    assert {provider for _, provider in bound(process, "blas") | bound(process, "lapack")} == {Path(blas.path).name}
    assert blas.path not in {each.caller for each in process.bindings if each.provider == blas.path}
    assert "SSE2" in process.configuration["numpy.simd"].split()
    assert "AVX2" not in process.configuration["numpy.simd"].split()
    assert "openblas" in process.configuration["numpy.blas"]
    assert not any(key.startswith("torch.") or "/" in value for key, value in process.configuration.items())
    assert not any(
        library.unoptimised or library.problem for library in process.libraries if library.package == "numpy"
    )
    assert not process.unseen
