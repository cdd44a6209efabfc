"""Makes the entries of conda packages, from match specs, from archives' URLs and from the rows of `conda list`."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace

from packaging.utils import canonicalize_name

from fleet_coordinator.spec.environments.listing import CondaEntry
from fleet_coordinator.spec.environments.pasted import Pasted
from fleet_coordinator.spec.environments.pip_entries import PipEntries, filename_in, release
from fleet_proto.urls import as_url

ARCHIVE = re.compile(r"\S+\.(?:conda|tar\.bz2)(?:#\S*)?")
SUBDIR = r"(?:linux|osx|win)-(?:32|64|aarch64|arm64|armv\dl|ppc64le|ppc64|s390x|riscv64)"

_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.+-]*"
_WORD = r"[A-Za-z0-9_.+!]+"
_CONSTRAINT = r"(?:[=<>!~]=?)?\(?[A-Za-z0-9_.+!*]+\)?"
_SPEC = re.compile(
    rf"(?P<name>{_NAME})(?:(?:\s+|(?=[=<>!~]))(?P<version>(?=[=<>!~(\d*]|v\d){_CONSTRAINT}(?:[,|]\(?{_CONSTRAINT})*)"
    r"(?:[=\s](?P<build>[A-Za-z0-9_.+*]+))?)?\s*(?P<brackets>\[[^\]]*=[^\]]*\])?"
)
# The projects whose conda package has another name.
_PROJECTS = {
    "pytorch": "torch",
    "matplotlib-base": "matplotlib",
    "pytables": "tables",
    "msgpack-python": "msgpack",
    "py-opencv": "opencv-python",
    "py-xgboost": "xgboost",
    "brotli-python": "brotli",
    "dask-core": "dask",
    "seaborn-base": "seaborn",
    "pyqt": "pyqt5",
    "pyg": "torch-geometric",
    "torchtriton": "triton",
    **{f"python-{name}": name for name in ("tzdata", "xxhash", "graphviz", "duckdb", "blosc", "flatbuffers", "build")},
    **{f"python-{name}": name for name in ("fastjsonschema", "lmdb", "kaleido", "libarchive-c")},
}


def project_in(conda_name: str) -> str:
    """Returns pip's name for what a conda package installs, as far as its name shows that.

    Where conda calls a project `python-xxhash` or `brotli-python`, the plain name is the C library.
    """
    name = canonicalize_name(conda_name)
    is_library = _PROJECTS.keys() & {f"python-{name}", f"{name}-python"}
    return f"{name} (library)" if is_library else _PROJECTS.get(name, name)


def built(file: Pasted, line: int, name: str, version: str, build: str, channel: str = "") -> CondaEntry:
    if not (re.fullmatch(_NAME, name) and re.fullmatch(_WORD, version) and re.fullmatch(_WORD, build)):
        raise file.unreadable(line, f"{name} {version} {build}", "a conda package", "give its name, version and build")
    name = name.lower()
    return CondaEntry(name, f"{name}=={version}={build}", version, build, channel, line=line)


def from_url(file: Pasted, line: int, text: str, sha256: str = "", md5: str = "") -> CondaEntry:
    """Reads an archive's URL or path, with any hash after `#`. Variables are expanded, as conda does for tokens."""
    location, _, fragment = (
        os.path.expandvars(text).rpartition("#") if "#" in text else (os.path.expandvars(text), "", "")
    )
    parts = re.fullmatch(r"(.+)-([^-]+)-([^-]+)\.(?:conda|tar\.bz2)", filename_in("/" + location.rpartition("/")[2]))
    if not parts:
        raise file.unreadable(
            line, text, "a conda package's URL", "it must end in NAME-VERSION-BUILD.conda or .tar.bz2"
        )
    digest = re.sub(r"^(sha256|md5)[:=]", "", fragment.lower())
    sha256, md5 = (digest, md5) if len(digest) > 32 or fragment.startswith("sha") else (sha256, digest or md5)
    if not re.fullmatch(r"([0-9a-f]{64})?:([0-9a-f]{32})?", f"{sha256}:{md5}".lower()):
        raise file.error(line, f"the hash of {parts[1]} is neither an MD5 nor a SHA-256", "copy the whole line again")
    url = as_url(location, file.folder)
    entry = built(file, line, parts[1], parts[2], parts[3], re.sub(rf"(/({SUBDIR}|noarch))?/[^/]*$", "", url, count=1))
    return replace(entry, url=url, sha256=sha256.lower(), md5=md5.lower())


def subdirs_in(entries: Iterable[CondaEntry]) -> tuple[str, ...]:
    found = (re.search(rf"/({SUBDIR})/[^/]*$", entry.url) for entry in entries)
    return tuple(dict.fromkeys(each[1] for each in found if each))


def from_spec(file: Pasted, line: int, text: str) -> CondaEntry:
    if "/" in text and ARCHIVE.fullmatch(text):
        return from_url(file, line, text)
    channel, _, spec = text.rpartition("::")
    spec = re.sub(r"(?<=[=<>,|]) | (?=[,|=<>!~])", "", " ".join(spec.split()))
    found = _SPEC.fullmatch(spec) if len(spec) < 500 else None
    if not found:
        raise file.unreadable(line, text, "a conda package", "write it as NAME, NAME=1.2 or NAME=1.2.3=BUILD")
    name, version, build, brackets = found.groups("")
    name, channel = name.lower(), re.sub(rf"/({SUBDIR}|noarch)$", "", os.path.expandvars(channel.strip()))
    # `numpy=1.2` means 1.2.*, but the version is exact after `==`, after a space, or before a build.
    exact = re.fullmatch(rf"(?:==|{'=' if build else ''})?({_WORD})", version)
    if exact and build and "*" not in build and not brackets:
        return built(file, line, name, exact[1], build, channel)
    written = name + spec[len(name) :]
    return CondaEntry(name, written, exact[1] if exact else "", "" if "*" in build else build, channel, line=line)


def from_row(file: Pasted, line: int, words: list[str], pip: PipEntries) -> CondaEntry | None:
    """Reads the name, version, build and channel of `conda list`. A package that is pip's is added to `pip`."""
    name, version, build, channel = [*words, ""][:4]
    if channel == "<develop>" or build == "dev_0":
        pip.omit(file, line, name, version, "is an editable install, whose folder the list does not give")
    elif channel == "pypi" or build in ("pypi_0", "<pip>"):
        pip.add(file, release(file, line, name, version))
    else:
        return built(file, line, name, version, build, "" if channel == "<unknown>" else channel)
    return None


def distinct(file: Pasted, entries: Iterable[CondaEntry]) -> list[CondaEntry]:
    """Drops repeated lines, and refuses two builds of one package. Two ranges of versions both apply."""
    seen: dict[tuple[str, str], CondaEntry] = {}
    for entry in entries:
        first = seen.setdefault((entry.name, "" if entry.version and entry.build else entry.spec), entry)
        if first.spec != entry.spec:
            cause = f"{entry.name} is {entry.version} {entry.build} here, and {first.version} {first.build}"
            cause += f" on line {first.line}" if first.line else " too"
            raise file.error(entry.line, cause, "keep one of them, and one environment in each file")
    return list(seen.values())
