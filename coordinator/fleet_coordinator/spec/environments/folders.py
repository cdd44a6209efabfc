"""Reads what is installed in a venv or a conda prefix on this machine, without running or changing anything in it."""

import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import msgspec

from fleet_coordinator.errors import InputError
from fleet_coordinator.spec.environments.conda_entries import ARCHIVE, built, from_url
from fleet_coordinator.spec.environments.conda_lists import as_lock, conda_listing
from fleet_coordinator.spec.environments.listing import CondaEntry, Listing, PipEntry
from fleet_coordinator.spec.environments.locks import location_of
from fleet_coordinator.spec.environments.pasted import Pasted
from fleet_coordinator.spec.environments.pip_entries import PipEntries, is_installable, local_location, release

_T = TypeVar("_T")
_SITE_PACKAGES = ("lib*/python3*/site-packages", "lib/pypy3*/site-packages", "Lib/site-packages")


class _Path(msgspec.Struct):
    path: str = msgspec.field(name="_path", default="")
    sha256: str | None = None


class _Paths(msgspec.Struct):
    paths: list[_Path] = []


class _Record(msgspec.Struct):
    name: str
    version: str
    build: str
    channel: str | None = None
    url: str | None = None
    sha256: str | None = None
    md5: str | None = None
    files: list[str] = []
    # This is most of a record, and is seldom needed.
    paths_data: msgspec.Raw = msgspec.Raw(b"{}")


class _Details(msgspec.Struct):
    vcs: str = "git"
    commit_id: str = ""
    editable: bool = False
    hashes: dict[str, str] = {}


class _DirectUrl(msgspec.Struct):
    url: str
    subdirectory: str = ""
    vcs_info: _Details | None = None
    dir_info: _Details | None = None
    archive_info: _Details | None = None


class _State(msgspec.Struct):
    env_vars: dict[str, str] = {}


def is_environment(folder: Path) -> bool:
    return os.path.isfile(folder / "pyvenv.cfg") or os.path.isdir(folder / "conda-meta")


def _decoded(path: Path, shape: type[_T]) -> _T:
    try:
        return msgspec.json.decode(path.read_bytes(), type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is damaged: {error}", "install that package again") from None


def _text(path: Path) -> str:
    return path.read_text("utf-8", "replace") if path.is_file() else ""


def read_folder(folder: Path) -> Listing:
    sites = list(dict.fromkeys(site.resolve() for pattern in _SITE_PACKAGES for site in sorted(folder.glob(pattern))))
    if not (is_environment(folder) or sites):
        inner = next(filter(is_environment, sorted(folder.glob("*"))), None)
        hint = f"did you mean {inner}?" if inner else "give the folder that has pyvenv.cfg or conda-meta, or a file"
        raise InputError(f"{folder} is neither a venv nor a conda environment", hint)
    file, pip = Pasted(Path(os.path.abspath(folder)), []), PipEntries()
    records = [_decoded(path, _Record) for path in sorted(folder.glob("conda-meta/*.json"))]
    configuration = _text(folder / "pyvenv.cfg")
    python = re.search(r"(?m)^version(?:_info)? *= *(3\.\d+(?:\.\d+)?)", configuration)
    # A venv keeps the packages of an earlier Python after an upgrade.
    minor = ".".join(python[1].split(".")[:2]) if python else ""
    sites = [site for site in sites if site.parent.name.rstrip("t") == f"python{minor}"] or sites
    for info in _installed_by_pip(sites, records):
        pip.add(file, _pip_entry(file, info, pip))
    if re.search(r"(?mi)^include-system-site-packages *= *true", configuration):
        pip.notes.append(f"{file.name}: it also sees the packages of its base Python, which are not listed")
    if (folder / "conda-meta/state").is_file():
        variables = _decoded(folder / "conda-meta/state", _State).env_vars
        kept = {name: value.replace("$", "$$") for name, value in variables.items() if value != "***unset***"}
        pip.settings |= {"env": kept} if kept else {}
    conda = [_conda_entry(file, record) for record in records]
    listing = replace(conda_listing(file, "conda environment" if conda else "venv", conda, pip), pip_extent="list")
    if conda:
        return as_lock(file, listing, conda) if all(entry.url for entry in conda) else listing
    python = python or re.search(r"(3\.\d+)t?$", sites[0].parent.name if sites else "")
    return replace(listing, python=python[1] if python else "")


def _conda_entry(file: Pasted, record: _Record) -> CondaEntry:
    if record.url and ARCHIVE.fullmatch(record.url):
        return from_url(file, 0, record.url, record.sha256 or "", record.md5 or "")
    channel = "" if record.channel == "<unknown>" else record.channel or ""
    return built(file, 0, record.name, record.version, record.build, channel)


def _installed_by_pip(sites: list[Path], records: list[_Record]) -> Iterator[Path]:
    owners = {
        found[1]: record
        for record in records
        for path in record.files
        if (".dist-info" in path or ".egg-" in path) and (found := re.search(r"site-packages/([^/]+)", path))
    }
    for info in (path for site in sites for path in sorted(site.iterdir())):
        # pip leaves `~umpy-1.0.dist-info` behind when it is interrupted.
        if info.suffix not in (".dist-info", ".egg-info", ".egg-link") or info.name.startswith(("~", ".")):
            continue
        installer = _text(info / "INSTALLER") if info.is_dir() else ""
        if records and installer.strip() == "conda":
            continue
        if info.name not in owners or (installer and _is_replaced(info, owners[info.name])):
            yield info


def _is_replaced(info: Path, owner: _Record) -> bool:
    """Whether pip installed the same version over conda's. Some of conda's own builds name pip as their installer."""
    try:
        paths = msgspec.json.decode(owner.paths_data, type=_Paths).paths
    except msgspec.DecodeError:
        return False
    recorded = next((each.sha256 for each in paths if each.path.endswith(f"{info.name}/INSTALLER")), None)
    return bool(recorded) and recorded != hashlib.sha256((info / "INSTALLER").read_bytes()).hexdigest()


def _pip_entry(file: Pasted, info: Path, pip: PipEntries) -> PipEntry | None:
    if info.suffix == ".egg-link":
        source, _, project = _text(info).partition("\n")
        return pip.located(file, 0, info.stem, "", os.path.normpath(info.parent / source / project.strip()))
    metadata = _text(info) or _text(info / "METADATA") or _text(info / "PKG-INFO")
    name, version = (re.search(rf"(?m)^{key}: *(\S+)", metadata) for key in ("Name", "Version"))
    if not (name and version):
        pip.notes.append(f"{file.name}: {info.name} gives no name and version, so it is left out")
        return None
    if not (info / "direct_url.json").is_file():
        return release(file, 0, name[1], version[1])
    direct = _decoded(info / "direct_url.json", _DirectUrl)
    details = direct.vcs_info or direct.dir_info or direct.archive_info or _Details()
    path = local_location(direct.url, file.folder)
    if details.vcs != "git" or (path and not details.editable and not direct.vcs_info and not is_installable(path)):
        return pip.from_index(file, 0, name[1], version[1])
    location = location_of(direct.url, details.commit_id, direct.subdirectory, details.hashes.get("sha256", ""))
    return pip.located(file, 0, name[1], version[1], location)
