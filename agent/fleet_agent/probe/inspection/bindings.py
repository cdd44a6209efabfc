"""Finds which library each caller's OpenMP, BLAS, LAPACK and malloc calls really reach."""

import re
import struct
from typing import Dict, List, Tuple

from .images import Image, Mappings, Slot

_BLAS = "[sdcz](?:gemm|gemv|ger|axpy|dot|dot[cu](?:_sub)?|scal|nrm2|syrk|symm|symv|herk|trsm|trmm|trsv)"
_LAPACK = "[sdcz](?:getrf|getrs|gesv|potrf|potrs|geqrf|gesdd|gesvd|gelsd|geev|syev[dr]?|heev[dr]?|trtrs|sytrf)"


def _spellings(routines: str, c_prefix: str) -> str:
    """Returns a regex for the routines' symbols. Only dgemm_ and cblas_dgemm may have a prefix, so not magma_dgemm."""
    prefix, suffix = "(?:[A-Za-z0-9]{1,16}_){0,2}", "(?:_?(?:ilp)?64_?)?"
    return "{0}(?:{1}_|{2}{1}(?:_work)?){3}|{1}{3}".format(prefix, routines, c_prefix, suffix)


_ROLES = {
    # Only the functions that start a team of threads. Calling omp_get_max_threads, say, starts no thread pool.
    "openmp": r"GOMP_parallel(?:_start|_loop_\w+|_sections\w*|_reductions)?|__kmpc_fork_(?:call\w*|teams)",
    "blas": _spellings(_BLAS, "cblas_"),
    "lapack": _spellings(_LAPACK, "LAPACKE_"),
    "allocator": "malloc",
}
_WANTED = re.compile(r"(?!_Z)(?:{})(?=\x00)".format("|".join(_ROLES.values())).encode())


def bindings(process: str = "self") -> Tuple[List[List[str]], Dict[str, str]]:
    """Returns [caller, role, provider, a symbol] for each binding, and why some libraries could not be read."""
    mappings = Mappings(process)
    slots: Dict[str, List[Slot]] = {}
    unread = {}
    with open("/proc/{}/mem".format(process), "rb", buffering=0) as memory:
        for path, header in mappings.headers.items():
            try:
                slots[path] = list(Image(memory.fileno(), header).slots(_WANTED))
            except (OSError, KeyError, ValueError, OverflowError, struct.error):
                unread[path] = "its tables cannot be read from memory"

    # When a fixed-address executable takes a function's address, every library calls the executable's stub.
    stubs = {
        slot.own_address: slot.target
        for own in slots.values()
        for slot in own
        if slot.own_address and not slot.defined and slot.target != slot.own_address
    }
    undefined = {(path, slot.symbol) for path, own in slots.items() for slot in own if not slot.defined}
    found: Dict[Tuple[str, str, str], str] = {}
    for caller, own in slots.items():
        for slot in sorted(own, key=lambda slot: ("dgemm" not in slot.symbol, slot.symbol)):
            provider = mappings.file_at(stubs.get(slot.target, slot.target))
            # Until its first call, a lazy slot points back into the caller's own stubs.
            unresolved = provider == caller and slot.target != slot.own_address
            if provider and not unresolved and (provider, slot.symbol) not in undefined:
                role = next(role for role, pattern in _ROLES.items() if re.fullmatch(pattern, slot.symbol))
                found.setdefault((caller, role, provider), slot.symbol)
    return [[*binding, symbol] for binding, symbol in sorted(found.items())], unread
