"""Asks uv which files satisfy a cell's requirements on a host's platform."""

import contextlib
import dataclasses
import html
import re
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import tomli

from fleet_coordinator.home import Home
from fleet_coordinator.logs import log
from fleet_coordinator.measurement_lock import MeasurementLock
from fleet_coordinator.packages.caches import Notes, Once, stamp
from fleet_coordinator.packages.resolution.failures import Unreachable, explain, no_wheel
from fleet_coordinator.packages.resolution.query import Question, is_pinned, project_of, valid_versions, write_project
from fleet_coordinator.packages.targets import Target, best_wheels
from fleet_coordinator.spec.settings.wheels import Wheel
from fleet_deploy.indexes.configuration import Indexes
from fleet_deploy.indexes.logins import IndexLogins
from fleet_deploy.indexes.uv import UvFailed, run_uv
from fleet_proto.errors import FleetError
from fleet_proto.urls import local_path

# Where every requirement is pinned, holding their dependencies' versions still for a while does no harm.
_HELD_SECONDS = 24 * 3600
# With an earlier lock to fall back on, an index that is down should cost a second, and not ten.
_IMPATIENT = {"UV_HTTP_RETRIES": "1"}
# An sdist that wants a compiler is refused anyway, so it should fail at once and not after an hour.
NO_COMPILERS = dict.fromkeys(("CC", "CXX", "FC", "F77", "F90", "RUSTC", "CARGO"), "false")


@dataclass(frozen=True)
class Pin:
    """A project that comes from an index."""

    name: str
    version: str
    filename: str
    url: str
    sha256: str
    # Its index could not be asked, and may have another build by now.
    unchecked: bool = False


class Resolver:
    def __init__(self, home: Home, measurement_lock: MeasurementLock) -> None:
        self._cache = home.cache
        self._notes = Notes(home.cache / "locks")
        self._measurement_lock = measurement_lock
        self._answers: Once[list[Pin]] = Once()

    async def resolve(self, question: Question) -> list[Pin]:
        """By what the indexes have now, since even a pinned version may have a new build."""
        if not question.requirements and not question.wheels:
            return []
        return await self._answers.get(question.key, lambda: self._resolve_or_recall(question))

    async def guess(self, question: Question) -> list[Pin] | None:
        """For a cell whose preferred versions are not known yet. None unless all is pinned, and can be met.

        Such an answer mostly agrees with those versions, and the cells then need not be locked one after another.
        """
        if all(map(is_pinned, question.requirements)):
            with contextlib.suppress(FleetError):
                return await self.resolve(question)
        return None

    async def _resolve_or_recall(self, question: Question) -> list[Pin]:
        """Pinned requirements go on working without the indexes, with their last lock."""
        (last, age), began = self._last_lock(question), time.monotonic()
        try:
            async with self._measurement_lock.heavy_work():
                if last and 0 <= age < _HELD_SECONDS and await self._has_same_builds(question, last):
                    return _unchecked(last) if question.indexes.is_offline else last
                pins = await self._resolve(question, _IMPATIENT if last else {})
        except FleetError as error:
            if not last or not (isinstance(error, Unreachable) or question.indexes.is_offline):
                raise
            log.warning("took the last lock", reason=error.message)
            return _unchecked(last)
        log.info(
            "locked",
            packages=len(pins),
            platform=question.target.uv_platform,
            seconds=round(time.monotonic() - began, 2),
        )
        if question.indexes.is_offline:
            return _unchecked(pins)
        if all(map(is_pinned, question.requirements)):
            answer = [dataclasses.asdict(pin) for pin in pins]
            self._notes.put(
                question.key, {"time": time.time(), "pins": answer, "stamps": _local_stamps(question, pins)}
            )
        return pins

    async def _has_same_builds(self, question: Question, last: list[Pin]) -> bool:
        """This reads only the indexes' pages. For a wheel's dependencies, uv may have to download all of it again."""
        named = set(map(project_of, question.requirements))
        others = [f"{pin.name}=={pin.version.partition('+')[0]}" for pin in last if pin.name not in named]
        flat = dataclasses.replace(question, requirements=(*question.requirements, *others), dependencies=False)
        try:
            return all(pin.sha256 for pin in last) and await self._resolve(flat, _IMPATIENT) == last
        except Unreachable:
            raise
        except FleetError:
            return False

    def _last_lock(self, question: Question) -> tuple[list[Pin], float]:
        """With its age. Empty if there is none, or if a file or folder here that went into it has changed."""
        note = self._notes.get(question.key)
        pins = [Pin(**pin) for pin in note["pins"]] if note else []
        if not note or note["stamps"] != _local_stamps(question, pins):
            return [], 0
        return pins, time.time() - note["time"]

    async def _resolve(self, question: Question, variables: Mapping[str, str] | None = None) -> list[Pin]:
        """Asks for wheels alone, and then again with whatever uv's answer shows to be lacking."""
        sdists: list[str] = []
        links: dict[str, list[Pin]] = {}
        while True:
            named = {*map(project_of, question.requirements), *(wheel.project for wheel, _ in question.wheels)}
            options = [f"--no-binary={project}" for project in sdists]
            linked = [pin for found in links.values() for pin in found]
            try:
                pins = await self._compile(question, options, linked, variables)
                sourced = [pin.name for pin in pins if pin.name in question.sources and pin.name not in named]
                # A preferred release that the first index has only for other platforms is passed over in silence.
                strayed = {
                    f"{p.name}=={v}" for p in pins if (v := question.preferred.get(p.name, p.version)) != p.version
                }
                if question.indexes.extra_index_urls and strayed - set(links):
                    links |= {
                        release: await self._from_any_index(question, release) for release in strayed - set(links)
                    }
                elif not sourced:
                    return pins
            except UvFailed as error:
                sourced = sorted(set(re.findall(r"[\w.-]+", error.message)).intersection(question.sources) - named)
                unfit = set(re.findall(r"(\S+==\S+) has no (?:wheels with a matching|usable wheels)", error.message))
                lacking = set(re.findall(r"Wheels are required for `([^`]+)`", error.message)) - set(sdists)
                if sourced:
                    pass
                elif question.indexes.extra_index_urls and unfit - set(links):
                    links |= {release: await self._from_any_index(question, release) for release in unfit - set(links)}
                elif lacking:
                    sdists += sorted(lacking)
                else:
                    raise explain(error.message, question, sdists) from None
            # uv heeds a source only for a project that is asked for by name, and not for a mere dependency.
            question = dataclasses.replace(question, requirements=(*question.requirements, *sourced))

    async def _from_any_index(self, question: Question, release: str) -> list[Pin]:
        """uv sees a release only as the first index has it, even if that lacks this platform. pip looks in all."""
        indexes = question.indexes
        if indexes.strategy == Indexes.strategy and project_of(release) not in question.sources:
            for url in (indexes.index_url, *indexes.extra_index_urls[1:]):
                alone = dataclasses.replace(indexes, index_url=url, extra_index_urls=())
                with contextlib.suppress(FleetError):
                    return await self._compile(
                        Question((release,), (), alone, {}, question.target, {}, {}, dependencies=False), []
                    )
        return []

    async def _compile(
        self,
        question: Question,
        options: list[str],
        links: Sequence[Pin] = (),
        variables: Mapping[str, str] | None = None,
    ) -> list[Pin]:
        with tempfile.TemporaryDirectory(prefix="fleet-lock-") as name:
            folder = Path(name)
            logins = IndexLogins(question.indexes)
            sources = {project: await logins.for_uv(url) for project, url in question.sources.items()}
            credentials = write_project(folder, dataclasses.replace(question, sources=sources))
            # uv prefers the versions that it finds in its output file.
            entries = (
                f'[[packages]]\nname = "{name}"\nversion = "{version}"\n'
                for name, version in valid_versions(question.preferred).items()
            )
            header = 'lock-version = "1.0"\ncreated-by = "fleet"\n' + ("" if question.preferred else "packages = []\n")
            (folder / "pylock.toml").write_text(header + "".join(entries))
            if links:
                anchors = (f'<a href="{html.escape(pin.url)}#sha256={pin.sha256}">{pin.filename}</a>' for pin in links)
                (folder / "links.html").write_text("".join(anchors).replace('#sha256="', '"'))
                pages = (*question.indexes.find_links, (folder / "links.html").as_uri())
                question = dataclasses.replace(
                    question, indexes=dataclasses.replace(question.indexes, find_links=pages)
                )
            target = question.target
            # uv would trust its copy of a page, or of a wheel's metadata, for as long as the server allows.
            refresh = [] if question.indexes.is_offline else ["--refresh"]
            await run_uv(
                *["pip", "compile", "pyproject.toml", "--output-file=pylock.toml", "--only-binary=:all:"],
                *[f"--python-platform={target.uv_platform}", f"--python-version={target.python}"],
                *[
                    "--constraints=constraints.txt",
                    *refresh,
                    *options,
                    *([] if question.dependencies else ["--no-deps"]),
                ],
                folder=folder,
                cache=self._cache / "uv",
                indexes=question.indexes,
                variables={**credentials, **target.uv_variables, **NO_COMPILERS, **(variables or {})},
            )
            packages = tomli.loads((folder / "pylock.toml").read_text()).get("packages", [])
            own = {*(wheel.project for wheel, _ in question.wheels), *question.inherited}
            return [_pin(package, target, folder) for package in packages if package["name"] not in own]


def _unchecked(pins: list[Pin]) -> list[Pin]:
    return [dataclasses.replace(pin, unchecked=not local_path(pin.url)) for pin in pins]


def _local_stamps(question: Question, pins: list[Pin]) -> list[list[int]]:
    """Files and folders on this machine can change under an unchanged name."""
    urls = [*question.indexes.find_links, *(pin.url for pin in pins)]
    return [stamp(path) for path in map(local_path, urls) if path]


def _pin(package: dict[str, Any], target: Target, folder: Path) -> Pin:
    def pin(entry: dict[str, Any]) -> Pin:
        url = entry.get("url") or (folder / entry["path"]).resolve().as_uri()
        filename = entry.get("name") or unquote(urlsplit(url).path).rpartition("/")[2]
        return Pin(package["name"], package["version"], filename, url, entry.get("hashes", {}).get("sha256", ""))

    files = [pin(entry) for entry in (*package.get("wheels", ()), package.get("archive")) if entry]
    wheels = {
        Wheel.named(file.filename, file.url, file.sha256): file for file in files if file.filename.endswith(".whl")
    }
    if best := best_wheels(wheels, target):
        return wheels[best[-1]]
    if "sdist" in package:
        return pin(package["sdist"])
    raise no_wheel(package["name"], target)
