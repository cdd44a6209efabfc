"""Reads the `preload` and `replace_libraries` settings, and the references to libraries in them."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from urllib.parse import parse_qs, unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from fleet_coordinator.errors import InputError
from fleet_coordinator.spec.settings.wheels import Wheel
from fleet_coordinator.spec.values import Field
from fleet_proto.privacy.secret_spans import PLACEHOLDER, with_escaped_login
from fleet_proto.privacy.secrets import Secrets

_LIBRARY = '"conda:jemalloc#libjemalloc.so"'
_FORMS = "a library is a path, host:PATH, pypi:REQUIREMENT#FILE or conda:SPEC#FILE"


@dataclass(frozen=True)
class CondaSpec:
    text: str


@dataclass(frozen=True)
class LibraryReference:
    # The reference as the spec has it.
    text: str
    kind: Literal["path", "host", "pypi", "conda"]
    # A path, a requirement or a conda spec.
    where: str
    # The library's file name in the package, which may be a pattern.
    file: str = ""

    @classmethod
    def parse(cls, text: str, folder: Path = Path()) -> "LibraryReference":
        """A relative path starts at `folder`."""
        prefixed = re.fullmatch(r"(host|pypi|conda) *:(.*)", text, re.IGNORECASE | re.DOTALL)
        if not prefixed:
            return cls(text, "path", _path(text, folder))
        kind, rest = prefixed[1].lower(), with_escaped_login(prefixed[2].strip())
        if kind == "host":
            if not rest:
                raise InputError("`host:` names no file", "write it as host:/usr/lib/libjemalloc.so.2")
            return cls(text, "host", rest)
        package, _, file = (part.strip() for part in rest.rpartition("#"))
        if not (package and file) or file.startswith("sha256="):
            raise InputError(
                f"`{text}` does not name both a package and a file in it",
                f"write it as {kind}:PACKAGE#FILE. With #* a package's one library is taken, or all are listed",
            )
        if kind == "pypi":
            return cls(text, "pypi", _requirement(package), file)
        return cls(text, "conda", _conda_spec(package), file)

    @property
    def package(self) -> Requirement | Wheel | CondaSpec | None:
        """The package that holds the library, or None for a library that is given by its path."""
        if self.kind != "pypi":
            return CondaSpec(self.where) if self.kind == "conda" else None
        requirement = Requirement(self.where)
        if not requirement.url:
            return requirement
        parts = urlsplit(requirement.url)
        filename, sha256 = unquote(parts.path).rpartition("/")[2], parse_qs(parts.fragment).get("sha256", [""])[0]
        # This wheel is never installed, so its version and tags do not matter.
        return Wheel(filename, requirement.url.partition("#")[0], sha256.lower(), requirement.name, "", frozenset())

    @property
    def shown(self) -> str:
        """The reference's text without any credentials."""
        text = Secrets("").mask_urls(self.text)
        return re.sub(rf"{PLACEHOLDER.pattern}@|[?/]{PLACEHOLDER.pattern}", "", text)


def _path(text: str, folder: Path) -> str:
    path = (folder / os.path.expanduser(text)).absolute()
    if os.path.isfile(path):
        return str(path)
    if re.match(r"\w+:", text):
        raise InputError(f"fleet cannot take a library from `{text}`", _FORMS)
    reason = "is not a file" if os.path.exists(path) else "does not exist"
    raise InputError(
        f"the library {text} {reason}", f"paths start at {folder}; for a file on the host, write host:PATH"
    )


def _requirement(text: str) -> str:
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        requirement = None
    if requirement is None or requirement.marker:
        raise InputError(f"`{text}` is not a plain requirement", "write it as NAME, NAME==1.2 or NAME @ URL")
    if requirement.url and not re.match(r"(https?|file)://.*\.whl([#?]|$)", requirement.url):
        raise InputError(f"{requirement.url} is not the address of a wheel", "give an http, https or file URL of one")
    requirement.name, requirement.extras = canonicalize_name(requirement.name), set()
    return str(requirement)


def _conda_spec(text: str) -> str:
    spec = text.removeprefix("conda-forge::")
    if re.search(r"[:/\[]", spec):
        raise InputError(f"`{text}` names a channel or an option", "packages come from conda-forge alone; leave it out")
    if not re.fullmatch(r"\w[\w.-]*([ =<>!~][\w .*=<>!~,|+]*)?", spec, re.ASCII):
        raise InputError(f"`{text}` is not a conda spec", "write it as NAME, NAME=1.2 or NAME=1.2=BUILD")
    return spec


def read_preload(setting: Field) -> list[LibraryReference]:
    texts = [] if _is_none(setting) else setting.texts(f"[{_LIBRARY}]")
    return [_reference(setting, text) for text in dict.fromkeys(texts)]


def read_replacements(setting: Field) -> dict[str, LibraryReference | Literal[False]]:
    """False keeps the original library, whatever an earlier layer said."""
    replacements: dict[str, LibraryReference | Literal[False]] = {}
    entries = list(setting.items('{ "libgomp*" = "conda:llvm-openmp#libomp.so" }'))
    while entries:
        pattern, entry = entries.pop(0)
        if isinstance(entry.value, dict) and entry.value:
            # TOML parses an unquoted key such as libgomp.so.1 as nested tables.
            entries[:0] = [(f"{pattern}.{rest}", inner) for rest, inner in entry.items("{}")]
        elif not pattern.strip() or "/" in pattern or "\0" in pattern:
            raise setting.error(f"`{pattern}` is not a pattern for a file's name", 'give no folder, as in "libgomp*"')
        elif _is_none(entry):
            replacements[pattern.strip()] = False
        else:
            entry = setting.child(f'"{pattern}"', entry.value)
            replacements[pattern.strip()] = _reference(entry, entry.text(_LIBRARY))
    return replacements


def with_whole_pattern(key: tuple[str, ...]) -> tuple[str, ...]:
    """Joins the parts of a dotted key that follow `replace_libraries`, since together they are one pattern."""
    if "replace_libraries" not in key[:-1] or "params" in key[: key.index("replace_libraries")]:
        return key
    start = key.index("replace_libraries") + 1
    return (*key[:start], ".".join(key[start:]))


def _is_none(setting: Field) -> bool:
    return setting.value is False or setting.value == ""


def _reference(setting: Field, text: str) -> LibraryReference:
    try:
        return LibraryReference.parse(text, setting.folder)
    except InputError as error:
        raise setting.error(error.message, error.hint) from None
