"""Tells from a Python file's source whether it is a workload, a script that does work, or a test suite."""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from fleet_coordinator.errors import InputError
from fleet_coordinator.wording.names import listed

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef

_FRAMEWORKS = {
    "pytest_codspeed": "pytest-codspeed",
    "pytest_benchmark": "pytest-benchmark",
    "asv_runner": "asv",
    "pytest": "pytest",
    "unittest": "unittest",
}
_ASV_NAME = re.compile(r"(time|timeraw|mem|peakmem|track)_")
_TEST_NAME = re.compile(r"test(_|[A-Z0-9]|$)")
_TEST_FILE = re.compile(r"test_.*|.*_test|tests?")
# Calls that only set things up, and so do not count as work to measure.
_PREPARATION = re.compile(
    r"(sys\.path|os\.environ|warnings|logging|logger|log|faulthandler|gc|pytest)\..*|print|os\.(chdir|makedirs)"
    r"|(.*\.)?(\w*seed\w*|set_?(num_|default|print|err|recursion|option|grad|float32|start)\w*|use|register\w*"
    r"|add_argument|load_dotenv|config\.update)"
)
_EXAMPLE_BUILD = "def build(): return lambda: work()"


def parse(path: Path) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(path.read_bytes())
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{path} is not Python: {error}", 'run other programs with command = "…"') from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}", "check its permissions") from None


def import_statements(node: ast.AST, in_functions: bool = True) -> Iterator[ast.Import | ast.ImportFrom]:
    """Skips the imports that are optional, as those inside try/except are, and those for type checkers."""
    children: Iterable[ast.AST] = ast.iter_child_nodes(node)
    if isinstance(node, ast.Import | ast.ImportFrom):
        yield node
    elif isinstance(node, ast.If) and ast.unparse(node.test).rpartition(".")[2] == "TYPE_CHECKING":
        children = node.orelse
    elif _is_guarded(node) or (isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and not in_functions):
        children = ()
    for child in children:
        yield from import_statements(child, in_functions)


def _is_guarded(node: ast.AST) -> bool:
    if isinstance(node, ast.With):
        return any(re.search(r"suppress\(.*(Import|NotFound)Error", ast.unparse(item)) for item in node.items)
    return isinstance(node, ast.Try) and bool(node.handlers)


def imports(tree: ast.AST) -> Iterator[str]:
    """Yields the top-level names of the modules that the code cannot do without."""
    for node in import_statements(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif node.module and not node.level:
            yield node.module.partition(".")[0]


def _flattened(body: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    """Yields the statements, with each `if` and `try` replaced by the statements of its branches."""
    for node in body:
        if isinstance(node, ast.If):
            yield from _flattened([*node.body, *node.orelse])
        elif isinstance(node, ast.Try):
            yield from _flattened([*node.body, *node.orelse, *node.finalbody])
        else:
            yield node


def _names(nodes: Iterable[ast.AST], context: type[ast.expr_context] = ast.Load) -> set[str]:
    found = (inner for node in nodes for inner in ast.walk(node))
    return {name.id for name in found if isinstance(name, ast.Name) and isinstance(name.ctx, context)}


def _calls(node: ast.AST) -> list[str]:
    return [ast.unparse(call.func) for call in ast.walk(node) if isinstance(call, ast.Call)]


def _is_assignment(node: ast.stmt) -> bool:
    return isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign)


def _returns_function(definition: Definition) -> bool:
    inner = {node.name for node in definition.body if isinstance(node, Definition)}
    values = (node.value for node in definition.body if isinstance(node, ast.Return))
    return any(isinstance(value, ast.Lambda) or (isinstance(value, ast.Name) and value.id in inner) for value in values)


class Source:
    def __init__(self, path: Path) -> None:
        self.path, self.tree = path, parse(path)
        top = list(_flattened(self.tree.body))
        self._definitions = {node.name: node for node in top if isinstance(node, Definition)}
        self._statements = [node for node in top if not isinstance(node, Definition | ast.Import | ast.ImportFrom)]
        guards = (node for node in self.tree.body if isinstance(node, ast.If) and "__name__" in _names([node.test]))
        self._main = [node for guard in guards for node in _flattened(guard.body) if node in self._statements]
        self._reached = self._reached_from(self._statements)

    def _reached_from(self, statements: Iterable[ast.stmt]) -> set[str]:
        """Returns the names of the functions and classes that the statements use, directly or indirectly."""
        reached = list(_names(statements) & self._definitions.keys())
        for name in reached:
            reached += _names([self._definitions[name]]) & self._definitions.keys() - set(reached)
        return set(reached)

    def _is_work(self, node: ast.stmt) -> bool:
        """Returns whether a top-level statement does work worth timing, and is not just set-up for the definitions."""
        is_preparation = all(_PREPARATION.fullmatch(call) for call in _calls(node))
        if isinstance(node, ast.For | ast.While):
            return True
        if not self._definitions:
            return not (isinstance(node, ast.Pass) or isinstance(getattr(node, "value", None), ast.Constant))
        if not _is_assignment(node):
            return not is_preparation
        unused = [definition for name, definition in self._definitions.items() if name not in self._reached]
        if not unused or node in self._main:
            return not is_preparation
        # An assignment such as `DATA = make_data()` is not work if it only feeds a function that nothing calls.
        others = [other for other in self._statements if other is not node and _is_assignment(other)]
        is_input = not _names([node], ast.Store).isdisjoint(_names([*unused, *others]))
        return not (is_input or is_preparation)

    @property
    def _work(self) -> list[ast.stmt]:
        return [node for node in self._statements if self._is_work(node)]

    @property
    def is_workload(self) -> bool:
        """Whether the file defines `build`, and calls none of its own functions to do work when it is run."""
        build = self._definitions.get("build")
        is_function = isinstance(build, ast.FunctionDef | ast.AsyncFunctionDef)
        return is_function and "build" not in self._reached and not self._reached_from(self._work)

    def _uncalled_functions(self) -> Iterator[tuple[ast.FunctionDef | ast.AsyncFunctionDef, bool]]:
        """Yields each function that only a test runner would call, and whether it is a method."""
        for name, definition in self._definitions.items():
            members = definition.body if isinstance(definition, ast.ClassDef) else [definition]
            for member in members if name not in self._reached else ():
                if isinstance(member, ast.FunctionDef | ast.AsyncFunctionDef):
                    yield member, member is not definition

    def required_runner(self) -> str:
        """Returns the name of the test runner that the file needs, or an empty string if it runs by itself."""
        if self.path.name == "conftest.py":
            return "pytest"
        if self.is_workload and _returns_function(self._definitions["build"]):
            return ""
        imported = set(imports(self.tree))
        framework = next((name for module, name in _FRAMEWORKS.items() if module in imported), "")
        tests = [function for function, _ in self._uncalled_functions() if _TEST_NAME.match(function.name)]
        arguments = {argument.arg for function in tests for argument in function.args.args}
        # Even under the file's own pytest.main(), the plug-in repeats a benchmark for a fixed time, hiding any gap.
        if not arguments.isdisjoint(("benchmark", "codspeed_benchmark")):
            return framework if framework.startswith("pytest-") else "pytest-benchmark"
        starts_runner = any(
            re.search(r"(^|\.)main$|TestRunner", call) for node in self._statements for call in _calls(node)
        )
        if starts_runner or any(map(self._is_work, self._main)):
            return ""
        if tests and (framework or _TEST_FILE.fullmatch(self.path.stem) or not (self._work or self.is_workload)):
            return framework or "pytest"
        timed = [is_method for function, is_method in self._uncalled_functions() if _ASV_NAME.match(function.name)]
        if timed and not self.is_workload and not self._reached_from(self._work) and (any(timed) or not self._work):
            return "asv"
        return ""

    def check_runs(self) -> None:
        """Raises InputError if running the file would do no work, since timing it could never show a gap."""
        if runner := self.required_runner():
            raise InputError(
                f"{self.path} is written for {runner}, and has no benchmarks",
                f"give a test pytest's `benchmark` fixture, or put its code into a file with `{_EXAMPLE_BUILD}`",
            )
        # A file with nothing but imports is accepted: it measures the time to import.
        if self.is_workload or self._work or (not self._definitions and any(imports(self.tree))):
            return
        public = [name for name in self._definitions if not name.startswith("_")] or list(self._definitions)
        defines = f"only defines {listed(public, 3)}" if public else "has no code"
        raise InputError(
            f"{self.path} {defines}, so running it would measure nothing",
            f"call the code to be timed at its end, or add `{_EXAMPLE_BUILD}`",
        )

    def is_test(self, function: str) -> bool:
        """Whether the function named as FILE:FUNCTION is a suite's test, which returns nothing to time."""
        if not ((_TEST_NAME.match(function) or _ASV_NAME.match(function)) and self.required_runner()):
            return False
        definition = self._definitions.get(function)
        returns = (node for node in ast.walk(definition or self.tree) if isinstance(node, ast.Return))
        return definition is None or function.startswith(("track_", "mem_")) or not any(each.value for each in returns)
