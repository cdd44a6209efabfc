"""Names conda packages so that they pair with pip's, and with the projects that profiles name.

A conda package that installs a Python project goes by that project's name, as `pytorch` goes by `torch`. Any other
keeps its own name, with a suffix if a project beside it has that name too, as with `tzdata` and `python-tzdata`.
"""

from __future__ import annotations

import re
from typing import Collection, Iterable, Sequence

from fleet_proto.privacy.secret_spans import without_login
from fleet_proto.schema.evidence_pb2 import CondaBuild

SUFFIX = " (conda)"
# Stands for a package: the files of an existing environment that no package owns.
LOOSE_FILES = "unpackaged files"

_METADATA = re.compile(
    r"(?:lib/python[^/]+/)?site-packages/([^/-]+)-([^/-]+?)(?:-py[^/]*)?\.(?:dist|egg)-info(?:/|$)",
)


def normalised(project: str) -> str:
    return re.sub(r"[-_.]+", "-", project).lower()


def projects_in(paths: Iterable[str]) -> dict[str, str]:
    """Returns the versions of the Python projects whose metadata is among a conda package's files."""
    return {normalised(found[1]): found[2] for found in map(_METADATA.match, paths) if found}


def main_project(conda: CondaBuild) -> str:
    """Returns the project that a package stands for, or "" if it is no Python package."""
    if conda.name == "python":
        return ""  # Old builds have pip's or setuptools' metadata.
    own = normalised(conda.name)
    return min(conda.projects, key=lambda name: (name != own, name not in own, len(name), name), default="")


def package_names(builds: Sequence[CondaBuild], projects: Collection[str]) -> list[str]:
    """Returns a distinct name for each of an environment's conda packages. `projects` are those that pip installed."""
    names = [""] * len(builds)
    # Of two packages with the metadata of one project, the one that is called so gets the name.
    for index in sorted(range(len(builds)), key=lambda i: (not main_project(builds[i]), _is_renamed(builds[i]))):
        name = main_project(builds[index]) or builds[index].name
        names[index] = builds[index].name + SUFFIX if name in projects or name in names else name
    return names


def _is_renamed(conda: CondaBuild) -> bool:
    return main_project(conda) != normalised(conda.name)


def bare_channel(url: str) -> str:
    """Returns a channel's URL without a login or a token."""
    if url.startswith(("file:", "/", ".", "~")):
        return url.rstrip("/")
    scheme, mark, address = url.partition("://")
    return re.sub(r"/t/[^/]+", "", scheme + mark + without_login(address)).rstrip("/")


def short_channel(url: str) -> str:
    """Returns the name of a channel on Anaconda's servers, and the bare URL of any other."""
    return re.sub(r"^https://(conda\.anaconda\.org|repo\.anaconda\.com)/", "", bare_channel(url))


def dependency_name(spec: str) -> str:
    """Returns the package that a match spec is about, or "" if the text does not start like a spec."""
    found = re.match(r"\s*(?:\S+::)?(\w[\w.-]*)(?:$|[\s=<>!~\[])", spec)
    return found[1].lower() if found else ""


def build_pattern(build: str) -> str:
    """Returns a pattern for the builds of the same flavour on any platform, as *mkl for 31_hfdb39a5_mkl."""
    plain = re.sub(r"(py\d*|np\d+|pl\d+)?h[0-9a-f]{7}|(?<![a-z])(py|np)\d*(?![a-z])", "_", build)
    words = [word for word in plain.split("_") if not re.fullmatch(r"\d*|(linux|osx|win)(aarch|arm)?64", word)]
    return "*" + "*".join(words) + ("" if not words or build.endswith(words[-1]) else "*")
