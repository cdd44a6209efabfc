"""Reads `suite`: finds where its benchmarks are, which framework they are for, and which files they need."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fleet_coordinator.errors import InputError, suggest
from fleet_coordinator.spec.toml import read_text
from fleet_coordinator.spec.values import Field

FRAMEWORKS = ("pytest", "asv")
ASV_CONFIGURATIONS = ("asv.conf.json", "asv.conf.jsonc")
# In pytest's order of preference.
PYTEST_CONFIGURATIONS = (
    "pytest.toml",
    ".pytest.toml",
    "pytest.ini",
    ".pytest.ini",
    "pyproject.toml",
    "tox.ini",
    "setup.cfg",
)
_PYTEST_SECTION = re.compile(rb"^\s*\[(tool[.:])?pytest[].]", re.MULTILINE)
_SIGNS = {
    "pytest": re.compile(
        rb"def \w+\((([^()]|\([^()]*\))*?[\s,])?(codspeed_)?benchmark\s*[,:)]|mark\.(codspeed_)?benchmark\b"
        rb"|(usefixtures|getfixturevalue)\([^)]*[\"']benchmark[\"']"
    ),
    "asv": re.compile(rb"def ((time|timeraw|peakmem|mem|track)_|(Time|Timeraw|PeakMem|Mem|Track)[A-Z_])"),
}
_SUITE_NAME = re.compile("bench|perf|test|asv", re.IGNORECASE)
_SKIPPED_FOLDERS = ("__pycache__", "node_modules", "site-packages")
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

    def requirements(self, framework: str) -> list[str]:
        """A suite's `conftest.py` may use the hooks and types of its plugin, so that is installed too."""
        if framework == "asv":
            return ["asv-runner", *(["pympler"] if self.has_object_sizes else [])]
        return ["pytest", "pytest-benchmark", *(["pytest-codspeed"] if self.mentions_codspeed else [])]

    def companions(self, framework: str) -> dict[str, Path]:
        """Returns what must be shipped beside the suite, by its path as a spec would give it.

        That is the package that holds the suite, and for pytest each `conftest.py` above it, and the configuration.
        """
        top = _package_around(self.path)
        found = [top, *(_pytest_files(top) if framework == "pytest" else ())]
        return {os.path.normpath(os.path.join(self.text, os.path.relpath(each, self.path))): each for each in found}


def _package_around(path: Path) -> Path:
    """Stops short of a package that the project installs, since a shipped copy would hide the one to be measured."""
    chain = [path]
    while (chain[-1].parent / "__init__.py").is_file() and chain[-1].parent != chain[-1]:
        chain.append(chain[-1].parent)
    outside = chain[-1].parent
    if _is_root(outside) or (outside.name in ("src", "python", "lib") and _is_root(outside.parent)):
        return next((each for each in reversed(chain) if each.is_dir() and _SUITE_NAME.search(each.name)), chain[-1])
    return chain[-1]


def _pytest_files(top: Path) -> Iterator[Path]:
    """Without a project's root above, only the suite's own folder counts: other files could be anybody's."""
    folders = [top, *top.parents]
    root = next((folder for folder in folders if _is_root(folder)), top.parent)
    for folder in folders[1 : folders.index(root) + 1]:
        yield from (folder / name for name in ("conftest.py", *PYTEST_CONFIGURATIONS) if _is_for_pytest(folder / name))


def _is_root(folder: Path) -> bool:
    return any((folder / name).exists() for name in (*PYTEST_CONFIGURATIONS, "setup.py", ".git"))


def _is_for_pytest(file: Path) -> bool:
    is_named = file.name == "conftest.py" or "pytest" in file.name
    return file.is_file() and (is_named or bool(_PYTEST_SECTION.search(_content(file))))


def _content(file: Path) -> bytes:
    return file.read_bytes() if file.is_file() and os.access(file, os.R_OK) else b""


def read_asv_configuration(path: Path) -> dict[str, Any]:
    """asv allows comments and trailing commas in its JSON."""
    import json5

    text = read_text(path, "asv's configuration")
    try:
        found = json5.loads(text)
    except (ValueError, RecursionError) as error:
        reason = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
        reason = reason.replace("<string>:", "line ") if text.strip() else "it is empty"
        raise InputError(f"{path} is not valid JSON: {reason}", "mend it, or name the benchmarks' folder") from None
    if not isinstance(found, dict):
        raise InputError(f"{path} holds no JSON object", "mend it, or name the benchmarks' folder")
    return found


def asv_configuration_at(path: Path) -> Path | None:
    """Returns asv's configuration if `path` is that file, under any name, or the folder that holds it."""
    choices = [path] if path.suffix in (".json", ".jsonc") else []
    return next(filter(Path.is_file, [*choices, *(path / name for name in ASV_CONFIGURATIONS)]), None)


def asv_benchmark_folder(configuration: Path) -> Path:
    name = read_asv_configuration(configuration).get("benchmark_dir") or "benchmarks"
    return Path(os.path.normpath(configuration.parent / str(name)))


def python_files(path: Path) -> Iterator[Path]:
    """Leaves out hidden folders and environments, such as those that asv keeps beside its benchmarks."""
    if path.is_file():
        yield path
    for folder, folders, files in os.walk(path):
        folders[:] = sorted(name for name in folders if not _is_skipped(Path(folder, name)))
        yield from (Path(folder, name) for name in sorted(files) if name.endswith(".py"))


def _is_skipped(folder: Path) -> bool:
    is_environment = any(os.path.exists(folder / name) for name in ("pyvenv.cfg", "conda-meta"))
    return folder.name.startswith(".") or folder.name in _SKIPPED_FOLDERS or is_environment


def has_benchmarks(file: Path, framework: str) -> bool:
    return bool(_SIGNS[framework].search(_content(file)))


def find_suite(text: str, path: Path) -> Suite:
    """Looks at the files' text only. Which benchmarks they hold is known once a host has imported them."""
    if configuration := asv_configuration_at(path):
        folder = asv_benchmark_folder(configuration)
        if not os.path.isdir(folder):
            raise InputError(
                f"{configuration} has its benchmarks in {folder}, which is no folder",
                "set `benchmark_dir` there, or name the benchmarks' folder",
            )
        text, path = os.path.join(text, os.path.relpath(folder, path)), folder
    counts, has_codspeed, has_sizes = dict.fromkeys(FRAMEWORKS, 0), False, False
    for number, file in enumerate(python_files(path)):
        if number > _MOST_FILES:
            raise InputError(f"{text} has over {_MOST_FILES:,} Python files", "name the folder of the benchmarks")
        code = _content(file)
        shown = [name for name, sign in _SIGNS.items() if sign.search(code)]
        # Beside pytest's benchmarks, a function such as `time_limit` is a helper.
        for name in shown[:1]:
            counts[name] += 1
        has_codspeed = has_codspeed or b"codspeed" in code
        has_sizes = has_sizes or bool(re.search(rb"def (mem_|Mem[A-Z_])", code))
    above = (file for file in _pytest_files(_package_around(path)) if counts["pytest"])
    has_codspeed = has_codspeed or any(_needs_codspeed(file) for file in above)
    frameworks = ("asv",) if configuration else sorted(filter(counts.get, counts), key=lambda name: -counts[name])
    return Suite(os.path.normpath(text), Path(os.path.normpath(path)), tuple(frameworks), has_codspeed, has_sizes)


def _needs_codspeed(file: Path) -> bool:
    return bool(re.search(rb"pytest_codspeed|--codspeed", _content(file)))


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


def _suites_beside(path: Path) -> Iterator[str]:
    for each in sorted(path.parent.glob("*")):
        if each != path and _SUITE_NAME.search(each.name) and (each.is_dir() or each.suffix == ".py"):
            with contextlib.suppress(InputError, OSError):
                yield from [each.name] if find_suite(each.name, each).frameworks else []


def check_suite(suite: Suite, framework: str | None) -> None:
    """Refuses a suite without a sign of any benchmark, and names the paths beside it that have one."""
    if framework:
        return
    near = [os.path.normpath(os.path.join(suite.text, "..", name)) for name in _suites_beside(suite.path)]
    expected = "a test needs the `benchmark` fixture or mark, and asv's functions are named as `time_NAME`"
    hint = f"did you mean {' or '.join(near[:3])}?" if near else f"{expected}; or else set `framework`"
    raise InputError(f"the suite {suite.text} has no benchmarks for pytest or asv", hint)
