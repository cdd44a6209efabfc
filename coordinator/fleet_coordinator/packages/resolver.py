"""Asks uv which files satisfy a cell's requirements on a host's platform."""

import dataclasses
import json
import re
import tempfile
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import structlog
import tomli
from packaging.requirements import Requirement

from fleet_coordinator.home import Home
from fleet_coordinator.packages.memo import Notes, Once, stamp
from fleet_coordinator.packages.targets import Target
from fleet_coordinator.packages.wheels import Wheel, best_wheel
from fleet_coordinator.quiet import Quiet
from fleet_deploy.indexes import Indexes, local_path
from fleet_deploy.uv import UvFailed, run_uv
from fleet_proto.errors import FleetError

# Where every requirement is pinned, only their dependencies could move, and holding those still does no harm.
_PINNED_LOCK_SECONDS = 24 * 3600
# An sdist that wants a compiler is refused anyway, so it should fail at once and not after an hour.
NO_COMPILERS = dict.fromkeys(("CC", "CXX", "FC", "F77", "F90", "RUSTC", "CARGO"), "false")

log = structlog.get_logger()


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

    @property
    def key(self) -> str:
        wheels = [(wheel.filename, path.name) for wheel, path in self.wheels]
        return repr(
            (self.requirements, wheels, self.indexes, self.sources, self.target, sorted(self.preferred.items()))
        )


@dataclass(frozen=True)
class Pin:
    """A project that comes from an index."""

    name: str
    version: str
    filename: str
    url: str
    sha256: str


class Resolver:
    def __init__(self, home: Home, quiet: Quiet) -> None:
        self._cache = home.cache
        self._notes = Notes(home.cache / "locks")
        self._quiet = quiet
        self._answers: Once[list[Pin]] = Once()

    async def resolve(self, question: Question) -> list[Pin]:
        if not question.requirements and not question.wheels:
            return []
        return await self._answers.get(question.key, lambda: self._recall_or_resolve(question))

    async def _recall_or_resolve(self, question: Question) -> list[Pin]:
        note = self._notes.get(question.key)
        if note and 0 <= time.time() - note["time"] < _PINNED_LOCK_SECONDS:
            pins = [Pin(**pin) for pin in note["pins"]]
            if note["stamps"] == _local_stamps(question, pins):
                return pins
        began = time.monotonic()
        async with self._quiet.heavy():
            pins = await self._resolve(question)
        log.info(
            "locked",
            packages=len(pins),
            platform=question.target.uv_platform,
            seconds=round(time.monotonic() - began, 2),
        )
        if all(map(_is_pinned, question.requirements)):
            answer = [dataclasses.asdict(pin) for pin in pins]
            self._notes.put(
                question.key, {"time": time.time(), "pins": answer, "stamps": _local_stamps(question, pins)}
            )
        return pins

    async def _resolve(self, question: Question) -> list[Pin]:
        """Asks for wheels alone, and then again with whatever uv's answer shows to be lacking."""
        sdists: list[str] = []
        # uv keeps an index's pages for some minutes, which would hide this morning's nightly.
        refresh = [f"--refresh-package={_project(text)}" for text in question.requirements if not _is_pinned(text)]
        while True:
            named = {*map(_project, question.requirements), *(wheel.project for wheel, _ in question.wheels)}
            try:
                pins = await self._compile(question, [*refresh, *(f"--no-binary={project}" for project in sdists)])
                sourced = [pin.name for pin in pins if pin.name in question.sources and pin.name not in named]
                if not sourced:
                    return pins
            except UvFailed as error:
                words = set(re.findall(r"[\w.-]+", error.message))
                sourced = sorted(words.intersection(question.sources) - named)
                lacking = sorted(set(re.findall(r"Wheels are required for `([^`]+)`", error.message)) - set(sdists))
                if not sourced and lacking:
                    sdists += lacking
                elif not sourced and "No solution found" in error.message and refresh != ["--refresh"]:
                    refresh = ["--refresh"]
                elif not sourced:
                    raise _explain(error.message, question, sdists) from None
            # uv heeds a source only for a project that is asked for by name, and not for a mere dependency.
            question = dataclasses.replace(question, requirements=(*question.requirements, *sourced))

    async def _compile(self, question: Question, options: list[str]) -> list[Pin]:
        with tempfile.TemporaryDirectory(prefix="fleet-lock-") as name:
            folder = Path(name)
            credentials = _write_project(folder, question)
            # uv prefers the versions that it finds in its output file.
            entries = (
                f'[[packages]]\nname = "{name}"\nversion = "{version}"\n'
                for name, version in question.preferred.items()
            )
            header = 'lock-version = "1.0"\ncreated-by = "fleet"\n' + ("" if question.preferred else "packages = []\n")
            (folder / "pylock.toml").write_text(header + "".join(entries))
            target = question.target
            await run_uv(
                *["pip", "compile", "pyproject.toml", "--output-file=pylock.toml", "--only-binary=:all:"],
                *[f"--python-platform={target.uv_platform}", f"--python-version={target.python}"],
                *options,
                folder=folder,
                cache=self._cache / "uv",
                indexes=question.indexes,
                variables=credentials | NO_COMPILERS,
            )
            packages = tomli.loads((folder / "pylock.toml").read_text()).get("packages", [])
            own = {wheel.project for wheel, _ in question.wheels}
            return [_pin(package, target, folder) for package in packages if package["name"] not in own]


def _project(requirement: str) -> str:
    return Requirement(requirement).name


def _is_pinned(requirement: str) -> bool:
    return any(
        spec.operator in ("==", "===") and "*" not in spec.version for spec in Requirement(requirement).specifier
    )


def _local_stamps(question: Question, pins: list[Pin]) -> list[list[int]]:
    """Files and folders on this machine can change under an unchanged name."""
    urls = [*question.indexes.find_links, *(pin.url for pin in pins)]
    return [stamp(path) for path in map(local_path, urls) if path]


def _write_project(folder: Path, question: Question) -> dict[str, str]:
    """A project, because only that can tie a package to one index. Returns the indexes' credentials, as variables."""
    requirements = [*question.requirements]
    requirements += [
        f"{wheel.project} @ {_metadata_only(wheel, path, folder).as_uri()}" for wheel, path in question.wheels
    ]
    own = {wheel.project for wheel, _ in question.wheels}
    sources = {project: url for project, url in question.sources.items() if project not in own}
    lines = ["[project]", 'name = "fleet-cell"', 'version = "0"', f"dependencies = {json.dumps(requirements)}"]
    lines += ["[tool.uv.sources]", *(f'"{project}" = {{ index = "source{n}" }}' for n, project in enumerate(sources))]
    credentials = {}
    for n, parts in enumerate(map(urlsplit, sources.values())):
        bare = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        lines += ["[[tool.uv.index]]", f'name = "source{n}"', f"url = {json.dumps(bare)}", "explicit = true"]
        if parts.username:
            credentials[f"UV_INDEX_SOURCE{n}_USERNAME"] = unquote(parts.username)
            credentials[f"UV_INDEX_SOURCE{n}_PASSWORD"] = unquote(parts.password or "")
    (folder / "pyproject.toml").write_text("\n".join(lines) + "\n")
    return credentials


def _metadata_only(wheel: Wheel, path: Path, folder: Path) -> Path:
    """A stand-in for the resolver, which would unpack all of a real wheel to read one file of it."""
    stem = f"{wheel.project.replace('-', '_')}-{wheel.version}"
    stand_in = folder / f"{stem}-py3-none-any.whl"
    try:
        with zipfile.ZipFile(path) as real, zipfile.ZipFile(stand_in, "w") as copy:
            (name,) = (name for name in real.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name))
            copy.writestr(f"{stem}.dist-info/METADATA", real.read(name))
            copy.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            copy.writestr(f"{stem}.dist-info/RECORD", "")
    except (zipfile.BadZipFile, ValueError):
        raise FleetError(
            f"{local_path(wheel.url) or wheel.url} is not a wheel: it is no zip archive with one METADATA file",
            "check that it is whole, and not a web page such as a login form",
        ) from None
    return stand_in


def _pin(package: dict[str, Any], target: Target, folder: Path) -> Pin:
    def pin(entry: dict[str, Any]) -> Pin:
        url = entry.get("url") or (folder / entry["path"]).resolve().as_uri()
        filename = entry.get("name") or unquote(urlsplit(url).path).rpartition("/")[2]
        return Pin(package["name"], package["version"], filename, url, entry.get("hashes", {}).get("sha256", ""))

    files = [pin(entry) for entry in (*package.get("wheels", ()), package.get("archive")) if entry]
    wheels = {
        Wheel.named(file.filename, file.url, file.sha256): file for file in files if file.filename.endswith(".whl")
    }
    if best := best_wheel(wheels, target):
        return wheels[best[-1]]
    if "sdist" in package:
        return pin(package["sdist"])
    raise no_wheel(package["name"], target)


def no_wheel(project: str, target: Target) -> FleetError:
    return FleetError(
        f"{project} has no wheel for Python {target.python} on {target.arch} with {target.libc} {target.libc_version}, "
        "and its source is not pure Python",
        "choose a version or `python` that has one, give your own as `wheel`, or build it there and use `inherit`",
    )


def _explain(reason: str, question: Question, sdists: list[str]) -> FleetError:
    reason = re.sub(r"\bfleet-cell(==0)?\b", "the spec", reason)
    if missing := re.search(r"there (?:is no version|are no versions) of ([^\s,]+)", reason):
        return FleetError(
            f"no such version: no index has {missing[1]}",
            "check the version. A nightly or +cpu build needs its index in `sources` or `find_links`",
        )
    if missing := re.search(r"(\S+) was not found in the (?:package registry|provided package locations)", reason):
        refused = " An index refused the credentials." if re.search(r"40[13]", reason) else ""
        return FleetError(
            f"no such package: no index has {missing[1]}", f"check its spelling, and the index settings.{refused}"
        )
    if sdists and re.search(r"Failed to (download and )?build|no usable wheels|no source distribution", reason):
        asked = [text for text in question.requirements if _project(text) == sdists[-1]]
        return no_wheel(asked[0] if asked else sdists[-1], question.target)
    if "No solution found" in reason:
        return FleetError(
            f"the requirements cannot be met for Python {question.target.python} on {question.target.arch}: "
            + reason.partition("dependencies")[2].strip(": ")[:1200],
            "change a requirement, or `python`",
        )
    return FleetError(
        f"cannot lock the packages: {reason[:1200]}", "check the index settings, and that this machine reaches them"
    )
