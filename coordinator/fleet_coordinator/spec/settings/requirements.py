"""Reads the `wheel` and `requirements` settings, both of which ask for projects.

Requirements files are parsed here, because the libraries read fewer of the 14 forms that were tried.
pip-requirements-parser 32.0.1 reads 11: it leaves ${VARIABLE} unexpanded, fails on an unquoted path with spaces, and
misses a loop of -r lines. requirements-parser 0.13.1 reads 4, and silently drops hashes, index options and wheel paths.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from fleet_coordinator.spec.settings.projects import Project, checked_project
from fleet_coordinator.spec.settings.wheels import Wheel
from fleet_coordinator.spec.toml import read_text
from fleet_coordinator.spec.values import Field
from fleet_proto.privacy.secret_spans import with_escaped_login
from fleet_proto.urls import as_url, local_path

_EXAMPLE = '["numpy==1.26.4"]'
_MOST_FILES = 100
_WITHOUT_MARKER = "remove what follows the `;`, and put the line under [arch.NAME] or [host.NAME] if need be"
_IS_SOURCE = re.compile(r"^git[+@]|\.(git|tar\.(gz|bz2|xz)|tgz|zip)$")
# As for pip, a bare word is a project on an index, even if a folder has that name.
_IS_LOCATION = re.compile(
    r"\.{1,2}([/\\\[]|$)|[/~]|host:|file:|git[+@]|\w+://|[\w.-]+/|[^@]*\.(tar\.(gz|bz2|xz)|tgz|zip)$"
)
INDEX_OPTIONS = {
    "-i": "index_url",
    "--index-url": "index_url",
    "--extra-index-url": "extra_index_urls",
    "-f": "find_links",
    "--find-links": "find_links",
}
HARMLESS_OPTIONS = ("--require-hashes", "--prefer-binary", "--only-binary")


@dataclass(frozen=True)
class Request:
    """What one layer says about one project: wheels to choose from, requirements, or a source to build."""

    wheels: tuple[Wheel, ...] = ()
    requirements: tuple[str, ...] = ()
    # The --hash values in a requirements file. The locked wheel must have one of these hashes.
    hashes: frozenset[str] = frozenset()
    # The requirement comes from a built-in model or from a suite's framework, and not from the spec.
    is_default: bool = False
    source: Project | None = None


@dataclass
class Requests:
    """Collects the requests of one layer while it is read."""

    by_project: dict[str, Request] = field(default_factory=dict)
    # The index options in requirements files, by the spec's key for each.
    indexes: dict[str, list[str]] = field(default_factory=dict)
    files_read: int = 0

    def add_wheel(self, wheel: Wheel, hashes: frozenset[str] = frozenset()) -> None:
        earlier = self.by_project.get(wheel.project, Request())
        self.by_project[wheel.project] = Request(
            (*earlier.wheels, wheel), (), (earlier.hashes if earlier.wheels else frozenset()) | hashes
        )

    def add_source(self, source: Project) -> None:
        """Only its build tells the name of a bare folder or URL, so until then it goes by its location."""
        self.by_project[source.name or source.origin] = Request(source=source)

    def add_requirement(self, requirement: Requirement, hashes: frozenset[str]) -> None:
        project = canonicalize_name(requirement.name)
        requirement.name = project
        earlier = self.by_project.get(project, Request())
        if not (earlier.wheels or earlier.source):
            self.by_project[project] = Request((), (*earlier.requirements, str(requirement)), earlier.hashes | hashes)


def read_wheels(setting: Field, requests: Requests) -> None:
    for text in setting.texts('"https://example.org/torch-2.3.0-cp311-cp311-linux_x86_64.whl"'):
        requests.add_wheel(_wheel(setting, text, setting.folder))


def _wheel(setting: Field, text: str, folder: Path) -> Wheel:
    text = with_escaped_login(text)
    location, fragment = text, ""
    if "://" in text or re.search(r"\.whl#[^/]*$", text):
        location, _, fragment = text.rpartition("#") if "#" in text else (text, "", "")
    options = parse_qs(fragment, keep_blank_values=True)
    sha256 = options.get("sha256", [""])[0].lower()
    if set(options) - {"sha256", "egg"} or ("sha256" in options and not re.fullmatch(r"[0-9a-f]{64}", sha256)):
        raise setting.error(f"#{fragment} is not a SHA-256 hash", "write #sha256= and 64 hexadecimal digits")
    # A zip is more often a CI job's download with a wheel inside.
    if _IS_SOURCE.search(location) and not location.endswith(".zip"):
        raise setting.error(f"{location} is source code, and not a wheel", f'to build it, write project = "{location}"')
    if location.startswith("host:"):
        return _named(setting, location.removeprefix("host:").rpartition("/")[2], location, sha256)
    try:
        url = as_url(location, folder)
        parts = urlsplit(url)
        usable = parts.scheme == "file" or (parts.scheme in ("http", "https") and parts.hostname and parts.port != 0)
    except (ValueError, RuntimeError):
        usable = False
    if not usable:
        raise setting.error(f"fleet cannot fetch {location}", "give an http or https URL, or a path")
    path = local_path(url)
    if path and path.is_dir():
        raise setting.error(f"{location} is a folder, and not a wheel", f'to build it, write project = "{location}"')
    if path and not path.is_file():
        raise setting.error(f"the wheel {location} does not exist", f"paths start at {folder}")
    return _named(setting, unquote(parts.path).rpartition("/")[2], url, sha256)


def _named(setting: Field, filename: str, url: str, sha256: str) -> Wheel:
    try:
        return Wheel.named(filename, url, sha256)
    except ValueError:
        raise setting.error(
            f"{filename or url} is not a wheel's file name",
            "it must read NAME-VERSION-PYTHON-ABI-PLATFORM.whl, as it did when it was built",
        ) from None


def read_requirements(setting: Field, requests: Requests) -> None:
    if isinstance(setting.value, str) and not re.search(r"[=<>]", setting.value):
        text = setting.text(_EXAMPLE)
        if setting.path(text).is_dir() or _IS_SOURCE.search(text) or " @ " in text:
            add_line(setting, text, setting.folder, requests, "")
            return
        if not setting.path(text).exists() and re.fullmatch(r"[\w-]+", text):
            raise setting.error(f"the requirements file {text} does not exist", f'for a package, write ["{text}"]')
        _read_file(setting, setting.existing(text, "the requirements file"), requests, ())
        return
    for text in setting.texts(_EXAMPLE):
        add_line(setting, text, setting.folder, requests, "")


def add_line(setting: Field, text: str, folder: Path, requests: Requests, where: str) -> None:
    hashes = frozenset(re.findall(r"--hash[= ]sha256:(\w+)", text))
    text, is_editable = re.subn(r"^(-e|--editable)[=\s]+", "", re.sub(r"\s+--hash[= ]\S+", "", text))
    if re.fullmatch(r"(?![\w.-]+\s*(\[.*\])?\s*@).*\.whl([#?]\S*)?", text):
        requests.add_wheel(_wheel(setting, text, folder), hashes)
        return
    if _IS_LOCATION.match(text) or (is_editable and "@" not in text):
        requests.add_source(_source(setting, text, folder, where, hashes))
        return
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        raise setting.error(
            f"{where}`{text}` is not a requirement", "write it as NAME, NAME==1.2 or NAME>=1.2"
        ) from None
    extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
    if not requirement.url:
        requests.add_requirement(requirement, hashes)
    elif requirement.marker:
        message = f"{where}fleet cannot install `{text}`, since it has both a URL and a marker"
        raise setting.error(message, _WITHOUT_MARKER)
    elif re.search(r"\.whl([#?]|$)", requirement.url):
        requests.add_wheel(replace(_wheel(setting, requirement.url, folder), extras=extras), hashes)
    else:
        source = _source(setting, requirement.url, folder, where, hashes)
        requests.add_source(replace(source, name=canonicalize_name(requirement.name), extras=extras))


def _source(setting: Field, text: str, folder: Path, where: str, hashes: frozenset[str]) -> Project:
    if re.search(r"\s;|;\s", text):
        raise setting.error(f"{where}fleet cannot install `{text}`, since it has a marker", _WITHOUT_MARKER)
    source = checked_project(setting, text, folder, where)
    if hashes and (source.kind != "sdist" or len(hashes) > 1):
        raise setting.error(f"{where}fleet cannot check --hash for {text}", "give one hash, and only for an sdist")
    return replace(source, sha256=min(hashes).lower()) if hashes else source


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Drops comments and blank lines, joins continued lines, and expands ${VARIABLE}, as pip does."""
    pending = ""
    for number, raw in enumerate([*text.split("\n"), ""], 1):
        pending += re.sub(r"(^|\s)#.*", "", raw).rstrip()
        if pending.endswith("\\"):
            pending = pending[:-1] + " "
            continue
        if line := re.sub(r"\$\{([A-Z0-9_]+)\}", lambda name: os.environ.get(name[1], name[0]), pending.strip()):
            yield number, line
        pending = ""


def split_option(line: str) -> tuple[str, str]:
    """Returns an option's name and value. For a line that is no option, the name is empty and the value is the line."""
    option = re.fullmatch(r"(--[\w-]+|-\w)[=\s]*(.*)", line)
    # pip splits options as a shell does, so a path with spaces is usually in quotes.
    return (option[1], re.sub(r"""^(["'])(.*)\1$""", r"\2", option[2])) if option else ("", line)


def _read_file(setting: Field, path: Path, requests: Requests, including: tuple[Path, ...]) -> None:
    if path.resolve() in including:
        raise setting.error(f"{path.name} includes itself", "remove one -r line")
    requests.files_read += 1
    if requests.files_read > _MOST_FILES:
        raise setting.error(f"its -r lines lead to more than {_MOST_FILES} files", "join them into fewer")
    for number, line in logical_lines(read_text(path, "the requirements file")):
        where = f"{path.name}, line {number}: "
        name, value = split_option(line)
        if not name:
            add_line(setting, line, path.parent, requests, where)
        elif name in ("-r", "--requirement"):
            _read_file(setting, path.parent / value, requests, (*including, path.resolve()))
        elif name in ("-e", "--editable"):
            add_line(setting, f"-e {value}", path.parent, requests, where)
        elif name in INDEX_OPTIONS:
            requests.indexes.setdefault(INDEX_OPTIONS[name], []).append(as_url(value, path.parent))
        elif name not in HARMLESS_OPTIONS:
            raise setting.error(f"{where}fleet cannot follow the option {name}", "remove it")
