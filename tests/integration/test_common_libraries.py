"""Which general-purpose libraries a file is or embeds, and their versions."""

import ctypes
import os
import subprocess

import pytest

from fleet_agent.libraries.elf import examine
from tests.rig.marks import needs_gcc

pytestmark = needs_gcc

MODULE = '__attribute__((visibility("default"))) void PyInit_module(void) {}'
ZSTD = """
const char *ZSTD_getErrorName(void) { return "Frame requires too much memory for decoding"; }
unsigned ZSTD_versionNumber(void) { return 10507; }
"""


@pytest.fixture
def built(tmp_path):
    def built(source, *options):
        path = tmp_path / "libany.so"
        command = ["gcc", "-O2", "-shared", "-fPIC", "-o", path, "-x", "c", "-", *options]
        subprocess.run(command, input=source, text=True, check=True)
        return examine(str(path))

    return built


def holding(function, *texts):
    """Returns the source of a function that uses some strings."""
    uses = "".join(f'use("{text}");' for text in texts)
    return f"void use(const char *); void {function}(void) {{ {uses} }}\n"


def named(*components):
    return [f"{each.implementation} {each.version}".strip() for each in components if each.role]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["OpenSSL 1.1.1n  15 Mar 2022"], "openssl 1.1.1n"),
        (["OpenSSL 3.0.3 3 May 2022", "not supported by BoringSSL or LibreSSL"], "openssl 3.0.3"),
        (["OpenSSL 3.0.3 3 May 2022", "OpenSSL 3.0.4 21 Jun 2022"], "openssl"),
        (["LibreSSL 3.8.2"], "libressl 3.8.2"),
        (["OPENSSL_internal", "OpenSSL 1.1.1 (compatible; BoringSSL)"], "boringssl"),
        (["OPENSSL_internal", "AWS-LC 1.30.1"], "aws-lc 1.30.1"),
    ],
)
def test_openssl_and_its_forks_are_told_apart_alone_and_in_a_stripped_module(built, texts, expected):
    source = holding("BN_new", "bignum routines", *texts)
    alone = built(source, "-s")
    assert (named(alone.identity), named(*alone.embedded)) == ([expected], [])
    module = built(source + MODULE, "-s", "-fvisibility=hidden")
    assert (named(module.identity), named(*module.embedded)) == ([], [expected])


def test_two_files_of_one_project_have_two_roles_and_are_embedded_as_one(built):
    crypto = holding("BN_new", "bignum routines", "OpenSSL 3.0.3 3 May 2022")
    ssl = holding("SSL_new", "SSLv3/TLS read client hello")
    assert [built(source).identity.role for source in (crypto, ssl)] == ["libcrypto", "libssl"]
    assert named(*built(crypto + ssl + MODULE).embedded) == ["openssl 3.0.3"]


@pytest.mark.parametrize(
    "source",
    [
        holding("header", "OpenSSL 3.0.3 3 May 2022", "1.3.1.zlib-ng", "3.14.1-CAPI-1.20.5", "libcurl/8.5.0"),
        holding("messages", "not well-formed (invalid token)", "xml=http://www.w3.org/XML/1998/namespace")
        + "void XML_ParserCreate(void); void parse(void) { XML_ParserCreate(); }",
        "void lzma_code(void); void compress(void) { lzma_code(); }",
        holding("port", "found character that cannot start any token", "unsafe-libyaml-0.2.11/src/scanner.rs"),
    ],
    ids=["header", "copied messages", "caller", "port"],
)
def test_a_file_without_a_librarys_code_does_not_contain_it(built, source):
    library = built(source)
    assert not named(library.identity, *library.embedded)


def test_a_library_that_exports_a_static_one_is_not_taken_for_it(built):
    library = built(ZSTD + "void plugin_start(void) {}")
    assert (named(library.identity), named(*library.embedded)) == ([], ["zstd 1.5.7"])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("-s", "zstd 1.5.7"),
        ("-O0 -s", "zstd 1.5.7"),
        ("-fvisibility=hidden", "zstd 1.5.7"),
        ("-fvisibility=hidden -s", "zstd"),
    ],
)
def test_a_version_function_is_read_while_it_has_a_symbol(built, options, expected):
    assert named(*built(ZSTD + MODULE, *options.split()).embedded) == [expected]


def test_a_version_function_that_computes_its_result_gives_no_version(built):
    source = ZSTD.replace("return 10507", "extern int offset; return 10507 + offset")
    assert named(built(source).identity) == ["zstd"]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('void lzma_code(void) {} const char *lzma_version_string(void) { return "5.4.1"; }', "xz 5.4.1"),
        (
            holding("__gmpz_init", "GNU MP: Cannot allocate memory") + 'const char *const __gmp_version = "6.3.0";',
            "gmp 6.3.0",
        ),
        (
            holding("xsltFreeStylesheet", "xsltParseStylesheetProcess : ") + "const int xsltLibxsltVersion = 10135;",
            "libxslt 1.1.35",
        ),
        (
            holding("xmlFreeDoc", "Extra content at the end of the document", "xmlParseDocument")
            + 'const char *xmlParserVersion = "20914-GITv2.9.14";',
            "libxml2 2.9.14",
        ),
        (
            holding("PQconnectdb", "PGCONNECT_TIMEOUT", "connection pointer is NULL")
            + "int PQlibVersion(void) { return 150004; }",
            "libpq 15.4",
        ),
    ],
    ids=["returned text", "pointer", "number", "number as text", "two parts"],
)
def test_a_version_is_read_wherever_the_library_keeps_it(built, source, expected):
    assert named(built(source, "-s").identity) == [expected]


@pytest.mark.parametrize(("other", "expected"), [("2.6.0", "sqlite 3.45.1"), ("3.12.4", "sqlite")])
def test_a_bare_version_counts_only_if_nothing_else_looks_like_it(built, other, expected):
    source = holding("step", "attempt to write a readonly database", "malformed database schema (%s)", "3.45.1", other)
    assert named(*built(source + MODULE, "-s").embedded) == [expected]


def test_the_systems_zlib_has_the_version_that_it_reports():
    path = subprocess.check_output(["gcc", "-print-file-name=libz.so.1"], text=True).strip()
    if not os.path.isabs(path):
        pytest.skip("the system has no zlib")
    identity, reported = examine(path).identity, ctypes.CDLL(path).zlibVersion
    reported.restype = ctypes.c_char_p
    assert identity.role == "libz"
    assert identity.implementation == "zlib-ng" or identity.version == reported().decode()
