"""Asks uv which files satisfy a cell's requirements on a host's platform."""

import contextlib
import dataclasses
import html
import re
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import tomli

from fleet_coordinator.home import Home
from fleet_coordinator.logs import log
from fleet_coordinator.packages.memo import Notes, Once, stamp
from fleet_coordinator.packages.question import Question, is_pinned, project_of, valid_versions, write_project
from fleet_coordinator.packages.refusals import explain, no_wheel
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
        if all(map(is_pinned, question.requirements)):
            answer = [dataclasses.asdict(pin) for pin in pins]
            self._notes.put(
                question.key, {"time": time.time(), "pins": answer, "stamps": _local_stamps(question, pins)}
            )
        return pins

    async def _resolve(self, question: Question) -> list[Pin]:
        """Asks for wheels alone, and then again with whatever uv's answer shows to be lacking."""
        sdists: list[str] = []
        links: dict[str, list[Pin]] = {}
        # uv keeps an index's pages for some minutes, which would hide this morning's nightly.
        refresh = [f"--refresh-package={project_of(text)}" for text in question.requirements if not is_pinned(text)]
        while True:
            named = {*map(project_of, question.requirements), *(wheel.project for wheel, _ in question.wheels)}
            options = [*refresh, *(f"--no-binary={project}" for project in sdists)]
            try:
                pins = await self._compile(question, options, [pin for found in links.values() for pin in found])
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
                elif "No solution found" in error.message and refresh != ["--refresh"]:
                    refresh = ["--refresh"]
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

    async def _compile(self, question: Question, options: list[str], links: Sequence[Pin] = ()) -> list[Pin]:
        with tempfile.TemporaryDirectory(prefix="fleet-lock-") as name:
            folder = Path(name)
            credentials = write_project(folder, question)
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
            await run_uv(
                *["pip", "compile", "pyproject.toml", "--output-file=pylock.toml", "--only-binary=:all:"],
                *[f"--python-platform={target.uv_platform}", f"--python-version={target.python}"],
                *["--constraints=constraints.txt", *options, *([] if question.dependencies else ["--no-deps"])],
                folder=folder,
                cache=self._cache / "uv",
                indexes=question.indexes,
                variables=credentials | NO_COMPILERS,
            )
            packages = tomli.loads((folder / "pylock.toml").read_text()).get("packages", [])
            own = {*(wheel.project for wheel, _ in question.wheels), *question.inherited}
            return [_pin(package, target, folder) for package in packages if package["name"] not in own]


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
    if best := best_wheel(wheels, target):
        return wheels[best[-1]]
    if "sdist" in package:
        return pin(package["sdist"])
    raise no_wheel(package["name"], target)
