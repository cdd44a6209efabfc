"""What is asked of the resolver, and how it is put to uv."""

import contextlib
import json
import re
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from fleet_coordinator.packages.targets import Target
from fleet_coordinator.spec.settings.wheels import Wheel
from fleet_deploy.indexes.configuration import Indexes
from fleet_proto.errors import FleetError


@dataclass(frozen=True)
class Question:
    requirements: tuple[str, ...]
    # The spec's own wheels, each with its file on this machine.
    wheels: tuple[tuple[Wheel, Path], ...]
    indexes: Indexes
    sources: dict[str, str]
    target: Target
    # Versions to keep wherever the requirements allow.
    preferred: dict[str, str]
    # Versions that the host already has, and that all else must fit.
    inherited: dict[str, str]
    dependencies: bool = True

    @property
    def key(self) -> str:
        wheels = [(wheel.filename, wheel.extras, path.name) for wheel, path in self.wheels]
        return repr(
            (
                self.requirements,
                wheels,
                self.indexes,
                self.sources,
                self.target,
                sorted(self.preferred.items()),
                self.inherited,
                self.dependencies,
            )
        )


def project_of(requirement: str) -> str:
    return Requirement(requirement).name


def is_pinned(requirement: str) -> bool:
    return any(
        spec.operator in ("==", "===") and "*" not in spec.version for spec in Requirement(requirement).specifier
    )


def write_project(folder: Path, question: Question) -> dict[str, str]:
    """A project, because only that can tie a package to one index. Returns the indexes' credentials, as variables."""
    requirements = [*question.requirements]
    requirements += [
        f"{wheel.project}{wheel.extras} @ {_metadata_only(wheel, path, folder).as_uri()}"
        for wheel, path in question.wheels
    ]
    own = {*(wheel.project for wheel, _ in question.wheels), *question.inherited}
    # A constraint adds nothing to the resolution, but binds a project that something else needs.
    present = [
        f"{project} @ {_stand_in(folder, project, version, _bare_metadata(project, version)).as_uri()}"
        for project, version in valid_versions(question.inherited).items()
    ]
    sources = {project: url for project, url in question.sources.items() if project not in own}
    lines = ["[project]", 'name = "fleet-cell"', 'version = "0"', f"dependencies = {json.dumps(requirements)}"]
    (folder / "constraints.txt").write_text("\n".join(present))
    lines += ["[tool.uv.sources]", *(f'"{project}" = {{ index = "source{n}" }}' for n, project in enumerate(sources))]
    credentials: dict[str, str] = {}
    for n, parts in enumerate(map(urlsplit, sources.values())):
        bare = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        lines += ["[[tool.uv.index]]", f'name = "source{n}"', f"url = {json.dumps(bare)}", "explicit = true"]
        # An empty password would keep uv from looking for the real one.
        given = {"USERNAME": parts.username, "PASSWORD": parts.password}
        credentials |= {f"UV_INDEX_SOURCE{n}_{part}": unquote(text) for part, text in given.items() if text}
    (folder / "pyproject.toml").write_text("\n".join(lines) + "\n")
    return credentials


def valid_versions(versions: dict[str, str]) -> dict[str, str]:
    """Old packages of a system may have versions that no resolver reads."""
    valid: dict[str, str] = {}
    for project, version in versions.items():
        with contextlib.suppress(InvalidVersion):
            valid |= {project: str(Version(version))} if re.fullmatch(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?", project) else {}
    return valid


def _bare_metadata(project: str, version: str) -> bytes:
    return f"Metadata-Version: 2.1\nName: {project}\nVersion: {version}\n".encode()


def _stand_in(folder: Path, project: str, version: str, metadata: bytes) -> Path:
    stem = f"{project.replace('-', '_')}-{version}"
    with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", metadata)
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")
    return folder / f"{stem}-py3-none-any.whl"


def _metadata_only(wheel: Wheel, path: Path, folder: Path) -> Path:
    """A stand-in for the resolver, which would unpack all of a real wheel to read one file of it."""
    try:
        with zipfile.ZipFile(path) as real:
            (name,) = (name for name in real.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name))
            return _stand_in(folder, wheel.project, wheel.version, real.read(name))
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError):
        raise FleetError(
            f"{wheel.text} is not a wheel: it is no zip archive with one METADATA file",
            "check that it is whole, and not a web page such as a login form",
        ) from None
