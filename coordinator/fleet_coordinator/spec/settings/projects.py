"""Reads the settings for building from source: `project`, `ref` and `build`."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import parse_qs, unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from fleet_coordinator.errors import suggest
from fleet_coordinator.spec.values import Field
from fleet_proto.privacy.secret_spans import with_escaped_login
from fleet_proto.urls import local_path

# As a ref, this stands for the working tree.
WORKING_TREE = "."
BUILD_KEYS = ("env", "config_settings", "requires", "command", "timeout")

_SDIST = re.compile(r"\.(tar(\.(gz|bz2|xz))?|tgz|zip)$")
_SCP_STYLE = re.compile(r"[\w.-]+@[\w.-]+:(?!//)")
_GIT_SCHEMES = ("https", "http", "ssh", "git", "file")
_FORMS = "give a folder, a git URL, an sdist or host:PATH"


@dataclass(frozen=True)
class Project:
    kind: Literal["folder", "git", "sdist"]
    # An absolute path, a URL or host:PATH.
    location: str
    # Empty for a folder's working tree, or for a URL's default branch.
    ref: str = ""
    subdirectory: str = ""
    # For example "[fast,gpu]".
    extras: str = ""
    # Empty unless the spec gives them.
    name: str = ""
    sha256: str = ""

    @classmethod
    def parse(cls, text: str, folder: Path = Path("/")) -> Self:
        """Reads pip's forms, and bare git URLs. Raises ValueError for any other URL."""
        text, extras = re.fullmatch(r"(.*?)(\[[\w\s,.-]*\])?", text, re.S).groups("")  # type: ignore[union-attr]
        location, *fragment = re.split(r"#(?=(?:egg|subdirectory|sha256)=)", with_escaped_login(text), maxsplit=1)
        options = {key: values[0] for key, values in parse_qs("".join(fragment)).items()}
        kind, location, ref = _split(location, folder)
        subdirectory = os.path.normpath(options.get("subdirectory", "")).strip("/")
        if ".." in subdirectory.split("/"):
            raise ValueError(text)
        name, sha256 = canonicalize_name(options.get("egg", "")), options.get("sha256", "").lower()
        return cls(kind, location, ref, "" if subdirectory == "." else subdirectory, extras, name, sha256)

    @property
    def is_on_host(self) -> bool:
        return self.location.startswith("host:")

    def _written(self, ref: str) -> str:
        prefix = "git+" if self.kind == "git" and "://" in self.location else ""
        options = {"subdirectory": self.subdirectory, "sha256": self.sha256}
        fragment = "&".join(f"{key}={value}" for key, value in options.items() if value)
        at = f"@{ref}" if ref and self.kind == "git" else ""
        return f"{prefix}{self.location}{at}{f'#{fragment}' if fragment else ''}"

    @property
    def origin(self) -> str:
        """Where the project is, without its ref."""
        return self._written("")

    @property
    def text(self) -> str:
        """The project as a spec would name it."""
        return (
            f"{self.name}{self.extras} @ {self._written(self.ref)}"
            if self.name
            else self._written(self.ref) + self.extras
        )

    def at(self, ref: str) -> Self:
        return replace(self, ref="" if ref == WORKING_TREE else ref)


def _split(text: str, folder: Path) -> tuple[Literal["folder", "git", "sdist"], str, str]:
    """Returns the kind, the location and the ref."""
    if _SCP_STYLE.match(text.removeprefix("git+")):
        user, _, rest = text.removeprefix("git+").partition("@")
        address, _, ref = rest.partition("@")
        return "git", f"{user}@{address}", ref
    if text.startswith("host:"):
        return "sdist" if _SDIST.search(text) else "folder", text, ""
    if "://" not in text or text.startswith("file:"):
        path = os.path.normpath(folder / ((text.startswith("file:") and local_path(text)) or os.path.expanduser(text)))
        return "sdist" if _SDIST.search(path) and not os.path.isdir(path) else "folder", path, ""
    parts = urlsplit(text.removeprefix("git+"))
    if parts.scheme in ("http", "https") and _SDIST.search(parts.path) and not text.startswith("git+"):
        return "sdist", text, ""
    if (
        parts.scheme not in _GIT_SCHEMES
        or not (parts.hostname or parts.scheme == "file")
        or parts.path.endswith(".whl")
    ):
        raise ValueError(text)
    path, _, ref = parts.path.partition("@")
    return "git", f"{parts.scheme}://{parts.netloc}{path}", unquote(ref)


def checked_project(setting: Field, text: str, folder: Path, where: str = "") -> Project:
    """`where` starts a message, as in "requirements.txt, line 3: "."""
    if text.partition("#")[0].endswith(".whl"):
        raise setting.error(f"{where}{text} is a wheel, and needs no build", "give it as `wheel`")
    try:
        project = Project.parse(text, folder)
    except ValueError:
        raise setting.error(f"{where}fleet cannot build {text}", _FORMS) from None
    if project.location.startswith("/"):
        if not os.path.exists(project.location):
            hint = "separate folders by /, and not by \\" if "\\" in text else f"paths start at {folder}"
            raise setting.error(f"{where}{text} does not exist", hint)
        if project.kind == "folder" and not os.path.isdir(project.location):
            raise setting.error(f"{where}{text} is a file, and no sdist", "give the folder that it lies in")
    return project


def read_project(setting: Field) -> Project | None:
    """`false` takes away the project of an earlier layer."""
    return None if setting.value is False else checked_project(setting, setting.text('"."'), setting.folder)


def read_ref(setting: Field) -> str:
    ref = setting.word('"main"').strip()
    if not ref or ref.startswith("-"):
        raise setting.wrong_type("a branch, a tag or a commit", f'"main", or "{WORKING_TREE}" for the working tree')
    return ref


def read_build(setting: Field, env: dict[str, str]) -> dict[str, Any]:
    """`env` is the table's variables, which the caller reads as it does a trial's."""
    build: dict[str, Any] = {}
    for key, value in setting.items('{ env.CFLAGS = "-O2" }'):
        if key == "env":
            build[key] = env
        elif key == "config_settings":
            build[key] = _config_settings(value)
        elif key == "requires":
            build[key] = [_requirement(value, text) for text in value.texts('["cython==3.0.11"]')]
        elif key == "command":
            build[key] = value.text('"python setup.py bdist_wheel -d $WHEEL_DIR"')
        elif key == "timeout":
            build[key] = value.seconds()
        elif key.isupper():
            raise setting.error(f"unknown key `{key}`", f"if it is a variable, write build.env.{key}")
        else:
            raise setting.error(f"unknown key `{key}`", suggest(key, BUILD_KEYS, "keys of `build`"))
    return build


def _config_settings(table: Field, prefix: str = "") -> dict[str, str | list[str]]:
    """TOML reads the usual `cmake.define.X` as nested tables, and a back end wants the dotted name."""
    settings: dict[str, str | list[str]] = {}
    for key, field in table.items('{ setup-args = "-Dblas=openblas" }'):
        if isinstance(field.value, dict):
            settings |= _config_settings(field, f"{prefix}{key}.")
        elif isinstance(field.value, list):
            settings[prefix + key] = field.texts('["-Dblas=openblas"]')
        else:
            settings[prefix + key] = str(field.value).lower() if isinstance(field.value, bool) else field.word('"…"')
    return settings


def _requirement(setting: Field, text: str) -> str:
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        raise setting.error(f"`{text}` is not a requirement", "write it as NAME, NAME==1.2 or NAME>=1.2") from None
    if requirement.url:
        hint = "give its name and version, and put its wheel or sdist in a folder of `find_links`"
        raise setting.error(f"a build cannot take {requirement.name} from a URL", hint)
    return str(requirement)
