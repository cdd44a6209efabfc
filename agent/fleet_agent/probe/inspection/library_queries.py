"""Asks the libraries that are already loaded for their versions, kernels and thread limits."""

import ctypes
import os
import re
import sys
from ctypes import byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from functools import partial
from typing import Any, Callable, Iterator, List, Set, Tuple

from ..messages import LibraryAnswer
from .images import Mappings


class _Library:
    """A loaded library. Only its own functions can be called, whereas dlsym would also search its dependencies."""

    def __init__(self, path: str, mappings: Mappings) -> None:
        self.path = path
        self._mappings = mappings
        program = path == os.path.realpath("/proc/self/exe")
        self._library = ctypes.CDLL(None if program else path, mode=os.RTLD_NOLOAD | os.RTLD_LAZY)

    def has(self, name: str) -> bool:
        function = getattr(self._library, name, None)
        return function is not None and self._mappings.file_at(ctypes.cast(function, c_void_p).value or 0) == self.path

    def call(self, name: str, *arguments: Any, returns: Any = c_int) -> Any:
        if not self.has(name):
            return None
        function = self._library[name]
        function.restype = returns
        return function(*arguments)

    def text(self, name: str, *arguments: Any) -> str:
        return str((self.call(name, *arguments, returns=c_char_p) or b"").decode(errors="replace").strip())

    def numbers(self, name: str, count: int) -> List[int]:
        """Returns the integers that a function writes through pointers. Zeroed 64-bit cells suit 32 bits as well."""
        cells = [c_int64() for _ in range(count)]
        self.call(name, *map(byref, cells))
        return [cell.value for cell in cells]


class _MklVersion(ctypes.Structure):
    _fields_ = [
        *((name, c_int) for name in ("major", "minor", "update")),
        *((name, c_char_p) for name in ("status", "build", "processor", "platform")),
        ("room", c_int64 * 16),
    ]


def _version(*numbers: int) -> LibraryAnswer:
    return {"version": ".".join(map(str, numbers))} if any(numbers) else {}


def _threads(count: Any) -> LibraryAnswer:
    return {"threads": max(count or 0, 0)}


def _openblas(library: _Library, name: str) -> LibraryAnswer:
    version = re.match(r"OpenBLAS (\d\S*)", library.text(name))
    return {
        "version": version.group(1) if version else "",
        "kernel": library.text(name.replace("config", "corename")),
        **_threads(library.call(name.replace("config", "num_threads"))),
    }


def _mkl(library: _Library, name: str) -> LibraryAnswer:
    version = _MklVersion()
    library.call(name, byref(version))
    processor = (version.processor or b"").decode(errors="replace")
    # Since 2020, an MKL release is known by its year and its update.
    numbers = [version.major, *([] if version.major >= 2020 else [version.minor]), version.update]
    extensions = re.findall(r"\(Intel\(R\) ([^()]+)\)", processor)
    return {**_version(*numbers), "kernel": ", ".join(extensions) or processor}


def _blis(library: _Library, name: str) -> LibraryAnswer:
    library.call("bli_init")
    kernel = library.call("bli_arch_query_id")
    return {
        "version": library.text(name),
        "kernel": "" if kernel is None else library.text("bli_arch_string", kernel),
        **_threads(library.call("bli_thread_get_num_threads")),
    }


def _flexiblas(library: _Library, name: str) -> LibraryAnswer:
    backend = ctypes.create_string_buffer(256)
    library.call("flexiblas_current_backend", backend, c_size_t(255))
    return {
        **_version(*library.numbers(name, 3)),
        "kernel": os.path.basename(backend.value.decode(errors="replace")),
        **_threads(library.call("flexiblas_get_num_threads")),
    }


def _onednn(library: _Library, name: str) -> LibraryAnswer:
    return _version(*library.call(name, returns=ctypes.POINTER(c_int))[:3])


def _mimalloc(library: _Library, name: str) -> LibraryAnswer:
    number = library.call(name)
    # The number has gained a digit twice: 209 is 2.0.9, 3012 is 3.0.12, and 30401 is 3.4.1.
    major, minor = (100, 10) if number < 1000 else (1000, 100) if number < 10000 else (10000, 100)
    return _version(number // major, number % major // minor, number % minor)


def _cuda_release(library: _Library, name: str) -> LibraryAnswer:
    (number,) = library.numbers(name, 1)
    return _version(number // 1000, number % 1000 // 10)


def _cudart(library: _Library, name: str) -> LibraryAnswer:
    # Before CUDA 12, asking for the version initialises the driver. The function tested here is new in CUDA 12.
    return _cuda_release(library, name) if library.has("cudaGraphInstantiateWithParams") else {}


def _cuda_properties(library: _Library, name: str) -> LibraryAnswer:
    cells = [c_int() for _ in range(3)]
    failed = [library.call(name, place, byref(cell)) for place, cell in enumerate(cells)]
    return {} if any(failed) else _version(*(cell.value for cell in cells))


def _packed(number: int) -> LibraryAnswer:
    """Unpacks a version such as 90100. The minor number has two digits from cuDNN 9 and NCCL 2.9, and one before."""
    major = 10000 if number >= 10000 else 1000
    return _version(number // major, number % major // 100, number % 100)


def _spellings(name: str) -> List[str]:
    return [prefix + name + suffix for prefix in ("", "scipy_") for suffix in ("", "64_", "_64")]


# Each entry has a component, the functions that identify it, and its query. Queries with side effects come last.
_QUERIES: List[Tuple[str, List[str], Callable[[_Library, str], LibraryAnswer]]] = [
    ("cpython", ["Py_GetVersion"], lambda library, name: {"version": sys.version.split()[0]}),
    ("openblas", _spellings("openblas_get_config"), _openblas),
    ("lapack", _spellings("ilaver_"), lambda library, name: _version(*library.numbers(name, 3))),
    ("blis", ["bli_info_get_version_str"], _blis),
    ("flexiblas", ["flexiblas_get_version"], _flexiblas),
    ("nvpl", ["nvpl_blas_get_version"], lambda library, name: _packed(library.call(name))),
    ("onednn", ["dnnl_version", "mkldnn_version"], _onednn),
    ("mimalloc", ["mi_version"], _mimalloc),
    ("openmp", ["omp_get_max_threads"], lambda library, name: _threads(library.call(name))),
    ("mkl", ["mkl_serv_get_version"], _mkl),
    ("mkl", ["mkl_serv_get_max_threads"], lambda library, name: _threads(library.call(name))),
    ("driver", ["cuDriverGetVersion"], _cuda_release),
    ("cudart", ["cudaRuntimeGetVersion"], _cudart),
    *(
        (prefix.lower(), [prefix + "GetProperty"], _cuda_properties)
        for prefix in ("cublas", "cublasLt", "cufft", "curand", "cusolver", "cusparse")
    ),
    ("nvrtc", ["nvrtcVersion"], lambda library, name: _version(*library.numbers(name, 2))),
    ("nccl", ["ncclGetVersion"], lambda library, name: _packed(*library.numbers(name, 1))),
    ("cudnn", ["cudnnGetVersion"], lambda library, name: _packed(library.call(name))),
]


def find_queries(bound_openmp: Set[str]) -> Iterator[Tuple[str, str, Callable[[], LibraryAnswer]]]:
    """Yields (library path, component, query). Only the OpenMP runtimes in `bound_openmp`, which are in use, count."""
    # LLVM's and Intel's runtimes abort if they are first called while another copy is running.
    os.putenv("KMP_DUPLICATE_LIB_OK", "TRUE")
    mappings = Mappings()
    libraries = []
    for path in mappings.headers:
        try:
            libraries.append(_Library(path, mappings))
        except (OSError, UnicodeError):  # Deleted, or not mapped by the loader.
            continue
    for component, names, ask in _QUERIES:
        for library in libraries:
            name = next(filter(library.has, names), None)
            if name is None or (component == "openmp" and library.path not in bound_openmp):
                continue
            # MKL's dispatcher answers any call by loading the rest of MKL, and an OpenMP runtime with it.
            if library.has("mkl_serv_get_version") or not library.has("MKL_Get_Version"):
                yield library.path, component, partial(ask, library, name)
