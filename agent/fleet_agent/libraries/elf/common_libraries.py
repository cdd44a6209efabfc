"""Recognises the general-purpose libraries that wheels bundle or link statically, such as OpenSSL, SQLite and zlib."""

from __future__ import annotations

from typing import NamedTuple

from fleet_agent.libraries.elf import versions
from fleet_agent.libraries.elf.contents import Contents
from fleet_agent.libraries.elf.versions import VersionReader, in_text, returned_number, returned_text
from fleet_proto.schema.evidence_pb2 import Component


class _Rule(NamedTuple):
    # The usual name of the library's file. Only files that can stand in for each other share a role.
    role: str
    implementation: str
    # A function of the library. The library's own file exports it, and a file that only calls the library imports it.
    entry: str
    # A pattern for the start of the symbols that the library's own file exports.
    own: str
    # Texts from the library's code and never from its headers, all of which a copy holds. They survive stripping.
    # A final NUL tells C's strings from those of a port to Go or Rust. Without any, the file must define `entry`.
    marks: tuple[str, ...] = ()
    # The first reader that finds a version wins.
    version: tuple[VersionReader, ...] = ()
    # Patterns for texts that a copy must, and must not, also hold. They tell a library from its forks and ports.
    only_with: str = ""
    unless: str = ""
    # The share of foreign symbols that the library's own file may export, since some builds hide nothing.
    leaks: float = 0.0


_NUMBER = r"(\d+(?:\.\d+)+)"
# What linkers and compilers add to any file: _init, _end, and instances of the C++ standard library's templates.
_TOOLCHAIN = r"_(?:init|fini|edata|end)$|_+(?:bss_\w+|end__|data_start)$|_Z[A-Z]{0,4}(?:S[tasiod]|9__gnu_cxx)"

# The forks export thousands of symbols with dozens of prefixes, but all in these few styles.
_CRYPTO = r"[A-Z][A-Za-z\d]*_|[a-z]2[a-z]_|(?:asn1|bn|ec|err|ossl|aws|sk|lh|x509)_"
_BORINGSSL, _LIBRESSL, _AWS_LC = "OPENSSL_internal\0", rf"LibreSSL {_NUMBER}\0", r"AWS-LC (?:FIPS|\d)"
_OPENSSL_VERSION = in_text(r"OpenSSL (\d+\.\d+\.\d+[a-z]{0,2})[-+\w]* +\d\d? [A-Z][a-z]{2} \d{4}\0")

_ZLIB = (
    r"(?:zng_|z_)?(?:_?(?:in|de)flate|gz|adler32|crc32|get_crc|(?:un)?compress(?:2|Bound)?(?:_z)?$"
    r"|z(?:lib|Error|c|_errmsg)|_tr_|_dist_code|_length_code|longest_match|match_init)"
)
_ZLIB_MARKS = ("incorrect header check\0", "invalid distance too far back\0")
_DEFLATE_MARKS = (" Jean-loup Gailly ",)
_ZLIB_NG = r"\.zlib-ng\0| zlib-ng \d"
_ZLIB_VERSION = (in_text(rf"flate {_NUMBER}[-.\w]* Copyright 1995-"), returned_text("zlibVersion"))
_ZLIB_NG_VERSION = (returned_text("zlibng_version"), in_text(rf" zlib-ng {_NUMBER}"))
_ZSTD = r"ZSTD|ZDICT|ZBUFF|FSE|HUF|HIST|POOL|COVER|ERR_|XXH|div(?:sufsort|bwt)|g_(?:debuglevel|ZSTD)"
_BROTLI, _RUST_BROTLI = r"_?k?Brotli", "brotli-decompressor"
_JPEG = r"j(?:peg|init|copy|div|round|zero|simd|const|12|16)"
_JPEG_MARKS = ("Bogus marker length\0",)


def _crypto(implementation: str, *version: VersionReader, mark: str = "", unless: str = "") -> _Rule:
    marks = ("bignum routines\0", mark)
    return _Rule("libcrypto", implementation, "BN_new", _CRYPTO, marks, version, unless=unless, leaks=0.25)


def _blosc(name: str, mark: str) -> _Rule:
    # Blosc's own file may export the codecs that it is built with.
    own = rf"(?i:_*(?:blosc|b2nd|zfp|LZ4|stream_|bshuf))|{_ZSTD}|{_ZLIB}"
    version = returned_text(f"{name}_get_version_string")
    return _Rule(f"lib{name}", name, f"{name}_compress_ctx", own, (mark,), (version,), leaks=0.5)


def _pcre2(bits: int) -> _Rule:
    marks = ("internal error: unknown newline setting\0",)
    version = in_text(r"(10\.\d\d)(?:-\w+)? 20\d\d-\d\d-\d\d\0")
    return _Rule(f"libpcre2-{bits}", "pcre2", f"pcre2_compile_{bits}", "_?pcre2_", marks, (version,))


# A project has a rule for each of its files. If several rules could be a file's identity, the first one wins.
_RULES = (
    _crypto("aws-lc", in_text(rf"AWS-LC (?:FIPS )?{_NUMBER}\0"), mark=_BORINGSSL)._replace(only_with=_AWS_LC),
    _crypto("boringssl", mark=_BORINGSSL, unless=_AWS_LC),
    _crypto("libressl", in_text(_LIBRESSL))._replace(only_with=_LIBRESSL),
    _crypto("openssl", _OPENSSL_VERSION, unless=f"{_BORINGSSL}|{_LIBRESSL}|CRYPTO_internal\0"),
    _Rule(
        "libssl",
        "openssl",
        "SSL_new",
        r"SSL|D?TLS|BIO_|ERR_|PEM_|OPENSSL_|OSSL_|SRP_|[di]2[di]_SSL|ssl|d?tls",
        ("read client hello",),
        (_OPENSSL_VERSION,),
        only_with=r"SSLv3/TLS read client hello\0|TLSv1 part of OpenSSL \d",
        leaks=0.1,
    ),
    _Rule(
        "libsqlite3",
        "sqlite",
        "sqlite3_step",
        "sqlite3",
        ("attempt to write a readonly database\0", "malformed database schema ("),
        # Every copy holds its bare version, so it is the answer if no other string looks like one.
        (versions.stored_text("sqlite3_version"), in_text(r"(3\.(?:[6-9]|[1-9]\d)\.\d+(?:\.\d)?)\0")),
    ),
    _blosc("blosc2", "blosc2_schunk"),
    _blosc("blosc", "Blosc has not been compiled with")._replace(unless="blosc2_schunk"),
    _Rule("libz-ng", "zlib-ng", "zng_inflate", "zng_|zlibng_", (), _ZLIB_NG_VERSION),
    *(
        rule
        for entry, marks in (("inflate", _ZLIB_MARKS), ("deflate", _DEFLATE_MARKS))
        for rule in (
            _Rule("libz", "zlib-ng", entry, _ZLIB, marks, _ZLIB_NG_VERSION, only_with=_ZLIB_NG),
            _Rule("libz", "zlib", entry, _ZLIB, marks, _ZLIB_VERSION, unless=f"{_ZLIB_NG}|zlib-rs"),
        )
    ),
    _Rule(
        "libzstd",
        "zstd",
        "ZSTD_getErrorName",
        _ZSTD,
        ("Frame requires too much memory for decoding\0",),
        (returned_number("ZSTD_versionNumber"),),
        unless="libzstd-rs",
    ),
    *(
        _Rule("liblz4", "lz4", "LZ4_decompress_safe", "LZ4|XXH", marks, (returned_number("LZ4_versionNumber"),))
        for marks in ((), ("ERROR_headerChecksum_invalid\0",))
    ),
    _Rule(
        "libbrotlidec",
        "brotli",
        "BrotliDecoderDecompressStream",
        _BROTLI,
        ("EXUBERANT_NIBBLE\0",),
        (returned_number("BrotliDecoderVersion", 1 << 12),),
        unless=_RUST_BROTLI,
    ),
    _Rule(
        "libbrotlienc",
        "brotli",
        "BrotliEncoderCompressStream",
        _BROTLI,
        version=(returned_number("BrotliEncoderVersion", 1 << 12),),
        unless=_RUST_BROTLI,
    ),
    _Rule("libbrotlicommon", "brotli", "BrotliGetDictionary", _BROTLI, ("timedownlifeleftback",), unless=_RUST_BROTLI),
    _Rule("liblzma", "xz", "lzma_code", "lzma_", (), (returned_text("lzma_version_string"),)),
    _Rule(
        "libbz2",
        "bzip2",
        "BZ2_bzDecompress",
        "BZ2_|bz_",
        ("bzip2/libbzip2: internal error number",),
        (in_text(r"(1\.\d\.\d+), \d\d?-[A-Z][a-z]+-20\d\d\0"),),
        unless="libbz2-rs",
    ),
    _Rule("libsnappy", "snappy", "_ZN6snappy13RawUncompressEPKcmPc", r"snappy_|_Z[A-Z]*6snappy"),
    _Rule("libdeflate", "libdeflate", "libdeflate_alloc_decompressor", "_?libdeflate_"),
    _Rule(
        "libjpeg",
        "libjpeg-turbo",
        "jpeg_std_error",
        _JPEG,
        _JPEG_MARKS,
        (in_text(rf"libjpeg-turbo version {_NUMBER}"),),
        only_with="libjpeg-turbo version",
        leaks=0.25,
    ),
    _Rule(
        "libjpeg",
        "libjpeg",
        "jpeg_std_error",
        _JPEG,
        _JPEG_MARKS,
        (in_text(r"\0(\d\d?[a-z]?)  \d\d?-[A-Z][a-z]{2}-\d{4}\0"),),
        only_with="Thomas G. Lane",
        unless="libjpeg-turbo|mozjpeg",
        leaks=0.25,
    ),
    _Rule(
        "libpng",
        "libpng",
        "png_get_io_ptr",
        "png_",
        ("Application built with libpng-",),
        (returned_number("png_access_version_number"), in_text(rf"libpng version {_NUMBER}[^\n\0]*\n ?Copyright")),
    ),
    _Rule(
        "libwebp",
        "libwebp",
        "WebPEncode",
        "WebP|VP8|k[A-Z]|Sharp",
        ("Frame not displayable.\0",),
        (returned_number("WebPGetDecoderVersion", 256),),
        leaks=0.25,
    ),
    _Rule(
        "libtiff",
        "libtiff",
        "TIFFClientOpen",
        "_?TIFF|Log|XYZ|uv_|tiff",
        ("LIBTIFF, Version ", "Not a TIFF"),
        (in_text(rf"LIBTIFF, Version {_NUMBER}"),),
        leaks=0.1,
    ),
    _Rule(
        "libopenjp2",
        "openjpeg",
        "opj_read_header",
        "_*(?:opj|j2k|jp2)_",
        ("A marker ID was expected (0xff--) instead of",),
        (returned_text("opj_version"),),
        leaks=0.25,
    ),
    _Rule(
        "libfreetype",
        "freetype",
        "FT_Init_FreeType",
        r"(?i:ftc?_|tt_|t1_|ps|af_|cff_)",
        ("truetype-engine\0", "postscript-font-name\0"),
        leaks=0.25,
    ),
    _Rule(
        "libxml2",
        "libxml2",
        "xmlFreeDoc",
        "_*(?:xml|html|docb|xlink)",
        ("Extra content at the end of the document", "xmlParse"),
        (versions.of_libxml2,),
        leaks=0.1,
    ),
    _Rule(
        "libxslt",
        "libxslt",
        "xsltFreeStylesheet",
        "xsl",
        ("xsltParseStylesheetProcess : ",),
        (versions.stored_number("xsltLibxsltVersion"),),
    ),
    _Rule(
        "libexpat",
        "expat",
        "XML_ParserCreate",
        "_?(?:INTERNAL_|XML_|Xml)|g_",
        ("not well-formed (invalid token)\0", "xml=http://www.w3.org/XML/1998/namespace\0"),
        (in_text(rf"expat_{_NUMBER}\0"),),
    ),
    _Rule(
        "libyaml",
        "libyaml",
        "yaml_parser_initialize",
        "yaml_",
        ("found character that cannot start any token\0",),
        (returned_text("yaml_get_version_string"),),
        unless=r"libyaml[-\w.]*/src/\w+\.rs",
    ),
    *map(_pcre2, (8, 16, 32)),
    _Rule(
        "libre2",
        "re2",
        "_ZN3re23RE2D1Ev",
        r"_Z\w*(?:3re2|4absl)",
        ("invalid named capture group\0", "bad repetition operator\0"),
        leaks=0.1,
    ),
    _Rule(
        "libhdf5",
        "hdf5",
        "H5open",
        "H5",
        ("HDF5 library version: ", "H5_init_library"),
        (in_text(rf"HDF5 library version: {_NUMBER}"),),
        leaks=0.1,
    ),
    _Rule(
        "libuv",
        "libuv",
        "uv_run",
        "uv_",
        ("UV_THREADPOOL_SIZE\0", "Unknown system error"),
        (returned_number("uv_version", 256),),
    ),
    _Rule(
        "libcurl",
        "libcurl",
        "curl_easy_init",
        "[Cc]url",
        ("Unsupported proxy ", "URL using bad/illegal format or missing URL\0"),
        (in_text(rf"libcurl/{_NUMBER}(?:-DEV)?\0"),),
    ),
    _Rule(
        "libgeos",
        "geos",
        "_ZN4geos4geom15GeometryFactory18getDefaultInstanceEv",
        r"_Z\w*4geos",
        ("side location conflict", "N4geos4geom15GeometryFactoryE\0"),
        leaks=0.25,
    ),
    _Rule(
        "libgeos_c",
        "geos",
        "GEOSversion",
        r"GEOS|\w*GEOS|_Z\w*4geos",
        version=(in_text(r"(3\.\d+\.\d+)\w*-CAPI-"),),
        leaks=0.25,
    ),
    _Rule(
        "libpq",
        "libpq",
        "PQconnectdb",
        "PQ|pq|pg|lo_|\\w*PQExpBuffer|fe_|libpq",
        ("PGCONNECT_TIMEOUT\0", "connection pointer is NULL"),
        (versions.of_libpq,),
    ),
    _Rule(
        "libgmp",
        "gmp",
        "__gmpz_init",
        "__gmp",
        ("GNU MP: Cannot allocate memory",),
        (versions.pointed_text("__gmp_version"),),
    ),
    _Rule(
        "libsodium",
        "libsodium",
        "sodium_init",
        "_?(?:crypto|sodium|randombytes)",
        ("LibsodiumDRG",),
        (returned_text("sodium_version_string"),),
        leaks=0.1,
    ),
)


def common_libraries(file: Contents) -> list[tuple[Component, bool]]:
    """Returns one component for each project whose code is in the file, and whether the file is nothing else."""
    matching: dict[str, list[_Rule]] = {}
    for rule in _RULES:
        if _contains(file, rule):
            matching.setdefault(rule.implementation, []).append(rule)
    found = []
    for implementation, rules in matching.items():
        whole = next((rule for rule in rules if _is_only(file, rule)), None)
        readers = dict.fromkeys(reader for rule in rules for reader in rule.version)
        version = next(filter(None, (reader(file) for reader in readers)), "")
        component = Component(role=(whole or rules[0]).role, implementation=implementation, version=version)
        found.append((component, whole is not None))
    return found


def _contains(file: Contents, rule: _Rule) -> bool:
    is_marked = all(map(file.has_text, rule.marks)) if rule.marks else file.elf.address_of(rule.entry) is not None
    return (
        is_marked
        and not file.imports_like(rule.entry)
        and (not rule.only_with or file.has_text_like(rule.only_with))
        and not (rule.unless and file.has_text_like(rule.unless))
    )


def _is_only(file: Contents, rule: _Rule) -> bool:
    # A small extension module may export little besides the library that it was linked with.
    if not file.defines(rule.entry) or file.defines_like(r"PyInit_\w+"):
        return False
    return file.count(f"(?!{rule.own}|{_TOOLCHAIN})") <= rule.leaks * file.count()
