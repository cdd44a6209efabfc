"""Which modules a project provides, as far as can be told without asking an index."""

import ast
import configparser
import re
import tomllib
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import webencodings
from packaging.utils import canonicalize_name

from fleet_coordinator.errors import InputError
from fleet_coordinator.starters.scripts import parse

# Modules whose project has another name.
_PROJECTS = {
    "PIL": "pillow",
    "absl": "absl-py",
    "attr": "attrs",
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "google": "protobuf",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}
_MARKS = ("pyproject.toml", "setup.cfg", "setup.py")
_NOT_INSTALLED = re.compile(r"(tests?|testing|bench\w*|asv_bench|docs?|examples?|scripts|tools|setup|conftest|noxfile)")
# What a project's name often has around its module's.
_AFFIXES = re.compile(r"^(python-?|py-?)|-?(python|py)$|(-(python|binary|headless|cpu|gpu|nightly|cu(da)?\d+x?))+$")


def project_of(module: str) -> str:
    return canonicalize_name(_PROJECTS.get(module, module))


def is_named_after(module: str, project: str) -> bool:
    return _AFFIXES.sub("", project) == _AFFIXES.sub("", project_of(module)) or project == project_of(module)


def wheel_modules(path: Path) -> set[str]:
    try:
        with zipfile.ZipFile(path) as wheel:
            members = wheel.namelist()
    except (OSError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} cannot be read as a wheel: {error}", "build or download it again") from None
    installed = (re.sub(r"^[^/]+\.data/(pure|plat)lib/", "", member) for member in members)
    return {re.split(r"[/.]", member)[0] for member in installed if member.endswith((".py", ".so"))}


def module_in(folder: Path, module: str) -> Path | None:
    """A folder without Python files is data, whatever its name."""
    package, file = folder / module, folder / f"{module}.py"
    if (package / "__init__.py").is_file():
        return package
    if file.is_file():
        return file
    return package if package.is_dir() and any(package.rglob("*.py")) else None


@dataclass(frozen=True)
class Checkout:
    """The source tree that a script lies in."""

    name: str
    # Where its modules may lie.
    folders: list[Path]
    # The modules that its build's settings list; empty where the build finds them by itself.
    listed: set[str]

    def provides(self, module: str) -> bool:
        if self.listed:
            return module in self.listed
        found = (path for folder in self.folders if (path := module_in(folder, module)))
        if (path := next(found, None)) is None or _NOT_INSTALLED.fullmatch(module):
            return False
        # Beside a package, a loose file at the top is a helper that no build installs.
        packages = (each.parent.name for folder in self.folders for each in folder.glob("*/__init__.py"))
        return path.is_dir() or path.parent != self.folders[0] or all(map(_NOT_INSTALLED.fullmatch, packages))


def checkout_around(script: Path) -> Checkout:
    """Without a build's settings above the script, it is the script's own folder, and has no name."""
    own = script.resolve().parent
    root = next((folder for folder in (own, *own.parents) if any((folder / mark).is_file() for mark in _MARKS)), own)
    described = [_from_pyproject(root / _MARKS[0]), _from_setup_cfg(root / _MARKS[1]), _from_setup_py(root / _MARKS[2])]
    name = next((name for name, _ in described if name), "")
    listed = {re.split(r"[.*]", word.rstrip("/").rpartition("/")[2])[0] for _, words in described for word in words}
    listed -= {"", "find:", "find_namespace:"}
    return Checkout(canonicalize_name(name), [root, root / "src", root / "python", root / "lib"], listed)


def _at(table: Any, path: str) -> Any:
    for key in path.split("."):
        table = table.get(key) if isinstance(table, dict) else None
    return table


def _from_pyproject(path: Path) -> tuple[str, list[str]]:
    try:
        table = tomllib.loads(webencodings.decode(path.read_bytes(), "utf-8")[0])
    except (OSError, ValueError):
        return "", []
    places = (
        "setuptools.py-modules",
        "setuptools.packages",
        "setuptools.packages.find.include",
        "hatch.build.targets.wheel.packages",
        "poetry.packages",
        "flit.module.name",
        "maturin.module-name",
    )
    found = (_at(table, f"tool.{place}") for place in places)
    items = (item for value in found for item in (value if isinstance(value, list) else [value]))
    words = (_at(item, "include") or item for item in items)
    name = _at(table, "project.name") or _at(table, "tool.poetry.name")
    return name if isinstance(name, str) else "", [word for word in words if isinstance(word, str)]


def _from_setup_cfg(path: Path) -> tuple[str, list[str]]:
    settings = configparser.ConfigParser(interpolation=None)
    try:
        settings.read_string(webencodings.decode(path.read_bytes(), "utf-8")[0])
    except (OSError, configparser.Error):
        return "", []
    lists = " ".join(settings.get("options", key, fallback="") for key in ("py_modules", "packages"))
    return settings.get("metadata", "name", fallback=""), lists.replace(",", " ").split()


def _from_setup_py(path: Path) -> tuple[str, list[str]]:
    """Only what it passes to setup() as literals."""
    try:
        tree = parse(path)
    except InputError:
        return "", []
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("setup"))
    given = {keyword.arg: keyword.value for call in calls for keyword in call.keywords}

    def texts(key: str) -> list[str]:
        value = given.get(key)
        items = value.elts if isinstance(value, ast.List | ast.Tuple) else [value]
        return [item.value for item in items if isinstance(item, ast.Constant) and isinstance(item.value, str)]

    return "".join(texts("name")), texts("py_modules") + texts("packages")
