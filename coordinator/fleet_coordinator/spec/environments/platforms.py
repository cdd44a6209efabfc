"""Decides which of a file's entries are for a platform, by PEP 508's markers and by conda's selectors."""

import ast
import platform as this_machine
import re
from collections.abc import Collection
from functools import lru_cache

from packaging.markers import Marker
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from fleet_coordinator.spec.environments.listing import Platform
from fleet_coordinator.spec.environments.pasted import Pasted

_SYSTEMS = {"linux": ("linux", "Linux"), "osx": ("darwin", "Darwin"), "win": ("win32", "Windows")}
_SELECTOR_WORDS = {
    *("linux", "osx", "win", "unix", "linux64", "osx64", "win64", "win32", "linux32"),
    *("x86", "x86_64", "aarch64", "arm64", "ppc64le", "s390x", "and", "or", "not"),
}
# Tests of the extras and groups that are switched on. `packaging` knows only one `extra` at a time.
_EXTRA_TEST = re.compile(
    r"""extra\s*(?P<sign>[=!]=)\s*["'](?P<extra>[^"']*)["']"""
    r"""|["'](?P<member>[^"']*)["']\s+(?P<negation>not\s+)?in\s+(?P<set>extras|dependency_groups)"""
)
_parsed = lru_cache(maxsize=4096)(Marker)


def own_subdir() -> str:
    system = {"Darwin": "osx", "Windows": "win"}.get(this_machine.system(), "linux")
    machine = this_machine.machine().lower()
    return f"{system}-{'64' if machine in ('x86_64', 'amd64') else machine}"


def platform_of(subdir: str, python: str) -> Platform:
    """Returns the platform of CPython on a machine of which only conda's name is known."""
    system, _, arch = subdir.partition("-")
    sys_platform, platform_system = _SYSTEMS.get(system, _SYSTEMS["linux"])
    full = python if python.count(".") > 1 else f"{python}.0"
    markers = {
        "sys_platform": sys_platform,
        "platform_system": platform_system,
        "os_name": "nt" if system == "win" else "posix",
        "platform_machine": arch if arch != "64" else "AMD64" if system == "win" else "x86_64",
        "implementation_name": "cpython",
        "platform_python_implementation": "CPython",
        "python_version": ".".join(full.split(".")[:2]),
        "python_full_version": full,
        "implementation_version": full,
    }
    return Platform(subdir, markers)


def python_of(platform: Platform) -> str:
    return platform.markers.get("python_full_version") or platform.markers.get("python_version", "")


def holds(file: Pasted, line: int, marker: str, platform: Platform, active: Collection[str] = ()) -> bool:
    """Evaluates a marker. `active` has the extras and the dependency groups that are switched on."""

    def decided(test: re.Match[str]) -> str:
        if test["sign"]:
            is_true = (test["extra"] in active) == (test["sign"] == "==")
        else:
            is_true = (test["set"] != "extras" and test["member"] in active) != bool(test["negation"])
        return "os_name != ''" if is_true else "os_name == ''"

    try:
        return not marker or _parsed(_EXTRA_TEST.sub(decided, marker)).evaluate(dict(platform.markers))
    except (ValueError, KeyError, RecursionError):
        raise file.unreadable(line, marker, "a marker", "write it as sys_platform == 'linux'") from None


def check_python(file: Pasted, required: str, platform: Platform) -> None:
    python = python_of(platform)
    if python and not SpecifierSet(required).contains(python, prereleases=True):
        raise file.error(0, f"it is for Python {required}, and not for {python}", "set `python` to such a version")


def checked_specifier(file: Pasted, text: str) -> str:
    try:
        SpecifierSet(text)
    except InvalidSpecifier:
        raise file.unreadable(0, text, "a range of Python versions", 'write it as ">=3.11"') from None
    return text


def is_selector(text: str) -> bool:
    """Whether the text is an expression such as `linux and not aarch64`. Any other comment in brackets is prose."""
    if not re.fullmatch(r"[\w ()]{1,200}", text) or not set(re.findall(r"\w+", text)) <= _SELECTOR_WORDS:
        return False
    try:
        tree = ast.parse(text.strip(), mode="eval")
    except SyntaxError:
        return False
    return not any(isinstance(node, ast.Call | ast.Tuple) for node in ast.walk(tree))


def selects(selector: str, subdir: str) -> bool:
    system, _, arch = subdir.partition("-")
    names = {system, system + arch, *(("x86", "x86_64") if arch == "64" else (arch,))}
    if system != "win":
        names.add("unix")

    def value(node: ast.expr) -> bool:
        if isinstance(node, ast.BoolOp):
            return (all if isinstance(node.op, ast.And) else any)(map(value, node.values))
        return not value(node.operand) if isinstance(node, ast.UnaryOp) else ast.unparse(node) in names

    return not selector or value(ast.parse(selector.strip(), mode="eval").body)
