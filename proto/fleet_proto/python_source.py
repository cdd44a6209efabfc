"""Finds the functions in a Python file by its indentation.

`ast` would refuse the syntax of any Python that is newer than fleet's own.
"""

from __future__ import annotations

import re
from typing import Iterator, NamedTuple

_STRING_OR_COMMENT = re.compile(
    r"""#[^\n]*|'''(?:[^'\\]|\\.|'(?!''))*'''|\"\"\"(?:[^"\\]|\\.|"(?!""))*\"\"\"|'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\"""",
    re.S,
)
_HEADER = re.compile(r"(?:async\s+)?(def|class)\s+(\w+)")
_ONLY_A_STRING = re.compile(r"[rRuU]?\(\s*\)")


class Definition(NamedTuple):
    """A function or method, with its decorators and all that is nested in it. Lines count from 1."""

    # With its classes, as "Parser.parse". Several definitions may share a name, as a property and its setter do.
    name: str
    first: int
    last: int


class _Statement(NamedTuple):
    first: int
    last: int
    indent: int
    # Without comments, and with "()" in place of each string.
    text: str


def _blanked(found: re.Match[str]) -> str:
    return "" if found[0][0] == "#" else "(" + "\n" * found[0].count("\n") + ")"


def _statements(source: str) -> Iterator[_Statement]:
    parts: list[str] = []
    depth = 0
    for number, line in enumerate(_STRING_OR_COMMENT.sub(_blanked, source).split("\n"), 1):
        if not (parts or line.strip()):
            continue
        parts.append(line)
        depth += sum(map(line.count, "([{")) - sum(map(line.count, ")]}"))
        if depth <= 0 and not line.endswith("\\"):
            indent = len(parts[0]) - len(parts[0].lstrip(" \t"))
            yield _Statement(number - len(parts) + 1, number, indent, "".join(parts).strip())
            parts, depth = [], 0


class PythonSource:
    def __init__(self, source: str) -> None:
        """`source` has "\\n" at the end of its lines, as `importlib.util.decode_source` returns it."""
        self.lines = source.split("\n")
        self.definitions: list[Definition] = []
        # The numbers of the lines that hold code, by the name of their definition, or "" for all the other lines.
        # The stubs of `@overload` are left out.
        self.code: dict[str, list[int]] = {"": []}

        classes: list[tuple[int, str]] = []
        decorators: list[_Statement] = []
        function_indent, is_stub = -1, False
        for statement in _statements(source):
            if 0 <= function_indent < statement.indent:
                self.definitions[-1] = self.definitions[-1]._replace(last=statement.last)
                if not is_stub:
                    self._add_code(self.definitions[-1].name, statement)
                continue
            function_indent, name = -1, ""
            if statement.text.startswith("@"):
                decorators.append(statement)
                continue
            classes = [(indent, name) for indent, name in classes if indent < statement.indent]
            header = _HEADER.match(statement.text)
            if header and header[1] == "class":
                classes.append((statement.indent, header[2]))
            elif header:
                function_indent, name = statement.indent, ".".join([*(name for _, name in classes), header[2]])
                self.definitions.append(Definition(name, [*decorators, statement][0].first, statement.last))
            is_stub = any(each.text.endswith("overload") for each in decorators)
            for each in () if is_stub else (*decorators, statement):
                self._add_code(name, each)
            decorators = []

    def _add_code(self, name: str, statement: _Statement) -> None:
        """Leaves out docstrings and the lines that have only a comment."""
        if not _ONLY_A_STRING.fullmatch(statement.text):
            numbers = range(statement.first, statement.last + 1)
            self.code.setdefault(name, []).extend(n for n in numbers if self.lines[n - 1].strip()[:1] not in ("", "#"))
