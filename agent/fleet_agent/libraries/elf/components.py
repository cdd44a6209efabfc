"""The well-known libraries, and the marks by which each is known."""

from __future__ import annotations

from typing import Callable, NamedTuple

from fleet_agent.libraries.elf.contents import Contents
from fleet_proto.elf_file import ElfFile
from fleet_proto.schema.evidence_pb2 import Component


class Signature(NamedTuple):
    role: str
    implementation: str
    present: Callable[[Contents], bool]
    # How its own symbols start. A file is this library if most of its symbols are such, and otherwise embeds it.
    own: str
    version: Callable[[Contents], str] = lambda _: ""
    # For a library so large that its symbols outnumber those of whatever links it.
    alone: Callable[[Contents], bool] = lambda _: True


_ANY, _C = "", "(?!_Z)"
_OPENMP = r"(?i)_*(gomp|goacc|omp|acc_|kmp|itt)"
_LINEAR = (
    r"(?i)(scipy_)?(cblas|lapack|\w*blas_|goto|mkl|bl[ai]_|atl_|armpl|nvpl|v[ms]?[sdczl]|i?[sdcz][a-z\d]{2,7}(_|$))"
)
_MALLOC = r"_*(libc_)?(\w*alloc|c?free|\w*memalign|Z[nd][wal])|"
_DGETRF = r"(?:\w+_)?dgetrf_(?:64_?)?"
# LLVM has never changed the version that its runtime had when Intel gave it away, and at first kept Intel's name too.
_DONATED = "OMP version: 5.0.20140926"


def _linear(role: str, implementation: str, present: Callable[[Contents], bool], version: str = "") -> Signature:
    def alone(file: Contents) -> bool:
        return file.count(r"_ZNK?\d+(?!\d|__|mkl|oneapi|nvpl|tbb|sycl)") < 100

    return Signature(role, implementation, present, _LINEAR, lambda file: file.quote(version) if version else "", alone)


def _is_llvm_openmp(file: Contents) -> bool:
    return file.says("LLVM OMP version") or file.says(_DONATED)


def _is_openblas(file: Contents) -> bool:
    # Debian splits off OpenBLAS's entry points as libblas.so.3, which knows the rest by its private names.
    entry_points = file.defines("dgemm_") and file.imports_like("blas_memory_alloc")
    return entry_points or file.defines_like(r"(?:\w+_)?openblas_get_config\w*") or file.says("BLAS : Bad memory unall")


def _is_mkl(file: Contents) -> bool:
    return file.defines_like(r"mkl_(?:blas|serv|vml_kernel)_\w+|MKL_Get_Version") or file.says("MKL FATAL ERROR")


def _is_atlas(file: Contents) -> bool:
    return file.defines("ATL_dgemm") or (file.defines("dgemm_") and file.imports_like("ATL_dgemm"))


def _is_reference_blas(file: Contents) -> bool:
    """It has no mark of its own, but every tuned BLAS is larger, or starts threads, or hands its work on."""
    return (
        file.defines("dgemm_", "dtbsv_", "zhpr2_", "lsame_", "xerbla_")
        and file.code_bytes < 1_000_000
        and not file.imports_like(r"pthread_\w+|GOMP_\w+|__kmpc_\w+|dlopen|dlsym|mmap\w*|\w*gemm\w*")
    )


def _is_glibc(file: Contents) -> bool:
    return file.defines("gnu_get_libc_version", "__libc_start_main")


def _glibc_version(file: Contents) -> str:
    return file.quote(r"GNU C Library [^\n\0]*release version (\d+(?:\.\d+)+)")


def _is_musl(file: Contents) -> bool:
    return file.defines("__libc_start_main") and file.says("musl libc (")


def _cuda(implementation: str, mark: str, own: str, version: str = "") -> Signature:
    return Signature(
        "cuda",
        implementation,
        lambda file: file.defines_like(mark),
        own,
        lambda file: file.quote(version) if version else "",
    )


# Where a file could be either of two as a whole, the earlier is what it is.
_SIGNATURES = (
    Signature("interpreter", "cpython", lambda file: file.defines_like("_PyEval_EvalFrameDefault"), "_?Py"),
    Signature("libc", "glibc", _is_glibc, _ANY, _glibc_version),
    Signature("allocator", "glibc", _is_glibc, _ANY, _glibc_version),
    Signature("libc", "musl", _is_musl, _ANY),
    Signature("allocator", "musl", _is_musl, _ANY),
    Signature("openmp", "libomp", _is_llvm_openmp, _OPENMP),
    Signature(
        "openmp",
        "libiomp",
        lambda file: file.says("Intel(R) OMP version") and not _is_llvm_openmp(file),
        _OPENMP,
        lambda file: file.quote(r"Intel\(R\) OMP version: (\d+(?:\.\d+)+)"),
    ),
    # Its symbols prove nothing: every other runtime, and every tracer, defines them too.
    Signature(
        "openmp",
        "libgomp",
        lambda file: file.says("\nlibgomp: "),
        _OPENMP,
        lambda file: file.newest_symbol_version("GOMP"),
    ),
    _linear("blas", "flexiblas", lambda file: file.defines("flexiblas_get_version")),
    _linear("blas", "openblas", _is_openblas, r"OpenBLAS (\d+(?:\.\d+)+(?:\.dev)?) "),
    _linear("blas", "mkl", _is_mkl),
    _linear("blas", "blis", lambda file: file.defines("bli_gemm") or file.says("libblis: Aborting")),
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
            or file.says("info,oneDNN v%d")
            or file.says("_verbose,info,DNNL v%d")
            or file.says("_verbose,info,Intel(R) MKL-DNN v%d")
        ),
        r"dnnl_|mkldnn_|_Z\w{0,8}(4dnnl|6mkldnn)",
    ),
    Signature(
        "acl",
        "acl",
        lambda file: file.says("arm_compute_version=") or file.defines("_ZN11arm_compute5graph5Graph11remove_nodeEj"),
        r"\w*(arm_compute|arm_gemm|arm_conv)",
        lambda file: file.quote(r"arm_compute_version=v(\d+(?:\.\d+)+)"),
    ),
    Signature(
        "allocator",
        "jemalloc",
        lambda file: file.says("<jemalloc>: "),
        _MALLOC + r"je_|\w*mallctl",
        lambda file: file.quote(r"\0([1-9]\d*\.\d+\.\d+)-\d+-g[0-9a-f]{40}\0"),
    ),
    Signature(
        "allocator",
        "tcmalloc",
        lambda file: file.defines("tc_malloc", "tc_version") or file.defines("TCMallocInternalMalloc"),
        _MALLOC + r"tc_|\w*([Mm]alloc|Heap|Profil|4base|SpinLock|FLAG)",
        lambda file: file.quote(r"gperftools (\d+(?:\.\d+)+)"),
    ),
    Signature(
        "allocator",
        "mimalloc",
        lambda file: file.defines("mi_malloc", "mi_version") or file.says("mimalloc: error: "),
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
    Signature(
        "libm",
        "libm",
        lambda file: file.defines("exp", "log", "pow", "sin", "cos"),
        _C,
        lambda file: file.newest_symbol_version("GLIBC"),
    ),
    Signature(
        "libstdc++",
        "libstdc++",
        lambda file: file.defines("__gxx_personality_v0", "_ZSt20__throw_length_errorPKc"),
        r"_Z[A-Z]{0,4}(S[tasiod]|\d+__(gnu|cxx))|__cxa",
        lambda file: file.newest_symbol_version("GLIBCXX"),
        # Static linking takes only what is used, and nothing uses this.
        lambda file: file.defines("_ZNSt10ostrstream6freezeEb"),
    ),
)


def components(elf: ElfFile) -> tuple[Component | None, list[Component]]:
    """What the file is as a whole, and what else is in it."""
    file = Contents(elf)
    identity, embedded = None, []
    for signature in (signature for signature in _SIGNATURES if signature.present(file)):
        found = Component(role=signature.role, implementation=signature.implementation, version=signature.version(file))
        # A small extension module may export little besides the library that it was linked with.
        extension = signature.role != "interpreter" and file.defines_like(r"PyInit_\w+")
        if (
            identity is None
            and not extension
            and 2 * file.count(signature.own) > file.count()
            and signature.alone(file)
        ):
            identity = found
        else:
            embedded.append(found)
    return identity, embedded
