"""Reads `suite`: finds where its benchmarks are, which framework they are for, and which files they need."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fleet_coordinator.errors import InputError, suggest
from fleet_coordinator.spec.values import Field

FRAMEWORKS = ("pytest", "asv")
ASV_CONFIGURATIONS = ("asv.conf.json", "asv.conf.jsonc")
_PYTEST_CONFIGURATIONS = ("pytest.toml", "pytest.ini", ".pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg")
_SIGNS = {
    "pytest": re.compile(rb"def \w+\([^)]*\b(codspeed_)?benchmark\b|mark\.(codspeed_)?benchmark\b"),
    "asv": re.compile(rb"def ((time|timeraw|peakmem|mem|track)_|(Time|Timeraw|PeakMem|Mem|Track)[A-Z_])"),
}
_MOST_FILES = 20_000


@dataclass(frozen=True)
class Suite:
    # The path from the spec's folder, and resolved.
    text: str
    path: Path
    # The frameworks of which its files show signs, the one with the most files first.
    frameworks: tuple[str, ...]
    mentions_codspeed: bool
    has_object_sizes: bool

    @property
    def is_apart(self) -> bool:
        """Whether it is surely no part of what its project builds. A folder of another name may be the package."""
        is_own = self.path.is_file() or re.fullmatch(r"(asv_)?bench(es|marks?)?|tests?|perf", self.path.name)
        return bool(is_own) and not (self.path.parent / "__init__.py").exists()

    def requirements(self, framework: str) -> list[str]:
        """A suite's `conftest.py` may use the hooks and types of its plugin, so that is installed too."""
        if framework == "asv":
            return ["asv-runner", *(["pympler"] if self.has_object_sizes else [])]
        return ["pytest", "pytest-benchmark", *(["pytest-codspeed"] if self.mentions_codspeed else [])]

    def companions(self, framework: str) -> dict[str, Path]:
        """Returns what must be shipped beside the suite, by its path as a spec would give it.

        That is the package that holds the suite, and for pytest each `conftest.py` above it, and the configuration.
        """
        top = self.path
        while (top.parent / "__init__.py").is_file() and top.parent != top:
            top = top.parent
        found = [top, *(_pytest_files(top) if framework == "pytest" else ())]
        return {os.path.normpath(os.path.join(self.text, os.path.relpath(each, self.path))): each for each in found}


def _pytest_files(top: Path) -> Iterator[Path]:
    """Yields nothing unless a project's root lies above, since the files could otherwise be anybody's."""
    folders = [top, *top.parents]
    root = next((folder for folder in folders if _is_root(folder)), top.parent)
    for folder in folders[1 : folders.index(root) + 1]:
        yield from (folder / name for name in ("conftest.py", *_PYTEST_CONFIGURATIONS) if _is_for_pytest(folder / name))


def _is_root(folder: Path) -> bool:
    return any((folder / name).exists() for name in (*_PYTEST_CONFIGURATIONS, "setup.py", ".git"))


def _is_for_pytest(file: Path) -> bool:
    return file.is_file() and (file.name == "conftest.py" or "pytest" in file.name or b"pytest" in file.read_bytes())


def read_asv_configuration(path: Path) -> dict[str, Any]:
    """asv allows comments and trailing commas in its JSON."""
    import json5

    try:
        found = json5.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path} cannot be read: {error}", "check it with `asv check`") from None
    if not isinstance(found, dict):
        raise InputError(f"{path} holds no JSON object", "check it with `asv check`")
    return found


def asv_configuration_at(path: Path) -> Path | None:
    """Returns asv's configuration if `path` is that file, or the folder that holds it."""
    choices = [path] if path.name in ASV_CONFIGURATIONS else [path / name for name in ASV_CONFIGURATIONS]
    return next((choice for choice in choices if choice.is_file()), None)


def _python_files(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    for folder, folders, files in os.walk(path):
        folders[:] = [name for name in folders if name[0] != "." and not Path(folder, name, "pyvenv.cfg").exists()]
        yield from (Path(folder, name) for name in files if name.endswith(".py"))


def find_suite(text: str, path: Path) -> Suite:
    """Looks at the files' text only. Which benchmarks they hold is known once a host has imported them."""
    if configuration := asv_configuration_at(path):
        folder = configuration.parent / str(read_asv_configuration(configuration).get("benchmark_dir", "benchmarks"))
        if not folder.is_dir():
            raise InputError(f"{configuration} has its benchmarks in {folder}, which is no folder", "set benchmark_dir")
        text, path = os.path.join(text, os.path.relpath(folder, path)), folder
    counts, has_codspeed, has_sizes = dict.fromkeys(FRAMEWORKS, 0), False, False
    for number, file in enumerate(_python_files(path)):
        if number > _MOST_FILES:
            raise InputError(f"{text} has over {_MOST_FILES:,} Python files", "name the folder of the benchmarks")
        code = file.read_bytes() if file.is_file() and os.access(file, os.R_OK) else b""
        counts |= {name: counts[name] + bool(sign.search(code)) for name, sign in _SIGNS.items()}
        has_codspeed = has_codspeed or b"codspeed" in code
        has_sizes = has_sizes or bool(re.search(rb"def (mem_|Mem[A-Z_])", code))
    frameworks = ("asv",) if configuration else sorted(filter(counts.get, counts), key=lambda name: -counts[name])
    return Suite(os.path.normpath(text), Path(os.path.normpath(path)), tuple(frameworks), has_codspeed, has_sizes)


def read_suite(setting: Field) -> Suite:
    text = setting.text('"benchmarks"')
    path = setting.existing(text, "the file or folder")
    try:
        # A suite keeps its place among its companions only under a relative path.
        return find_suite(os.path.relpath(path, setting.folder) if text.startswith(("/", "~")) else text, path)
    except OSError as error:
        raise setting.error(f"{text} cannot be read: {error.strerror}", "check its permissions") from None


def read_framework(setting: Field) -> str:
    name = setting.text('"pytest"')
    if name not in FRAMEWORKS:
        raise setting.error(f"unknown framework `{name}`", suggest(name, FRAMEWORKS, "frameworks"))
    return name


def read_select(setting: Field) -> list[str]:
    return setting.texts('["*unique*"]')


def check_suite(suite: Suite, framework: str | None) -> None:
    """Refuses a suite without a sign of any benchmark, and names the paths beside it that have one."""
    if framework:
        return
    beside = (each for each in sorted(suite.path.parent.iterdir()) if re.search("bench|perf|test", each.name.lower()))
    near = [
        os.path.join(os.path.dirname(suite.text), each.name)
        for each in beside
        if each != suite.path and each.name not in ASV_CONFIGURATIONS and find_suite(each.name, each).frameworks
    ]
    expected = "a test needs the `benchmark` fixture or mark, and asv's functions are named as `time_NAME`"
    hint = f"did you mean {' or '.join(near[:3])}?" if near else f"{expected}; or else set `framework`"
    raise InputError(f"the suite {suite.text} has no benchmarks for pytest or asv", hint)
