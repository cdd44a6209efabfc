"""Finds the files and the statements that differ between two versions of a package, and their diffs."""

import difflib
import re
from collections.abc import Iterator, Sequence

from fleet_coordinator.packages.code.statements import Statement, flattened, parse, parse_by_indentation
from fleet_coordinator.packages.code.versions import Module, Version
from fleet_proto.python_source import PythonSource

_COMPILED = re.compile(r"\.(so(\.[\w.]+)?|dylib|pyd|pyc)$")
# Files for compilers, type checkers and readers.
_NEVER_RUN = re.compile(r"\.(pyi|pyx|pxd|pxi|in|tp|typed|a|c|cc|cpp|h|hpp|cuh|cmake|md|rst)$")
_MOST_DIFF_LINES, _LONGEST_LINE = 1000, 300
# Comparing the lines of a longer text would take many seconds.
_MOST_COMPARED_LINES = 20_000


class Comparison:
    def __init__(self, fast: Version, slow: Version) -> None:
        self.fast, self.slow = fast, slow
        differing = sorted(path for path in {*fast.files, *slow.files} if fast.checksum(path) != slow.checksum(path))
        self.compiled_files = [path for path in differing if _COMPILED.search(path)]
        self.files = [path for path in differing if not (_COMPILED.search(path) or _NEVER_RUN.search(path))]
        self._modules: dict[str, tuple[Module, Module] | None] = {}

    def modules(self, path: str) -> tuple[Module, Module] | None:
        """Returns the fast and the slow version of a file, if it is Python source. An absent version is empty."""
        if path not in self._modules:
            self._modules[path] = None
            if path.endswith(".py") and (fast := self.fast.text(path)) is not None:
                if (slow := self.slow.text(path)) is None:
                    return None
                first, second = parse(fast), parse(slow)
                if first is None or second is None:
                    first, second = parse_by_indentation(fast), parse_by_indentation(slow)
                self._modules[path] = Module(fast, first), Module(slow, second)
        return self._modules[path]

    def changed_names(self, path: str) -> list[str]:
        """Returns the names of the statements that differ. A class that only one version has counts as one."""
        modules = self.modules(path)
        if modules is None:
            return []
        fast, slow = modules

        def differs(name: str) -> bool:
            ours, theirs = fast.named.get(name, []), slow.named.get(name, [])
            is_alike = len(ours) == len(theirs) and fast.is_class(name) == slow.is_class(name)
            return not (
                is_alike and all(a.text == b.text or a.shape == b.shape for a, b in zip(ours, theirs, strict=True))
            )

        def moves_alone(name: str) -> bool:
            scope = name.rpartition(".")[0]
            is_nested = scope in fast.named or scope in slow.named
            return not is_nested or (fast.is_class(scope) and slow.is_class(scope))

        return [name for name in slow.named | fast.named if moves_alone(name) and differs(name)]

    def is_equivalent(self, path: str) -> bool:
        """Whether only a file's layout, comments, docstrings and annotations differ."""
        modules = self.modules(path)
        is_in_both = path in self.fast.files and path in self.slow.files
        return bool(
            modules and is_in_both and list(modules[0].named) == list(modules[1].named)
        ) and not self.changed_names(path)

    def diff(self, path: str, name: str) -> str:
        """Returns the hunks that lead from the fast version to the slow one. Without a name, those of the file."""
        texts = self.fast.text(path), self.slow.text(path)
        modules = self.modules(path)
        if texts[0] is None or texts[1] is None:
            return "Binary files differ"
        sides = [list(enumerate((text or "").removesuffix("\n").split("\n"), 1)) if text else [] for text in texts]
        heading = ""
        if name and modules:
            is_header = all(module.is_class(name) for module in modules)
            chosen = [own.named.get(name) or _moved(name, own, other) for own, other in (modules, modules[::-1])]
            heading = next((f" moved, as {each[0].name}" for each in chosen if each and each[0].name != name), "")
            sides = [_numbered(each if is_header else list(flattened(each))) for each in chosen]
        if max(map(len, sides)) > _MOST_COMPARED_LINES:
            return "The files are too long to compare"
        code = [_code_lines(module) for module in modules] if modules else None
        lines = list(_hunks(sides[0], sides[1], code)) or list(_hunks(sides[0], sides[1], None))
        lines = lines or [f"@@ -{_span(sides[0])} +{_span(sides[1])} @@", *(f" {text}" for _, text in sides[1])]
        lines = [line + heading if line.startswith("@@") else line for line in lines]
        rest = [f"… and {len(lines) - _MOST_DIFF_LINES} more lines"] if len(lines) > _MOST_DIFF_LINES else []
        return "\n".join([*(line[:_LONGEST_LINE] for line in lines[:_MOST_DIFF_LINES]), *rest])


_Lines = list[tuple[int, str]]


def _moved(name: str, module: Module, other: Module) -> list[Statement]:
    """Returns a module's counterpart of a statement that it lacks: its only new one of that name, in another class."""
    bare = name.rpartition(".")[2]
    found = [each for key, each in module.named.items() if key.rpartition(".")[2] == bare and key not in other.named]
    return found[0] if len(found) == 1 else []


def _numbered(statements: Sequence[Statement]) -> _Lines:
    return [line for each in statements for line in enumerate(each.text.split("\n"), each.first)]


def _code_lines(module: Module) -> set[int]:
    return {number for numbers in PythonSource(module.source).code.values() for number in numbers}


def _span(lines: _Lines) -> str:
    return f"{lines[0][0] if lines else 0},{len(lines)}"


def _hunks(fast: _Lines, slow: _Lines, code: list[set[int]] | None) -> Iterator[str]:
    """With each side's lines of `code`, leaves out the hunks that change only comments and docstrings."""
    matcher = difflib.SequenceMatcher(None, [text for _, text in fast], [text for _, text in slow])
    for group in matcher.get_grouped_opcodes():
        parts = [(tag, fast[a:b], slow[c:d]) for tag, a, b, c, d in group]
        changed = (sides for tag, *sides in parts if tag != "equal")
        if code and not any(
            n in own for sides in changed for lines, own in zip(sides, code, strict=True) for n, _ in lines
        ):
            continue
        yield f"@@ -{_span(fast[group[0][1] : group[-1][2]])} +{_span(slow[group[0][3] : group[-1][4]])} @@"
        for tag, old, new in parts:
            yield from (f"{' ' if tag == 'equal' else '-'}{text}" for _, text in old)
            yield from (f"+{text}" for _, text in new if tag != "equal")
