"""Names shared libraries, for display and for matching them between cells."""

import re
from collections.abc import Iterator

from fleet_proto.schema.evidence_pb2 import Component, Library, ProcessMap

_TITLES = {
    "libgomp": "GNU's OpenMP",
    "libomp": "LLVM's OpenMP",
    "libiomp": "Intel's OpenMP",
    "openblas": "OpenBLAS",
    "mkl": "MKL",
    "blis": "BLIS",
    "armpl": "Arm Performance Libraries",
    "netlib": "the reference implementation",
    "onednn": "oneDNN",
    "acl": "Arm Compute Library",
    "cpython": "CPython",
    "cudart": "CUDA runtime",
    "cublas": "cuBLAS",
    "cublaslt": "cuBLASLt",
    "cudnn": "cuDNN",
    "nccl": "NCCL",
}


def file_name(path: str) -> str:
    return path.rpartition("/")[2]


def library_name(path: str) -> str:
    """Returns a library's file name without the hash, ABI tag and version, which change from build to build."""
    name = re.sub(r"(\.(cpython-[^.]+|abi3))?\.so(\.[\w.]+)?( \(deleted\))?$", "", file_name(path))
    return re.sub(r"(-r\d+)?-[0-9a-f]{8}\b.*|-\d+(\.\d+)+$", "", name)


def short_path(path: str) -> str:
    """Strips the leading folders of one of fleet's venvs from a path."""
    return re.sub(r"^.*/envs/[0-9a-f-]+/(lib/python[\d.]+/site-packages/)?", "", path)


def title(component: Component, version: bool = True) -> str:
    name = _TITLES.get(component.implementation, component.implementation)
    if not (version and component.version):
        return name
    return f"{name} {component.version}" if component.version[0].isdigit() else f"{name} ({component.version})"


def components(library: Library, *roles: str) -> Iterator[Component]:
    return (component for component in (library.identity, *library.embedded) if component.role in roles)


def providers(process: ProcessMap, role: str) -> dict[str, list[str]]:
    """Maps the path of each library that provides a role, such as "blas", to the paths of its callers."""
    callers: dict[str, list[str]] = {}
    for binding in process.bindings:
        if binding.role == role and binding.caller != binding.provider:
            callers.setdefault(binding.provider, []).append(binding.caller)
    return callers
