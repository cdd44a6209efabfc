"""Follows a suite's imports to the packages, helper modules and data that it needs."""

import ast
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from fleet_coordinator.errors import InputError
from fleet_coordinator.spec.settings.suites import PYTEST_CONFIGURATIONS, has_benchmarks, python_files
from fleet_coordinator.starters.needs import Needs, Side, checkout_at, module_in, project_of
from fleet_coordinator.starters.scripts import import_statements, parse
from fleet_coordinator.starters.suites.finding import FoundSuite, project_around
from fleet_coordinator.starters.suites.plugins import named_plugins, plugins_for, pytest_options

# fleet installs these by itself. asv's own module is not among them.
_FRAMEWORKS = {"pytest", "pytest-benchmark", "pytest-codspeed", "asv-runner"}
_TAKES_PATH = re.compile(r"(.*\.)?(open|Path|join|joinpath|with_name|listdir|fromfile|genfromtxt|read\w*|load\w*)")


class SuiteContents:
    """The suite's code is read, and never run."""

    def __init__(self, found: FoundSuite, sides: Sequence[Side]) -> None:
        self._found, self._sides = found, sides
        self.needs, self.notes = Needs(), list[str]()
        path = found.suite.path
        self._shipped = [path, *found.suite.companions(found.framework).values()]
        own = path if path.is_dir() else path.parent
        self._root = project_around(path) or own
        self._checkout = checkout_at(self._root)
        beside = [own / name for name in PYTEST_CONFIGURATIONS if (own / name).is_file()]
        configuration, options = pytest_options([*self._shipped, *beside] if found.framework == "pytest" else ())
        self._sources = self._starting_files()
        self._folders = [*dict.fromkeys(map(self._import_root, self._sources))]
        self._folders += [(configuration or path).parent / each for each in options.get("pythonpath", ())]
        # The modules that the sides install.
        self.provided: set[str] = set()
        # The folders of helpers that the framework does not put on the path.
        self.import_folders: set[Path] = set()
        trees = [tree for source in self._sources if (tree := self._read(source))]
        if found.framework == "pytest":
            self.needs.projects |= plugins_for(trees, options)
        self.needs.projects -= {*_FRAMEWORKS, *(side.project for side in sides)}

    def _starting_files(self) -> list[Path]:
        """asv imports every file. Among pytest's, benchmarks may be a few among many tests."""
        path = self._found.suite.path
        files = list(python_files(path))
        if self._found.framework == "pytest":
            own = [file for file in files if has_benchmarks(file, "pytest")]
            # A fixture that wraps `benchmark` could make a benchmark of any test.
            files = files if any(file.name == "conftest.py" for file in own) else own
        folders = dict.fromkeys(folder for file in files for folder in file.parents)
        names = ("__init__.py", "conftest.py") if self._found.framework == "pytest" else ("__init__.py",)
        around = (folder / name for folder in folders for name in names)
        return list(dict.fromkeys([*files, *(file for file in around if self._is_shipped(file) and file.is_file())]))

    def _is_shipped(self, path: Path) -> bool:
        return any(path.is_relative_to(each) for each in [*self._shipped, *self.needs.files])

    def _import_root(self, file: Path) -> Path:
        markers = (folder / "__init__.py" for folder in file.parents)
        return next((each.parent for each in markers if not (each.is_file() and self._is_shipped(each))), file.parent)

    def _read(self, source: Path) -> ast.Module | None:
        try:
            tree = parse(source)
        except InputError as error:
            self.notes.append(f"{error.message.replace(str(source), os.path.relpath(source))}; its imports are unknown")
            return None
        # Most of a conftest.py's fixtures serve other tests.
        for node in import_statements(tree, in_functions=source.name != "conftest.py"):
            names = [alias.name for alias in node.names]
            if isinstance(node, ast.ImportFrom):
                names = [f"{node.module}.{name}" if node.module else name for name in names]
            for name in names:
                if isinstance(node, ast.ImportFrom) and node.level:
                    self._follow_relative(source, node.level, name)
                else:
                    self._import(name)
        for name in named_plugins(tree):
            self._import(name)
        for data in self._data(source, tree):
            self._ship(data)
        return tree

    def _import(self, name: str) -> None:
        module = name.partition(".")[0]
        if not module or module in sys.stdlib_module_names:
            return
        if any(side.provides(module, self._checkout) for side in self._sides):
            self.provided.add(module)
            return
        folders = dict.fromkeys([*self._folders, self._root])
        if (local := next(filter(None, (module_in(folder, module) for folder in folders)), None)) is None:
            self.needs.projects.add(project_of(module))
            return
        if local.parent not in self._folders:
            self.import_folders.add(local.parent)
        self._ship(Path(os.path.normpath(local)))
        self._follow(local.parent, name)

    def _follow_relative(self, source: Path, level: int, name: str) -> None:
        folder = source.parents[min(level, len(source.parents)) - 1]
        if self._is_shipped(folder / "__init__.py"):
            self._follow(folder, name)
        elif (note := f"{os.path.relpath(source)} has a relative import from outside the suite") not in self.notes:
            self.notes.append(note)

    def _follow(self, folder: Path, name: str) -> None:
        for part in name.split("."):
            folder /= part
            files = (folder / "__init__.py", folder.parent / f"{part}.py")
            self._sources += [file for file in files if file.is_file() and file not in self._sources]

    def _ship(self, path: Path) -> None:
        if not self._is_shipped(path):
            self.needs.files = [*(each for each in self.needs.files if not each.is_relative_to(path)), path]

    def _data(self, source: Path, tree: ast.Module) -> Iterator[Path]:
        """Yields the files and folders of the project that the code names where a path is expected."""
        folders = [folder for folder in source.parents if folder.is_relative_to(self._root)]
        for text in _path_literals(tree):
            paths = (Path(os.path.normpath(folder / text)) for folder in folders)
            path = next(filter(os.path.exists, paths), None)
            if path is None or not path.is_relative_to(self._root) or source.is_relative_to(path):
                continue
            is_hidden = any(part.startswith(".") for part in path.relative_to(self._root).parts)
            # A folder of code could hide the package that is to be measured.
            if not is_hidden and not (path.is_dir() and any(python_files(path))):
                yield path


def _path_literals(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        operands: list[ast.expr] = []
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
            operands = [node.right]
        elif isinstance(node, ast.Call) and _TAKES_PATH.fullmatch(ast.unparse(node.func)):
            operands = node.args
        yield from (each.value for each in operands if isinstance(each, ast.Constant) and isinstance(each.value, str))
