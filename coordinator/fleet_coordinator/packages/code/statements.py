"""Splits a Python file into named statements: functions, classes with their members, constants and imports."""

import ast
import contextlib
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from fleet_proto.python_source import PythonSource

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_DEFINITIONS = (*_FUNCTIONS, ast.ClassDef)
_ANNOTATIONS = ("annotation", "returns")
# The name of docstrings, and of what only a type checker reads.
INERT = "<inert>"


class Import(NamedTuple):
    # With a dot in front for each level of a relative import.
    module: str
    # Empty for `import module`.
    name: str


@dataclass
class Uses:
    """What some code mentions."""

    names: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    # The attributes that it assigns, and the functions that it defines at any depth.
    stores: set[str] = field(default_factory=set)
    functions: set[str] = field(default_factory=set)
    imports: list[Import] = field(default_factory=list)
    # The names in its annotations.
    annotations: set[str] = field(default_factory=set)


@dataclass(eq=False)
class Statement:
    # With its classes, as "Parser.parse". Several statements may share a name, as a property and its setter do.
    name: str
    # For a class that has `members`, only its decorators and its header.
    text: str
    first: int
    last: int
    # The names that it defines in its module or class.
    binds: Sequence[str] = ()
    is_function: bool = False
    members: list["Statement"] | None = None
    # Empty in a file that `ast` cannot read.
    nodes: Sequence[ast.AST] = ()

    @property
    def title(self) -> str:
        """Names the statement for a reader. It is empty for a function or a constant, whose name does that."""
        node = self.nodes[0] if self.nodes else None
        if self.members is not None:
            return f"class {self.name}"
        if isinstance(node, ast.Import | ast.ImportFrom):
            return f"`{self.text.strip()}`"
        if self.is_function or (self.binds and isinstance(node, ast.Assign | ast.AnnAssign | ast.ClassDef)):
            return ""
        return f"the statement at line {self.first}"

    @cached_property
    def shape(self) -> object:
        """Is equal for two statements that differ only in layout, comments, docstrings and annotations."""
        if self.nodes:
            # Generated code may be nested too deeply, and is then compared by its lines.
            with contextlib.suppress(RecursionError):
                return repr(_shape(list(self.nodes)))
        source = PythonSource(self.text)
        return [source.lines[number - 1].rstrip() for numbers in source.code.values() for number in numbers]

    @cached_property
    def uses(self) -> Uses:
        if not self.nodes:
            patterns = r"(?<![.\w])\w+", r"\.(\w+)", r"\.(\w+) = ", r"\bdef (\w+)"
            names, attributes, stores, functions = (set(re.findall(pattern, self.text)) for pattern in patterns)
            return Uses(names, attributes, stores, functions)
        uses, waiting = Uses(), list(self.nodes)
        while waiting:
            node = waiting.pop()
            _note(node, uses)
            notes = [found for key in _ANNOTATIONS if (found := getattr(node, key, None))]
            uses.annotations |= {each.id for note in notes for each in ast.walk(note) if isinstance(each, ast.Name)}
            waiting += [child for child in ast.iter_child_nodes(node) if child not in notes]
        return uses


def _note(node: ast.AST, uses: Uses) -> None:
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
        uses.names.add(node.id)
    elif isinstance(node, ast.Attribute):
        (uses.stores if isinstance(node.ctx, ast.Store) else uses.attributes).add(node.attr)
    elif isinstance(node, _FUNCTIONS):
        uses.functions.add(node.name)
    elif isinstance(node, ast.Import):
        uses.imports += [Import(alias.name, "") for alias in node.names]
    elif isinstance(node, ast.ImportFrom):
        uses.imports += [Import("." * node.level + (node.module or ""), alias.name) for alias in node.names]


def _is_inert(node: object) -> bool:
    if isinstance(node, ast.If):
        return ast.unparse(node.test).endswith("TYPE_CHECKING") and not node.orelse
    if isinstance(node, _FUNCTIONS):
        return any(getattr(each, "id", getattr(each, "attr", "")) == "overload" for each in node.decorator_list)
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def _shape(node: object) -> object:
    if isinstance(node, list):
        return [_shape(each) for each in node if not _is_inert(each)]
    if isinstance(node, ast.AnnAssign) and node.value:
        return "Assign", [_shape([node.target]), _shape(node.value)]
    if isinstance(node, ast.AST):
        skipped = (*_ANNOTATIONS, "type_comment", "kind")
        return type(node).__name__, [_shape(value) for key, value in ast.iter_fields(node) if key not in skipped]
    return repr(node)


def _bound(node: ast.AST) -> Iterator[str]:
    if isinstance(node, _DEFINITIONS):
        yield node.name
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif not isinstance(node, ast.Lambda | ast.comprehension):
        for child in ast.iter_child_nodes(node):
            yield from _bound(child)


def _label(node: ast.stmt, binds: Sequence[str]) -> str:
    """Names a statement so that its other version is likely to get the same name."""
    if isinstance(node, ast.Import) and not node.names[0].asname:
        return node.names[0].name.replace(".", "/")
    if isinstance(node, ast.ImportFrom) and binds == ["*"]:
        return f"{node.module}/*"
    return binds[0] if binds else re.split(r"[=(:\n]", ast.unparse(node))[0].strip().replace(".", "/") + "…"


def _first_line(node: ast.stmt) -> int:
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))


def _statements(body: list[ast.stmt], lines: list[str], scope: str) -> Iterator[Statement]:
    # Statements that share a line stay together.
    groups: list[list[ast.stmt]] = []
    for node in body:
        if groups and groups[-1][-1].end_lineno == node.lineno:
            groups[-1].append(node)
        else:
            groups.append([node])
    for group in groups:
        node, first, last = group[0], _first_line(group[0]), group[-1].end_lineno or 0
        text = "\n".join(lines[first - 1 : last])
        binds = [name for each in group for name in _bound(each)]
        if all(map(_is_inert, group)):
            yield Statement(INERT, text, first, last)
        elif len(group) == 1 and isinstance(node, ast.Import | ast.ImportFrom):
            for alias, name in zip(node.names, binds, strict=True):
                one = (
                    ast.Import([alias])
                    if isinstance(node, ast.Import)
                    else ast.ImportFrom(node.module, [alias], node.level)
                )
                own = text[: node.col_offset] + ast.unparse(one)
                yield Statement(scope + _label(one, [name]), own, alias.lineno, alias.lineno, [name], nodes=[one])
        elif isinstance(node, ast.ClassDef) and not lines[node.body[0].lineno - 1][: node.body[0].col_offset].strip():
            last = _first_line(node.body[0]) - 1
            members = list(_statements(node.body, lines, f"{scope}{node.name}."))
            header = [ast.Constant(node.name), *node.decorator_list, *node.bases, *node.keywords]
            text = "\n".join(lines[first - 1 : last]).rstrip()
            yield Statement(scope + node.name, text, first, last, binds, members=members, nodes=header)
        else:
            inner = [node] if isinstance(node, _DEFINITIONS) else ast.walk(node)
            is_function = any(isinstance(each, _FUNCTIONS) and [each.name] == binds[:1] for each in inner)
            yield Statement(scope + _label(node, binds), text, first, last, binds, is_function, nodes=group)


def parse(source: str) -> list[Statement] | None:
    """Returns None for a file that fleet's own Python cannot read, as it may have newer syntax."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return list(_statements(ast.parse(source).body, source.split("\n"), ""))
    except (SyntaxError, ValueError, RecursionError):
        return None


def parse_by_indentation(source: str) -> list[Statement]:
    """Finds only the functions. The lines between two of them make one statement."""
    found, statements, done = PythonSource(source), [], 0

    def add_lines(name: str, last: int, binds: Sequence[str] = ()) -> None:
        text = "\n".join(found.lines[done:last])
        if text.strip():
            statements.append(Statement(name, text, done + 1, last, binds, is_function=bool(binds)))

    for definition in found.definitions:
        add_lines(f"before {definition.name.replace('.', '/')}", definition.first - 1)
        done = definition.first - 1
        add_lines(definition.name, definition.last, [definition.name.rpartition(".")[2]])
        done = definition.last
    add_lines("the end", len(found.lines))
    return statements


def flattened(statements: Sequence[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        yield from flattened(statement.members or ())
