"""Recognises the sides of `fleet init` that are environments, and says what a spec cannot reproduce of them."""

import re
from collections.abc import Iterator
from pathlib import Path

from fleet_coordinator.errors import InputError
from fleet_coordinator.spec.environments.conda_entries import project_in
from fleet_coordinator.spec.environments.contents import Contents, contents_of
from fleet_coordinator.spec.environments.files import read_listing
from fleet_coordinator.spec.environments.platforms import own_subdir
from fleet_coordinator.wording.names import listed

_LIST_SUFFIXES = (".txt", ".yml", ".yaml", ".lock", ".toml", ".json", ".md", ".log", ".in")
_ENVIRONMENT_PATH = re.compile(
    r"(?i)[:/]\.?(envs|v(irtual)?envs)/[^/]+/?$|[:/._-](v|conda|py)?env[\d.]*/?$|[:/]\.?v?env[-_][^/]*/?$"
    r"|[:/]\.?((ana|mini)?conda|miniforge|mambaforge)\d?/?$"
)
# Packages that exist for only one system. They give away where a list was made, if it does not say so.
_ONLY_ON = {
    "Windows": re.compile(r"pywin32|pywinpty|ucrt|vc14[-_]runtime|vs20\d\d[-_]runtime"),
    "macOS": re.compile(r"appnope|pyobjc-core|tensorflow-macos|ld64"),
    "Linux": re.compile(r"ld_impl_linux-\w+"),
}
_SYSTEMS = {"linux": "Linux", "osx": "macOS", "win": "Windows"}
_PUBLISHED_BUILD = re.compile(r"cpu|xpu|cu\d+|rocm[\d.]+")


def environment_in(path: Path, has_program: bool) -> Contents | None:
    """Returns what a file lists, or None if the file is a program. `has_program` says that another word was one."""
    try:
        with path.open("rb") as file:
            if path.suffix in (".py", ".sh", ".bash") or file.read(2) == b"#!":
                return None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}", "check its permissions") from None
    is_meant_as_list = has_program or path.suffix.lower() in _LIST_SUFFIXES
    try:
        listing = read_listing(path)
    except InputError:
        if is_meant_as_list:
            raise
        return None
    # A shell script of bare words, such as `make`, is also a valid requirements file.
    return contents_of([listing])[0] if is_meant_as_list or listing.form != "requirements.txt" else None


def is_named_like_environment(word: str) -> bool:
    """`fleet init` asks no host, so only the name of `host:PATH` can tell an environment from a project."""
    return bool(_ENVIRONMENT_PATH.search(word))


def projects_in(contents: Contents) -> set[str]:
    return {*(project_in(entry.name) for entry in contents.conda), *(entry.name for entry in contents.pip)}


def not_reproduced(contents: Contents, name: str) -> Iterator[str]:
    """Yields a sentence for each way in which a variant will differ from the environment that the file describes."""
    listing = contents.listing
    yield from listing.omissions
    yield from _other_platform(contents, name)
    if listing.machine:
        facts = "; ".join(f"{label} {value}" for label, value in listing.machine.items())
        yield f"{name}: a spec cannot give its machine ({facts}); name a like one in `hosts`"
    if listing.form == "collect_env":
        yield f"{name}: collect_env lists only some packages, so the others get their newest versions that fit"
    elif listing.form == "conda list --explicit" and not contents.pip:
        yield f"{name}: `conda list --explicit` leaves out whatever pip installed; `conda env export` has that too"
    yield from _local_versions(contents, name)
    is_stated = listing.python or any(entry.name == "python" and entry.spec != "python" for entry in contents.conda)
    if not is_stated:
        allowed = f", only {listing.requires_python}" if listing.requires_python else ""
        yield f"{name}: it gives no version of Python{allowed}; set `python` to the one that was used"


def _other_platform(contents: Contents, name: str) -> Iterator[str]:
    listing, own = contents.listing, own_subdir()
    names = [*(entry.name for entry in contents.conda), *(entry.name for entry in contents.pip)]
    signs = ((system, each) for system, pattern in _ONLY_ON.items() for each in names if pattern.fullmatch(each))
    system, sign = next(signs, ("", ""))
    if listing.subdirs and own not in listing.subdirs:
        yield f"{name}: it is for {listed(listing.subdirs)}, so a {own} machine like this one cannot have its builds"
    elif system and (system != _SYSTEMS[own.partition("-")[0]] or (system == "Linux" and sign != f"ld_impl_{own}")):
        made_on = sign.removeprefix("ld_impl_") if system == "Linux" else system
        yield f"{name}: it has {sign}, so it was made on {made_on}; not all of it exists for {own}"


def _local_versions(contents: Contents, name: str) -> Iterator[str]:
    has_index = bool(contents.listing.settings.keys() - {"env"})
    by_build: dict[str, list[str]] = {}
    for entry in contents.pip:
        local = entry.version.partition("+")[2]
        if entry.request.requirements and not (entry.files or has_index) and (local or ".dev" in entry.version):
            build = local if _PUBLISHED_BUILD.fullmatch(local) else ""
            by_build.setdefault(build, []).append(f"{entry.name} {entry.version}")
    for build, packages in by_build.items():
        remedy = f"add the index of the {build} builds to `extra_index_urls`" if build else "give its `wheel`"
        kind = "" if build else " a local or nightly build such as"
        yield f"{name}: PyPI does not have{kind} {listed(packages)}; {remedy}"
