"""Recognises the libraries in a file by its symbols and strings, and holds the signatures of runtimes such as BLAS."""

from __future__ import annotations

from typing import Callable, NamedTuple

from fleet_agent.libraries.elf.common_libraries import common_libraries
from fleet_agent.libraries.elf.contents import Contents
from fleet_agent.libraries.elf.reader import ElfFile
from fleet_proto.schema.evidence_pb2 import Component


class Signature(NamedTuple):
    role: str
    implementation: str
    present: Callable[[Contents], bool]
    # A pattern for the start of the library's symbols. If most of a file's symbols match, the file is this library.
    # Otherwise the file only embeds it.
    own: str
    # A pattern whose group finds the version in the file's strings.
    version: str = ""
    # If the strings have no version: the family of symbol versions, such as GOMP, whose newest one stands for it.
    version_family: str = ""
    # A further test that the file is only this library. A large embedded library can outnumber its host's symbols.
    alone: Callable[[Contents], bool] = lambda _: True


_ANY, _C = "", "(?!_Z)"
_OPENMP = r"(?i)_*(gomp|goacc|omp|acc_|kmp|itt)"
_LINEAR = (
    r"(?i)(scipy_)?(cblas|lapack|\w*blas_|goto|mkl|bl[ai]_|atl_|armpl|nvpl|v[ms]?[sdczl]|i?[sdcz][a-z\d]{2,7}(_|$))"
)
_MALLOC = r"_*(libc_)?(\w*alloc|c?free|\w*memalign|Z[nd][wal])|"
_DGETRF = r"(?:\w+_)?dgetrf_(?:64_?)?"
# LLVM's OpenMP still reports the version that it had when Intel donated it. Early releases also kept Intel's name.
_LLVM_OPENMP_VERSION = "OMP version: 5.0.20140926"
_GLIBC_VERSION = r"GNU C Library [^\n\0]*release version (\d+(?:\.\d+)+)"


def _linear(role: str, implementation: str, present: Callable[[Contents], bool], version: str = "") -> Signature:
    """Makes the signature of a linear algebra library. A file with many foreign C++ symbols only embeds it."""

    def alone(file: Contents) -> bool:
        return file.count(r"_ZNK?\d+(?!\d|__|mkl|oneapi|nvpl|tbb|sycl)") < 100

    return Signature(role, implementation, present, _LINEAR, version, alone=alone)


def _is_llvm_openmp(file: Contents) -> bool:
    return file.has_text("LLVM OMP version") or file.has_text(_LLVM_OPENMP_VERSION)


def _is_openblas(file: Contents) -> bool:
    # Debian splits off OpenBLAS's entry points as libblas.so.3, which imports OpenBLAS's private symbols.
    entry_points = file.defines("dgemm_") and file.imports_like("blas_memory_alloc")
    return (
        entry_points
        or file.defines_like(r"(?:\w+_)?openblas_get_config\w*")
        or file.has_text("BLAS : Bad memory unall")
    )


def _is_mkl(file: Contents) -> bool:
    return file.defines_like(r"mkl_(?:blas|serv|vml_kernel)_\w+|MKL_Get_Version") or file.has_text("MKL FATAL ERROR")


def _is_atlas(file: Contents) -> bool:
    return file.defines("ATL_dgemm") or (file.defines("dgemm_") and file.imports_like("ATL_dgemm"))


def _is_reference_blas(file: Contents) -> bool:
    """Recognises netlib's BLAS by exclusion: every tuned BLAS is larger, starts threads, or calls another library."""
    return (
        file.defines("dgemm_", "dtbsv_", "zhpr2_", "lsame_", "xerbla_")
        and file.code_bytes < 1_000_000
        and not file.imports_like(r"pthread_\w+|GOMP_\w+|__kmpc_\w+|dlopen|dlsym|mmap\w*|\w*gemm\w*")
    )


def _is_glibc(file: Contents) -> bool:
    return file.defines("gnu_get_libc_version", "__libc_start_main")


def _is_musl(file: Contents) -> bool:
    return file.defines("__libc_start_main") and file.has_text("musl libc (")


def _cuda(implementation: str, mark: str, own: str, version: str = "") -> Signature:
    return Signature("cuda", implementation, lambda file: file.defines_like(mark), own, version)


# If several signatures could be a file's identity, the first one wins.
_SIGNATURES = (
    Signature("interpreter", "cpython", lambda file: file.defines_like("_PyEval_EvalFrameDefault"), "_?Py"),
    Signature("libc", "glibc", _is_glibc, _ANY, _GLIBC_VERSION),
    Signature("allocator", "glibc", _is_glibc, _ANY, _GLIBC_VERSION),
    Signature("libc", "musl", _is_musl, _ANY),
    Signature("allocator", "musl", _is_musl, _ANY),
    Signature("openmp", "libomp", _is_llvm_openmp, _OPENMP),
    Signature(
        "openmp",
        "libiomp",
        lambda file: file.has_text("Intel(R) OMP version") and not _is_llvm_openmp(file),
        _OPENMP,
        r"Intel\(R\) OMP version: (\d+(?:\.\d+)+)",
    ),
    # libgomp's symbols prove nothing: every other OpenMP runtime, and every tracer, defines them too.
    Signature("openmp", "libgomp", lambda file: file.has_text("\nlibgomp: "), _OPENMP, version_family="GOMP"),
    _linear("blas", "flexiblas", lambda file: file.defines("flexiblas_get_version")),
    _linear("blas", "openblas", _is_openblas, r"OpenBLAS (\d+(?:\.\d+)+(?:\.dev)?) "),
    _linear("blas", "mkl", _is_mkl),
    _linear("blas", "blis", lambda file: file.defines("bli_gemm") or file.has_text("libblis: Aborting")),
    Signature("blas", "armpl", lambda file: file.defines_like("armplversion|armplinfo"), _ANY),
    _linear("blas", "nvpl", lambda file: file.defines_like(r"nvpl_blas_(?:get_version|core_\w+)")),
    _linear("blas", "atlas", _is_atlas),
    _linear("blas", "netlib", _is_reference_blas),
    _linear("lapack", "lapack", lambda file: file.defines_like(_DGETRF)),
    Signature(
        "dnn",
        "onednn",
        lambda file: (
            file.defines_like("(?:dnnl|mkldnn)_primitive_create")
            or file.has_text("info,oneDNN v%d")
            or file.has_text("_verbose,info,DNNL v%d")
            or file.has_text("_verbose,info,Intel(R) MKL-DNN v%d")
        ),
        r"dnnl_|mkldnn_|_Z\w{0,8}(4dnnl|6mkldnn)",
    ),
    Signature(
        "acl",
        "acl",
        lambda file: (
            file.has_text("arm_compute_version=") or file.defines("_ZN11arm_compute5graph5Graph11remove_nodeEj")
        ),
        r"\w*(arm_compute|arm_gemm|arm_conv)",
        r"arm_compute_version=v(\d+(?:\.\d+)+)",
    ),
    Signature(
        "allocator",
        "jemalloc",
        lambda file: file.has_text("<jemalloc>: "),
        _MALLOC + r"je_|\w*mallctl",
        r"\0([1-9]\d*\.\d+\.\d+)-\d+-g[0-9a-f]{40}\0",
    ),
    Signature(
        "allocator",
        "tcmalloc",
        lambda file: file.defines("tc_malloc", "tc_version") or file.defines("TCMallocInternalMalloc"),
        _MALLOC + r"tc_|\w*([Mm]alloc|Heap|Profil|4base|SpinLock|FLAG)",
        r"gperftools (\d+(?:\.\d+)+)",
    ),
    Signature(
        "allocator",
        "mimalloc",
        lambda file: file.defines("mi_malloc", "mi_version") or file.has_text("mimalloc: error: "),
        _MALLOC + "_?mi_",
    ),
    _cuda("driver", "cuInit", "cu"),
    _cuda("cudart", "cudaLaunchKernel", "_*cuda"),
    _cuda("cublas", "cublasCreate_v2", "cublas"),
    _cuda("cublaslt", "cublasLtMatmul", _C),
    _cuda("cudnn", r"cudnnGetVersion|cudnn\w+VersionCheck", r"\w*cudnn"),
    _cuda("nccl", "ncclAllReduce", "p?nccl", r"NCCL version (\d+(?:\.\d+)+)"),
    _cuda("cufft", "cufftPlan1d", "cufft"),
    _cuda("curand", "curandCreateGenerator", "curand"),
    _cuda("cusolver", "cusolverDnCreate", "cusolver"),
    _cuda("cusparse", "cusparseCreate", "cusparse"),
    _cuda("cusparselt", "cusparseLtMatmul", "cusparse"),
    _cuda("nvrtc", "nvrtcCompileProgram", "_*nvrtc"),
    _cuda("nvjitlink", r"_*nvJitLinkCreate\w*", "_*nvJitLink"),
    _cuda("cupti", "cuptiActivityEnable", _C),
    Signature("libm", "libm", lambda file: file.defines("exp", "log", "pow", "sin", "cos"), _C, version_family="GLIBC"),
    Signature(
        "libstdc++",
        "libstdc++",
        lambda file: file.defines("__gxx_personality_v0", "_ZSt20__throw_length_errorPKc"),
        r"_Z[A-Z]{0,4}(S[tasiod]|\d+__(gnu|cxx))|__cxa",
        version_family="GLIBCXX",
        # Static linking takes only the symbols in use, and no program uses this one.
        alone=lambda file: file.defines("_ZNSt10ostrstream6freezeEb"),
    ),
)


def components(elf: ElfFile) -> tuple[Component | None, list[Component]]:
    """Returns the known library that the file is, if any, and the known libraries that are embedded in it."""
    file = Contents(elf)
    identity, embedded = None, []
    for signature in (signature for signature in _SIGNATURES if signature.present(file)):
        version = file.find_text(signature.version) if signature.version else ""
        if signature.version_family:
            version = file.newest_symbol_version(signature.version_family)
        found = Component(role=signature.role, implementation=signature.implementation, version=version)
        # A small extension module may export little besides the library that it was linked with.
        is_extension = signature.role != "interpreter" and file.defines_like(r"PyInit_\w+")
        if (
            identity is None
            and not is_extension
            and 2 * file.count(signature.own) > file.count()
            and signature.alone(file)
        ):
            identity = found
        else:
            embedded.append(found)
    for found, is_whole_file in common_libraries(file):
        if identity is None and is_whole_file:
            identity = found
        else:
            embedded.append(found)
    return identity, embedded
