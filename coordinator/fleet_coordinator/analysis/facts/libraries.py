"""Names shared libraries, for display and for matching them between cells."""

import re
from collections.abc import Iterator
from typing import NamedTuple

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


class _Project(NamedTuple):
    title: str
    # A pattern for the start of the project's symbols, as a profiler shows them or still mangled.
    symbols: str


def _namespace(name: str) -> str:
    return rf"(\w+ )?{name}::|_ZZ?NK?{len(name)}{name}"


_CRYPTO = (
    r"(?i:_*(bn|rsa|dsa|dh|ec|ecp|ecdsa|ecdh|evp|ossl|openssl|crypto|ssl3?|d?tls(1|13)?|x509(v3)?|asn1|pem|pkcs\d+"
    r"|aes|aesni|vpaes|bsaes|gcm|sha(1|3|224|256|384|512)|md5|hmac|cmac|chacha20|poly1305|x25519|ed25519|rsaz)_)"
    r"|(BIO|ERR|OBJ|RAND|DES|d2i|i2d)_|_*(mulx?4x|sqrx?8x)_|_*KeccakF1600"
)
_ZLIB = r"(zng_)?(deflate|inflate|adler32|crc32|_tr_|longest_match|fill_window|compress_block|send_tree|build_tree)"
_JPEG = r"(jpeg|jsimd|jinit)(12|16)?_|(de|en)code_mcu"
_BLOSC = r"blosc|(bit)?(un)?shuffle|bshuf_"

# The general-purpose libraries, by implementation. Every other component is a runtime.
_PROJECTS = {
    "openssl": _Project("OpenSSL", _CRYPTO),
    "libressl": _Project("LibreSSL", _CRYPTO),
    "boringssl": _Project("BoringSSL", f"{_CRYPTO}|{_namespace('bssl')}"),
    "aws-lc": _Project("AWS-LC", f"{_CRYPTO}|aws_lc_|{_namespace('bssl')}"),
    "sqlite": _Project("SQLite", r"sqlite3|(vdbe|btree|pager|pcache1?|wal|fts[35])[A-Z]"),
    "zlib": _Project("zlib", _ZLIB),
    "zlib-ng": _Project("zlib-ng", f"zng_|{_ZLIB}"),
    "zstd": _Project("zstd", r"(ZSTD|ZSTDMT|ZDICT|FSE|HUF|HIST)_"),
    "lz4": _Project("LZ4", r"LZ4(F|HC)?_"),
    "brotli": _Project("Brotli", r"Brotli|CreateBackwardReferences"),
    "xz": _Project("XZ Utils", r"lzma2?_"),
    "bzip2": _Project("bzip2", r"BZ2_|main(Sort|GtU)"),
    "snappy": _Project("Snappy", f"snappy_|{_namespace('snappy')}"),
    "blosc": _Project("Blosc", _BLOSC),
    "blosc2": _Project("Blosc2", f"b2nd_|{_BLOSC}"),
    "libdeflate": _Project("libdeflate", r"libdeflate_|deflate_(de)?compress_"),
    "libjpeg": _Project("libjpeg", _JPEG),
    "libjpeg-turbo": _Project("libjpeg-turbo", _JPEG),
    "libpng": _Project("libpng", r"png_"),
    "libwebp": _Project("libwebp", r"WebP|VP8"),
    "libtiff": _Project("libtiff", r"_?TIFF"),
    "openjpeg": _Project("OpenJPEG", r"opj_"),
    "freetype": _Project("FreeType", r"(FTC?|ft|TT|tt|cff|af)_"),
    "libxml2": _Project("libxml2", r"_*(xml|html)[A-Z]"),
    "libxslt": _Project("libxslt", r"e?xslt[A-Z]"),
    "expat": _Project("Expat", r"(PyExpat_)?(XML_|Xml[A-Z])|(normal|little2|big2)_|do(Content|Prolog)"),
    "libyaml": _Project("LibYAML", r"yaml_"),
    "pcre2": _Project("PCRE2", r"_?pcre2_"),
    "re2": _Project("RE2", _namespace("re2")),
    "hdf5": _Project("HDF5", r"H5"),
    "libuv": _Project("libuv", r"uv_"),
    "libcurl": _Project("libcurl", r"[Cc]url_"),
    "geos": _Project("GEOS", f"GEOS|{_namespace('geos')}"),
    "libpq": _Project("libpq", r"PQ[a-z]|pq[A-Z]"),
    "gmp": _Project("GMP", r"__gmp|mp[nzqf]_"),
    "libsodium": _Project("libsodium", r"_?(sodium|crypto|randombytes)_"),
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
    project = _PROJECTS.get(component.implementation)
    name = project.title if project else _TITLES.get(component.implementation, component.implementation)
    if not (version and component.version):
        return name
    return f"{name} {component.version}" if component.version[0].isdigit() else f"{name} ({component.version})"


def is_general_purpose(component: Component) -> bool:
    """Tells whether a component is a library such as OpenSSL or zlib, which does one job for its callers."""
    return component.implementation in _PROJECTS


def is_runtime(component: Component) -> bool:
    """Tells whether a component is a runtime, such as a BLAS, an allocator or the interpreter."""
    return bool(component.role) and not is_general_purpose(component)


def owner_of_symbol(library: Library, symbol: str) -> Component | None:
    """Returns the library's identity, or else the embedded general-purpose library whose symbols start like this one.

    If several do, the longest prefix wins, and a tie has no owner.
    """
    if library.identity.role:
        return library.identity
    owners: dict[int, list[Component]] = {}
    for component in filter(is_general_purpose, library.embedded):
        if match := re.match(_PROJECTS[component.implementation].symbols, symbol):
            owners.setdefault(match.end(), []).append(component)
    best = owners[max(owners)] if owners else []
    return best[0] if len(best) == 1 else None


def components(library: Library, *roles: str) -> Iterator[Component]:
    return (component for component in (library.identity, *library.embedded) if component.role in roles)


def providers(process: ProcessMap, role: str) -> dict[str, list[str]]:
    """Maps the path of each library that provides a role, such as "blas", to the paths of its callers."""
    callers: dict[str, list[str]] = {}
    for binding in process.bindings:
        if binding.role == role and binding.caller != binding.provider:
            callers.setdefault(binding.provider, []).append(binding.caller)
    return callers


def library_key(library: Library) -> str:
    """Returns the name that matches a library between the sides: the runtime that it is, or else its file's name."""
    identity = library.identity
    name = library_name(library.path)
    name = f"{identity.role} {identity.implementation or name}" if is_runtime(identity) else name
    # Compilers' caches name their files by a hash alone, which differs between the sides.
    return "compiled" if re.fullmatch(r"[a-z0-9]{32,}(\.\w+)*", name) else name
