"""Guesses where each module that a script imports comes from: a compared package, a local file, or an index."""

import ast
import configparser
import re
import sys
import tomllib
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import webencodings
from packaging.utils import canonicalize_name

from fleet_coordinator.errors import InputError
from fleet_coordinator.spec.environments.contents import Contents
from fleet_coordinator.starters.scripts import imports, parse

# The PyPI names of common modules whose project is named differently.
_PROJECTS = {
    "PIL": "pillow",
    "_pytest": "pytest",
    "absl": "absl-py",
    "attr": "attrs",
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "google": "protobuf",
    "mpl_toolkits": "matplotlib",
    "odf": "odfpy",
    "pkg_resources": "setuptools",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "xdist": "pytest-xdist",
    "yaml": "pyyaml",
}
BUILD_FILES = ("pyproject.toml", "setup.cfg", "setup.py")
EXTENSION_FILES = ("setup.py", "meson.build", "CMakeLists.txt")
_NOT_INSTALLED = re.compile(r"(tests?|testing|bench\w*|asv_bench|docs?|examples?|scripts|tools|setup|conftest|noxfile)")
# Prefixes and suffixes that a project's name often adds to its module's name, as in python-dateutil.
_AFFIXES = re.compile(r"^(python-?|py-?)|-?(python|py)$|(-(python|binary|headless|cpu|gpu|nightly|cu(da)?\d+x?))+$")
# How setuptools, meson and CMake start to declare an extension module.
_EXTENSION = re.compile(
    r"""(?:(?:Extension|extension_module)\(\s*(?:name\s*=\s*)?["']"""
    r"|(?i:(?:pybind11|nanobind)_add_module|python3?_add_library)\(\s*)(\w+)"
)


def project_of(module: str) -> str:
    return canonicalize_name(_PROJECTS.get(module, module))


def is_named_after(module: str, project: str) -> bool:
    is_alike = _AFFIXES.sub("", project) == _AFFIXES.sub("", project_of(module))
    return bool(project) and (is_alike or project == project_of(module))


def wheel_modules(path: Path) -> set[str]:
    try:
        with zipfile.ZipFile(path) as wheel:
            members = wheel.namelist()
    except (OSError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} cannot be read as a wheel: {error}", "build or download it again") from None
    installed = (re.sub(r"^[^/]+\.data/(pure|plat)lib/", "", member) for member in members)
    return {re.split(r"[/.]", member)[0] for member in installed if member.endswith((".py", ".so"))}


def module_in(folder: Path, module: str) -> Path | None:
    """Returns the module's file or package in `folder`, or None. A folder with no Python files does not count."""
    package, file = folder / module, folder / f"{module}.py"
    if (package / "__init__.py").is_file():
        return package
    if file.is_file():
        return file
    return package if package.is_dir() and any(package.rglob("*.py")) else None


def is_project(folder: Path) -> bool:
    return any((folder / name).is_file() for name in ("pyproject.toml", "setup.py"))


@dataclass(frozen=True)
class Checkout:
    name: str
    # The folders that may hold the project's modules, starting with its root.
    folders: list[Path]
    # The modules that the build configuration lists. Empty if the build discovers them itself.
    listed: set[str]
    # The top-level modules of the extensions that the build files name.
    compiled: set[str]

    def provides(self, module: str) -> bool:
        if module in self.compiled or self.listed:
            return module in self.compiled | self.listed
        found = (path for folder in self.folders if (path := module_in(folder, module)))
        if (path := next(found, None)) is None or _NOT_INSTALLED.fullmatch(module):
            return False
        if path.parent != self.folders[0] or is_named_after(module, self.name):
            return True
        root, source = self.folders[0], self.folders[0] / "src"
        # Nothing in the root of a project with a src layout is installed.
        if path.is_dir():
            return not any(source.glob("*/__init__.py"))
        # If the project has any other module, a single file in its root is a helper script.
        packages = (each.parent.name for folder in self.folders for each in folder.glob("*/__init__.py"))
        files = [*source.glob("*.py"), *(file for file in root.glob("*.py") if is_named_after(file.stem, self.name))]
        return all(map(_NOT_INSTALLED.fullmatch, packages)) and not (self.compiled or files)

    def modules(self) -> set[str]:
        names = {path.name.removesuffix(".py") for folder in self.folders for path in folder.glob("*")}
        return set(filter(self.provides, names | self.listed | self.compiled))


def checkout_around(script: Path) -> Checkout:
    """Returns the nearest project that contains the script, or else the script's folder as a nameless checkout."""
    own = script.resolve().parent
    return checkout_at(
        next((folder for folder in (own, *own.parents) if any((folder / name).is_file() for name in BUILD_FILES)), own)
    )


def checkout_at(root: Path) -> Checkout:
    described = [_from_pyproject(root), _from_setup_cfg(root), _from_setup_py(root)]
    name = next((name for name, _ in described if name), "")
    listed = {re.split(r"[.*]", word.rstrip("/").rpartition("/")[2])[0] for _, words in described for word in words}
    listed -= {"", "find:", "find_namespace:"}
    folders = [root, root / "src", root / "python", root / "lib"]
    return Checkout(canonicalize_name(name), folders, listed, _extensions(root))


def _extensions(root: Path) -> set[str]:
    files = (root / name for name in EXTENSION_FILES)
    return {name for file in files if file.is_file() for name in _EXTENSION.findall(file.read_text("latin-1"))}


def _at(table: Any, path: str) -> Any:
    for key in path.split("."):
        table = table.get(key) if isinstance(table, dict) else None
    return table


def _from_pyproject(root: Path) -> tuple[str, list[str]]:
    try:
        table = tomllib.loads(webencodings.decode((root / "pyproject.toml").read_bytes(), "utf-8")[0])
    except (OSError, ValueError):
        return "", []
    keys = (
        "setuptools.py-modules",
        "setuptools.packages",
        "setuptools.packages.find.include",
        "hatch.build.targets.wheel.packages",
        "poetry.packages",
        "flit.module.name",
        "maturin.module-name",
    )
    found = (_at(table, f"tool.{key}") for key in keys)
    items = (item for value in found for item in (value if isinstance(value, list) else [value]))
    words = (_at(item, "include") or item for item in items)
    name = _at(table, "project.name") or _at(table, "tool.poetry.name")
    return name if isinstance(name, str) else "", [word for word in words if isinstance(word, str)]


def _from_setup_cfg(root: Path) -> tuple[str, list[str]]:
    settings = configparser.ConfigParser(interpolation=None)
    try:
        settings.read_string(webencodings.decode((root / "setup.cfg").read_bytes(), "utf-8")[0])
    except (OSError, configparser.Error):
        return "", []
    lists = " ".join(settings.get("options", key, fallback="") for key in ("py_modules", "packages"))
    return settings.get("metadata", "name", fallback=""), lists.replace(",", " ").split()


def _from_setup_py(root: Path) -> tuple[str, list[str]]:
    """Returns the project's name and modules, as far as setup.py passes them to setup() as literals."""
    try:
        tree = parse(root / "setup.py")
    except InputError:
        return "", []
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("setup"))
    given = {keyword.arg: keyword.value for call in calls for keyword in call.keywords}

    def texts(key: str) -> list[str]:
        value = given.get(key)
        items = value.elts if isinstance(value, ast.List | ast.Tuple) else [value]
        return [item.value for item in items if isinstance(item, ast.Constant) and isinstance(item.value, str)]

    return "".join(texts("name")), texts("py_modules") + texts("packages")


@dataclass(frozen=True)
class Side:
    """One of the wheels, versions or sources to compare, which becomes a variant."""

    project: str
    # For a source, this may be its ref or its folder's name.
    version: str
    settings: dict[str, Any]
    # The top-level modules, which are known only for a wheel or an sdist on this machine.
    modules: set[str] | None = None
    # The project's folder, if it is on this machine.
    checkout: Checkout | None = None
    # For an environment on this machine: its packages. An environment has no `project`, and `version` is its name.
    contents: Contents | None = None
    # What the user should know of how this side was read.
    notes: tuple[str, ...] = ()

    @property
    def is_environment(self) -> bool:
        return "environment" in self.settings

    @property
    def is_built(self) -> bool:
        return "project" in self.settings

    def provides(self, module: str, around_script: Checkout) -> bool:
        if self.is_environment:
            return False
        if self.modules and (module in self.modules or not self.is_built):
            return module in self.modules
        # Of a URL, only the repository's name is known, which is also that of a clone's folder.
        is_clone = self.is_built and canonicalize_name(around_script.folders[0].name) == self.project
        checkout = self.checkout or (around_script if is_clone or around_script.name == self.project else None)
        if is_named_after(module, self.project):
            return True
        return checkout is not None and (is_named_after(module, checkout.name) or checkout.provides(module))


@dataclass
class Needs:
    projects: set[str] = field(default_factory=set)
    files: list[Path] = field(default_factory=list)
    # Modules next to the script that are not shipped, since they would shadow a compared package.
    left_out: list[Path] = field(default_factory=list)


def needs_of(script: Path, sides: Sequence[Side]) -> Needs:
    """Returns the packages and files that a script needs, following the imports of its local modules too."""
    needs, checkout = Needs(), checkout_around(script)
    sources, seen = [script], set(sys.stdlib_module_names)
    for source in sources:
        for module in sorted(set(imports(parse(source))) - seen):
            seen.add(module)
            local = module_in(script.parent, module)
            if provider := next((side for side in sides if side.provides(module, checkout)), None):
                if local == script:
                    raise InputError(
                        f"{script} would be imported in place of the module `{module}` of {provider.project}",
                        f"rename it, for example to {script.with_name(f'bench_{script.name}')}",
                    )
                if local:
                    needs.left_out.append(local)
            elif local is None:
                needs.projects.add(project_of(module))
            elif local != script:
                needs.files.append(local)
                sources += sorted(local.rglob("*.py")) if local.is_dir() else [local]
    needs.projects -= {side.project for side in sides}
    return needs
