"""The files of one version of a package, read from its wheel."""

import re
import zipfile
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from importlib.util import decode_source

from fleet_coordinator.packages.code.statements import INERT, Import, Statement, flattened

_INSTALLED_AT_ROOT = re.compile(r"^[^/]+\.data/(purelib|platlib)/")
_DEFINITION = re.compile(rb"(?:def|class) (\w+)|^(\w+)(?: =|:)", re.MULTILINE)
_NOT_IN_SITE_PACKAGES = re.compile(r"[^/]+\.(data|dist-info)/|/|(.*/)?(\.\.|__pycache__)/")


class Module:
    """One version of one Python file."""

    def __init__(self, source: str, statements: list[Statement]) -> None:
        self.source, self.statements = source, statements
        self.named: dict[str, list[Statement]] = {}
        # From a name that the module or one of its classes defines, as "Parser.parse", to the statements' names.
        self.definers: dict[str, list[str]] = {}
        for statement in flattened(statements):
            if statement.name != INERT:
                self.named.setdefault(statement.name, []).append(statement)
                scope = "".join(statement.name.rpartition(".")[:2])
                for name in statement.binds:
                    self.definers.setdefault(scope + name, []).append(statement.name)

    @cached_property
    def words(self) -> Counter[str]:
        return Counter(re.findall(r"\w+", self.source))

    def is_class(self, name: str) -> bool:
        return name in self.named and self.named[name][-1].members is not None

    def with_members(self, name: str) -> Sequence[Statement]:
        return list(flattened(self.named.get(name, ())))


class Version:
    def __init__(self, wheel: zipfile.ZipFile) -> None:
        self._wheel = wheel
        members = {_INSTALLED_AT_ROOT.sub("", each.filename): each for each in wheel.infolist() if not each.is_dir()}
        # By their paths in site-packages.
        self.files = {path: member for path, member in members.items() if not _NOT_IN_SITE_PACKAGES.match(path)}

    def checksum(self, path: str) -> tuple[int, int] | None:
        return (self.files[path].CRC, self.files[path].file_size) if path in self.files else None

    def read(self, path: str) -> bytes:
        return self._wheel.read(self.files[path])

    def text(self, path: str) -> str | None:
        """Returns "" for a file that this version lacks, and None for one that is not text."""
        try:
            text = decode_source(self.read(path)) if path in self.files else ""
        except (SyntaxError, ValueError):
            return None
        return None if "\0" in text else text

    @cached_property
    def definitions(self) -> dict[str, set[str]]:
        """Maps the bare name of each function, method, class and global to the files that define one."""
        found: dict[str, set[str]] = {}
        for path in (path for path in self.files if path.endswith(".py") and not is_test(path)):
            for name in _DEFINITION.findall(self.read(path)):
                found.setdefault(b"".join(name).decode(), set()).add(path)
        return found

    def file_of(self, module: str) -> str | None:
        """`module` is a path without its ending."""
        return next((path for path in (f"{module}/__init__.py", f"{module}.py") if path in self.files), None)


def is_test(path: str) -> bool:
    return "/tests/" in f"/{path}"


def module_path(wanted: Import, importer: str) -> str:
    """Returns the path, without its ending, of the module that a file imports."""
    name = wanted.module.lstrip(".")
    levels = len(wanted.module) - len(name)
    parents = importer.split("/")[:-levels] if levels else []
    return "/".join([*parents, *filter(None, name.split("."))])
