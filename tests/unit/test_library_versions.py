"""How the versions of general-purpose libraries, such as OpenSSL, are named and compared."""

import pytest

from fleet_coordinator.analysis.diagnosis.differences import find_differences
from fleet_coordinator.analysis.diagnosis.fact_tables import library_rows
from fleet_coordinator.analysis.facts.libraries import owner_of_symbol
from fleet_proto.schema.evidence_pb2 import Component
from tests.rig.evidence import library, side


def openssl(version="", implementation="openssl"):
    return Component(role="libcrypto", implementation=implementation, version=version)


def loading(*libraries):
    return side(1, native=[(each, "f", 1 / len(libraries)) for each in libraries])


def named_changes(before, after):
    found = find_differences(loading(before), loading(after))
    return [(each.name, each.baseline, each.candidate) for each in found if each.is_runtime]


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        (openssl("3.0.3"), [("libcrypto of pkg", "OpenSSL 1.1.1n", "OpenSSL 3.0.3")]),
        (openssl(implementation="boringssl"), [("libcrypto of pkg", "OpenSSL 1.1.1n", "BoringSSL")]),
        (openssl("1.1.1n"), []),
        (openssl(), []),
    ],
)
def test_a_changed_version_is_a_difference_even_if_the_library_moved_to_another_file(after, expected):
    old, new = library("_openssl.abi3.so", embedded=[openssl("1.1.1n")]), library("_rust.abi3.so", embedded=[after])
    assert named_changes(old, new) == expected


def test_the_hosts_copies_are_compared_whatever_their_packages_are_called():
    old, new = (library("libcrypto.so.3", name, "libcrypto", "openssl", sha256=name) for name in ("libssl3", "openssl"))
    old.identity.version, new.identity.version = "3.0.2", "3.0.7"
    assert named_changes(old, new) == [("libcrypto of the host", "OpenSSL 3.0.2", "OpenSSL 3.0.7")]


def test_two_files_of_one_project_do_not_share_a_row():
    sides = [loading(library(f"{role}.so.3", role=role, implementation="openssl")) for role in ("libcrypto", "libssl")]
    assert [row.name for row in library_rows(sides)] == ["libcrypto", "libssl"]


@pytest.mark.parametrize(
    ("symbol", "owner"),
    [
        ("bn_mul_mont", "openssl"),
        ("ossl_rsa_check_key", "openssl"),
        ("deflate_slow", "zlib"),
        ("deflate_compress_lazy", "libdeflate"),
        ("re2::DFA::Search", "re2"),
        ("ZSTD_compress", None),
        ("PyInit_module", None),
        ("", None),
    ],
)
def test_a_symbol_belongs_to_the_embedded_library_with_its_prefix(symbol, owner):
    embedded = [Component(role="any", implementation=name) for name in ("openssl", "zlib", "libdeflate", "re2", "mkl")]
    found = owner_of_symbol(library("module.so", embedded=embedded), symbol)
    assert (found and found.implementation) == owner


def test_every_symbol_of_an_identified_file_belongs_to_its_identity():
    blosc = library("libblosc.so.1", role="libblosc", implementation="blosc", embedded=[openssl()])
    assert owner_of_symbol(blosc, "BN_new") == blosc.identity
